//! Whether a pool path may take a new volume.

use holdfast_fs::{Dir, ResolvedPath};
use holdfast_types::{
    Backend, DiskId, PoolPath,
    eligibility::{check_file_system, check_identity, check_mount, choose_backend},
};

use crate::{
    error::StoreError,
    host::Host,
    limit,
    request::{Candidate, NewVolume},
};

/// Checks where the path leads.
pub fn check_place(resolved: &ResolvedPath, path: &PoolPath) -> Result<(), StoreError> {
    if resolved.dangling {
        return Err(StoreError::DanglingSymlink(path.clone()));
    }
    real_path(resolved, path).map(drop)
}

/// Checks that the directory which the path leads to is part of no other pool path, and can be closed to the node's
/// other users.
pub fn check_exclusive(resolved: &ResolvedPath, path: &PoolPath) -> Result<(), StoreError> {
    if let Some(outer) = resolved.outer_pool.clone() {
        return Err(StoreError::InsidePool { path: path.clone(), outer });
    }
    real_path(resolved, path)?.check_exclusive().map_err(|flaw| StoreError::BadSymlinkTarget(path.clone(), flaw))
}

fn real_path(resolved: &ResolvedPath, path: &PoolPath) -> Result<PoolPath, StoreError> {
    resolved.real_path.parse().map_err(|flaw| StoreError::BadSymlinkTarget(path.clone(), flaw))
}

/// XFS makes inodes out of blocks, so a disk that has neither is only full.
pub fn check_inodes(dir: &Dir, path: &PoolPath) -> Result<(), StoreError> {
    let space = dir.space()?;
    if space.is_out_of_inodes() && space.free >= 1 << 20 { Err(StoreError::NoInodes(path.clone())) } else { Ok(()) }
}

/// Checks all but the room.
pub fn check(
    resolved: &ResolvedPath,
    shown: Option<&DiskId>,
    candidate: &Candidate,
    new: &NewVolume,
) -> Result<(), StoreError> {
    let path = &candidate.path;
    check_identity(path, &candidate.known_disks, shown, &resolved.mount_point)?;
    check_mount(path, &candidate.mount_point, &resolved.mount_point)?;
    check_place(resolved, path)?;
    if !new.rules.guest {
        check_exclusive(resolved, path)?;
    }
    check_file_system(path, &new.rules, &resolved.mount_point, resolved.nearest.volatile_type()?.unwrap_or_default())?;
    Ok(resolved.nearest.check_writable()?)
}

pub fn backend(
    host: &Host,
    resolved: &ResolvedPath,
    path: &PoolPath,
    new: &NewVolume,
) -> Result<Option<Backend>, StoreError> {
    Ok(choose_backend(path, new.limit, |backend| limit::obstacle(backend, host, &resolved.nearest))?)
}
