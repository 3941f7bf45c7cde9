//! What the store hands to the copy engine, and gets back. Neither of those crates imports the other.

use std::{
    ffi::{CStr, CString},
    fs::File,
};

use serde::{Deserialize, Serialize};

use crate::{dir::Dir, error::FsError};

/// What a pod sees of a volume, by its volume mode.
#[derive(Debug)]
pub enum VolumeData {
    /// The top of a tree of files.
    Tree(Dir),
    /// The loop file of this name in this directory.
    Device(Dir, CString),
}

impl VolumeData {
    /// The directory that is the tree, or that holds the loop file.
    pub fn dir(&self) -> &Dir {
        let (Self::Tree(dir) | Self::Device(dir, _)) = self;
        dir
    }
}

/// A volume, and the copy of it that rounds bring up to date.
#[derive(Debug)]
pub struct MirrorPair {
    /// What is copied.
    pub source: VolumeData,
    /// The loop device of a block volume, whose cache holds writes that its file does not have yet.
    pub device: Option<File>,
    /// The directory that holds the copy, as [`Self::DATA`], and whatever the rounds need beside it.
    pub home: Dir,
    /// The copy's files can share the source's blocks.
    pub shares_blocks: bool,
    /// A round fails rather than leave fewer bytes free.
    pub keep_free: u64,
}

impl MirrorPair {
    /// The copy's name: that of a directory, or of a block volume's file.
    pub const DATA: &CStr = c"data";

    /// Opens the copy.
    pub fn copy(&self) -> Result<VolumeData, FsError> {
        Ok(match self.source {
            VolumeData::Tree(_) => VolumeData::Tree(self.home.enter(Self::DATA)?),
            VolumeData::Device(..) => VolumeData::Device(self.home.duplicate()?, Self::DATA.into()),
        })
    }
}

/// Where rounds may keep reflinks of a volume's files, to tell later which blocks have been written.
#[derive(Debug)]
pub struct ReflinkRoom {
    /// A directory on the volume's disk. The reflinks have no names in it.
    pub dir: Dir,
    /// They are given up while fewer bytes are free, since a write to a shared block needs a new one.
    pub keep_free: u64,
}

impl ReflinkRoom {
    /// Whether that much is free.
    pub fn has_space(&self) -> bool {
        self.dir.space().is_ok_and(|space| space.free >= self.keep_free)
    }
}

/// How far a copy has come. All that it vouches for is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyStage {
    /// It is incomplete.
    Filling {
        /// Where the next attempt may resume.
        checkpoint: Option<Checkpoint>,
    },
    /// A round has ended, and the source may have changed since.
    Levelled {
        /// What the copy holds.
        bytes: u64,
    },
    /// It is complete and verified.
    Whole,
}

/// How much of a copy is synced. Only the copy engine interprets it. It is part of a record's stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The number of steps that the sender's walk has made.
    pub steps: u64,
    /// A hash of those steps, which differs if the source has changed.
    pub hash: u64,
    /// The position in the last step's file, if that is unfinished.
    pub offset: Option<u64>,
    /// The bytes of data so far.
    pub bytes: u64,
}
