//! Where a volume's directory is, and whether its place in the pool path is free.

use holdfast_fs::{Folder, FsError};
use holdfast_proto::{RelativePath, STATE_FOLDER, VolumeName};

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

    /// The folders above `directory` that exist, from the pool path inwards.
    pub(crate) fn parents(&self, directory: &RelativePath) -> Result<Vec<Folder>, FsError> {
        let mut folders = vec![self.root.duplicate()?];
        for name in directory.split().0 {
            match folders.last().map(|folder| folder.open(name)).transpose()?.flatten() {
                Some(folder) => folders.push(folder),
                None => break,
            }
        }
        Ok(folders)
    }

    /// The folder that holds `directory`, if that exists as a plain directory.
    pub(crate) fn holder(&self, directory: &RelativePath) -> Result<Option<Folder>, FsError> {
        let (names, leaf) = directory.split();
        match self.parents(directory)?.into_iter().nth(names.len()) {
            Some(parent) if parent.open(leaf)?.is_some() => Ok(Some(parent)),
            _ => Ok(None),
        }
    }

    /// Whether [`Self::holder`] finds nothing. Each inspection asks this of every volume, so it opens no more than it must.
    pub(crate) fn is_absent(&self, directory: &RelativePath) -> bool {
        let (names, leaf) = directory.split();
        matches!(if names.is_empty() { self.root.open(leaf) } else { self.holder(directory) }, Ok(None))
    }

    /// Whether anything has the directory's name, such as a mount that a script has made.
    pub(crate) fn is_taken(&self, directory: &RelativePath) -> Result<bool, FsError> {
        let (names, leaf) = directory.split();
        self.parents(directory)?.get(names.len()).map_or(Ok(false), |parent| parent.has(leaf))
    }

    /// The folder that holds a volume's directory, if that is in its place.
    pub(crate) fn placed(&self, record: &Record) -> Result<Option<Folder>, FsError> {
        let is_elsewhere = self.staging.has(record.name.as_str())? || self.is_away(record)?;
        if is_elsewhere { Ok(None) } else { self.holder(&record.directory) }
    }

    pub(crate) fn is_in_trash(&self, id: Option<&VolumeName>) -> Result<bool, FsError> {
        id.map_or(Ok(false), |id| self.trash.has(id.as_str()))
    }

    /// A volume's directory, if it is in its place or where its transit has put it.
    pub(crate) fn folder_of(&self, record: &Record) -> Result<Option<Folder>, FsError> {
        let moved = match record.transit.as_deref() {
            Some(Transit::Sealed { .. }) => self.leaving.open(record.name.as_str())?,
            Some(Transit::Arriving { .. }) => return self.staging.open(record.name.as_str()),
            None => None,
        };
        if moved.is_some() {
            return Ok(moved);
        }
        Ok(self.placed(record)?.map(|parent| parent.open(record.directory.split().1)).transpose()?.flatten())
    }

    /// Opens a volume's directory, wherever that is at present.
    pub fn open_volume(&self, volume: &VolumeName) -> Option<Folder> {
        self.folder_of(self.records.last_read(volume)?).ok()?
    }

    pub(crate) fn check_vacant(&self, record: &Record) -> Result<(), StoreError> {
        let directory = &record.directory;
        if let Some((other, _)) = self.records.overlapping(record).next() {
            return Err(StoreError::Overlap { directory: directory.clone(), other: other.name.clone() });
        }
        let (names, leaf) = directory.split();
        let folders = self.parents(directory)?;
        for folder in folders.iter().skip(1) {
            // Holdfast's own parent folders are private. Any other may be a volume whose record is gone.
            if (record.guest.is_none() && !folder.is_private()?) || folder.has(STATE_FOLDER)? {
                return Err(StoreError::Occupied(folder.path_of("")));
            }
            if let Some(unreadable) = self.records.unreadable().next() {
                return Err(unreadable.clone().into());
            }
        }
        match folders.get(names.len()) {
            Some(parent) if parent.has(leaf)? => Err(StoreError::Occupied(parent.path_of(leaf))),
            _ => Ok(()),
        }
    }

    /// The folder that is to hold a volume's directory.
    pub(crate) fn make_parents(&self, record: &Record) -> Result<Folder, StoreError> {
        let (names, mode) = (record.directory.split().0, if record.guest.is_some() { 0o755 } else { PRIVATE });
        Ok(names.iter().try_fold(self.root.duplicate()?, |folder, name| folder.ensure(name, mode))?)
    }

    /// Removes what is left once a volume's directory is gone: empty folders made for it, then its record.
    pub(crate) fn forget(&mut self, record: &Record) -> Result<(), FsError> {
        let folders = self.parents(&record.directory)?;
        for (pair, name) in folders.windows(2).zip(record.directory.split().0).rev() {
            if record.guest.is_some() || !pair[1].is_private()? || !pair[0].remove_if_empty(name)? {
                break;
            }
        }
        self.records.remove(&record.name)?;
        // Last, since a record with nothing in `staging` lays claim to whatever is in the directory's place.
        self.staging.remove_if_empty(record.name.as_str()).map(drop)
    }
}
