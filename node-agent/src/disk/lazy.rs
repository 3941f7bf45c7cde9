//! A folder of Holdfast's own that is made at its first use, so that a full or read-only disk still opens without it.

use std::cell::OnceCell;

use super::PRIVATE;
use crate::fs::{Folder, FsError};

pub struct LazyFolder {
    parent: Folder,
    name: &'static str,
    folder: OnceCell<Folder>,
}

impl LazyFolder {
    pub fn new(parent: &Folder, name: &'static str) -> Result<Self, FsError> {
        let folder = parent.open(name)?.map(OnceCell::from).unwrap_or_default();
        Ok(Self { parent: parent.duplicate()?, name, folder })
    }

    pub fn existing(&self) -> Option<&Folder> {
        self.folder.get()
    }

    pub fn made(&self) -> Result<&Folder, FsError> {
        match self.existing() {
            Some(folder) => Ok(folder),
            None => self.parent.ensure(self.name, PRIVATE).map(|folder| self.folder.get_or_init(|| folder)),
        }
    }

    pub fn has(&self, name: &str) -> Result<bool, FsError> {
        self.existing().map_or(Ok(false), |folder| folder.has(name))
    }

    pub fn open(&self, name: &str) -> Result<Option<Folder>, FsError> {
        self.existing().map_or(Ok(None), |folder| folder.open(name))
    }

    pub fn names(&self) -> Result<Vec<String>, FsError> {
        self.existing().map_or(Ok(Vec::new()), Folder::names)
    }
}
