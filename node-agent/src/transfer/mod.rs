//! Copies a volume to another node, or within this one.
//!
//! `departure` and `arrival` answer the calls, and `registry` holds what they remember. On threads of their own,
//! `sender` turns a `walk` into `frame`s, `channel` carries those under `tls`, and `receiver` checks them and builds
//! the `tree`. Within one node the sender calls the receiver directly. `verdict` says which errors are final.

mod arrival;
mod attributes;
mod channel;
mod codec;
mod control;
mod departure;
mod fault;
mod frame;
mod journal;
mod listener;
mod receiver;
mod registry;
mod sender;
#[cfg(test)]
mod tests;
mod tls;
mod tree;
mod verdict;
mod walk;
mod writer;

use std::{ffi::CString, ops::RangeInclusive, time::Duration};

pub use fault::Fault;
pub use registry::Transfers;

use crate::fs::Folder;

/// A network policy can name these.
const PORTS: RangeInclusive<u16> = 9500..=9531;
/// A link is cut if it is silent for this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// Each level costs both ends a descriptor.
const MAX_DEPTH: usize = 256;

/// What a pod sees of a volume.
#[derive(Debug)]
pub enum Content {
    Tree(Folder),
    /// The loop file of this name.
    Device(Folder, CString),
}
