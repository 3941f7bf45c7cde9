//! Ends a move or a clone that will not finish, at either end.

use holdfast_types::VolumeName;

use crate::{
    copy_target::is_committed, disk::Disk, erase_checks::Erasable, error::StoreError, record::Record,
    record_history::remember, transit::Stage,
};

impl Disk<'_> {
    /// Before an abort. A pod may write once the seal is lifted, so the same move must never seal the volume again
    /// and go on with the copy that it has made.
    pub fn note_ended(&mut self, ticket: &VolumeName) -> Result<(), StoreError> {
        for record in self.records_where(|it| it.is_sealed_under(ticket) && !it.ended_moves.contains(ticket)) {
            let (mut record, state) = self.recorded(&record.name)?;
            remember(&mut record.ended_moves, ticket.clone());
            self.records.replace(&record, state)?;
        }
        Ok(())
    }

    /// Before an abort. Makes an orphan of a whole copy whose source may be lost.
    pub fn keep_whole_copy(&mut self, ticket: &VolumeName) -> Result<(), StoreError> {
        for record in self.records_where(|it| it.is_arriving_under(ticket) && it.stage() == Some(Stage::Whole)) {
            if self.staging.has(record.name.as_str())? {
                self.commit_copy(&record.name, ticket, true)?;
            }
        }
        Ok(())
    }

    /// Lifts the ticket's seals, and discards its copies unless they were committed. No receiver may be running.
    pub fn abort(&mut self, ticket: &VolumeName) -> Result<(), StoreError> {
        let records = self.records.readable().map(|(record, _)| record);
        let own = records.filter(|record| record.transit.as_ref().is_some_and(|transit| transit.ticket() == ticket));
        for volume in own.map(|record| record.name.clone()).collect::<Vec<_>>() {
            match self.incoming_copy(&volume, ticket)? {
                Some((record, state)) if is_committed(&record, state) => self.finish_commit(&volume)?,
                Some((record, _)) => self.discard_copy(&record)?,
                None => self.unseal(&volume, ticket).map_err(StoreError::of_seal)?,
            }
        }
        Ok(self.update_account().map(drop)?)
    }

    fn discard_copy(&mut self, record: &Record) -> Result<(), StoreError> {
        let name = record.name.as_str();
        if let Some(dir) = self.staging.open(name)? {
            if self.erasing.has(name)? {
                return Err(StoreError::StillErasing(record.name.clone()));
            }
            self.with_limiter(record, Some(dir), |limiter, volume| limiter.retire(volume))?;
            self.move_to_erasing(
                Erasable::never_served(),
                (&self.staging, name),
                &record.name,
                "the copy of a cancelled move or clone",
            )?;
        }
        Ok(self.forget(record)?)
    }
}
