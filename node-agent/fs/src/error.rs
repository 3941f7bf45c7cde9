//! A failed system call, in words for the admin of a node.

use std::io;

use holdfast_types::{rpc::FailureKind, text::quoted};
use nix::errno::Errno;

/// A failed system call, with its path on the node and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {}: {}", quoted(.path), explain(*.errno))]
pub struct FsError {
    action: &'static str,
    path: String,
    pub(crate) errno: Errno,
}

impl FsError {
    pub(crate) fn new(action: &'static str, path: String, error: impl Into<io::Error>) -> Self {
        Self { action, path, errno: error.into().raw_os_error().map_or(Errno::EIO, Errno::from_raw) }
    }

    /// The error number of the system call.
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// Whether the disk, or a quota on it, is full.
    pub fn is_full(&self) -> bool {
        matches!(self.errno, Errno::ENOSPC | Errno::EDQUOT)
    }

    /// Whether the disk takes no writes until someone mends it.
    pub fn is_unwritable(&self) -> bool {
        self.is_full() || matches!(self.errno, Errno::EROFS | Errno::EACCES | Errno::EPERM)
    }

    /// How the controller should treat it, unless the caller knows better.
    pub fn kind(&self) -> FailureKind {
        if self.is_unwritable() { FailureKind::DiskUnfit } else { FailureKind::Transient }
    }
}

fn explain(errno: Errno) -> &'static str {
    match errno {
        Errno::EXDEV | Errno::EBUSY => {
            "it is a mount point, and Holdfast does not enter mounts below a pool path; unmount it on the node"
        }
        Errno::ELOOP => {
            "it is a symlink, and Holdfast does not follow symlinks below a pool path; put the directory back in its place"
        }
        Errno::EACCES => {
            "permission denied; if the node enforces SELinux, set the chart value seLinuxOptions.type to spc_t"
        }
        Errno::EPERM => {
            "the operation is not permitted; if it or its parent directory is immutable or append-only, clear that with `chattr -ia`"
        }
        Errno::EROFS => "the file system is read-only; mount it read-write, or use another pool path",
        Errno::ENOSPC | Errno::EDQUOT => "no space is left on the disk, or no inode; free some on the node",
        Errno::E2BIG => "its extended attributes are too large for this file system",
        Errno::ENOSYS => {
            "the system call openat2 is missing; Holdfast needs Linux 5.6 or later, and a container runtime that allows the call"
        }
        other => other.desc(),
    }
}
