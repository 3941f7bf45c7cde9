//! Makes the data of a file in a copy like that of its source.

use std::{ffi::CStr, fs::File, num::NonZeroU64, ops::Range, os::unix::fs::FileExt};

use holdfast_fs::{Dir, MirrorPair, kernel};
use nix::sys::stat::FileStat;
use rustix::fs::{Advice, FallocateFlags, SeekFrom, fadvise, fallocate, seek};

use crate::{error::CopyError, lease::LeaseGuard, walk::next_extent};

/// Small enough for both buffers to stay in a core's cache.
const CHUNK: usize = 256 << 10;
const BLOCK: usize = 4096;
/// A reflink keeps the source's writers waiting, also after their pause has ended. So a large file takes several.
const SHARED_AT_ONCE: u64 = 256 << 20;
const CHECK_ROOM_EVERY: u64 = 8 << 20;

/// An open file, and its directory and name for messages.
type Named<'a> = (&'a File, (&'a Dir, &'a CStr));

/// Has a file that is no longer than `size` share the blocks of `source`. False if it cannot, or only in part.
pub fn share(source: &File, copy: &File, size: u64, watch: &LeaseGuard) -> Result<bool, CopyError> {
    for start in (0..size).step_by(SHARED_AT_ONCE as usize) {
        watch.advance()?;
        let length = if size - start > SHARED_AT_ONCE { SHARED_AT_ONCE } else { 0 };
        if kernel::share_range(copy, source, start, length).is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}

pub struct Blocks<'a> {
    pair: &'a MirrorPair,
    watch: &'a LeaseGuard,
    new: Vec<u8>,
    old: Vec<u8>,
    pub bytes_read: u64,
    /// Written since the free space was last looked at.
    unchecked: u64,
}

impl<'a> Blocks<'a> {
    pub fn new(pair: &'a MirrorPair, watch: &'a LeaseGuard) -> Self {
        Self { pair, watch, new: vec![0; CHUNK], old: vec![0; CHUNK], bytes_read: 0, unchecked: 0 }
    }

    pub fn scratch(&mut self) -> &mut [u8] {
        &mut self.new
    }

    /// False if the source has become shorter meanwhile. A copy that `is_settled` is unlikely to be read again.
    pub fn level(
        &mut self,
        source @ (from, (source_dir, source_name)): Named<'_>,
        stat: &FileStat,
        copy @ (to, (dir, name)): Named<'_>,
        shares: bool,
        is_settled: bool,
    ) -> Result<bool, CopyError> {
        let size = stat.st_size.cast_unsigned();
        let mut old_size = seek(to, SeekFrom::End(0)).map_err(dir.failed_on("examine", name))?;
        if shares {
            // What it shares already stays, which makes a file with few changes quick.
            if old_size > size {
                to.set_len(size).map_err(dir.failed_on("write", name))?;
            }
            if share(from, to, size, self.watch)? {
                return Ok(true);
            }
            // It may have shared a part.
            old_size = size;
        }
        to.set_len(size).map_err(dir.failed_on("write", name))?;
        let mut at = 0;
        while at < size {
            let run =
                next_extent(from, stat, at).map_err(source_dir.failed_on("read", source_name))?.unwrap_or(size..size);
            if run.start > at && at < old_size && seek(to, SeekFrom::Data(at)).is_ok_and(|data| data < run.start) {
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                fallocate(to, hole, at, run.start - at).map_err(dir.failed_on("write", name))?;
            }
            for start in run.clone().step_by(CHUNK) {
                self.watch.advance()?;
                if !self.level_chunk(source, copy, start..run.end.min(start + CHUNK as u64), start < old_size)? {
                    return Ok(false);
                }
                if self.unchecked >= CHECK_ROOM_EVERY {
                    self.check_room()?;
                    // That starts the disk on it, and keeps a large copy from pushing the pods' files out of the cache.
                    let _only_slower = is_settled.then(|| fadvise(to, 0, NonZeroU64::new(start), Advice::DontNeed));
                }
            }
            at = run.end;
        }
        Ok(true)
    }

    /// Writes the blocks that differ. Without `has_old`, the copy is known to have a hole there.
    fn level_chunk(
        &mut self,
        (from, (source_dir, source_name)): Named<'_>,
        (to, (dir, name)): Named<'_>,
        range: Range<u64>,
        has_old: bool,
    ) -> Result<bool, CopyError> {
        let length = (range.end - range.start) as usize;
        let (new, old) = (&mut self.new[..length], &mut self.old[..length]);
        match from.read_exact_at(new, range.start) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(false),
            read => read.map_err(source_dir.failed_on("read", source_name))?,
        }
        self.bytes_read += length as u64;
        if has_old {
            to.read_exact_at(old, range.start).map_err(dir.failed_on("read", name))?;
        } else {
            old.fill(0);
        }
        let differs = |at: &usize| new[*at..length.min(at + BLOCK)] != old[*at..length.min(at + BLOCK)];
        let mut blocks = (0..length).step_by(BLOCK);
        while let Some(first) = blocks.find(differs) {
            let end = blocks.find(|at| !differs(at)).unwrap_or(length);
            to.write_all_at(&new[first..end], range.start + first as u64).map_err(dir.failed_on("write", name))?;
            self.unchecked += (end - first).max(BLOCK) as u64;
        }
        Ok(true)
    }

    fn check_room(&mut self) -> Result<(), CopyError> {
        self.unchecked = 0;
        if self.pair.home.space()?.free < self.pair.keep_free { Err(CopyError::OutOfRoom) } else { Ok(()) }
    }
}
