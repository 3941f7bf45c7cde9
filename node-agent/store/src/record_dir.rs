//! A disk's records. A record's state is its file extension, so a change of state is one rename.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use holdfast_fs::{Dir, FsError};
use holdfast_types::{DiskId, VolumeName};

use crate::{
    error::{StoreError, Unreadable},
    format,
    record::Record,
    snapshot_record::{self, SnapshotRecords},
    standby::{self, StandbyRecords},
    trash_entry::{TrashEntries, refresh},
};

/// Whether a volume may have been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordState {
    Pending,
    HandedOut,
}

impl RecordState {
    pub(crate) fn file_name(self, volume: &VolumeName) -> String {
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

/// A directory's time of change is too coarse to tell apart changes that are closer than this.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

/// What was read before. A directory is listed again if it may have changed, and only files that are new to it are
/// read.
#[derive(Debug, Default)]
pub struct RecordCache {
    disk: Option<DiskId>,
    entries: BTreeMap<VolumeName, (RecordState, Result<Record, Unreadable>)>,
    listed: Option<Stamp>,
    trash: TrashEntries,
    trash_listed: Option<Stamp>,
    snapshots: SnapshotRecords,
    snapshots_listed: Option<Stamp>,
    standbys: StandbyRecords,
    standbys_listed: Option<Stamp>,
    /// What each limited volume took of the disk when it was last read.
    taken: RefCell<BTreeMap<VolumeName, u64>>,
}

/// A directory's device, inode and time of change.
type Stamp = (u64, u64, Duration);

/// Gives nothing while a further change might leave the stamp as it is.
fn stamp(dir: &Dir) -> Result<Option<Stamp>, FsError> {
    let stat = dir.stat()?;
    let changed =
        Duration::from_secs(stat.st_ctime.unsigned_abs()) + Duration::from_nanos(stat.st_ctime_nsec.unsigned_abs());
    let is_old = SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.saturating_sub(changed) > CLOCK_GRAIN);
    Ok(is_old.then_some((stat.st_dev, stat.st_ino, changed)))
}

/// The `records` directory of a locked disk.
pub struct Records<'a> {
    dir: Dir,
    cache: &'a mut RecordCache,
}

impl<'a> Records<'a> {
    pub(crate) fn load(
        dir: Dir,
        trash: Option<&Dir>,
        snapshots: Option<&Dir>,
        standbys: Option<&Dir>,
        cache: &'a mut RecordCache,
        disk: &DiskId,
    ) -> Result<Self, FsError> {
        if cache.disk.as_ref() != Some(disk) {
            *cache = RecordCache { disk: Some(disk.clone()), ..RecordCache::default() };
        }
        if let Some(trash) = trash {
            let now = stamp(trash)?;
            if now.is_none() || now != cache.trash_listed || cache.trash.values().any(Result::is_err) {
                refresh(trash, &mut cache.trash)?;
                cache.trash_listed = now;
            }
        } else {
            (cache.trash, cache.trash_listed) = Default::default();
        }
        let now = snapshots.map(stamp).transpose()?.flatten();
        if now.is_none() || now != cache.snapshots_listed || cache.snapshots.values().any(Result::is_err) {
            snapshot_record::refresh(snapshots, &mut cache.snapshots)?;
            cache.snapshots_listed = now;
        }
        let now = standbys.map(stamp).transpose()?.flatten();
        if now.is_none() || now != cache.standbys_listed || cache.standbys.values().any(Result::is_err) {
            standby::refresh(standbys, &mut cache.standbys)?;
            cache.standbys_listed = now;
        }
        let (now, mut records) = (stamp(&dir)?, Self { dir, cache });
        if now.is_none() || now != records.cache.listed || records.unreadable().next().is_some() {
            records.list()?;
            records.cache.listed = now;
        }
        Ok(records)
    }

    fn list(&mut self) -> Result<(), FsError> {
        let files: BTreeMap<_, _> = self.dir.names()?.iter().filter_map(|name| RecordState::of_file(name)).collect();
        self.cache.entries.retain(|volume, (state, record)| record.is_ok() && files.get(volume) == Some(state));
        for (volume, state) in files {
            if !self.has(&volume) {
                let record = self.read(&volume, state);
                self.cache.entries.insert(volume, (state, record));
            }
        }
        Ok(())
    }

