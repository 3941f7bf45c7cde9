//! Btrfs subvolumes with quota groups.

use holdfast_fs::{Dir, Usage, kernel};
use holdfast_types::VolumeName;
use linux_raw_sys::btrfs::{
    BTRFS_FIRST_FREE_OBJECTID, BTRFS_QGROUP_INFO_KEY, BTRFS_QGROUP_LIMIT_KEY, BTRFS_QGROUP_STATUS_FLAG_INCONSISTENT,
    BTRFS_QGROUP_STATUS_KEY,
};

use super::limiter::{LimitStatus, LimitedVolume, Limiter};
use crate::error::StoreError;

/// An empty subvolume takes one tree node, and a write reserves several more before it starts.
const SMALLEST_LIMIT: u64 = 1 << 20;

pub struct Subvolume;

/// Holdfast does not switch quotas on, since they slow the whole file system.
pub fn obstacle(pool: &Dir) -> Option<&'static str> {
    if !pool.is_btrfs() {
        return Some("it is not on btrfs");
    }
    match kernel::quota_item(pool, BTRFS_QGROUP_STATUS_KEY, 0) {
        Err(_) => Some("its btrfs has quotas off; run `btrfs quota enable` on it"),
        Ok([_, _, flags]) if flags & u64::from(BTRFS_QGROUP_STATUS_FLAG_INCONSISTENT) != 0 => {
            Some("the quota figures of its btrfs are out of date; run `btrfs quota rescan` on it")
        }
        Ok(_) => None,
    }
}

pub fn prepare(parent: &Dir, name: &VolumeName) -> Result<(), StoreError> {
    Ok(kernel::create_subvolume(parent, name.as_str()).map_err(parent.failed("make the subvolume", name.as_str()))?)
}

/// On a plain directory, every call here would reach the subvolume around it.
fn subvolume<'a>(volume: &'a LimitedVolume<'_>) -> Result<&'a Dir, StoreError> {
    let is_root = volume.dir.is_btrfs() && volume.dir.stat()?.st_ino == u64::from(BTRFS_FIRST_FREE_OBJECTID);
    is_root.then_some(&volume.dir).ok_or(StoreError::NotEnforced(
        "its directory is not a btrfs subvolume; move the data into a subvolume at the same path",
    ))
}

impl Limiter for Subvolume {
    fn enforce(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError> {
        let dir = subvolume(volume)?;
        let limited = kernel::limit_subvolume(dir, volume.bytes.max(SMALLEST_LIMIT));
        obstacle(dir).map_or(Ok(()), |why| Err(StoreError::NotEnforced(why)))?;
        Ok(limited.map_err(dir.failed("set the quota of", ""))?)
    }

    fn read(&self, volume: &LimitedVolume<'_>) -> Result<LimitStatus, StoreError> {
        let dir = subvolume(volume)?;
        let item = |kind| {
            let item = kernel::subvolume_id(dir).and_then(|group| kernel::quota_item(dir, kind, group));
            item.map_err(dir.failed("read the quota of", ""))
        };
        let ([_, referenced, _], [_, limit, _]) = (item(BTRFS_QGROUP_INFO_KEY)?, item(BTRFS_QGROUP_LIMIT_KEY)?);
        Ok(LimitStatus {
            taken: referenced,
            // A quota group counts no inodes.
            used: Usage { bytes: referenced, inodes: 0 },
            is_enforced: limit == volume.bytes.max(SMALLEST_LIMIT) && obstacle(dir).is_none(),
        })
    }

    fn retire(&self, volume: &LimitedVolume<'_>) -> Result<(), StoreError> {
        // At its limit, a subvolume may refuse even a removal.
        let _quotas_may_be_off = subvolume(volume).map(|dir| kernel::limit_subvolume(dir, u64::MAX));
        Ok(())
    }
}
