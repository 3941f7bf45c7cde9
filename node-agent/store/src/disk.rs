//! Opens and locks what Holdfast keeps in a pool path.

use std::{collections::BTreeSet, os::fd::OwnedFd, sync::Arc};

use holdfast_fs::{Dir, FsError, LazyDir, ResolvedPath, SpareSpace};
use holdfast_types::{
    Backend, DiskId, ERASING_FOLDER, PoolPath, RelativePath, STATE_FOLDER, VolumeName, eligibility::Misfit, rpc,
};
use nix::fcntl::Flock;
use ring::rand;

use crate::{
    error::{StoreError, Unreadable},
    format,
    host::Host,
    record::{Marker, Record},
    record_dir::{RecordCache, RecordState, Records},
    trash_entry::TrashEntry,
};

pub const MARKER: &str = "disk.json";
pub const RECORDS: &str = "records";
const LEAVING: &str = "leaving";
const TRASH: &str = "trash";
const SNAPSHOTS: &str = "snapshots";
const STANDBYS: &str = "standbys";
pub const PRIVATE: u32 = 0o700;

/// Where a sealed volume is, within its pool path.
pub fn sealed_directory(volume: &str) -> String {
    format!("{STATE_FOLDER}/{LEAVING}/{volume}")
}

/// Where an entry of the trash is, within its pool path.
pub fn trash_directory(id: &VolumeName) -> String {
    format!("{STATE_FOLDER}/{TRASH}/{id}")
}

/// Where a snapshot is, within its pool path.
pub fn snapshot_directory(id: &VolumeName) -> String {
    format!("{STATE_FOLDER}/{SNAPSHOTS}/{id}")
}

/// Where a standby or a mirror is, within its pool path.
pub fn standby_directory(id: &VolumeName) -> String {
    format!("{STATE_FOLDER}/{STANDBYS}/{id}")
}

/// A pool path that shows a disk ID, locked against other agents and other paths to the same directory.
pub struct Disk<'a> {
    pub(crate) id: DiskId,
    pub(crate) replaces: Option<DiskId>,
    pub(crate) records: Records<'a>,
    pub(crate) erasing: Dir,
    pub(crate) host: &'a Host,
    pub(crate) path: &'a PoolPath,
    pub(crate) root: Dir,
    pub(crate) staging: Dir,
    pub(crate) leaving: LazyDir,
    pub(crate) trash: LazyDir,
    pub(crate) snapshots: LazyDir,
    pub(crate) standbys: LazyDir,
    pub(crate) spare: Option<Arc<SpareSpace>>,
    _lock: Flock<OwnedFd>,
}

impl<'a> Disk<'a> {
    /// Opens the disk that `resolved` leads to, if Holdfast has used it.
    pub fn open(
        host: &'a Host,
        path: &'a PoolPath,
        resolved: &ResolvedPath,
        cache: &'a mut RecordCache,
    ) -> Result<Option<Self>, StoreError> {
        let Some(root) = resolved.existing()? else { return Ok(None) };
        let Some(state) = root.open(STATE_FOLDER)? else { return Ok(None) };
        let lock = state.lock()?;
        let Some(bytes) = state.read(MARKER)? else { return Ok(None) };
        let Marker { id, replaces } = format::decode(&bytes, state.path_of(MARKER))?;
        let spare = SpareSpace::within(&state)?;
        let (root, state) = (root.with_spare_space(&spare), state.with_spare_space(&spare));
        let (trash, snapshots) = (LazyDir::new(&state, TRASH)?, LazyDir::new(&state, SNAPSHOTS)?);
        let standbys = LazyDir::new(&state, STANDBYS)?;
        Ok(Some(Self {
            records: Records::load(
                state.ensure(RECORDS, PRIVATE)?,
                trash.existing(),
                snapshots.existing(),
                standbys.existing(),
                cache,
                &id,
            )?,
            leaving: LazyDir::new(&state, LEAVING)?,
            trash,
            snapshots,
            standbys,
            erasing: state.ensure(ERASING_FOLDER, PRIVATE)?,
            staging: state.ensure("staging", PRIVATE)?,
            id,
            replaces,
            host,
            path,
            root,
            spare: Some(spare),
            _lock: lock,
        }))
    }

