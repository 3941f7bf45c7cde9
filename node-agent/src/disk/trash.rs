//! Deleted volumes that are kept.
//!
//! On the way in, the volume's record gets the entry's ID, the entry gets its record, the directory moves, and the
//! volume's record goes. The way out is the reverse. So the directory has a record at every instant.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use holdfast_proto::{Backend, VolumeName, rpc};
use serde::{Deserialize, Serialize};

use super::{
    Claim, Disk, Permit, Record, Unreadable,
    condemn::Cleared,
    format::{self, Stored},
    records::State,
};
use crate::{
    error::Error,
    fs::{Folder, FsError, find_user_of},
    limit::loop_file_name,
};

/// The record of an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trashed {
    pub volume: Record,
    pub since: i64,
    pub until: i64,
    pub protects_node: bool,
    /// What it takes of the disk, once that has been measured.
    pub bytes: Option<u64>,
    /// It is known to be the last state of a deleted volume. An entry of an earlier release may be an old copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

impl Stored for Trashed {
    fn version(&self) -> u32 {
        3
    }
}

/// The entries that have a directory.
pub type Entries = BTreeMap<VolumeName, Result<Trashed, Unreadable>>;

fn record_name(id: &VolumeName) -> String {
    format!("{id}.json")
}

/// Random, since a volume can be deleted, restored and deleted again. It has no dot, so it is no record's name.
fn new_id(volume: &VolumeName) -> Result<VolumeName, Error> {
    let stem: String = volume.as_str().chars().take(46).map(|c| if c == '.' { '-' } else { c }).collect();
    Ok(format!("{stem}-{:016x}", fastrand::u64(..)).parse()?)
}

fn read(trash: &Folder, id: &VolumeName) -> Result<Trashed, Unreadable> {
    let path = trash.path_of(&record_name(id));
    let damaged = |cause: String| Unreadable::Damaged { path: path.clone(), cause };
    let bytes = trash.read(&record_name(id)).map_err(|error| damaged(error.to_string()))?;
    format::decode(&bytes.ok_or_else(|| damaged("it is missing".into()))?, path.clone())
}

/// Reads the records that are new to `entries`.
pub(super) fn refresh(trash: &Folder, entries: &mut Entries) -> Result<(), FsError> {
    let names = trash.names()?;
    let ids: BTreeSet<VolumeName> =
        names.iter().filter(|name| !name.contains('.')).filter_map(|name| name.parse().ok()).collect();
    entries.retain(|id, entry| entry.is_ok() && ids.contains(id));
    for id in ids {
        entries.entry(id).or_insert_with_key(|id| read(trash, id));
    }
    Ok(())
}

