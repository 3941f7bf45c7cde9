//! Reads and sets owners, modes, times and extended attributes, which include ACLs and file capabilities.

use std::{
    ffi::{CStr, CString, OsStr},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
};

use holdfast_fs::{Dir, proc_fd_path};
use nix::sys::stat::FileStat;
use rustix::{
    fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags},
    io::{Errno, Result},
};

use crate::frame::{Attributes, Body};

/// The kernel's limit for a value, and for a list of names.
pub const SCRATCH_BYTES: usize = 64 << 10;

/// What has attributes.
#[derive(Clone, Copy)]
pub enum AttributeOwner<'a> {
    Open(BorrowedFd<'a>),
    /// A special file, which is never opened.
    Special(&'a Dir, &'a CStr),
    Symlink(&'a Dir, &'a CStr),
}

fn path(dir: &Dir, name: &CStr) -> PathBuf {
    proc_fd_path(dir).join(OsStr::from_bytes(name.to_bytes()))
}

/// These belong to a node or a file system, and another may refuse them.
fn is_optional(name: &CStr) -> bool {
    matches!(name.to_bytes(), b"security.selinux" | b"security.evm") || name.to_bytes().starts_with(b"btrfs.")
}

impl<'a> AttributeOwner<'a> {
    /// For an entry that is neither a directory nor a regular file.
    pub fn of_special(dir: &'a Dir, name: &'a CStr, body: &Body) -> Self {
        if matches!(body, Body::Symlink(_)) { Self::Symlink(dir, name) } else { Self::Special(dir, name) }
    }

    fn names(self, scratch: &mut [u8]) -> Result<Vec<CString>> {
        let listed = match self {
            Self::Open(fd) => fs::flistxattr(fd, &mut *scratch),
            Self::Special(dir, name) | Self::Symlink(dir, name) => fs::llistxattr(path(dir, name), &mut *scratch),
        };
        let length = if listed == Err(Errno::NOTSUP) { 0 } else { listed? };
        // XFS shows its ACLs a second time, under names of its own.
        let names = scratch[..length].split(|byte| *byte == 0).filter(|name| !name.starts_with(b"trusted.SGI_ACL_"));
        Ok(names.filter(|name| !name.is_empty()).filter_map(|name| CString::new(name).ok()).collect())
    }

    fn has_free_blocks(self) -> bool {
        let fd = match self {
            Self::Open(fd) => fd,
            Self::Special(dir, _) | Self::Symlink(dir, _) => dir.as_fd(),
        };
        fs::fstatvfs(fd).is_ok_and(|stat| stat.f_bavail.saturating_mul(stat.f_frsize) >= 1 << 20)
    }

    /// Stops reading extended attributes once they take more than `most` bytes.
    pub fn read(self, stat: &FileStat, scratch: &mut [u8], most: usize) -> Result<Attributes> {
        let (mut extended, mut total) = (Vec::new(), 0);
        for key in self.names(scratch)? {
            let read = match self {
                Self::Open(fd) => fs::fgetxattr(fd, &key, &mut *scratch),
                Self::Special(dir, name) | Self::Symlink(dir, name) => {
                    fs::lgetxattr(path(dir, name), &key, &mut *scratch)
                }
            };
            match read {
                Ok(length) => {
                    extended.push((key, scratch[..length].to_vec()));
                    total += length;
                }
                Err(errno) if errno == Errno::NODATA || is_optional(&key) => {}
                Err(errno) => return Err(errno),
            }
            if total > most {
                break;
            }
        }
        // An ACL may take away the permission to set the others.
        extended.sort_by_key(|(key, _)| key.to_bytes().starts_with(b"system."));
        Ok(Attributes {
            owner: stat.st_uid,
            group: stat.st_gid,
            mode: stat.st_mode & 0o7777,
            accessed: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec },
            modified: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec },
            extended,
        })
    }

    /// As [`Self::apply`], for an entry that has inherited extended attributes, or has those of an earlier round.
    pub fn replace(
        self,
        attributes: &Attributes,
        scratch: &mut [u8],
    ) -> std::result::Result<(), (&'static str, Errno)> {
        let names = self.names(scratch).map_err(|errno| ("read the attributes of", errno))?;
        for key in names.iter().filter(|key| attributes.extended.iter().all(|(wanted, _)| wanted != *key)) {
            self.remove(key).map_err(|errno| ("clear the attributes of", errno))?;
        }
        self.apply(attributes)
    }

    fn remove(self, key: &CStr) -> Result<()> {
        let removed = match self {
            Self::Open(fd) => fs::fremovexattr(fd, key),
            Self::Special(dir, name) | Self::Symlink(dir, name) => fs::lremovexattr(path(dir, name), key),
        };
        // A security module's labels cannot be removed.
        if key.to_bytes().starts_with(b"security.") || is_optional(key) { Ok(()) } else { removed }
    }

    /// The owner comes first, since a change of it clears setuid, setgid and file capabilities.
    pub fn apply(self, attributes: &Attributes) -> std::result::Result<(), (&'static str, Errno)> {
        let (owner, group) = (Some(Uid::from_raw(attributes.owner)), Some(Gid::from_raw(attributes.group)));
        match self {
            Self::Open(fd) => fs::fchown(fd, owner, group),
            Self::Special(dir, name) | Self::Symlink(dir, name) => {
                fs::chownat(dir, name, owner, group, AtFlags::SYMLINK_NOFOLLOW)
            }
        }
        .map_err(|errno| ("set the owner of", errno))?;
        for (key, value) in &attributes.extended {
            let set = match self {
                Self::Open(fd) => fs::fsetxattr(fd, key, value, XattrFlags::empty()),
                Self::Special(dir, name) | Self::Symlink(dir, name) => {
                    fs::lsetxattr(path(dir, name), key, value, XattrFlags::empty())
                }
            };
            match set {
                // That is how ext4 and btrfs say that an inode can have no more.
                Err(Errno::NOSPC) if self.has_free_blocks() => Err(Errno::TOOBIG),
                other => other,
            }
            .or_else(|errno| if is_optional(key) { Ok(()) } else { Err(("set an ACL or xattr of", errno)) })?;
        }
        let mode = Mode::from_raw_mode(attributes.mode);
        let times = Timestamps { last_access: attributes.accessed, last_modification: attributes.modified };
        let set_times = |dir, name| fs::utimensat(dir, name, &times, AtFlags::SYMLINK_NOFOLLOW);
        match self {
            Self::Open(fd) => fs::fchmod(fd, mode).and_then(|()| fs::futimens(fd, &times)),
            // This would follow a symlink, but the caller has just made the entry, where no one else can write.
            Self::Special(dir, name) => {
                fs::chmodat(dir, name, mode, AtFlags::empty()).and_then(|()| set_times(dir, name))
            }
            Self::Symlink(dir, name) => set_times(dir, name),
        }
        .map_err(|errno| ("set the mode and times of", errno))
    }
}

/// Makes a directory like a new one, whatever it has inherited or an earlier attempt has set.
pub fn reset(dir: &Dir) -> Result<()> {
    fs::fchmod(dir, Mode::RWXU)?;
    let owner = AttributeOwner::Open(dir.as_fd());
    owner.names(&mut vec![0; SCRATCH_BYTES])?.iter().try_for_each(|key| owner.remove(key))
}
