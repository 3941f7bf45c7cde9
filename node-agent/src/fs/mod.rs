//! File system access by descriptor. Beneath a pool path nothing here follows a symlink or enters a mount.

mod entries;
mod erase;
mod file_system;
mod folder;
mod glance;
pub mod kernel;
mod mounts;
mod site;
mod spare;
mod trail;
mod walk;

pub use entries::Listing;
pub use erase::{erase, erase_entry};
pub use folder::{Access, Folder, path_through};
pub use glance::{Glance, glance};
use holdfast_proto::text::quoted;
pub use mounts::{Reach, find_user, find_user_of};
use nix::errno::Errno;
pub use site::Site;
pub use spare::Spare;
pub use trail::Directories;
pub use walk::{Usage, measure, sample};

/// A failed system call, with its path on the node and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {}: {}", quoted(.path), explain(*.errno))]
pub struct FsError {
    action: &'static str,
    path: String,
    errno: Errno,
}

impl FsError {
    pub(crate) fn errno(&self) -> Errno {
        self.errno
    }

    /// Whether the disk, or a quota on it, is full.
    pub(crate) fn is_full(&self) -> bool {
        matches!(self.errno, Errno::ENOSPC | Errno::EDQUOT)
    }

    /// Whether the disk takes no writes until someone mends it.
    pub(crate) fn is_unwritable(&self) -> bool {
        self.is_full() || matches!(self.errno, Errno::EROFS | Errno::EACCES | Errno::EPERM)
    }
}

fn explain(errno: Errno) -> &'static str {
    match errno {
        Errno::EXDEV | Errno::EBUSY => "it is a mount point, and Holdfast enters no mount; unmount it",
        Errno::ELOOP => "it is a symlink, and Holdfast follows none here; put the directory back in its place",
        Errno::EACCES => "permission denied; under SELinux, set the chart value seLinuxOptions.type to spc_t",
        Errno::EPERM => "not permitted; if it or its folder is immutable or append-only, clear that with chattr",
        Errno::EROFS => "the file system is read-only; mount it read-write, or use another pool path",
        Errno::ENOSPC | Errno::EDQUOT => "no space is left on the disk, or no inode; free some",
        Errno::E2BIG => "its extended attributes are too large for this file system",
        Errno::ENOSYS => "openat2 is missing; Holdfast needs Linux 5.6 or later, and a runtime that allows the call",
        other => other.desc(),
    }
}
