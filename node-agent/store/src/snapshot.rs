//! Snapshots, which are copies of a volume on its own disk.
//!
//! The record comes before the directory and goes after it, so the directory has a record at every instant.

use std::time::Instant;

use holdfast_fs::{Dir, MirrorPair, VolumeData};
use holdfast_types::{Backend, MAX_SNAPSHOTS, VolumeName, eligibility::Room, rpc};

use crate::{
    accounting::Allocation,
    disk::{Disk, PRIVATE},
    erase_checks::Permit,
    error::StoreError,
    format,
    record::Record,
    snapshot_record::{Cut, SnapshotRecord, SnapshotStage},
    trash_entry::{read_beside, record_name, sweep_beside},
};

/// What an inode and its name take, at the least.
const BYTES_PER_ENTRY: u64 = 512;

/// A snapshot to take.
#[derive(Clone, Debug, PartialEq)]
pub struct NewSnapshot {
    /// Its name on the disk.
    pub id: VolumeName,
    /// The volume that it is of.
    pub volume: VolumeName,
    call: rpc::NewSnapshot,
}

impl TryFrom<rpc::NewSnapshot> for NewSnapshot {
    type Error = StoreError;

    fn try_from(call: rpc::NewSnapshot) -> Result<Self, StoreError> {
        if call.id.contains('.') {
            return Err(StoreError::MissingField("a snapshot ID without a dot"));
        }
        Ok(Self { id: call.id.parse()?, volume: call.volume.parse()?, call })
    }
}

