//! Gives a volume the data of a copy that has been restored from a snapshot.
//!
//! The volume is sealed, the copy becomes an entry of the trash under the volume's name, the volume's data follows it
//! there, and the first entry is put back. So after a crash both have a record, and a repeat goes on from there.

use std::time::Instant;

use holdfast_types::{Backend, VolumeName, rpc};

use crate::{
    disk::Disk,
    erase_checks::Permit,
    error::StoreError,
    format,
    limit::loop_file_name,
    record::{ClaimNote, Record},
    record_history::remember,
    transit::Stage,
    trash_entry::{TrashEntry, record_name},
};

impl Disk<'_> {
    /// The copy has arrived under `ticket`, and has that for its name. The data that it replaces is kept as `keep` says.
    pub fn replace_data(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
        keep: rpc::Keep,
        is_being_read: bool,
        (permit, deadline): (&Permit, Instant),
    ) -> Result<(), StoreError> {
        match self.records.get(volume)?.map(|(record, _)| record) {
            Some(record) if record.restored_from.as_ref() == Some(ticket) => {}
            Some(record) if self.is_in_trash(record.trashed_as.as_ref())? => self.forget(&record)?,
            Some(_) => self.set_both_aside(volume, ticket, keep, is_being_read, (permit, deadline))?,
            None => {}
        }
        self.put_back(ticket)
    }

    fn set_both_aside(
        &mut self,
        volume: &VolumeName,
        ticket: &VolumeName,
        keep: rpc::Keep,
        is_being_read: bool,
        (permit, deadline): (&Permit, Instant),
    ) -> Result<(), StoreError> {
        let copy = self.incoming_copy(ticket, ticket)?.map(|(copy, _)| copy);
        let (copy, is_parked) = (copy.filter(|it| it.stage() == Some(Stage::Whole)), self.is_in_trash(Some(ticket))?);
        if copy.is_none() && !is_parked {
            return Err(StoreError::NotWhole(volume.clone()));
        }
        self.seal(volume, ticket, false, is_being_read)?;
        let (record, leaving) = (self.recorded(volume)?.0, self.leaving.made()?.duplicate()?);
        let checked = self.check_erasable(&record, (&leaving, volume.as_str()), Some(permit), deadline);
        let erasable = checked.or_else(|error| self.unseal(volume, ticket).and(Err(error)))?;
        if let Some(copy) = copy {
            if !is_parked {
                self.park(&copy, record.clone(), keep)?;
            }
            self.records.remove(ticket)?;
        }
        let replaced = Record { old_copy: true, claim_note: ClaimNote::of(Some(permit)), ..record.clone() };
        self.put_in_trash(erasable, &replaced, &leaving, volume.as_str(), keep)?;
        Ok(self.records.remove(volume)?)
    }

    /// Makes the copy an entry of the trash that has the record of `volume`.
    fn park(&mut self, copy: &Record, mut volume: Record, keep: rpc::Keep) -> Result<(), StoreError> {
        let (id, missing) = (&copy.name, || StoreError::DirectoryMissing(copy.name.clone()));
        let dir = self.staging.open(id.as_str())?.ok_or_else(missing)?;
        self.with_limiter(copy, Some(dir.duplicate()?), |limiter, volume| limiter.retire(volume))?;
        if copy.backend().is_some_and(Backend::is_loop) && dir.has(&loop_file_name(id))? {
            dir.rename(&loop_file_name(id), &dir, &loop_file_name(&volume.name))?;
        }
        // A request that comes back from a backup must not roll the volume back again.
        remember(&mut volume.ended_moves, id.clone());
        let volume = Record {
            limit: copy.limit,
            transit: None,
            trashed_as: None,
            restored_from: None,
            claim_note: None,
            ..volume
        };
        let rpc::Keep { since, until, protects_node } = keep;
        let entry = TrashEntry { volume, since, until, protects_node, bytes: None, deleted: false };
        self.trash.made()?.replace(&record_name(id), &format::encode(&entry)?)?;
        self.staging.rename(id.as_str(), self.trash.made()?, id.as_str())?;
        self.records.trash_mut().insert(id.clone(), Ok(entry));
        Ok(())
    }
}
