//! Whether a pool path may take a new volume.

use holdfast_proto::{
    DiskId, PoolPath, is_unmounted,
    wire::{PoolRules, pool_rules::Reserve},
};

use crate::{
    error::Error,
    fs::{Site, Space},
    request::Candidate,
};

/// Checks the place: what the path leads to, and on what kind of file system.
pub fn check_site(site: &Site, path: &PoolPath, rules: &PoolRules) -> Result<(), Error> {
    if site.dangling {
        return Err(Error::Dangling(path.clone()));
    }
    site.real_path.parse::<PoolPath>().map_err(|flaw| Error::LeadsAstray(path.clone(), flaw))?;
    if let Some(outer) = &site.outer_pool {
        return Err(Error::InsidePool { path: path.clone(), outer: outer.clone() });
    }
    if rules.require_mount && site.mount_point == "/" {
        return Err(Error::OnRoot(path.clone()));
    }
    match site.nearest.volatile_type()? {
        Some(kind) if !rules.ephemeral => Err(Error::Volatile(path.clone(), kind)),
        _ => Ok(site.nearest.check_writable()?),
    }
}

/// Checks that the path shows the disk that PVs name, or that another may take its place.
pub fn check_identity(candidate: &Candidate, shown: Option<&DiskId>, mount_point: &str) -> Result<(), Error> {
    if candidate.known_disks.iter().any(|known| Some(&known.id) == shown) {
        return Ok(());
    }
    for known in &candidate.known_disks {
        let path = candidate.path.clone();
        if is_unmounted(&known.mount_point, mount_point) {
            return Err(Error::NotMounted { path, mount_point: known.mount_point.clone() });
        }
        if !known.replaceable {
            return Err(Error::DiskMissing { path, expected: known.id.clone(), shown: shown.cloned() });
        }
    }
    Ok(())
}

/// The bytes that the path can still offer, if `wanted` fits. `promised` is the sum of its volumes' requests.
pub fn room(path: &PoolPath, rules: &PoolRules, space: Space, promised: u64, wanted: u64) -> Result<u64, Error> {
    let reserve = match rules.reserve {
        Some(Reserve::ReserveBytes(bytes)) => bytes,
        Some(Reserve::ReserveShare(share)) => (space.total as f64 * share) as u64,
        None => 0,
    };
    let room = space.free.saturating_sub(reserve);
    if wanted > room {
        return Err(Error::NoRoom { path: path.clone(), wanted, free: space.free, reserve });
    }
    let Some(overcommit) = rules.overcommit else { return Ok(room) };
    let cap = (space.total.saturating_sub(reserve) as f64 * overcommit) as u64;
    match cap.saturating_sub(promised) {
        left if wanted > left => Err(Error::Overcommitted { path: path.clone(), wanted, promised, cap }),
        left => Ok(room.min(left)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::KnownDisk;

    fn candidate(mount_point: &str, replaceable: bool) -> Candidate {
        let known = KnownDisk { id: DiskId::from_bits(1), mount_point: mount_point.to_owned(), replaceable };
        Candidate { path: "/var/mnt/a/pool".parse().unwrap(), known_disks: vec![known] }
    }

    #[test]
    fn only_the_known_disk_passes_while_pvs_name_it() {
        let known = candidate("/", false);
        assert!(check_identity(&known, Some(&DiskId::from_bits(1)), "/var").is_ok());
        for shown in [None, Some(&DiskId::from_bits(2))] {
            assert!(matches!(check_identity(&known, shown, "/"), Err(Error::DiskMissing { .. })));
        }
    }

    #[test]
    fn a_disk_that_is_given_up_is_never_replaced_by_the_file_system_beneath_it() {
        let given_up = candidate("/var/mnt/a", true);
        assert!(check_identity(&given_up, None, "/var/mnt/a").is_ok());
        for beneath in ["/", "/var"] {
            assert!(matches!(check_identity(&given_up, None, beneath), Err(Error::NotMounted { .. })));
        }
    }

    #[test]
    fn a_request_must_fit_beside_the_reserve_and_under_the_cap() {
        let (path, space) = ("/data".parse().unwrap(), Space { total: 1000, free: 400 });
        let mut rules = PoolRules { reserve: Some(Reserve::ReserveShare(0.1)), ..PoolRules::default() };
        assert_eq!(room(&path, &rules, space, 9999, 300).unwrap(), 300);
        assert!(matches!(room(&path, &rules, space, 0, 301), Err(Error::NoRoom { reserve: 100, .. })));
        rules.overcommit = Some(2.0);
        assert_eq!(room(&path, &rules, space, 1700, 100).unwrap(), 100);
        assert!(matches!(room(&path, &rules, space, 1700, 101), Err(Error::Overcommitted { cap: 1800, .. })));
    }
}
