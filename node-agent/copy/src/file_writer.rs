//! Writes one file's data, and reads it back.

use std::{fs::File, num::NonZeroU64, ops::Range, os::unix::fs::FileExt};

use holdfast_fs::Dir;
use rustix::{
    fs::{Advice, FallocateFlags, SeekFrom, fadvise, fallocate, ioctl_ficlone, seek},
    io::Errno,
};

use crate::{
    error::CopyError,
    frame::{Body, Entry, checksum},
};

/// The disk starts on a large file after this much, and so has little left to do at the final sync.
const WRITE_BACK_BYTES: u64 = 8 << 20;

pub struct FileWriter {
    pub file: File,
    pub entry: Entry,
    size: u64,
    /// Of the data so far.
    pub end: u64,
    written_back: u64,
    /// Of what has been written before that offset.
    patched: u64,
}

impl FileWriter {
    pub fn new(file: File, entry: Entry, end: u64) -> Result<Self, CopyError> {
        match entry.body {
            Body::File { size } if end <= size => Ok(Self { file, entry, size, end, written_back: end, patched: 0 }),
            _ => Err(CopyError::Malformed("data for what is no file")),
        }
    }

    /// For a file that has `has` bytes already. What is written to those stays in the cache, for the next comparison.
    pub fn patching(file: File, entry: Entry, has: u64) -> Result<Self, CopyError> {
        Ok(Self { written_back: has, ..Self::new(file, entry, 0)? })
    }

    /// Passes over a range that the source has no data in.
    pub fn clear(&mut self, dir: &Dir, range: Range<u64>, keeps_space: bool) -> Result<(), CopyError> {
        if range.start < self.end || range.end > self.size {
            return Err(CopyError::Malformed("a hole that is out of place"));
        }
        self.end = range.end;
        Ok(blank(&self.file, range, keeps_space).map_err(dir.failed_on("write", &self.entry.mark.name))?)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// `dir` is for messages. `scratch` is as long as `bytes`.
    pub fn write(
        &mut self,
        dir: &Dir,
        offset: u64,
        sum: u64,
        bytes: &[u8],
        scratch: &mut [u8],
    ) -> Result<(), CopyError> {
        let end = offset.saturating_add(bytes.len() as u64);
        if offset < self.end || end > self.size || bytes.is_empty() {
            return Err(CopyError::Malformed("data that is out of place"));
        }
        let written = self.file.write_all_at(bytes, offset).and_then(|()| self.file.read_exact_at(scratch, offset));
        written.map_err(dir.failed_on("write", &self.entry.mark.name))?;
        if checksum(offset, scratch) != sum {
            return Err(CopyError::Mismatch("the copy's data"));
        }
        self.end = end;
        if end.saturating_sub(self.written_back) >= WRITE_BACK_BYTES {
            let length = NonZeroU64::new(end - self.written_back);
            let _only_slower = fadvise(&self.file, self.written_back, length, Advice::DontNeed);
            self.written_back = end;
        } else if end <= self.written_back {
            self.patched += bytes.len() as u64;
            if self.patched >= WRITE_BACK_BYTES {
                let _only_slower = holdfast_fs::kernel::start_write_back(&self.file);
                self.patched = 0;
            }
        }
        Ok(())
    }

    /// Takes all of its data from `source` without copying it.
    pub fn share(&mut self, source: &File) -> Result<u64, Errno> {
        let shared = ioctl_ficlone(&self.file, source);
        // One that fails may have shared a part.
        self.end = if shared.is_ok() { seek(&self.file, SeekFrom::End(0))? } else { 0 };
        shared.or_else(|errno| rustix::fs::ftruncate(&self.file, 0).and(Err(errno))).map(|()| self.end)
    }
}

/// Makes a range read as zeros. A loop file `keeps_space`.
pub fn blank(file: &File, range: Range<u64>, keeps_space: bool) -> Result<(), Errno> {
    // XFS wants free space for all of a range at once.
    const STEP: u64 = 64 << 20;
    let mut at = range.start;
    loop {
        let start = match seek(file, SeekFrom::Data(at)) {
            Ok(start) if start < range.end => start,
            Ok(_) | Err(Errno::NXIO) => return Ok(()),
            Err(errno) => return Err(errno),
        };
        at = range.end.min(start.saturating_add(STEP));
        let change = |mode| fallocate(file, mode | FallocateFlags::KEEP_SIZE, start, at - start);
        change(FallocateFlags::PUNCH_HOLE)?;
        keeps_space.then(|| change(FallocateFlags::empty())).transpose()?;
    }
}
