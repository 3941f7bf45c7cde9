//! Deleted volumes that are kept.
//!
//! On the way in, the volume's record gets the entry's ID, the entry gets its record, the directory moves, and the
//! volume's record goes. The way out is the reverse. So the directory has a record at every instant.

use std::time::Instant;

use holdfast_fs::{Dir, find_mounter};
use holdfast_types::{Backend, VolumeName, rpc};

use crate::{
    disk::Disk,
    erase_checks::{Erasable, Permit},
    error::StoreError,
    format,
    limit::loop_file_name,
    record::{Claim, Record},
    record_dir::RecordState,
    trash_entry::{TrashEntry, read_entry, record_name},
};

/// Random, since a volume can be deleted, restored and deleted again. It has no dot, so it is no record's name.
fn new_id(volume: &VolumeName) -> Result<VolumeName, StoreError> {
    let stem: String = volume.as_str().chars().take(46).map(|c| if c == '.' { '-' } else { c }).collect();
    Ok(format!("{stem}-{:016x}", fastrand::u64(..)).parse()?)
}

impl Disk<'_> {
    /// Moves a volume's directory, which is `name` in `parent`, into the trash. Its record is left to the caller.
    pub(crate) fn put_in_trash(
        &mut self,
        _: Erasable,
        record: &Record,
        parent: &Dir,
        name: &str,
        keep: rpc::Keep,
    ) -> Result<(), StoreError> {
        self.move_to_trash(record, parent, name, keep).map_err(|error| match error {
            StoreError::Fs(error) if error.is_full() => StoreError::TooFullToKeep(self.path.clone()),
            other => other,
        })
    }

    fn move_to_trash(&mut self, record: &Record, parent: &Dir, name: &str, keep: rpc::Keep) -> Result<(), StoreError> {
        let id = match &record.trashed_as {
            Some(id) => id.clone(),
            None => {
                // What the entry is to say of the volume is not true of it while it stays.
                let (id, (stored, state)) = (new_id(&record.name)?, self.recorded(&record.name)?);
                self.records.replace(&Record { trashed_as: Some(id.clone()), ..stored }, state)?;
                id
            }
        };
        let volume = Record { transit: None, admitted: None, trashed_as: None, restored_from: None, ..record.clone() };
        let (rpc::Keep { since, until, protects_node }, deleted) = (keep, !record.old_copy);
        let entry = TrashEntry { volume, since, until, protects_node, bytes: None, deleted };
        self.trash.made()?.replace(&record_name(&id), &format::encode(&entry)?)?;
        self.with_limiter(record, parent.open(name)?, |limiter, volume| limiter.retire(volume))?;
        parent.rename(name, self.trash.made()?, id.as_str())?;
        tracing::info!(volume = %record.name, %id, "put a volume into the trash");
        self.records.trash_mut().insert(id, Ok(entry));
        Ok(())
    }

    /// A name with a dot could be that of an entry's record.
    fn has_entry(&self, id: &VolumeName) -> Result<bool, StoreError> {
        Ok(!id.as_str().contains('.') && self.is_in_trash(Some(id))?)
    }

    /// Finishes the entry's way in, and checks that it is not on its way out.
    fn claim_entry(&mut self, id: &VolumeName) -> Result<TrashEntry, StoreError> {
        if let Some(successor) = self.records_where(|record| record.restored_from.as_ref() == Some(id)).pop() {
            return Err(StoreError::BeingRestored { id: id.clone(), volume: successor.name });
        }
        let entry = read_entry(self.trash.made()?, id)?;
        for record in self.records_where(|record| record.trashed_as.as_ref() == Some(id)) {
            self.forget(&record)?;
        }
        Ok(entry)
    }

    /// Gives a volume to a claim. An entry first becomes a volume, with its ID for a name.
    pub fn restore(&mut self, id: &VolumeName, claim: Claim) -> Result<(), StoreError> {
        if !self.records.has(id) {
            if !self.has_entry(id)? {
                return Err(StoreError::NotInTrash(id.clone()));
            }
            let entry = self.claim_entry(id)?;
            // Its old directory may be meant for the next claim of its name, or be another PV's by now.
            let (name, directory) = (id.clone(), id.as_str().parse()?);
            let record = Record { name, directory, restored_from: Some(id.clone()), ..entry.volume };
            self.check_vacant(&record)?;
            self.records.add(&record, RecordState::HandedOut)?;
        }
        let (record, state) = self.recorded(id)?;
        record.check_at_rest()?;
        self.finish_restoring(&record)?;
        if state != RecordState::HandedOut || self.is_in_trash(record.trashed_as.as_ref())? {
            return Err(StoreError::NotInTrash(id.clone()));
        }
        self.records.replace(&record.clone().bound_to(claim), state)?;
        self.update_account()?;
        self.enforce_if_lapsed(&record)
    }

    /// Makes an entry the volume that it was, under its old name and in its old directory.
    pub fn put_back(&mut self, id: &VolumeName) -> Result<(), StoreError> {
        let record =
            match self.records_where(|record| record.restored_from.as_ref() == Some(id) && record.name != *id).pop() {
                Some(begun) => begun,
                None if !self.has_entry(id)? => {
                    return Err(StoreError::NotInTrash(id.clone()));
                }
                None => {
                    let record =
                        Record { restored_from: Some(id.clone()), old_copy: false, ..self.claim_entry(id)?.volume };
                    if self.records.has(&record.name) {
                        return Err(StoreError::NameTaken(record.name));
                    }
                    self.remove_blocker(&record)?;
                    self.remove_empty_placeholder(&record)?;
                    self.check_vacant(&record)?;
                    self.records.add(&record, RecordState::HandedOut)?;
                    record
                }
            };
        self.finish_restoring(&record)?;
        self.update_account()?;
        self.enforce_if_lapsed(&record)
    }

    /// A rollback leaves that of its seal until the last moment.
    fn remove_blocker(&self, record: &Record) -> Result<(), StoreError> {
        let (above, leaf) = record.directory.split();
        let parents = self.parents(&record.directory)?;
        let parent = parents.get(above.len()).filter(|_| self.records.overlapping(record).next().is_none());
        Ok(parent.map_or(Ok(()), |parent| parent.unblock(leaf))?)
    }

    /// The kubelet makes an empty directory for a hostPath of type DirectoryOrCreate.
    fn remove_empty_placeholder(&self, record: &Record) -> Result<(), StoreError> {
        let (Some(parent), leaf) = (self.parent_of(&record.directory)?, record.directory.split().1) else {
            return Ok(());
        };
        if let Some(dir) = parent.open(leaf)?.filter(|_| self.records.overlapping(record).next().is_none()) {
            if let Some(process) = find_mounter(&self.host.root, &dir, None)? {
                return Err(StoreError::Mounted { volume: record.name.clone(), process });
            }
            parent.remove_if_empty(leaf)?;
        }
        Ok(())
    }

    /// The directory that an entry has left, unless another volume has it now. A PV that names it means the entry.
    pub fn vacated_by(&self, id: &VolumeName) -> Option<String> {
        let volume = &self.records.trash().get(id)?.as_ref().ok()?.volume;
        let is_reused = |(other, _): (&Record, RecordState)| {
            other.directory == volume.directory && other.trashed_as.as_ref() != Some(id)
        };
        (!self.records.readable().any(is_reused)).then(|| volume.directory.to_string())
    }

    pub(crate) fn finish_restoring(&mut self, record: &Record) -> Result<(), StoreError> {
        let Some(id) = &record.restored_from else { return Ok(()) };
        let Some(dir) = self.trash.open(id.as_str())? else { return Ok(()) };
        let (old, new) =
            (loop_file_name(&read_entry(self.trash.made()?, id)?.volume.name), loop_file_name(&record.name));
        if record.backend().is_some_and(Backend::is_loop) && old != new && dir.has(&old)? {
            dir.rename(&old, &dir, &new)?;
        }
        self.trash.made()?.rename(id.as_str(), &self.make_parents(record)?, record.directory.split().1)?;
        tracing::info!(volume = %record.name, %id, "restored a volume from the trash");
        self.drop_entry(id)
    }

    /// Moves an entry into `erasing`, if it is there.
    pub fn purge(&mut self, id: &VolumeName, permit: Option<&Permit>, deadline: Instant) -> Result<(), StoreError> {
        if !self.has_entry(id)? {
            return Ok(());
        }
        let entry = self.claim_entry(id)?;
        let directory = (self.trash.made()?, id.as_str());
        let erasable = self.check_erasable(&entry.volume, directory, permit, deadline)?;
        self.move_to_erasing(erasable, directory, id, "an entry of the trash")?;
        self.drop_entry(id)?;
        Ok(self.update_account().map(drop)?)
    }

    fn drop_entry(&mut self, id: &VolumeName) -> Result<(), StoreError> {
        self.records.trash_mut().remove(id);
        Ok(self.trash.made()?.remove_file(&record_name(id))?)
    }

    /// Finishes what a crash has interrupted, since its caller may never come again.
    pub(crate) fn sweep_trash(&mut self) -> Result<(), StoreError> {
        let is_entry = |id: &Option<VolumeName>| id.as_ref().is_some_and(|id| self.records.trash().contains_key(id));
        let (entering, exiting) =
            (self.records_where(|it| is_entry(&it.trashed_as)), self.records_where(|it| is_entry(&it.restored_from)));
        entering.iter().try_for_each(|record| self.forget(record))?;
        exiting.iter().try_for_each(|record| self.finish_restoring(record))?;
        for name in self.trash.names()? {
            // A release that is repeated writes its entry's record again.
            if let Some(id) = name.strip_suffix(".json").and_then(|id| id.parse::<VolumeName>().ok())
                && !self.records.trash().contains_key(&id)
                && !self.is_in_trash(Some(&id))?
            {
                self.drop_entry(&id)?;
            }
        }
        Ok(())
    }

    /// An entry that has not been measured yet.
    pub fn unmeasured_entry(&self) -> Option<(VolumeName, Dir)> {
        let mut unmeasured = self.trashed().filter(|(_, entry)| entry.bytes.is_none());
        unmeasured.find_map(|(id, _)| Some((id.clone(), self.trash.open(id.as_str()).ok()??)))
    }

    /// Records what an entry takes of the disk.
    pub fn note_entry_size(&mut self, id: &VolumeName, bytes: u64) -> Result<(), StoreError> {
        self.edit_entry(id, |entry| entry.bytes = Some(bytes))
    }

    pub(crate) fn edit_entry(&mut self, id: &VolumeName, edit: impl FnOnce(&mut TrashEntry)) -> Result<(), StoreError> {
        let Some(Ok(entry)) = self.records.trash_mut().get_mut(id) else { return Ok(()) };
        // In memory first, so that a full disk is not asked again and again.
        edit(entry);
        Ok(self.trash.made()?.replace(&record_name(id), &format::encode(entry)?)?)
    }
}
