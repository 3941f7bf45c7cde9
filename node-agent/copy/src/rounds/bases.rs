//! Reflinks of large files as a round has sent them, which show the next round what has been written without a read.
//!
//! A write to a shared block goes to a new one, and the reflink keeps the old one from being used again. So two parts
//! at one address are equal. The reflinks have no names, and so a crash leaves none.

use std::{
    collections::BTreeMap,
    fs::File,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use holdfast_fs::{
    ReflinkRoom,
    kernel::{self, Extent},
};
use nix::sys::stat::{FileStat, fstat};
use rustix::process::{Resource, getrlimit};

use crate::{error::CopyError, frame::Inode, lease::LeaseGuard, mirror::share, stamps::quiesce};

/// A smaller file is as quick to compare.
const SMALLEST: i64 = 4 << 20;
/// Each is a descriptor, and all together take no more than this share of those that the agent may have.
const MOST: u64 = 32_768;
const SHARE_OF_DESCRIPTORS: u64 = 4;
static OPEN: AtomicU64 = AtomicU64::new(0);

/// A file that nothing writes to.
#[derive(Debug)]
pub struct Base {
    pub file: File,
    pub stat: FileStat,
}

impl Base {
    fn new(file: File, stat: FileStat) -> Self {
        OPEN.fetch_add(1, Ordering::Relaxed);
        Self { file, stat }
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct Bases(BTreeMap<Inode, Base>);

impl Bases {
    pub fn remove(&mut self, inode: Inode) -> Option<Base> {
        self.0.remove(&inode)
    }

    pub fn insert(&mut self, inode: Inode, base: Option<Base>) {
        self.0.extend(base.map(|base| (inode, base)));
    }

    pub fn take_over(&mut self, inode: Inode, earlier: &mut Self) {
        self.insert(inode, earlier.remove(inode));
    }

    /// Gives nothing where none can be had, or is worth having.
    pub fn reflink(
        room: &ReflinkRoom,
        (source, stat): (&File, &FileStat),
        watch: &LeaseGuard,
    ) -> Result<Option<Base>, CopyError> {
        let most = || getrlimit(Resource::Nofile).current.map_or(MOST, |it| MOST.min(it / SHARE_OF_DESCRIPTORS));
        if stat.st_size < SMALLEST || OPEN.load(Ordering::Relaxed) >= most() || !room.has_space() {
            return Ok(None);
        }
        let Ok(file) = room.dir.nameless_file() else { return Ok(None) };
        if kernel::is_written_in_place(source) {
            let _then_it_shares_nothing = kernel::forbid_copy_on_write(&file);
        }
        // The reflink would write the dirty pages too, and keep the file's writers waiting meanwhile.
        quiesce(source);
        let is_shared = share(source, &file, stat.st_size.cast_unsigned(), watch)?;
        Ok(fstat(&file).ok().filter(|_| is_shared).map(|stat| Base::new(file, stat)))
    }
}

/// Where a part of a file is.
#[derive(Clone, Copy, PartialEq)]
enum Spot {
    Hole,
    /// Its address less its offset, which is the same all through an extent.
    Shifted(u64),
    Unknown,
}

struct Extents<'a> {
    file: &'a File,
    /// Last first.
    batch: Vec<Extent>,
}

impl Extents<'_> {
    /// Where the byte at `offset` is, and up to where that holds. The offsets must not go back.
    fn at(&mut self, offset: u64) -> nix::Result<(Spot, u64)> {
        let end = |extent: &Extent| extent.offset.saturating_add(extent.length);
        while self.batch.pop_if(|extent| end(extent) <= offset).is_some() {}
        if self.batch.is_empty() {
            self.batch = kernel::extents_from(self.file, offset)?;
            self.batch.reverse();
        }
        Ok(match self.batch.last() {
            None => (Spot::Hole, u64::MAX),
            Some(extent) if extent.offset > offset => (Spot::Hole, extent.offset),
            Some(extent) if end(extent) <= offset => (Spot::Unknown, u64::MAX),
            Some(it) => (it.address().map_or(Spot::Unknown, |at| Spot::Shifted(at.wrapping_sub(it.offset))), end(it)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Written,
    /// The addresses do not say, as for compressed extents.
    Unknown,
}

/// The ranges in which two files may differ. Nothing writes to either, and neither has dirty pages.
pub struct Changes<'a> {
    files: [Extents<'a>; 2],
    left: Range<u64>,
}

impl<'a> Changes<'a> {
    pub fn new(files: [&'a File; 2], end: u64) -> Self {
        Self { files: files.map(|file| Extents { file, batch: Vec::new() }), left: 0..end }
    }

    pub fn next(&mut self) -> nix::Result<Option<(Range<u64>, Change)>> {
        let mut found: Option<(Range<u64>, Change)> = None;
        while !self.left.is_empty() {
            let ([one, other], start) = (&mut self.files, self.left.start);
            let ((one, one_end), (other, other_end)) = (one.at(start)?, other.at(start)?);
            let change = match [one, other].contains(&Spot::Unknown) {
                true => Some(Change::Unknown),
                false => (one != other).then_some(Change::Written),
            };
            if found.as_ref().is_some_and(|(_, so_far)| Some(*so_far) != change) {
                break;
            }
            self.left.start = self.left.end.min(one_end).min(other_end);
            found = change.map(|change| (found.map_or(start, |(range, _)| range.start)..self.left.start, change));
        }
        Ok(found)
    }
}
