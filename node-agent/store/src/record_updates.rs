//! Keeps records true to what has become of their volumes in the cluster. Nothing here removes data.

use std::collections::BTreeMap;

use holdfast_types::VolumeName;

use crate::{
    disk::Disk,
    error::StoreError,
    record::{Claim, Record},
    record_dir::RecordState,
};

impl Disk<'_> {
    /// Notes that a volume's PV is bound to `claim`. An empty `class` leaves the class as it is.
    pub fn rebind(&mut self, volume: &VolumeName, claim: Claim, class: String) -> Result<(), StoreError> {
        let (record, state) = self.recorded(volume)?;
        let is_another = (&claim.namespace, &claim.name) != (&record.claim.namespace, &record.claim.name);
        if is_another && record.former_claims.contains(&claim.uid) {
            return Err(StoreError::Rebound(record.claim.to_string()));
        }
        tracing::info!(%volume, claim = claim.to_string(), "recording the claim that a volume is bound to");
        let class = if class.is_empty() { record.class.clone() } else { class };
        self.records.replace(&Record { class, ..record.bound_to(claim) }, state)
    }

    /// Notes of a volume, or of an entry of the trash, that its PV has gone on with another copy.
    pub fn mark_old_copy(&mut self, name: &VolumeName) -> Result<(), StoreError> {
        match self.records.get(name)? {
            Some((record, state)) => self.records.replace(&Record { old_copy: true, ..record }, state),
            None => self.edit_entry(name, |entry| entry.volume.old_copy = true),
        }
    }

    /// The volumes that were handed out and have the very directory of another.
    pub(crate) fn sharing_a_directory(&self) -> Vec<&VolumeName> {
        let mut by_directory: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let local_path_volumes =
            self.records.committed().filter(|(it, state)| it.local_path.is_some() && *state == RecordState::HandedOut);
        local_path_volumes
            .for_each(|(record, _)| by_directory.entry(&record.directory).or_default().push(&record.name));
        by_directory.into_values().filter(|names| names.len() > 1).flatten().collect()
    }

    /// Removes a record, if one of `successors` goes on naming its directory. No data is touched.
    pub fn drop_record(&mut self, volume: &VolumeName, successors: &[VolumeName]) -> Result<(), StoreError> {
        let Some((record, _)) = self.records.get(volume)? else { return Ok(()) };
        record.check_at_rest()?;
        let is_successor = |(other, state): (&Record, RecordState)| {
            state == RecordState::HandedOut && other.directory == record.directory && successors.contains(&other.name)
        };
        if self.records.overlapping(&record).any(is_successor) && !self.is_away(&record)? {
            tracing::info!(%volume, "removing the record of a directory that another volume has taken over");
            self.records.remove(volume)?;
        }
        Ok(())
    }
}
