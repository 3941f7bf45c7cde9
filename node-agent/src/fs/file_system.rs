//! The file system that a folder is on.

use nix::sys::statfs;

use super::{Folder, FsError, Usage, kernel};

/// The size of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: u64,
    /// What a user other than root can still write.
    pub free: u64,
    pub used: Usage,
}

impl Folder {
    pub fn space(&self) -> Result<Space, FsError> {
        let stat = nix::sys::statvfs::fstatvfs(self).map_err(self.failed("measure", ""))?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.fragment_size());
        let used = Usage {
            bytes: bytes(stat.blocks().saturating_sub(stat.blocks_free())),
            inodes: stat.files().saturating_sub(stat.files_free()),
        };
        Ok(Space { total: bytes(stat.blocks()), free: bytes(stat.blocks_available()), used })
    }

    /// A number that is the same for all folders that share their free space.
    pub fn file_system(&self) -> Result<u64, FsError> {
        if self.is_btrfs() {
            kernel::btrfs_id(self).map_err(self.failed("examine", ""))
        } else {
            Ok(self.stat()?.st_dev)
        }
    }

    pub fn is_btrfs(&self) -> bool {
        statfs::fstatfs(self).is_ok_and(|stat| stat.filesystem_type() == statfs::BTRFS_SUPER_MAGIC)
    }

    /// The file system's type, if it is one whose files are commonly gone after a restart.
    pub fn volatile_type(&self) -> Result<Option<&'static str>, FsError> {
        const RAMFS_MAGIC: statfs::FsType = statfs::FsType(0x8584_58f6);
        let kind = statfs::fstatfs(self).map_err(self.failed("examine", ""))?.filesystem_type();
        let volatile =
            [(statfs::TMPFS_MAGIC, "tmpfs"), (RAMFS_MAGIC, "ramfs"), (statfs::OVERLAYFS_SUPER_MAGIC, "overlay")];
        Ok(volatile.into_iter().find(|(magic, _)| *magic == kind).map(|(_, name)| name))
    }
}
