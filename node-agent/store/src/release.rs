//! Moves a deleted volume's data into `erasing`, or into the trash.

use std::time::Instant;

use holdfast_fs::Dir;
use holdfast_types::{
    RelativePath, VolumeName,
    rpc::{Keep, Teardown},
};

use crate::{
    disk::Disk,
    erase_checks::Permit,
    error::StoreError,
    record::{Claim, ClaimNote, DirOrigin, Record},
    record_dir::RecordState,
};

/// A call to release a volume.
#[derive(Clone, Debug)]
pub struct Release {
    /// The name of its PV.
    pub volume: VolumeName,
    /// The directory that the PV names.
    pub directory: RelativePath,
    /// Whether a user's script removes the directory, and whether that has run.
    pub teardown: Teardown,
    /// For the old copy of a move.
    pub ticket: Option<VolumeName>,
    /// Set if the data goes into the trash.
    pub keep: Option<Keep>,
    /// For the trash, since the PV may have been given to another claim.
    pub last_claim: Option<Claim>,
    /// What the controller's gate has sent along.
    pub permit: Option<Permit>,
    /// After this, no data may leave its place.
    pub deadline: Instant,
}

/// How far a release has come.
#[derive(Debug)]
pub enum Released {
    /// No byte is left, except in the trash.
    Gone,
    /// The directory stays, under another volume's record or as an orphan.
    Kept,
    /// A user's script may remove the directory.
    LeftToScript,
    /// The data is in the `erasing` directory.
    SetAside,
    /// The data may go, but the disk is too full to move it. It must be erased from this directory, and its
    /// record keeps others off the path until then.
    TooFullToMove(Dir),
}

impl Disk<'_> {
    /// Sets the volume aside if its record agrees with the PV about its directory, and the deadline has not passed.
    pub fn release(&mut self, call: &Release) -> Result<Released, StoreError> {
        let Release { volume, directory, .. } = call;
        if self.erasing.has(volume.as_str())? && !self.records.has(volume) {
            return Ok(Released::SetAside);
        }
        let Some((record, _)) = self.records.get(volume)? else {
            let reused = self.records.readable().any(|(other, _)| other.directory.overlaps(directory));
            if call.ticket.is_none() && !reused && self.parent_of(directory)?.is_some() {
                return Err(StoreError::NoRecord(self.root.path_of(directory.as_str())));
            }
            // The PV is about to go, so no power cut may bring the data back.
            self.erasing.sync()?;
            return Ok(Released::Gone);
        };
        match &call.ticket {
            Some(ticket) if !record.is_sealed_under(ticket) => return Ok(Released::Gone),
            Some(_) => {}
            None => record.check_at_rest()?,
        }
        if record.directory != *directory {
            return Err(StoreError::WrongDirectory { named: directory.clone(), recorded: record.directory });
        }
        if self.is_in_trash(record.trashed_as.as_ref())? {
            return self.finish_release(&record);
        }
        if call.ticket.is_some() { self.release_sealed(&record, call) } else { self.release_placed(&record, call) }
    }

    /// Only what is in `leaving` is the old copy. Whatever is in the volume's place may have been written since.
    fn release_sealed(&mut self, record: &Record, call: &Release) -> Result<Released, StoreError> {
        let (name, (above, leaf)) = (record.name.as_str(), record.directory.split());
        // The seal stays whole if the old copy is to be kept.
        if let Some(other) = call.permit.as_ref().and_then(|it| it.named_by.clone())
            && self.leaving.has(name)?
        {
            return Err(StoreError::SharedWithPv(other));
        }
        self.parents(&record.directory)?.get(above.len()).map(|parent| parent.unblock(leaf)).transpose()?;
        if !self.leaving.has(name)? {
            return if self.is_taken(&record.directory)? { Ok(Released::Gone) } else { self.finish_release(record) };
        }
        if self.records.overlapping(record).next().is_none()
            && let Ok(Some(parent)) = self.parent_of(&record.directory)
        {
            let _a_stand_in_with_data_stays = parent.remove_if_empty(leaf);
        }
        // It is never erased where it is, for an abort could then put half of it back.
        if self.set_aside(record, &self.leaving.made()?.duplicate()?, name, call)? {
            self.finish_release(record)
        } else {
            Ok(Released::SetAside)
        }
    }

    fn release_placed(&mut self, record: &Record, call: &Release) -> Result<Released, StoreError> {
        let Release { volume, directory, .. } = call;
        self.finish_restoring(record)?;
        if self.records.overlapping(record).any(|(other, _)| !directory.contains(&other.directory)) {
            self.records.remove(volume)?;
            return Ok(Released::Kept);
        }
        if let Some((inner, _)) = self.records.overlapping(record).next() {
            return Err(StoreError::HoldsAnother(inner.name.clone()));
        }
        self.check_none_unreadable(record)?;
        match call.teardown {
            Teardown::Before if !self.erasing.has(volume.as_str())? => {
                let (above, leaf) = directory.split();
                if let Some(parent) = self.parents(directory)?.get(above.len()) {
                    self.check_erasable(record, (parent, leaf), call.permit.as_ref(), call.deadline)?;
                }
                return Ok(Released::LeftToScript);
            }
            Teardown::After if self.is_taken(directory)? => {
                self.records.replace(&record.with_origin(DirOrigin::Left), RecordState::HandedOut)?;
                return Ok(Released::Kept);
            }
            _ => {}
        }
        if let Some(parent) = self.parent_if_in_place(record)? {
            match self.set_aside(record, &parent, directory.split().1, call) {
                Ok(true) => {}
                Ok(false) => return Ok(Released::SetAside),
                Err(StoreError::TooFullToMove(_)) => return Ok(Released::TooFullToMove(parent)),
                Err(error) => return Err(error),
            }
        }
        self.clear_staged(record)?;
        self.finish_release(record)
    }

    /// Moves the directory `name` out of `parent`. False if an earlier volume of its name must be erased first.
    fn set_aside(&mut self, record: &Record, parent: &Dir, name: &str, call: &Release) -> Result<bool, StoreError> {
        let (volume, keep) = (&record.name, call.keep.filter(|_| call.teardown == Teardown::None));
        if keep.is_none() && self.erasing.has(volume.as_str())? {
            return Ok(false);
        }
        let erasable = self.check_erasable(record, (parent, name), call.permit.as_ref(), call.deadline)?;
        let old_copy = call.ticket.is_some() || record.old_copy;
        if let Some(keep) = keep {
            let claim = call.last_claim.clone().unwrap_or_else(|| record.claim.clone());
            let claim_note = ClaimNote::of(call.permit.as_ref());
            return self
                .put_in_trash(erasable, &Record { claim, old_copy, claim_note, ..record.clone() }, parent, name, keep)
                .map(|()| true);
        }
        self.with_limiter(record, parent.open(name)?, |limiter, volume| limiter.retire(volume))?;
        let what = if old_copy { "the old copy of a volume" } else { "a volume" };
        let cause = format!("{what} of claim {}", record.claim);
        match self.move_to_erasing(erasable, (parent, name), volume, &cause) {
            Err(error) if error.is_full() => Err(StoreError::TooFullToMove(error)),
            other => Ok(other.map(|()| true)?),
        }
    }

    fn finish_release(&mut self, record: &Record) -> Result<Released, StoreError> {
        self.forget(record)?;
        Ok(if self.erasing.has(record.name.as_str())? { Released::SetAside } else { Released::Gone })
    }
}