    pub(crate) fn trash(&self) -> &TrashEntries {
        &self.cache.trash
    }

    pub(crate) fn trash_mut(&mut self) -> &mut TrashEntries {
        &mut self.cache.trash
    }

    pub(crate) fn snapshots(&self) -> &SnapshotRecords {
        &self.cache.snapshots
    }

    pub(crate) fn snapshots_mut(&mut self) -> &mut SnapshotRecords {
        &mut self.cache.snapshots
    }

    pub(crate) fn standbys(&self) -> &StandbyRecords {
        &self.cache.standbys
    }

    pub(crate) fn standbys_mut(&mut self) -> &mut StandbyRecords {
        &mut self.cache.standbys
    }

    pub(crate) fn taken(&self) -> &RefCell<BTreeMap<VolumeName, u64>> {
        &self.cache.taken
    }

    fn read(&self, volume: &VolumeName, state: RecordState) -> Result<Record, Unreadable> {
        let name = state.file_name(volume);
        let damaged = |cause: String| Unreadable::Damaged { path: self.dir.path_of(&name), cause };
        let bytes = self.dir.read(&name).map_err(|error| damaged(error.to_string()))?.unwrap_or_default();
        let record: Record = format::decode(&bytes, self.dir.path_of(&name))?;
        if record.name == *volume { Ok(record) } else { Err(damaged(format!("it names volume {}", record.name))) }
    }

    /// One volume's record, read again from the disk, because the caller is about to act on it.
    pub fn get(&mut self, volume: &VolumeName) -> Result<Option<(Record, RecordState)>, Unreadable> {
        let Some(&(state, _)) = self.cache.entries.get(volume) else { return Ok(None) };
        let record = self.read(volume, state);
        self.cache.entries.insert(volume.clone(), (state, record.clone()));
        Ok(Some((record?, state)))
    }

    pub fn last_read(&self, volume: &VolumeName) -> Option<&Record> {
        self.cache.entries.get(volume)?.1.as_ref().ok()
    }

    pub fn has(&self, volume: &VolumeName) -> bool {
        self.cache.entries.contains_key(volume)
    }

    pub fn readable(&self) -> impl Iterator<Item = (&Record, RecordState)> {
        self.cache.entries.values().filter_map(|(state, record)| Some((record.as_ref().ok()?, *state)))
    }

    /// All but the copies that have not been committed.
    pub fn committed(&self) -> impl Iterator<Item = (&Record, RecordState)> {
        self.readable().filter(|(record, _)| !record.is_arriving())
    }

    /// The other records whose directory is the same as this one's, or nested with it.
    pub fn overlapping<'r>(&'r self, record: &'r Record) -> impl Iterator<Item = (&'r Record, RecordState)> {
        self.readable().filter(|(other, _)| other.name != record.name && other.directory.overlaps(&record.directory))
    }

    pub fn pending(&self) -> impl Iterator<Item = &Record> {
        self.committed().filter(|(_, state)| *state == RecordState::Pending).map(|(record, _)| record)
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &Unreadable> {
        self.cache.entries.values().filter_map(|(_, record)| record.as_ref().err())
    }

    pub(crate) fn add(&mut self, record: &Record, state: RecordState) -> Result<(), StoreError> {
        self.dir.write_new(&state.file_name(&record.name), &format::encode(record)?)?;
        self.cache.entries.insert(record.name.clone(), (state, Ok(record.clone())));
        Ok(())
    }

    pub(crate) fn replace(&mut self, record: &Record, state: RecordState) -> Result<(), StoreError> {
        self.dir.replace(&state.file_name(&record.name), &format::encode(record)?)?;
        self.cache.entries.insert(record.name.clone(), (state, Ok(record.clone())));
        Ok(())
    }

    pub(crate) fn hand_out(&mut self, volume: &VolumeName) -> Result<(), FsError> {
        if let Some((state @ RecordState::Pending, _)) = self.cache.entries.get_mut(volume) {
            self.dir.rename(&state.file_name(volume), &self.dir, &RecordState::HandedOut.file_name(volume))?;
            *state = RecordState::HandedOut;
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, volume: &VolumeName) -> Result<(), FsError> {
        // If the file stays, the next call must find it again.
        self.cache.listed = None;
        match self.cache.entries.remove(volume) {
            Some((state, _)) => self.dir.remove_file(&state.file_name(volume)),
            None => Ok(()),
        }
    }
}
