//! Whether a pool path may take a new volume. The agent decides by these rules, and the controller tells the
//! scheduler what they will decide.

use crate::{
    Backend, DiskId, PoolPath, is_unmounted,
    rpc::{KnownDisk, Limit, PoolRules, Space, pool_rules::Reserve},
    text::{quoted, size},
};

/// Why a pool path cannot take a volume.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Misfit {
    #[error("{path} shows {}, not disk {expected}; mount that disk again", shown.as_ref().map_or("no disk".into(), |id| format!("disk {id}")))]
    DiskMissing { path: PoolPath, expected: String, shown: Option<DiskId> },
    #[error("{path} was on a disk mounted at {}, which is not mounted now; mount it again", quoted(.mount_point))]
    NotMounted { path: PoolPath, mount_point: String },
    #[error("{0} lies on the root file system, and the pool has requireMount; mount its disk")]
    OnRoot(PoolPath),
    #[error("{0} is on {1}, which may not outlive a restart; use a real disk, or mark the pool ephemeral")]
    Volatile(PoolPath, String),
    #[error("{path} cannot have the limit {backend}: {reason}")]
    NoLimit { path: PoolPath, backend: Backend, reason: String },
    #[error("{path} has room for {}, not {}: {} is free, other volumes hold {} of that, and the pool's reserve is {}; free some space, ask for less, or lower the reserve",
        size(.free.saturating_sub(*.reserve).saturating_sub(*.held)), size(*.wanted), size(*.free), size(*.held), size(*.reserve))]
    NoRoom { path: PoolPath, wanted: u64, free: u64, held: u64, reserve: u64 },
    #[error("{path} cannot promise {} more: {} of {} is promised; delete a volume, ask for less, or raise the pool's overcommit",
        size(*.wanted), size(*.promised), size(*.cap))]
    Overcommitted { path: PoolPath, wanted: u64, promised: u64, cap: u64 },
}

impl Misfit {
    /// Whether a smaller request might do.
    pub fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::NoRoom { .. } | Self::Overcommitted { .. })
    }
}

/// Checks that the path shows the disk that PVs name, or that another may take its place.
pub fn check_identity(
    path: &PoolPath,
    known: &[KnownDisk],
    shown: Option<&DiskId>,
    mount_point: &str,
) -> Result<(), Misfit> {
    if known.iter().any(|known| Some(&*known.id) == shown.map(DiskId::as_str)) {
        return Ok(());
    }
    for known in known {
        let path = path.clone();
        if is_unmounted(&known.mount_point, mount_point) {
            return Err(Misfit::NotMounted { path, mount_point: known.mount_point.clone() });
        }
        if !known.replaceable {
            return Err(Misfit::DiskMissing { path, expected: known.id.clone(), shown: shown.cloned() });
        }
    }
    Ok(())
}

/// Checks the kind of file system. `volatile_type` is empty for one that outlives a reboot.
pub fn check_file_system(
    path: &PoolPath,
    rules: &PoolRules,
    mount_point: &str,
    volatile_type: &str,
) -> Result<(), Misfit> {
    if rules.require_mount && mount_point == "/" {
        return Err(Misfit::OnRoot(path.clone()));
    }
    if !rules.ephemeral && !rules.guest && !volatile_type.is_empty() {
        return Err(Misfit::Volatile(path.clone(), volatile_type.to_owned()));
    }
    Ok(())
}

/// A pool path lies on another file system than its pool names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} lies on the file system at {}, and the pool's mountPoint is {}; mount the disk there, or correct mountPoint", quoted(.found), quoted(.wanted))]
pub struct WrongMount {
    path: PoolPath,
    wanted: String,
    found: String,
}

/// Checks that the path is on the mount `wanted`, unless that is empty.
pub fn check_mount(path: &PoolPath, wanted: &str, found: &str) -> Result<(), WrongMount> {
    if wanted.is_empty() || wanted == found {
        return Ok(());
    }
    Err(WrongMount { path: path.clone(), wanted: wanted.to_owned(), found: found.to_owned() })
}

/// The first back end for `limit` that has no obstacle. A limit is never dropped.
pub fn choose_backend(
    path: &PoolPath,
    limit: Limit,
    obstacle: impl Fn(Backend) -> Option<String>,
) -> Result<Option<Backend>, Misfit> {
    let mut outcome = Ok(None);
    for &backend in Backend::serving(limit) {
        let Some(reason) = obstacle(backend) else { return Ok(Some(backend)) };
        outcome = Err(Misfit::NoLimit { path: path.clone(), backend, reason });
    }
    outcome
}

/// A file system's account, as one pool sees it.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    space: Space,
    reserve: u64,
    /// On the sum of all requests.
    cap: u64,
}

