//! Where a volume's directory is, and whether its place in the pool path is free.

use holdfast_fs::{Dir, FsError};
use holdfast_types::{RelativePath, STATE_FOLDER, VolumeName};

use crate::{
    disk::{Disk, PRIVATE},
    error::StoreError,
    record::Record,
    transit::Transit,
};

impl Disk<'_> {
    /// Whether the directory is in `leaving` or in the trash. Whatever is in its place is then someone else's.
    pub(crate) fn is_away(&self, record: &Record) -> Result<bool, FsError> {
        Ok((record.is_sealed() && self.leaving.has(record.name.as_str())?)
            || self.is_in_trash(record.trashed_as.as_ref())?
            || self.is_in_trash(record.restored_from.as_ref())?)
    }

    /// The directories above `directory` that exist, from the pool path inwards.
    pub(crate) fn parents(&self, directory: &RelativePath) -> Result<Vec<Dir>, FsError> {
        let mut dirs = vec![self.root.duplicate()?];
        for name in directory.split().0 {
            match dirs.last().map(|dir| dir.open(name)).transpose()?.flatten() {
                Some(dir) => dirs.push(dir),
                None => break,
            }
        }
        Ok(dirs)
    }

    /// The parent of `directory`, if the latter exists as a plain directory.
    pub(crate) fn parent_of(&self, directory: &RelativePath) -> Result<Option<Dir>, FsError> {
        let (names, leaf) = directory.split();
        match self.parents(directory)?.into_iter().nth(names.len()) {
            Some(parent) if parent.open(leaf)?.is_some() => Ok(Some(parent)),
            _ => Ok(None),
        }
    }

    /// Whether [`Self::parent_of`] finds nothing. Each inspection asks this of every volume, so it opens no more than
    /// it must.
    pub(crate) fn is_absent(&self, directory: &RelativePath) -> bool {
        let (names, leaf) = directory.split();
        matches!(if names.is_empty() { self.root.open(leaf) } else { self.parent_of(directory) }, Ok(None))
    }

    /// Whether anything has the directory's name, such as a mount that a script has made.
    pub(crate) fn is_taken(&self, directory: &RelativePath) -> Result<bool, FsError> {
        let (names, leaf) = directory.split();
        self.parents(directory)?.get(names.len()).map_or(Ok(false), |parent| parent.has(leaf))
    }

    /// The parent of a volume's directory, if the latter is in its place.
    pub(crate) fn parent_if_in_place(&self, record: &Record) -> Result<Option<Dir>, FsError> {
        let is_elsewhere = self.staging.has(record.name.as_str())? || self.is_away(record)?;
        if is_elsewhere { Ok(None) } else { self.parent_of(&record.directory) }
    }

    pub(crate) fn is_in_trash(&self, id: Option<&VolumeName>) -> Result<bool, FsError> {
        id.map_or(Ok(false), |id| self.trash.has(id.as_str()))
    }

    /// A volume's directory, if it is in its place or where its transit has put it.
    pub(crate) fn dir_of(&self, record: &Record) -> Result<Option<Dir>, FsError> {
        let moved = match record.transit.as_deref() {
            Some(Transit::Sealed { .. }) => self.leaving.open(record.name.as_str())?,
            Some(Transit::Arriving { .. }) => return self.staging.open(record.name.as_str()),
            None => None,
        };
        if moved.is_some() {
            return Ok(moved);
        }
        Ok(self
            .parent_if_in_place(record)?
            .map(|parent| parent.open(record.directory.split().1))
            .transpose()?
            .flatten())
    }

    /// Opens a volume's directory, wherever that is at present.
    pub fn open_volume(&self, volume: &VolumeName) -> Option<Dir> {
        self.dir_of(self.records.last_read(volume)?).ok()?
    }

    pub(crate) fn check_vacant(&self, record: &Record) -> Result<(), StoreError> {
        let directory = &record.directory;
        if let Some((other, _)) = self.records.overlapping(record).next() {
            return Err(StoreError::Overlap { directory: directory.clone(), other: other.name.clone() });
        }
        let (names, leaf) = directory.split();
        let dirs = self.parents(directory)?;
        for dir in dirs.iter().skip(1) {
            // Holdfast's own parent directories are private. Any other may be a volume whose record is gone.
            if (record.local_path.is_none() && !dir.is_private()?) || dir.has(STATE_FOLDER)? {
                return Err(StoreError::Occupied(dir.path_of("")));
            }
            if let Some(unreadable) = self.records.unreadable().next() {
                return Err(unreadable.clone().into());
            }
        }
        match dirs.get(names.len()) {
            Some(parent) if parent.has(leaf)? => Err(StoreError::Occupied(parent.path_of(leaf))),
            _ => Ok(()),
        }
    }

    /// Checks that what is in a volume's place is a directory or a mount, and part of no other pool path.
    pub(crate) fn check_unowned(&self, record: &Record) -> Result<(), StoreError> {
        self.check_none_unreadable(record)?;
        let (mut dirs, leaf) = (self.parents(&record.directory)?, record.directory.split().1);
        let own = dirs.last().and_then(|parent| parent.open_mount(leaf).transpose().or(parent.open(leaf).transpose()));
        let occupied = || StoreError::Occupied(self.root.path_of(record.directory.as_str()));
        dirs.push(own.and_then(Result::ok).ok_or_else(occupied)?);
        dirs.iter().skip(1).try_for_each(|dir| if dir.has(STATE_FOLDER)? { Err(occupied()) } else { Ok(()) })
    }

    /// The parent of a volume's directory, which is made if need be.
    pub(crate) fn make_parents(&self, record: &Record) -> Result<Dir, StoreError> {
        let (names, mode) = (record.directory.split().0, if record.local_path.is_some() { 0o755 } else { PRIVATE });
        Ok(names.iter().try_fold(self.root.duplicate()?, |dir, name| dir.ensure(name, mode))?)
    }

    /// Removes what is left once a volume's directory is gone: empty directories made for it, then its record.
    pub(crate) fn forget(&mut self, record: &Record) -> Result<(), FsError> {
        let dirs = self.parents(&record.directory)?;
        for (pair, name) in dirs.windows(2).zip(record.directory.split().0).rev() {
            if record.local_path.is_some() || !pair[1].is_private()? || !pair[0].remove_if_empty(name)? {
                break;
            }
        }
        self.records.remove(&record.name)?;
        // Last, since a record with nothing in `staging` lays claim to whatever is in the directory's place.
        self.staging.remove_if_empty(record.name.as_str()).map(drop)
    }
}
