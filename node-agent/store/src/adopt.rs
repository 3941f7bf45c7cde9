//! Volumes in another provisioner's base path, whose directories may be there before their records.

use holdfast_fs::{FsError, ResolvedPath};
use holdfast_types::{eligibility::check_identity, rpc};

use crate::{
    disk::Disk,
    eligibility::check_place,
    error::StoreError,
    host::Host,
    record::{DirOrigin, Record},
    record_dir::{RecordCache, RecordState},
    request::Candidate,
};

/// Records a directory that exists. Where it does not, nothing is written: its disk may not be mounted.
pub fn adopt(
    host: &Host,
    cache: &mut RecordCache,
    candidate: &Candidate,
    record: &Record,
) -> Result<rpc::Created, StoreError> {
    let (path, resolved) = (&candidate.path, ResolvedPath::new(&host.root, &candidate.path)?);
    let disk = Disk::open(host, path, &resolved, cache)?;
    check_identity(path, &candidate.known_disks, disk.as_ref().map(|disk| &disk.id), &resolved.mount_point)?;
    check_place(&resolved, path)?;
    if let Some(disk) = &disk {
        let mut concerned = disk.records.readable().map(|(other, _)| other);
        let is_concerned = |other: &Record| other.name == record.name || other.directory.overlaps(&record.directory);
        concerned.try_for_each(|other| if is_concerned(other) { other.check_at_rest() } else { Ok(()) })?;
    }
    if !has_directory(&resolved, record)? {
        return Err(StoreError::NotFound(path.join(&record.directory)));
    }
    let Some(mut disk) = disk else {
        Disk::initialise(&resolved)?;
        return adopt(host, cache, candidate, record);
    };
    match disk.records.get(&record.name)? {
        Some((earlier, _)) if earlier.directory != record.directory => {
            return Err(StoreError::WrongDirectory { named: record.directory.clone(), recorded: earlier.directory });
        }
        Some(_) => disk.records.hand_out(&record.name)?,
        None => {
            disk.records.add(&record.with_origin(DirOrigin::Found), RecordState::HandedOut)?;
            tracing::info!(volume = %record.name, path = path.join(&record.directory), "adopted a volume of local-path-provisioner");
        }
    }
    Ok(disk.describe(&resolved, record))
}

pub(crate) fn has_directory(resolved: &ResolvedPath, record: &Record) -> Result<bool, FsError> {
    let (names, leaf) = record.directory.split();
    let parent = names.iter().try_fold(resolved.existing()?, |dir, name| dir.map_or(Ok(None), |it| it.open(name)))?;
    // A script may have mounted something there.
    parent.map_or(Ok(false), |parent| Ok(parent.has_mount(leaf) || parent.open(leaf)?.is_some()))
}

/// Whether a directory may pass from one record to another.
fn is_successor(new: &Record, (old, state): (&Record, RecordState)) -> bool {
    state == RecordState::HandedOut
        && old.local_path.is_some()
        && old.directory == new.directory
        && old.claim.namespace == new.claim.namespace
}

impl Disk<'_> {
    pub(crate) fn has_retained(&self, record: &Record) -> bool {
        self.records.overlapping(record).any(|old| is_successor(record, old))
    }

    /// Writes the pending record of a volume whose directory the agent need not make, and gives nothing for another.
    ///
    /// The controller has checked that no PV which is in use, or due to be erased, names the directory.
    pub(crate) fn record_in_base_path(
        &mut self,
        record: &Record,
        takes_existing: bool,
    ) -> Result<Option<Record>, StoreError> {
        let is_there = self.is_taken(&record.directory)?;
        let mut predecessors = Vec::new();
        for (old, state) in self.records.overlapping(record) {
            old.check_at_rest()?;
            if self.is_away(old)? {
                return Err(StoreError::Overlap { directory: record.directory.clone(), other: old.name.clone() });
            }
            // The other provisioner may have removed the directory since.
            let is_void = !is_there && old.directory == record.directory && state == RecordState::HandedOut;
            if !(is_successor(record, (old, state)) || (is_void && old.local_path.is_some())) {
                return Err(StoreError::Overlap { directory: record.directory.clone(), other: old.name.clone() });
            }
            predecessors.push((old.name.clone(), old.origin()));
        }
        if !is_there {
            predecessors.drain(..).try_for_each(|(name, _)| self.records.remove(&name))?;
        }
        let record = match record.origin() {
            _ if !predecessors.is_empty() => record.with_origin(DirOrigin::Found),
            _ if is_there && takes_existing => {
                self.check_unowned(record).map(|()| record.with_origin(DirOrigin::Found))?
            }
            DirOrigin::Script => self.check_vacant(record).map(|()| record.clone())?,
            DirOrigin::Agent | DirOrigin::Found | DirOrigin::Left => return Ok(None),
        };
        self.records.add(&record, RecordState::Pending)?;
        // Such a record would keep the script from ever running there again.
        predecessors.iter().filter(|it| it.1 == DirOrigin::Left).try_for_each(|(name, _)| self.records.remove(name))?;
        Ok(Some(record))
    }
}
