//! A directory's owner and mode.

use nix::{
    sys::stat::{self, Mode},
    unistd::{self, Gid, Uid},
};

use crate::{dir::Dir, error::FsError};

/// A directory's owner and permissions.
#[derive(Clone, Copy, Debug)]
pub struct Ownership {
    /// The user ID.
    pub owner: u32,
    /// The group ID.
    pub group: u32,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
}

impl Dir {
    /// Sets owner, group and mode durably.
    pub fn set_ownership(&self, Ownership { owner, group, mode }: Ownership) -> Result<(), FsError> {
        // The mode comes first: once the group is not ours, the kernel would drop a setgid bit.
        stat::fchmod(self, Mode::from_bits_truncate(mode))
            .and_then(|()| unistd::fchown(self, Some(Uid::from_raw(owner)), Some(Gid::from_raw(group))))
            .map_err(self.failed("set the owner and mode of", ""))?;
        self.sync()
    }

    /// Sets the mode, and does not sync.
    pub fn set_mode(&self, mode: u32) -> Result<(), FsError> {
        stat::fchmod(self, Mode::from_bits_truncate(mode)).map_err(self.failed("set the mode of", ""))
    }

    /// Whether this process's user owns the directory and no one else can enter it.
    pub fn is_private(&self) -> Result<bool, FsError> {
        let stat = self.stat()?;
        Ok(stat.st_uid == Uid::effective().as_raw() && stat.st_mode & 0o077 == 0)
    }

    /// Gives the directory to this process's user, and closes it to all others.
    pub fn make_private(&self) -> Result<(), FsError> {
        if self.is_private()? {
            return Ok(());
        }
        self.set_ownership(Ownership {
            owner: Uid::effective().as_raw(),
            group: Gid::effective().as_raw(),
            mode: 0o700,
        })
    }
}
