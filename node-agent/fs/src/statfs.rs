//! The size, type and health of the file system that a directory is on.

use std::{ffi::OsString, fs::File, path::PathBuf};

use nix::{
    errno::Errno,
    fcntl::AtFlags,
    sys::{
        stat::{major, minor},
        statfs,
    },
    unistd::{self, AccessFlags},
};
use rustix::fs::{self, OFlags};

use crate::{dir::Dir, error::FsError, kernel, usage::Usage};

/// The size of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Its size in bytes.
    pub total: u64,
    /// What a user other than root can still write.
    pub free: u64,
    /// What all of its files take.
    pub used: Usage,
    /// Some file systems, such as btrfs, set no number.
    pub(crate) inodes: Option<Inodes>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Inodes {
    pub total: u64,
    pub free: u64,
}

impl Capacity {
    /// Whether too few are left for a volume, its record and a file.
    pub fn is_out_of_inodes(&self) -> bool {
        self.inodes.is_some_and(|inodes| inodes.free < 4)
    }
}

impl Dir {
    /// The size and usage of the file system.
    pub fn space(&self) -> Result<Capacity, FsError> {
        let stat = nix::sys::statvfs::fstatvfs(self).map_err(self.failed("measure", ""))?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.fragment_size());
        let used = Usage {
            bytes: bytes(stat.blocks().saturating_sub(stat.blocks_free())),
            inodes: stat.files().saturating_sub(stat.files_free()),
        };
        let inodes = (stat.files() > 0).then(|| Inodes { total: stat.files(), free: stat.files_free() });
        Ok(Capacity { total: bytes(stat.blocks()), free: bytes(stat.blocks_available()), used, inodes })
    }

    /// A number that is the same for all directories that share their free space.
    pub fn file_system(&self) -> Result<u64, FsError> {
        if self.is_btrfs() {
            kernel::btrfs_id(self).map_err(self.failed("examine", ""))
        } else {
            Ok(self.stat()?.st_dev)
        }
    }

    /// Whether the file system is btrfs.
    pub fn is_btrfs(&self) -> bool {
        statfs::fstatfs(self).is_ok_and(|stat| stat.filesystem_type() == statfs::BTRFS_SUPER_MAGIC)
    }

    /// Whether the file system is known to give a file a new change time for every write, also through a mapping.
    pub fn has_reliable_ctimes(&self) -> bool {
        let known = [statfs::EXT4_SUPER_MAGIC, statfs::XFS_SUPER_MAGIC, statfs::BTRFS_SUPER_MAGIC];
        statfs::fstatfs(self).is_ok_and(|stat| known.contains(&stat.filesystem_type()))
    }

    /// Whether files here can share their blocks, as two nameless ones show.
    pub fn has_reflinks(&self) -> bool {
        self.nameless_file().and_then(|copy| fs::ioctl_ficlone(copy, self.nameless_file()?)).is_ok()
    }

    /// A new file that goes when it is closed, also in a crash.
    pub fn nameless_file(&self) -> rustix::io::Result<File> {
        fs::openat(self, ".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, fs::Mode::RUSR).map(File::from)
    }

    /// Finds a read-only mount or an SELinux denial without writing anything.
    pub fn check_writable(&self) -> Result<(), FsError> {
        unistd::faccessat(self, ".", AccessFlags::W_OK, AtFlags::empty())
            .and_then(|()| if self.is_halted_ext4() { Err(Errno::EROFS) } else { Ok(()) })
            .map_err(self.failed("write to", ""))
    }

    /// From Linux 6.15, an ext4 that refuses all writes after an error still shows as mounted read-write.
    fn is_halted_ext4(&self) -> bool {
        let options = || {
            statfs::fstatfs(self).ok().filter(|stat| stat.filesystem_type() == statfs::EXT4_SUPER_MAGIC)?;
            let device = block_device_name(self.stat().ok()?.st_dev)?;
            std::fs::read_to_string(format!("/proc/fs/ext4/{}/options", device.display())).ok()
        };
        options().is_some_and(|options| options.lines().any(|option| matches!(option, "emergency_ro" | "shutdown")))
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

/// Where sysfs describes the block device of this number.
pub fn block_device_in_sysfs(number: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(number), minor(number)).into()
}

/// The name in `/dev` of the block device of this number, if there is one.
pub fn block_device_name(number: u64) -> Option<OsString> {
    Some(std::fs::read_link(block_device_in_sysfs(number)).ok()?.file_name()?.to_owned())
}