impl Room {
    /// Applies a pool's rules.
    pub fn new(rules: &PoolRules, space: Space) -> Self {
        let reserve = match rules.reserve {
            Some(Reserve::ReserveBytes(bytes)) => bytes,
            Some(Reserve::ReserveShare(share)) => (space.total as f64 * share) as u64,
            None => 0,
        };
        let cap =
            rules.overcommit.map_or(u64::MAX, |factor| (space.total.saturating_sub(reserve) as f64 * factor) as u64);
        Self { space, reserve, cap }
    }

    /// The largest request that fits.
    pub fn largest(&self, backend: Option<Backend>) -> u64 {
        backend.map_or(self.unheld(), |backend| backend.largest_in(self.unheld())).min(self.unpromised())
    }

    /// Checks that a volume can grow from `old` to `new` bytes. A new volume has no old size.
    pub fn admit(&self, path: &PoolPath, backend: Option<Backend>, old: Option<u64>, new: u64) -> Result<(), Misfit> {
        let footprint = |bytes| backend.map_or(bytes, |backend| backend.footprint(bytes));
        self.admit_bytes(
            path,
            footprint(new).saturating_sub(old.map_or(0, footprint)),
            new.saturating_sub(old.unwrap_or(0)),
        )
    }

    /// Checks that `to_hold` bytes are free, and that `to_promise` more can be promised.
    pub fn admit_bytes(&self, path: &PoolPath, to_hold: u64, to_promise: u64) -> Result<(), Misfit> {
        let Self { space: Space { free, held, promised, .. }, reserve, cap } = *self;
        if to_hold > self.unheld() {
            return Err(Misfit::NoRoom { path: path.clone(), wanted: to_hold, free, held, reserve });
        }
        if to_promise > self.unpromised() {
            return Err(Misfit::Overcommitted { path: path.clone(), wanted: to_promise, promised, cap });
        }
        Ok(())
    }

    /// The pool's reserve, in bytes.
    pub fn reserve(&self) -> u64 {
        self.reserve
    }

    /// The free space that is neither the reserve nor held.
    pub fn unheld(&self) -> u64 {
        self.space.free.saturating_sub(self.reserve).saturating_sub(self.space.held)
    }

    fn unpromised(&self) -> u64 {
        self.cap.saturating_sub(self.space.promised)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path() -> PoolPath {
        "/var/mnt/a/pool".parse().unwrap()
    }

    fn known(mount_point: &str, replaceable: bool) -> [KnownDisk; 1] {
        [KnownDisk { id: DiskId::from_bits(1).to_string(), mount_point: mount_point.to_owned(), replaceable }]
    }

    #[test]
    fn only_the_known_disk_passes_while_pvs_name_it() {
        let known = known("/", false);
        assert!(check_identity(&path(), &known, Some(&DiskId::from_bits(1)), "/var").is_ok());
        for shown in [None, Some(&DiskId::from_bits(2))] {
            assert!(matches!(check_identity(&path(), &known, shown, "/"), Err(Misfit::DiskMissing { .. })));
        }
    }

    #[test]
    fn a_disk_that_is_given_up_is_never_replaced_by_the_file_system_beneath_it() {
        let given_up = known("/var/mnt/a", true);
        assert!(check_identity(&path(), &given_up, None, "/var/mnt/a").is_ok());
        for beneath in ["/", "/var"] {
            assert!(matches!(check_identity(&path(), &given_up, None, beneath), Err(Misfit::NotMounted { .. })));
        }
    }

    #[test]
    fn a_request_must_fit_beside_the_reserve_and_what_is_held_and_under_the_cap() {
        let space = Space { total: 1000, free: 450, held: 50, promised: 1700, ..Space::default() };
        let mut rules = PoolRules { reserve: Some(Reserve::ReserveShare(0.1)), ..PoolRules::default() };
        let room = Room::new(&rules, space);
        assert_eq!((room.largest(None), room.admit(&path(), None, Some(700), 1000)), (300, Ok(())));
        assert!(matches!(room.admit(&path(), None, None, 301), Err(Misfit::NoRoom { reserve: 100, .. })));

        rules.overcommit = Some(2.0);
        let room = Room::new(&rules, space);
        assert_eq!((room.largest(None), room.admit(&path(), None, None, 100)), (100, Ok(())));
        assert!(matches!(room.admit(&path(), None, None, 101), Err(Misfit::Overcommitted { cap: 1800, .. })));
    }

    #[test]
    fn auto_takes_the_first_back_end_that_works_and_no_limit_is_dropped() {
        let only = |working| move |backend| (backend < working).then(|| "no".to_owned());
        assert_eq!(choose_backend(&path(), Limit::Auto, only(Backend::Btrfs)), Ok(Some(Backend::Btrfs)));
        assert_eq!(choose_backend(&path(), Limit::None, only(Backend::Block)), Ok(None));
        assert!(choose_backend(&path(), Limit::Auto, only(Backend::Block)).is_err());
        assert!(choose_backend(&path(), Limit::Project, only(Backend::Btrfs)).is_err());
    }
}
