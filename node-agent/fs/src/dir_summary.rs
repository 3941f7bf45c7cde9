//! Tells whether a directory holds any files, and whether it was copied.

use std::ffi::{CStr, CString};

use rustix::fs::{AtFlags, StatxFlags, StatxTimestamp, statx};

use crate::{dir::Dir, error::FsError};

/// A directory with more entries than this counts as holding files.
const MAX_ENTRIES: usize = 64;

/// What the first entries of a directory tell about it.
pub struct DirSummary {
    /// It holds something other than directories.
    pub has_files: bool,
    /// It, or something in it, is older than its inode, as after `cp -a`.
    pub was_copied: bool,
}

/// Reads only the first few entries, so it is quick for a directory of any size.
pub fn summarize(dir: &Dir) -> Result<DirSummary, FsError> {
    let times = |name: &CStr| {
        let wanted = StatxFlags::MTIME | StatxFlags::CTIME | StatxFlags::BTIME;
        statx(dir, name, AtFlags::SYMLINK_NOFOLLOW, wanted)
    };
    let instant = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
    let own = times(c".").map_err(dir.failed("examine", ""))?;
    let born = instant(if own.stx_mask & StatxFlags::BTIME.bits() == 0 { own.stx_ctime } else { own.stx_btime });
    let entries = first_names(dir)?.into_iter().filter_map(|name| times(&name).ok());
    Ok(DirSummary {
        has_files: has_files(dir, &mut 0)?,
        was_copied: entries.chain([own]).any(|it| instant(it.stx_mtime) < born),
    })
}

fn has_files(dir: &Dir, seen: &mut usize) -> Result<bool, FsError> {
    for name in first_names(dir)? {
        *seen += 1;
        let inner = name.to_str().ok().filter(|_| *seen < MAX_ENTRIES).and_then(|name| dir.open(name).ok()?);
        if inner.map_or(Ok(true), |inner| has_files(&inner, seen))? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn first_names(dir: &Dir) -> Result<Vec<CString>, FsError> {
    dir.entry_names()?.take(MAX_ENTRIES).collect()
}
