//! What a pool path holds. Each call changes it in one step; the agent's crash safety is tested on real disks.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use holdfast_types::{
    DiskId, VolumeName,
    rpc::{
        self,
        FailureKind::{Conflict, NoRoom, Transient},
    },
};

use super::{
    failure::{Answer, failure, refuse_if},
    standby::Standby,
};

#[derive(Default)]
pub struct Disk {
    pub id: Option<DiskId>,
    pub replaces: Option<DiskId>,
    /// The cap on the sum of its volumes.
    pub size: u64,
    pub records: BTreeMap<VolumeName, Record>,
    pub directories: BTreeMap<String, Directory>,
    pub erasing: BTreeSet<VolumeName>,
    /// Each with its ticket. A sealed volume keeps its record.
    pub sealed: BTreeMap<VolumeName, (String, Directory)>,
    pub arriving: BTreeMap<VolumeName, Arriving>,
    pub trash: BTreeMap<VolumeName, Entry>,
    pub snapshots: BTreeMap<VolumeName, SnapshotCopy>,
    pub standbys: BTreeMap<VolumeName, Standby>,
    /// By ID, each with its volume's name. What they hold is in the agent's memory.
    pub mirrors: BTreeMap<VolumeName, VolumeName>,
    /// From one name in the pool path to another.
    pub symlinks: BTreeMap<String, String>,
    pub is_full: bool,
    pub is_read_only: bool,
}

#[derive(Clone, Default)]
pub struct Record {
    pub volume: rpc::Volume,
    pub handed_out: bool,
    /// Its directory was there before it.
    pub is_found: bool,
    pub is_old_copy: bool,
    /// Its volume has failed over from it. Only the checks know.
    pub is_old_primary: bool,
    /// By UID.
    pub former_claims: BTreeSet<String>,
    pub ended_moves: BTreeSet<String>,
    /// Of its seal, while it has one.
    pub is_revocable: bool,
    /// The ticket that has brought it here.
    pub admitted: Option<String>,
    pub restored_from: Option<VolumeName>,
}

#[derive(Clone)]
pub struct Directory {
    pub volume: VolumeName,
    /// Each start of a pod makes one, which is a file of one byte.
    pub writes: u32,
}

pub struct Arriving {
    pub ticket: String,
    pub record: Record,
    pub reserved: u64,
    /// The bytes that the sender has announced, now and when the latest round ended.
    pub announced: u64,
    pub filled: u64,
    /// Once it is whole.
    pub copy: Option<Directory>,
}

pub struct SnapshotCopy {
    /// It has its cut once it is whole.
    pub listed: rpc::Snapshot,
    pub data: Directory,
    /// The cut that it has synced.
    pub noted: Option<u64>,
    /// The pods that ran during its cut, and were not paused.
    pub unpaused: Vec<String>,
}

/// Of the trash.
pub struct Entry {
    pub record: Record,
    pub data: Directory,
    pub keep: rpc::Keep,
    pub is_deleted: bool,
}

/// Whether a directory is `outer`, or lies in it.
pub fn is_within(directory: &str, outer: &str) -> bool {
    directory.starts_with(outer) && Path::new(directory).starts_with(outer)
}

pub fn overlap(a: &str, b: &str) -> bool {
    is_within(a, b) || is_within(b, a)
}

impl Record {
    pub fn new(volume: rpc::Volume, handed_out: bool) -> Self {
        Self { volume, handed_out, ..Self::default() }
    }

    /// Whether its PV stands under another provisioner's name.
    pub fn is_local_path(&self) -> bool {
        !self.volume.provisioner.is_empty()
    }

    pub fn promised(&self) -> u64 {
        if self.is_local_path() { 0 } else { self.volume.bytes }
    }
}

impl Disk {
    pub fn holds(&self, volume: &VolumeName) -> bool {
        self.records.contains_key(volume) || self.erasing.contains(volume)
    }

    /// Those of arriving copies too.
    pub fn all_records(&self) -> impl Iterator<Item = &Record> {
        self.records.values().chain(self.arriving.values().map(|it| &it.record))
    }

    pub fn record(&self, name: &VolumeName) -> Option<&Record> {
        self.records.get(name).or_else(|| Some(&self.arriving.get(name)?.record))
    }

    pub fn recorded(&mut self, name: &VolumeName) -> Answer<&mut Record> {
        let record = self.records.get_mut(name).or_else(|| Some(&mut self.arriving.get_mut(name)?.record));
        record.ok_or_else(|| failure(Conflict, "it has no record"))
    }

    /// The other records whose directory is this volume's, or nests with it.
    pub fn overlapping<'a>(&'a self, own: &'a rpc::Volume) -> impl Iterator<Item = &'a Record> {
        self.all_records().filter(|it| it.volume.name != own.name && overlap(&it.volume.directory, &own.directory))
    }

    pub fn is_shared(&self, own: &rpc::Volume) -> bool {
        self.overlapping(own).next().is_some()
    }

    /// Whether a record names this very directory.
    pub fn is_taken(&self, directory: &str) -> bool {
        self.all_records().any(|record| record.volume.directory == directory)
    }

    /// The agent follows no symlink.
    pub fn has_directory(&self, directory: &str) -> Answer<bool> {
        refuse_if(self.symlinks.contains_key(directory), Transient, "it is a symlink")?;
        Ok(self.directories.contains_key(directory))
    }

    pub fn check_vacant(&self, own: &rpc::Volume) -> Answer {
        let is_occupied = self.directories.keys().chain(self.symlinks.keys()).any(|it| overlap(it, &own.directory));
        refuse_if(is_occupied || self.is_shared(own), Conflict, "the directory is taken")
    }

    pub fn check_at_rest(&self, name: &str) -> Answer {
        let is_in_transit = self.sealed.keys().chain(self.arriving.keys()).any(|it| it.as_str() == name);
        refuse_if(is_in_transit, Transient, "it is part of a move or a clone")
    }

    pub fn promised(&self) -> u64 {
        self.all_records().chain(self.trash.values().map(|entry| &entry.record)).map(Record::promised).sum::<u64>()
            + self.standbys.values().map(Standby::promised).sum::<u64>()
            + self
                .snapshots
                .values()
                .filter(|it| it.listed.volume.as_ref().unwrap().provisioner.is_empty())
                .map(|it| it.listed.bytes)
                .sum::<u64>()
    }

    pub fn room(&self) -> u64 {
        self.size.saturating_sub(self.promised())
    }

    pub fn check_room(&self, bytes: u64) -> Answer {
        refuse_if(bytes > 0 && (bytes > self.room() || self.is_full), NoRoom, "the disk is full")
    }
}
