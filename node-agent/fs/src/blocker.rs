//! Keeps a name in a directory from being used.

use nix::{errno::Errno, fcntl, unistd};

use crate::{dir::Dir, error::FsError, spare_space::is_blocker};

impl Dir {
    /// Keeps a name from being opened or made, with a symlink to itself. A name that is taken stays as it is.
    pub fn block(&self, name: &str) -> Result<(), FsError> {
        let link_spare = || self.spare().is_some_and(|spare| spare.link_blocker(self, name).is_ok());
        self.retry_if_full(|| match unistd::symlinkat(name, self, name) {
            Err(Errno::EEXIST) => Ok(()),
            Err(Errno::ENOSPC | Errno::EDQUOT) if link_spare() => Ok(()),
            other => other.map_err(self.failed("block", name)),
        })
    }

    /// Undoes [`Self::block`]. Any other entry of that name stays.
    pub fn unblock(&self, name: &str) -> Result<(), FsError> {
        let is_blocked = fcntl::readlinkat(self, name).is_ok_and(|target| target == name || is_blocker(&target));
        if is_blocked { self.remove_file(name) } else { Ok(()) }
    }
}
