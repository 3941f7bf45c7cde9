//! What the store hands to the copy engine, and gets back. Neither of those crates imports the other.

use std::ffi::CString;

use serde::{Deserialize, Serialize};

use crate::dir::Dir;

/// What a pod sees of a volume, by its volume mode.
#[derive(Debug)]
pub enum VolumeData {
    /// The top of a tree of files.
    Tree(Dir),
    /// The loop file of this name in this directory.
    Device(Dir, CString),
}

/// How far a copy has come. All that it vouches for is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyStage {
    /// It is incomplete.
    Filling {
        /// Where the next attempt may resume.
        checkpoint: Option<Checkpoint>,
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
