//! Project quotas of XFS and ext4.

use std::{ffi::CString, ops::Range, os::unix::ffi::OsStringExt};

use holdfast_fs::{Dir, FsError, Usage, block_device_name, kernel};
use holdfast_types::VolumeName;
use nix::errno::Errno;

use super::limiter::{LimitStatus, LimitedVolume, Limiter};
use crate::{error::StoreError, host::Host};

/// Far above what admins, container runtimes and the kubelet count up to.
const IDS: Range<u32> = 1 << 30..1 << 31;

const NOT_ENFORCED: &str = "its file system enforces no project quotas; use XFS, or ext4 with the features project and quota, and mount it with the option prjquota";

pub struct Project(pub u32);

/// The node's path of the block device beneath a directory, which is how quota calls name a file system.
fn device(host: &Host, dir: &Dir) -> Result<CString, FsError> {
    let name = block_device_name(dir.stat()?.st_dev);
    let path = name.and_then(|name| CString::new(host.root.join("dev").join(name).into_os_string().into_vec()).ok());
    path.ok_or_else(|| dir.failed("find the device of", "")(Errno::ENOTBLK))
}

fn is_enforced(host: &Host, dir: &Dir) -> bool {
    device(host, dir).is_ok_and(|device| kernel::enforces_project_quotas(&device) == Ok(true))
}

pub fn obstacle(host: &Host, pool: &Dir) -> Option<&'static str> {
    if !is_enforced(host, pool) {
        return Some(NOT_ENFORCED);
    }
    let is_taken = kernel::inherited_project(pool).is_ok_and(|project| project.is_some());
    is_taken.then_some(
        "it belongs to a quota project already, and projects cannot be nested; use a pool path outside that project",
    )
}

/// Makes a directory with an ID that has no files, no limits and no entry in the node's lists.
pub fn prepare(host: &Host, parent: &Dir, name: &VolumeName) -> Result<u32, StoreError> {
    let (device, dir) = (device(host, parent)?, parent.ensure(name.as_str(), 0o700)?);
    let failed = dir.failed("give a project to", "");
    let lists =
        ["etc/projects", "etc/projid"].map(|file| std::fs::read_to_string(host.root.join(file)).unwrap_or_default());
    loop {
        let id = fastrand::u32(IDS);
        let quota = kernel::project_quota(&device, id).map_err(&failed)?;
        let figures = [
            quota.dqb_curinodes,
            quota.dqb_bhardlimit,
            quota.dqb_bsoftlimit,
            quota.dqb_ihardlimit,
            quota.dqb_isoftlimit,
        ];
        if figures == [0; 5] && !lists.iter().any(|list| list.contains(&id.to_string())) {
            kernel::set_project(&dir, id).map_err(&failed)?;
            return Ok(id);
        }
    }
}

impl Project {
    /// A copy of the directory is in no project.
    fn has(&self, volume: &LimitedVolume<'_>) -> bool {
        kernel::inherited_project(&volume.dir) == Ok(Some(self.0))
    }

    fn set_limit(&self, volume: &LimitedVolume<'_>, kibibytes: u64) -> Result<(), StoreError> {
        let device = device(volume.host, &volume.dir)?;
        Ok(kernel::limit_project(&device, self.0, kibibytes).map_err(volume.dir.failed("set the quota of", ""))?)
    }
}

/// Never zero, which means no limit.
fn kibibytes(volume: &LimitedVolume<'_>) -> u64 {
    volume.bytes.div_ceil(1024).max(1)
}

impl Limiter for Project {
    fn enforce(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError> {
        if !is_enforced(volume.host, &volume.dir) {
            return Err(StoreError::NotEnforced(NOT_ENFORCED));
        }
        if !self.has(volume) {
            return Err(StoreError::NotEnforced(
                "its directory is not in the quota project that the volume's record names; set that project with `xfs_quota` or `chattr -p`",
            ));
        }
        self.set_limit(volume, kibibytes(volume))
    }

    fn read(&self, volume: &LimitedVolume<'_>) -> Result<LimitStatus, StoreError> {
        let device = device(volume.host, &volume.dir)?;
        let quota = kernel::project_quota(&device, self.0).map_err(volume.dir.failed("read the quota of", ""))?;
        Ok(LimitStatus {
            taken: quota.dqb_curspace,
            used: Usage { bytes: quota.dqb_curspace, inodes: quota.dqb_curinodes },
            is_enforced: self.has(volume)
                && quota.dqb_bhardlimit >= kibibytes(volume)
                && kernel::enforces_project_quotas(&device) == Ok(true),
        })
    }

    fn retire(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError> {
        // A limit that stays only keeps its ID from being used again.
        let _quotas_may_be_off = self.set_limit(volume, 0);
        Ok(())
    }
}