impl Disk<'_> {
    pub(crate) fn readable_snapshots(&self) -> impl Iterator<Item = (&VolumeName, &SnapshotRecord)> {
        self.records.snapshots().iter().filter_map(|(id, record)| Some((id, record.as_ref().ok()?)))
    }

    /// A copy holds its room until it has taken it. Shared blocks take none, but a write to one needs a new block, which
    /// a volume with a limit has been promised.
    pub(crate) fn allocation_of_snapshots(&self) -> Allocation {
        let each = self.readable_snapshots().map(|(_, it)| Allocation {
            promised: if it.volume.local_path.is_some() { 0 } else { it.bytes },
            held: if it.shares_blocks || it.stage != SnapshotStage::Filling { 0 } else { it.bytes },
        });
        let limited = self.records.readable().filter(|(record, _)| record.limit.is_some());
        let shared = limited.map(|(record, _)| Allocation { promised: 0, held: self.shared_bytes_of(record) });
        each.chain(shared).fold(Allocation::default(), Allocation::plus)
    }

    fn shared_bytes_of(&self, volume: &Record) -> u64 {
        let sharing = self.readable_snapshots().filter(|(_, it)| it.shares_blocks && it.volume.name == volume.name);
        sharing.map(|(_, it)| it.bytes).max().unwrap_or_default()
    }

    /// Read again from the disk, because the caller is about to act on it.
    fn snapshot(&self, id: &VolumeName) -> Result<Option<SnapshotRecord>, StoreError> {
        let dir = self.snapshots.existing().filter(|_| self.records.snapshots().contains_key(id));
        Ok(dir.map(|dir| read_beside(dir, id)).transpose()?)
    }

    fn write_snapshot(&mut self, id: &VolumeName, record: SnapshotRecord) -> Result<(), StoreError> {
        self.snapshots.made()?.replace(&record_name(id), &format::encode(&record)?)?;
        self.snapshots.made()?.ensure(id.as_str(), PRIVATE)?;
        self.records.snapshots_mut().insert(id.clone(), Ok(record));
        Ok(self.update_account().map(drop)?)
    }

    fn snapshot_home(&self, id: &VolumeName) -> Result<Dir, StoreError> {
        self.snapshots.open(id.as_str())?.ok_or_else(|| StoreError::NoSnapshot(id.clone()))
    }

    /// Whether it is whole, or nothing if it has not been begun.
    pub fn is_snapshot_whole(&self, new: &NewSnapshot) -> Result<Option<bool>, StoreError> {
        match self.snapshot(&new.id)? {
            Some(record) if record.volume.name != new.volume => Err(StoreError::NameTaken(new.id.clone())),
            record => Ok(record.map(|record| record.is_whole())),
        }
    }

    /// Reserves room for a snapshot of a volume that holds `totals`, unless it has been begun.
    pub fn begin_snapshot(&mut self, new: &NewSnapshot, totals: rpc::Totals) -> Result<(), StoreError> {
        if self.is_snapshot_whole(new)?.is_some() {
            return Ok(());
        }
        // No namespace may use up all of them.
        let of_namespace = self.readable_snapshots().filter(|(_, it)| it.namespace == new.call.namespace).count();
        if self.records.snapshots().len() >= MAX_SNAPSHOTS || of_namespace >= MAX_SNAPSHOTS / 2 {
            return Err(StoreError::TooManySnapshots(self.path.clone()));
        }
        let (volume, source) = (self.check_source(&new.volume, None)?, self.open_source(&new.volume, None)?);
        let shares_blocks = source.dir().file_system()? == self.root.file_system()? && self.staging.has_reflinks();
        let data = match (shares_blocks, volume.limit) {
            (false, _) => totals.bytes,
            (true, Some(_)) => totals.bytes.saturating_sub(self.shared_bytes_of(&volume)),
            (true, None) => 0,
        };
        let to_hold = data.saturating_add(totals.entries.saturating_mul(BYTES_PER_ENTRY));
        let to_promise = if volume.local_path.is_some() { 0 } else { totals.bytes };
        let rpc::NewSnapshot { namespace, name, rules, protects_node, .. } = new.call.clone();
        let volume = Record { transit: None, admitted: None, trashed_as: None, restored_from: None, ..volume };
        let (bytes, stage) = (totals.bytes, SnapshotStage::Filling);
        let record = SnapshotRecord { volume, namespace, name, bytes, shares_blocks, protects_node, stage };
        self.host.accounts.with_admission_lock(&self.root.duplicate()?, || {
            self.check_room(&rules.unwrap_or_default(), |room| room.admit_bytes(self.path, to_hold, to_promise))?;
            self.write_snapshot(&new.id, record)
        })?
    }

    /// Opens a snapshot that is not whole, and its volume. From now on it has no cut.
    pub fn open_for_rounds(&mut self, new: &NewSnapshot) -> Result<MirrorPair, StoreError> {
        let record = self.snapshot(&new.id)?.ok_or_else(|| StoreError::NoSnapshot(new.id.clone()))?;
        let shares_blocks = record.shares_blocks;
        match record.stage {
            SnapshotStage::Whole(_) => return Err(StoreError::OtherCut(new.id.clone())),
            SnapshotStage::Synced(_) => {
                self.write_snapshot(&new.id, SnapshotRecord { stage: SnapshotStage::Filling, ..record })?
            }
            SnapshotStage::Filling => {}
        }
        let reserve = Room::new(&new.call.rules.unwrap_or_default(), self.update_account()?).reserve();
        let (source, device) = (self.open_source(&new.volume, None)?, self.open_device(&new.volume)?);
        // Half, since pods may have eaten into the reserve since the snapshot was admitted.
        Ok(MirrorPair {
            source,
            device,
            home: self.snapshot_home(&new.id)?,
            shares_blocks,
            keep_free: self.held_for_limits().saturating_add(reserve / 2),
        })
    }

    /// Notes that a snapshot's files are durable, and are those of this cut. They have this many bytes of data.
    pub fn note_cut(&mut self, id: &VolumeName, cut: Cut, bytes: u64) -> Result<(), StoreError> {
        match self.snapshot(id)?.ok_or_else(|| StoreError::NoSnapshot(id.clone()))? {
            record if record.is_whole() => Err(StoreError::OtherCut(id.clone())),
            record => self.write_snapshot(id, SnapshotRecord { stage: SnapshotStage::Synced(cut), bytes, ..record }),
        }
    }

    /// Makes a snapshot whole, if it has the cut of this ID.
    pub fn finish_snapshot(&mut self, id: &VolumeName, wanted: u64) -> Result<(), StoreError> {
        let record = self.snapshot(id)?.ok_or_else(|| StoreError::NoSnapshot(id.clone()))?;
        match record.stage {
            SnapshotStage::Whole(cut) if cut.id == wanted => Ok(()),
            SnapshotStage::Synced(cut) if cut.id == wanted => {
                tracing::info!(snapshot = %id, volume = %record.volume.name, cut.pause_micros, "took a snapshot");
                self.write_snapshot(id, SnapshotRecord { stage: SnapshotStage::Whole(cut), ..record })
            }
            _ => Err(StoreError::OtherCut(id.clone())),
        }
    }

    /// Opens a whole snapshot, with the record that its volume had.
    pub fn open_snapshot(&self, id: &VolumeName) -> Result<(Record, VolumeData), StoreError> {
        let record = self.snapshot(id)?.filter(SnapshotRecord::is_whole);
        let (volume, home) =
            (record.ok_or_else(|| StoreError::NoSnapshot(id.clone()))?.volume, self.snapshot_home(id)?);
        let data = match volume.backend() {
            Some(Backend::Block) => VolumeData::Device(home, MirrorPair::DATA.into()),
            _ => VolumeData::Tree(home.enter(MirrorPair::DATA)?),
        };
        Ok((volume, data))
    }

    /// Moves a snapshot into `erasing`, if it is there. No round may be running.
    pub fn discard_snapshot(
        &mut self,
        id: &VolumeName,
        only_partial: bool,
        permit: &Permit,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let Some(record) = self.snapshot(id)?.filter(|it| !(only_partial && it.is_whole())) else { return Ok(()) };
        if self.erasing.has(id.as_str())? {
            return Err(StoreError::StillErasing(id.clone()));
        }
        let directory = (self.snapshots.made()?, id.as_str());
        // Its directory is a plain one, whatever its volume's was.
        let erasable =
            self.check_erasable(&Record { limit: None, ..record.volume }, directory, Some(permit), deadline)?;
        self.move_to_erasing(erasable, directory, id, "a snapshot")?;
        self.records.snapshots_mut().remove(id);
        self.snapshots.made()?.remove_file(&record_name(id))?;
        Ok(self.update_account().map(drop)?)
    }

    /// Removes the records that a crash has left without a directory.
    pub(crate) fn sweep_snapshots(&self) -> Result<(), StoreError> {
        Ok(sweep_beside(&self.snapshots, |id| self.records.snapshots().contains_key(id))?)
    }
}
