//! Whether a pool path may take a new volume.

use holdfast_fs::{Folder, Site};
use holdfast_proto::{
    Backend, DiskId, PoolPath,
    fitness::{check_file_system, check_identity, choose_backend},
};

use crate::{
    error::StoreError,
    host::Host,
    limit,
    request::{Candidate, NewVolume},
};

/// Checks where the path leads.
pub fn check_place(site: &Site, path: &PoolPath) -> Result<(), StoreError> {
    if site.dangling {
        return Err(StoreError::Dangling(path.clone()));
    }
    real_path(site, path)?;
    site.outer_pool.clone().map_or(Ok(()), |outer| Err(StoreError::InsidePool { path: path.clone(), outer }))
}

/// Checks that the folder which the path leads to can be closed to the node's other users.
pub fn check_exclusive(site: &Site, path: &PoolPath) -> Result<(), StoreError> {
    real_path(site, path)?.check_exclusive().map_err(|flaw| StoreError::LeadsAstray(path.clone(), flaw))
}

fn real_path(site: &Site, path: &PoolPath) -> Result<PoolPath, StoreError> {
    site.real_path.parse().map_err(|flaw| StoreError::LeadsAstray(path.clone(), flaw))
}

/// XFS makes inodes out of blocks, so a disk that has neither is only full.
pub fn check_inodes(folder: &Folder, path: &PoolPath) -> Result<(), StoreError> {
    let space = folder.space()?;
    if space.is_out_of_inodes() && space.free >= 1 << 20 { Err(StoreError::NoInodes(path.clone())) } else { Ok(()) }
}

/// Checks all but the room.
pub fn check(site: &Site, shown: Option<&DiskId>, candidate: &Candidate, new: &NewVolume) -> Result<(), StoreError> {
    let path = &candidate.path;
    check_identity(path, &candidate.known_disks, shown, &site.mount_point)?;
    check_place(site, path)?;
    if !new.rules.guest {
        check_exclusive(site, path)?;
    }
    check_file_system(path, &new.rules, &site.mount_point, site.nearest.volatile_type()?.unwrap_or_default())?;
    Ok(site.nearest.check_writable()?)
}

pub fn backend(host: &Host, site: &Site, path: &PoolPath, new: &NewVolume) -> Result<Option<Backend>, StoreError> {
    Ok(choose_backend(path, new.limit, |backend| limit::obstacle(backend, host, &site.nearest))?)
}
