//! A folder of Holdfast's own that is made at its first use, so that a full or read-only disk still opens without it.

use std::cell::OnceCell;

use crate::{dir::Folder, error::FsError};

/// A private subdirectory that may not exist yet.
pub struct LazyFolder {
    parent: Folder,
    name: &'static str,
    folder: OnceCell<Folder>,
}

impl LazyFolder {
    /// Opens `name` in `parent` if it exists, and makes nothing.
    pub fn new(parent: &Folder, name: &'static str) -> Result<Self, FsError> {
        let folder = parent.open(name)?.map(OnceCell::from).unwrap_or_default();
        Ok(Self { parent: parent.duplicate()?, name, folder })
    }

    /// The directory, if it exists.
    pub fn existing(&self) -> Option<&Folder> {
        self.folder.get()
    }

    /// The directory, which is made if need be.
    pub fn made(&self) -> Result<&Folder, FsError> {
        match self.existing() {
            Some(folder) => Ok(folder),
            None => self.parent.ensure(self.name, 0o700).map(|folder| self.folder.get_or_init(|| folder)),
        }
    }

    /// As [`Folder::has`].
    pub fn has(&self, name: &str) -> Result<bool, FsError> {
        self.existing().map_or(Ok(false), |folder| folder.has(name))
    }

    /// As [`Folder::open`].
    pub fn open(&self, name: &str) -> Result<Option<Folder>, FsError> {
        self.existing().map_or(Ok(None), |folder| folder.open(name))
    }

    /// As [`Folder::names`].
    pub fn names(&self) -> Result<Vec<String>, FsError> {
        self.existing().map_or(Ok(Vec::new()), Folder::names)
    }
}
