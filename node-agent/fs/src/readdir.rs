//! Lists and opens the entries in a volume, which may have any name and come in any number.

use std::{
    ffi::{CStr, CString},
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag},
    sys::stat::{FileStat, fstatat},
};
use rustix::fs::{FileType, RawDir};

use crate::{
    dir::{DIRECTORY, Dir, open_beneath},
    error::FsError,
};

const READ_BYTES: usize = 64 << 10;
/// For the batches of a directory and all those above it. Each has one read's worth in any case.
const BATCH_BYTES: usize = 4 << 20;

impl Dir {
    /// As [`Self::failed`], for a name in any encoding.
    pub fn failed_on<'a, E: Into<io::Error>>(&'a self, action: &'static str, name: &'a CStr) -> impl Fn(E) -> FsError {
        move |error| self.failed(action, &name.to_string_lossy())(error)
    }

    /// The status of an entry. A symlink is not followed.
    pub fn stat_entry(&self, name: &CStr) -> Result<FileStat, FsError> {
        fstatat(self, name, AtFlags::AT_SYMLINK_NOFOLLOW).map_err(self.failed_on("examine", name))
    }

    /// Leaves the entry's access time alone, unless this process has no right to.
    pub fn open_entry(&self, name: &CStr, flags: OFlag) -> Result<OwnedFd, FsError> {
        let quietly = if flags.contains(OFlag::O_PATH) { flags } else { flags | OFlag::O_NOATIME };
        match open_beneath(self, name, quietly) {
            Err(Errno::EPERM) => open_beneath(self, name, flags),
            other => other,
        }
        .map_err(self.failed_on("open", name))
    }

    /// Opens a subdirectory that must exist.
    pub fn enter(&self, name: &CStr) -> Result<Self, FsError> {
        let path = if name == c"." { self.path.clone() } else { self.path_of(&name.to_string_lossy()) };
        Ok(Self::new(self.open_entry(name, DIRECTORY)?, path))
    }
}

/// Reads a directory in batches, each in the order of its inodes, which is that of the disk.
///
/// A directory that has not changed is listed in the same order each time.
pub struct Listing {
    names: Vec<u8>,
    /// Last first.
    batch: Vec<Slot>,
    room: usize,
    is_read: bool,
}

struct Slot {
    inode: u64,
    name_at: u32,
    is_dir: bool,
}

/// One entry of a [`Listing`].
pub struct DirEntry {
    /// The name, in any encoding.
    pub name: CString,
    /// Whether it is known to be a directory. Some file systems never say so.
    pub is_dir: bool,
}

impl Listing {
    /// Starts a listing, which shares its memory budget with that of the directory above.
    pub fn within(outer: Option<&Self>) -> Self {
        let room = outer.map_or(BATCH_BYTES, |outer| outer.room.saturating_sub(outer.held()));
        Self { names: Vec::new(), batch: Vec::new(), room, is_read: false }
    }

    fn held(&self) -> usize {
        self.names.capacity() + self.batch.capacity() * size_of::<Slot>()
    }

    /// The next entry. `dir` is the same each time, and nothing else reads through it.
    pub fn next(&mut self, dir: impl AsFd) -> nix::Result<Option<DirEntry>> {
        while self.batch.is_empty() && !self.is_read {
            self.fill(dir.as_fd()).map_err(|errno| Errno::from_raw(errno.raw_os_error()))?;
        }
        let Some(Slot { name_at, is_dir, .. }) = self.batch.pop() else { return Ok(None) };
        let name = CStr::from_bytes_until_nul(&self.names[name_at as usize..]).or(Err(Errno::EINVAL))?;
        Ok(Some(DirEntry { name: name.to_owned(), is_dir }))
    }

    fn fill(&mut self, dir: impl AsFd) -> rustix::io::Result<()> {
        self.names.clear();
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let mut entries = RawDir::new(dir, &mut buffer);
        loop {
            let Some(entry) = entries.next().transpose()? else {
                self.is_read = true;
                break;
            };
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                let is_dir = entry.file_type() == FileType::Directory;
                self.batch.push(Slot { inode: entry.ino(), name_at: self.names.len() as u32, is_dir });
                self.names.extend_from_slice(entry.file_name().to_bytes_with_nul());
            }
            if entries.is_buffer_empty() && self.names.len() + self.batch.len() * size_of::<Slot>() >= self.room {
                break;
            }
        }
        self.batch.sort_unstable_by_key(|slot| std::cmp::Reverse((slot.inode, slot.name_at)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_dir_of_several_batches_is_listed_once() {
        let root = tempfile::tempdir().unwrap();
        let names: BTreeSet<_> = (0..900).map(|number| format!("{number:0200}")).collect();
        names.iter().for_each(|name| std::fs::write(root.path().join(name), "").unwrap());
        let (dir, mut listing) = (Dir::at(root.path()).unwrap(), Listing { room: 0, ..Listing::within(None) });
        let listed = std::iter::from_fn(|| listing.next(&dir).unwrap());
        let mut listed: Vec<_> = listed.map(|entry| entry.name.into_string().unwrap()).collect();
        listed.sort();
        assert_eq!(listed, Vec::from_iter(names));
    }
}
