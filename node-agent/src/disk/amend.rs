//! Keeps records true to what has become of their volumes, so that an object from the past can be told as one.

use std::collections::BTreeMap;

use holdfast_proto::VolumeName;

use super::{Claim, Disk, Record, Stage, records::State};
use crate::error::Error;

/// Of the claims and of the moves that a record remembers.
const MAX_REMEMBERED: usize = 16;

fn remember<T: PartialEq>(list: &mut Vec<T>, item: T) {
    list.retain(|it| *it != item);
    list.insert(0, item);
    list.truncate(MAX_REMEMBERED);
}

impl Record {
    /// The record of the same volume under another claim.
    pub(super) fn bound_to(mut self, claim: Claim) -> Self {
        let former = std::mem::replace(&mut self.claim, claim).uid;
        if !former.is_empty() {
            remember(&mut self.former_claims, former);
        }
        self.former_claims.retain(|uid| *uid != self.claim.uid);
        Self { old_copy: false, ..self }
    }

    /// Whether it may name another claim than its PV does, even if that PV is as its provisioner wrote it.
    pub fn was_rebound(&self) -> bool {
        self.claim.uid.is_empty() || self.old_copy || !self.former_claims.is_empty()
    }
}

impl Disk<'_> {
    pub fn rebind(&mut self, volume: &VolumeName, claim: Claim, class: String) -> Result<(), Error> {
        let (record, state) = self.recorded(volume)?;
        let is_another = (&claim.namespace, &claim.name) != (&record.claim.namespace, &record.claim.name);
        if is_another && record.former_claims.contains(&claim.uid) {
            return Err(Error::Rebound(format!("{}/{}", record.claim.namespace, record.claim.name)));
        }
        tracing::info!(%volume, claim = format!("{}/{}", claim.namespace, claim.name), "noting a volume's claim");
        let class = if class.is_empty() { record.class.clone() } else { class };
        self.records.replace(&Record { class, ..record.bound_to(claim) }, state)
    }

    /// Notes of a volume, or of an entry of the trash, that its PV has gone on with another copy.
    pub fn mark_old_copy(&mut self, name: &VolumeName) -> Result<(), Error> {
        match self.records.get(name)? {
            Some((record, state)) => self.records.replace(&Record { old_copy: true, ..record }, state),
            None => self.edit_entry(name, |entry| entry.volume.old_copy = true),
        }
    }

    /// The volumes that were handed out and have the very directory of another.
    pub fn sharing_a_directory(&self) -> Vec<&VolumeName> {
        let mut by_directory: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let guests = self.records.at_home().filter(|(it, state)| it.guest.is_some() && *state == State::HandedOut);
        guests.for_each(|(record, _)| by_directory.entry(&record.directory).or_default().push(&record.name));
        by_directory.into_values().filter(|names| names.len() > 1).flatten().collect()
    }

    /// Removes a record, if one of `heirs` goes on naming its directory. No data is touched.
    pub fn drop_record(&mut self, volume: &VolumeName, heirs: &[VolumeName]) -> Result<(), Error> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(()) };
        record.check_at_rest()?;
        let is_heir = |(other, state): (&Record, State)| {
            state == State::HandedOut && other.directory == record.directory && heirs.contains(&other.name)
        };
        if self.records.overlapping(&record).any(is_heir) && !self.is_away(&record)? {
            tracing::info!(%volume, "removing the record of a directory that another volume has taken over");
            self.records.remove(volume)?;
        }
        Ok(())
    }

    /// Before an abort. A pod may write once the seal is lifted, so the same move must never seal the volume again
    /// and go on with the copy that it has made.
    pub fn note_ended(&mut self, ticket: &VolumeName) -> Result<(), Error> {
        for record in self.find(|it| it.is_sealed_under(ticket) && !it.ended_moves.contains(ticket)) {
            let (mut record, state) = self.recorded(&record.name)?;
            remember(&mut record.ended_moves, ticket.clone());
            self.records.replace(&record, state)?;
        }
        Ok(())
    }

    /// Before an abort. Makes an orphan of a whole copy whose source may be lost.
    pub fn keep_whole_copy(&mut self, ticket: &VolumeName) -> Result<(), Error> {
        for record in self.find(|it| it.is_arriving_under(ticket) && it.stage() == Some(Stage::Whole)) {
            if self.staging.has(record.name.as_str())? {
                self.admit(&record.name, ticket, true)?;
            }
        }
        Ok(())
    }
}