impl Disk<'_> {
    pub fn trashed(&self) -> impl Iterator<Item = (&VolumeName, &Trashed)> {
        self.records.trash().iter().filter_map(|(id, entry)| Some((id, entry.as_ref().ok()?)))
    }

    pub fn unreadable_trash(&self) -> impl Iterator<Item = &Unreadable> {
        self.records.trash().values().filter_map(|entry| entry.as_ref().err())
    }

    pub(super) fn is_in_trash(&self, id: Option<&VolumeName>) -> Result<bool, FsError> {
        id.map_or(Ok(false), |id| self.trash.has(id.as_str()))
    }

    /// Moves a volume's directory, which is `name` in `parent`, into the trash. Its record is left to the caller.
    pub(super) fn keep(
        &mut self,
        _: Cleared,
        record: &Record,
        parent: &Folder,
        name: &str,
        keep: rpc::Keep,
    ) -> Result<(), Error> {
        self.move_to_trash(record, parent, name, keep).map_err(|error| match error {
            Error::Fs(error) if error.is_full() => Error::TooFullToKeep(self.path.clone()),
            other => other,
        })
    }

    fn move_to_trash(&mut self, record: &Record, parent: &Folder, name: &str, keep: rpc::Keep) -> Result<(), Error> {
        let id = match &record.trashed_as {
            Some(id) => id.clone(),
            None => {
                let (id, (_, state)) = (new_id(&record.name)?, self.recorded(&record.name)?);
                self.records.replace(&Record { trashed_as: Some(id.clone()), ..record.clone() }, state)?;
                id
            }
        };
        let volume = Record { transit: None, admitted: None, trashed_as: None, restored_from: None, ..record.clone() };
        let (rpc::Keep { since, until, protects_node }, deleted) = (keep, !record.old_copy);
        let entry = Trashed { volume, since, until, protects_node, bytes: None, deleted };
        self.trash.made()?.replace(&record_name(&id), &format::encode(&entry)?)?;
        self.limit(record, parent.open(name)?, |limiter, volume| limiter.retire(volume))?;
        parent.rename(name, self.trash.made()?, id.as_str())?;
        tracing::info!(volume = %record.name, %id, "put a volume into the trash");
        self.records.trash_mut().insert(id, Ok(entry));
        Ok(())
    }

    pub(super) fn find(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        self.records.readable().map(|(record, _)| record).filter(|record| wanted(record)).cloned().collect()
    }

    /// Finishes the entry's way in, and checks that it is not on its way out.
    fn claim_entry(&mut self, id: &VolumeName) -> Result<Trashed, Error> {
        if let Some(heir) = self.find(|record| record.restored_from.as_ref() == Some(id)).pop() {
            return Err(Error::BeingRestored { id: id.clone(), volume: heir.name });
        }
        let entry = read(self.trash.made()?, id)?;
        for record in self.find(|record| record.trashed_as.as_ref() == Some(id)) {
            self.forget(&record)?;
        }
        Ok(entry)
    }

    /// Gives a volume to a claim. An entry first becomes a volume, with its ID for a name.
    pub fn restore(&mut self, id: &VolumeName, claim: Claim) -> Result<(), Error> {
        if !self.records.has(id) {
            if id.as_str().contains('.') || !self.is_in_trash(Some(id))? {
                return Err(Error::NotInTrash(id.clone()));
            }
            let entry = self.claim_entry(id)?;
            // Its old directory may be meant for the next claim of its name, or be another PV's by now.
            let (name, directory) = (id.clone(), id.as_str().parse()?);
            let record = Record { name, directory, restored_from: Some(id.clone()), ..entry.volume };
            self.check_vacant(&record)?;
            self.records.add(&record, State::HandedOut)?;
        }
        let (record, state) = self.recorded(id)?;
        record.check_at_rest()?;
        self.finish_restoring(&record)?;
        if state != State::HandedOut || self.is_in_trash(record.trashed_as.as_ref())? {
            return Err(Error::NotInTrash(id.clone()));
        }
        self.records.replace(&record.clone().bound_to(claim), state)?;
        self.post_share()?;
        self.enforce_if_lapsed(&record)
    }

    /// Makes an entry the volume that it was, under its old name and in its old directory.
    pub fn put_back(&mut self, id: &VolumeName) -> Result<(), Error> {
        let record = match self.find(|record| record.restored_from.as_ref() == Some(id) && record.name != *id).pop() {
            Some(begun) => begun,
            None if id.as_str().contains('.') || !self.is_in_trash(Some(id))? => {
                return Err(Error::NotInTrash(id.clone()));
            }
            None => {
                let record =
                    Record { restored_from: Some(id.clone()), old_copy: false, ..self.claim_entry(id)?.volume };
                if self.records.has(&record.name) {
                    return Err(Error::NameTaken(record.name));
                }
                self.remove_stand_in(&record)?;
                self.check_vacant(&record)?;
                self.records.add(&record, State::HandedOut)?;
                record
            }
        };
        self.finish_restoring(&record)?;
        self.post_share()?;
        self.enforce_if_lapsed(&record)
    }

    /// The kubelet makes an empty directory for a hostPath of type DirectoryOrCreate.
    fn remove_stand_in(&self, record: &Record) -> Result<(), Error> {
        let (Some(parent), leaf) = (self.holder(&record.directory)?, record.directory.split().1) else { return Ok(()) };
        if let Some(folder) = parent.open(leaf)?.filter(|_| self.records.overlapping(record).next().is_none()) {
            if let Some(process) = find_user_of(&self.host.root, &folder, None)? {
                return Err(Error::Mounted { volume: record.name.clone(), process });
            }
            parent.remove_if_empty(leaf)?;
        }
        Ok(())
    }

    /// The directory that an entry has left, unless another volume has it now. A PV that names it means the entry.
    pub fn vacated_by(&self, id: &VolumeName) -> Option<String> {
        let volume = &self.records.trash().get(id)?.as_ref().ok()?.volume;
        let is_reused =
            |(other, _): (&Record, State)| other.directory == volume.directory && other.trashed_as.as_ref() != Some(id);
        (!self.records.readable().any(is_reused)).then(|| volume.directory.to_string())
    }

    pub(super) fn finish_restoring(&mut self, record: &Record) -> Result<(), Error> {
        let Some(id) = &record.restored_from else { return Ok(()) };
        let Some(folder) = self.trash.open(id.as_str())? else { return Ok(()) };
        let (old, new) = (loop_file_name(&read(self.trash.made()?, id)?.volume.name), loop_file_name(&record.name));
        if record.backend().is_some_and(Backend::is_loop) && old != new && folder.has(&old)? {
            folder.rename(&old, &folder, &new)?;
        }
        self.trash.made()?.rename(id.as_str(), &self.make_parents(record)?, record.directory.split().1)?;
        tracing::info!(volume = %record.name, %id, "restored a volume");
        self.drop_entry(id)
    }

    /// Condemns an entry, if it is there.
    pub fn purge(&mut self, id: &VolumeName, permit: Option<&Permit>, deadline: Instant) -> Result<(), Error> {
        if id.as_str().contains('.') || !self.is_in_trash(Some(id))? {
            return Ok(());
        }
        let entry = self.claim_entry(id)?;
        let directory = (self.trash.made()?, id.as_str());
        let cleared = self.clear(&entry.volume, directory, permit, deadline)?;
        self.condemn(cleared, directory, id, "an entry of the trash")?;
        self.drop_entry(id)?;
        Ok(self.post_share().map(drop)?)
    }

    fn drop_entry(&mut self, id: &VolumeName) -> Result<(), Error> {
        self.records.trash_mut().remove(id);
        Ok(self.trash.made()?.remove_file(&record_name(id))?)
    }

    /// Finishes what a crash has interrupted, since its caller may never come again.
    pub fn sweep_trash(&mut self) -> Result<(), Error> {
        let is_entry = |id: &Option<VolumeName>| id.as_ref().is_some_and(|id| self.records.trash().contains_key(id));
        let (entering, exiting) =
            (self.find(|it| is_entry(&it.trashed_as)), self.find(|it| is_entry(&it.restored_from)));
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
    pub fn unmeasured_entry(&self) -> Option<(VolumeName, Folder)> {
        let mut unmeasured = self.trashed().filter(|(_, entry)| entry.bytes.is_none());
        unmeasured.find_map(|(id, _)| Some((id.clone(), self.trash.open(id.as_str()).ok()??)))
    }

    pub fn note_entry_size(&mut self, id: &VolumeName, bytes: u64) -> Result<(), Error> {
        self.edit_entry(id, |entry| entry.bytes = Some(bytes))
    }

    pub(super) fn edit_entry(&mut self, id: &VolumeName, edit: impl FnOnce(&mut Trashed)) -> Result<(), Error> {
        let Some(Ok(entry)) = self.records.trash_mut().get_mut(id) else { return Ok(()) };
        // In memory first, so that a full disk is not asked again and again.
        edit(entry);
        Ok(self.trash.made()?.replace(&record_name(id), &format::encode(entry)?)?)
    }
}
