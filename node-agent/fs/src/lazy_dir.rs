//! A directory that is made at its first use, so that a full or read-only disk still opens without it.

use std::cell::OnceCell;

use crate::{dir::Dir, error::FsError};

/// A private subdirectory that may not exist yet.
pub struct LazyDir {
    parent: Dir,
    name: &'static str,
    dir: OnceCell<Dir>,
}

impl LazyDir {
    /// Opens `name` in `parent` if it exists, and makes nothing.
    pub fn new(parent: &Dir, name: &'static str) -> Result<Self, FsError> {
        let dir = parent.open(name)?.map(OnceCell::from).unwrap_or_default();
        Ok(Self { parent: parent.duplicate()?, name, dir })
    }

    /// The directory, if it exists.
    pub fn existing(&self) -> Option<&Dir> {
        self.dir.get()
    }

    /// The directory, which is made if need be.
    pub fn made(&self) -> Result<&Dir, FsError> {
        match self.existing() {
            Some(dir) => Ok(dir),
            None => self.parent.ensure(self.name, 0o700).map(|dir| self.dir.get_or_init(|| dir)),
        }
    }

    /// As [`Dir::has`].
    pub fn has(&self, name: &str) -> Result<bool, FsError> {
        self.existing().map_or(Ok(false), |dir| dir.has(name))
    }

    /// As [`Dir::open`].
    pub fn open(&self, name: &str) -> Result<Option<Dir>, FsError> {
        self.existing().map_or(Ok(None), |dir| dir.open(name))
    }

    /// As [`Dir::names`].
    pub fn names(&self) -> Result<Vec<String>, FsError> {
        self.existing().map_or(Ok(Vec::new()), Dir::names)
    }
}
