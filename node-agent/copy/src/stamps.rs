//! Tells which entries have not changed since the round before.
//!
//! A stamp is a hash of an entry's path, inode, size and times. It is trusted if any later write must change it: the
//! file system is known to set the change time always, that time was not recent, and the file's pages were clean before
//! it was read. A store to a dirty mapping changes no time, but the first one to a clean page does.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use holdfast_fs::kernel;
use nix::sys::stat::FileStat;
use rustix::fs::{SeekFrom, seek};

use crate::frame::hash_words;

/// Longer than the coarsest clock of those file systems, and than a direct write should take.
pub const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// Those of one round.
#[derive(Debug, Default)]
pub struct Stamps {
    /// Of the entries that the copy has as they were. Sorted once the round has ended.
    trusted: Vec<u64>,
    has_others: bool,
    /// Of all stamps, in the order of the walk. Nothing before the first round.
    digest: Option<u64>,
}

impl Stamps {
    pub fn note(&mut self, stamp: u64, is_trusted: bool) {
        self.digest = Some(hash_words([self.digest.unwrap_or_default(), stamp]));
        self.has_others |= !is_trusted;
        self.trusted.extend(is_trusted.then_some(stamp));
    }

    pub fn ended(mut self) -> Self {
        self.trusted.sort_unstable();
        self.trusted.shrink_to_fit();
        self
    }

    pub fn vouch_for(&self, stamp: u64) -> bool {
        self.trusted.binary_search(&stamp).is_ok()
    }

    pub fn seem_same_as(&self, earlier: &Self) -> bool {
        self.digest.is_some() && self.digest == earlier.digest
    }

    /// Each entry was unchanged from its turn in one round to its turn in the next, and so all were between the two.
    pub fn proves_rest_since(&self, earlier: &Self) -> bool {
        !earlier.has_others && self.seem_same_as(earlier)
    }
}

/// `now` is from before the entry was examined.
pub fn is_settled(stat: &FileStat, now: SystemTime) -> bool {
    let changed = u64::try_from(stat.st_ctime).ok().and_then(|seconds| {
        SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, u32::try_from(stat.st_ctime_nsec).ok()?))
    });
    changed.and_then(|changed| now.duration_since(changed).ok()).is_some_and(|age| age >= SETTLED_AFTER)
}

/// Waits for the writes that had begun when the file was examined, and cleans its pages. False if that fails.
pub fn quiesce(file: &File) -> bool {
    // A write sets the time as it starts, and this seek takes the lock that it holds.
    let _fails_at_the_end = seek(file, SeekFrom::Data(0));
    kernel::write_back(file).is_ok()
}