    /// Opens the disk `expected`. A missing disk is an error, never an empty disk.
    pub fn expect(
        host: &'a Host,
        path: &'a PoolPath,
        expected: &DiskId,
        cache: &'a mut RecordCache,
    ) -> Result<Self, StoreError> {
        match Self::open(host, path, &ResolvedPath::new(&host.root, path)?, cache)? {
            Some(disk) if disk.id == *expected => Ok(disk),
            other => {
                let (path, expected, shown) = (path.clone(), expected.to_string(), other.map(|disk| disk.id));
                Err(Misfit::DiskMissing { path, expected, shown }.into())
            }
        }
    }

    /// Gives a blank pool path its disk ID.
    pub(crate) fn initialise(resolved: &ResolvedPath) -> Result<(), StoreError> {
        let state = resolved.make()?.ensure(STATE_FOLDER, PRIVATE)?;
        let _lock = state.lock()?;
        if state.has(MARKER)? { Ok(()) } else { Self::mark(resolved, &state, None) }
    }

    pub(crate) fn mark(resolved: &ResolvedPath, state: &Dir, replaces: Option<DiskId>) -> Result<(), StoreError> {
        let random = rand::generate(&rand::SystemRandom::new());
        let bits = random.or(Err(StoreError::System("get random numbers from the kernel")))?.expose();
        let id = DiskId::from_bits(u128::from_ne_bytes(bits));
        state.write_new(MARKER, &format::encode(&Marker { id: id.clone(), replaces })?)?;
        tracing::info!(path = resolved.real_path, disk = %id, "gave a pool path its disk ID at first use");
        Ok(())
    }

    /// The names in the `erasing` directory.
    pub fn pending_erasures(&self) -> Result<BTreeSet<VolumeName>, FsError> {
        Ok(self.erasing.names()?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub(crate) fn trashed(&self) -> impl Iterator<Item = (&VolumeName, &TrashEntry)> {
        self.records.trash().iter().filter_map(|(id, entry)| Some((id, entry.as_ref().ok()?)))
    }

    pub(crate) fn unreadable_trash(&self) -> impl Iterator<Item = &Unreadable> {
        self.records.trash().values().filter_map(|entry| entry.as_ref().err())
    }

    pub(crate) fn records_where(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        self.records.readable().map(|(record, _)| record).filter(|record| wanted(record)).cloned().collect()
    }

    /// A record that cannot be read may name the same directory as one in a local-path base path.
    pub(crate) fn check_none_unreadable(&self, record: &Record) -> Result<(), StoreError> {
        let unreadable = self.records.unreadable().next().filter(|_| record.local_path.is_some());
        unreadable.map_or(Ok(()), |unreadable| Err(unreadable.clone().into()))
    }

    pub(crate) fn describe(&self, resolved: &ResolvedPath, record: &Record) -> rpc::Created {
        rpc::Created {
            pool_path: self.path.to_string(),
            disk_id: self.id.to_string(),
            mount_point: resolved.mount_point.clone(),
            directory: record.directory.to_string(),
            limit: Backend::code(record.backend()),
            shortfall: String::new(),
        }
    }

    /// Whether the volume has a record here, even one that cannot be read.
    pub fn has_record(&self, volume: &VolumeName) -> bool {
        self.records.has(volume)
    }

    /// A volume's directory within the pool path, by its record.
    pub fn directory_of(&self, volume: &VolumeName) -> Option<&RelativePath> {
        self.records.last_read(volume).map(|record| &record.directory)
    }

    /// The directories that the readable records name.
    pub fn recorded_directories(&self) -> impl Iterator<Item = &RelativePath> {
        self.records.readable().map(|(record, _)| &record.directory)
    }

    /// Unlocks the disk, and gives its `erasing` directory.
    pub fn into_erasing(self) -> Dir {
        self.erasing
    }

    /// A record that must exist.
    pub(crate) fn recorded(&mut self, volume: &VolumeName) -> Result<(Record, RecordState), StoreError> {
        self.records.get(volume)?.ok_or_else(|| StoreError::Unrecorded(volume.clone()))
    }
}
