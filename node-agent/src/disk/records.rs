//! A disk's records. A record's state is its file extension, so a change of state is one rename.

use std::collections::BTreeMap;

use holdfast_proto::{DiskId, VolumeName};

use super::format::{self, Record, Unreadable};
use crate::{
    error::Error,
    fs::{Folder, FsError},
};

/// Whether a volume may have been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    HandedOut,
}

impl State {
    fn file_name(self, volume: &VolumeName) -> String {
        match self {
            Self::Pending => format!("{volume}.pending"),
            Self::HandedOut => format!("{volume}.json"),
        }
    }

    fn of_file(name: &str) -> Option<(VolumeName, Self)> {
        match name.rsplit_once('.')? {
            (volume, "pending") => Some((volume.parse().ok()?, Self::Pending)),
            (volume, "json") => Some((volume.parse().ok()?, Self::HandedOut)),
            _ => None,
        }
    }
}

/// What was read before. The folder is listed for every call, and only files that are new to it are read.
#[derive(Debug, Default)]
pub struct Index {
    disk: Option<DiskId>,
    entries: BTreeMap<VolumeName, (State, Result<Record, Unreadable>)>,
}

/// The `records` folder of a locked disk.
pub struct Records<'a> {
    folder: Folder,
    index: &'a mut Index,
}

impl<'a> Records<'a> {
    pub(super) fn load(folder: Folder, index: &'a mut Index, disk: &DiskId) -> Result<Self, FsError> {
        let mut before = std::mem::take(&mut index.entries);
        if index.disk.replace(disk.clone()).as_ref() != Some(disk) {
            before.clear();
        }
        let records = Self { folder, index };
        for (volume, state) in records.folder.names()?.iter().filter_map(|name| State::of_file(name)) {
            let record = match before.remove(&volume) {
                Some((_, Ok(record))) => Ok(record),
                _ => records.read(&volume, state),
            };
            records.index.entries.insert(volume, (state, record));
        }
        Ok(records)
    }

    fn read(&self, volume: &VolumeName, state: State) -> Result<Record, Unreadable> {
        let name = state.file_name(volume);
        let damaged = |cause: String| Unreadable::Damaged { path: self.folder.path_of(&name), cause };
        let bytes = self.folder.read(&name).map_err(|error| damaged(error.to_string()))?.unwrap_or_default();
        let record: Record = format::decode(&bytes, self.folder.path_of(&name))?;
        if record.name == *volume { Ok(record) } else { Err(damaged(format!("it names volume {}", record.name))) }
    }

    /// One volume's record, read again from the disk, because the caller is about to act on it.
    pub fn get(&mut self, volume: &VolumeName) -> Result<Option<(Record, State)>, Unreadable> {
        let Some(&(state, _)) = self.index.entries.get(volume) else { return Ok(None) };
        let record = self.read(volume, state);
        self.index.entries.insert(volume.clone(), (state, record.clone()));
        Ok(Some((record?, state)))
    }

    pub fn has(&self, volume: &VolumeName) -> bool {
        self.index.entries.contains_key(volume)
    }

    pub fn readable(&self) -> impl Iterator<Item = (&Record, State)> {
        self.index.entries.values().filter_map(|(state, record)| Some((record.as_ref().ok()?, *state)))
    }

    /// The other records whose directory is the same as this one's, or nested with it.
    pub fn overlapping<'r>(&'r self, record: &'r Record) -> impl Iterator<Item = (&'r Record, State)> {
        self.readable().filter(|(other, _)| other.name != record.name && other.directory.overlaps(&record.directory))
    }

    pub fn pending(&self) -> impl Iterator<Item = &Record> {
        self.readable().filter(|(_, state)| *state == State::Pending).map(|(record, _)| record)
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &Unreadable> {
        self.index.entries.values().filter_map(|(_, record)| record.as_ref().err())
    }

    pub(super) fn add(&mut self, record: &Record, state: State) -> Result<(), Error> {
        self.folder.write_new(&state.file_name(&record.name), &format::encode(record)?)?;
        self.index.entries.insert(record.name.clone(), (state, Ok(record.clone())));
        Ok(())
    }

    pub(super) fn replace(&mut self, record: &Record, state: State) -> Result<(), Error> {
        self.folder.replace(&state.file_name(&record.name), &format::encode(record)?)?;
        self.index.entries.insert(record.name.clone(), (state, Ok(record.clone())));
        Ok(())
    }

    pub(super) fn hand_out(&mut self, volume: &VolumeName) -> Result<(), FsError> {
        if let Some((state @ State::Pending, _)) = self.index.entries.get_mut(volume) {
            self.folder.rename(&state.file_name(volume), &self.folder, &State::HandedOut.file_name(volume))?;
            *state = State::HandedOut;
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, volume: &VolumeName) -> Result<(), FsError> {
        match self.index.entries.remove(volume) {
            Some((state, _)) => self.folder.remove_file(&state.file_name(volume)),
            None => Ok(()),
        }
    }
}
