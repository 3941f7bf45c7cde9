//! One account for each file system, whichever pool paths lie on it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use holdfast_fs::{Dir, FsError};
use holdfast_types::{PoolPath, rpc, util::lock};

/// What the volumes of one pool path lay claim to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation {
    pub promised: u64,
    /// Free space that is spoken for.
    pub held: u64,
}

#[derive(Debug, Default)]
pub struct SpaceAccounts {
    /// With the file system that each path showed at its last look.
    allocations: Mutex<BTreeMap<PoolPath, (u64, Allocation)>>,
    gates: Mutex<BTreeMap<u64, Arc<Mutex<()>>>>,
}

impl Allocation {
    pub fn plus(self, other: Self) -> Self {
        Self { promised: self.promised.saturating_add(other.promised), held: self.held.saturating_add(other.held) }
    }
}

impl SpaceAccounts {
    pub fn knows(&self, path: &PoolPath) -> bool {
        lock(&self.allocations).contains_key(path)
    }

    /// Notes a path's allocation, and returns the account of the file system that `dir` is on.
    pub fn update(&self, path: &PoolPath, dir: &Dir, allocation: Allocation) -> Result<rpc::Space, FsError> {
        let (file_system, space) = (dir.file_system()?, dir.space()?);
        let mut allocations = lock(&self.allocations);
        allocations.insert(path.clone(), (file_system, allocation));
        let Allocation { promised, held } =
            allocations.values().filter(|it| it.0 == file_system).fold(Allocation::default(), |sum, it| sum.plus(it.1));
        Ok(rpc::Space { file_system, total: space.total, free: space.free, held, promised })
    }

    /// Runs `admission` alone on its file system. It must update its allocation before it ends.
    pub fn with_admission_lock<T>(&self, dir: &Dir, admission: impl FnOnce() -> T) -> Result<T, FsError> {
        let file_system = dir.file_system()?;
        let gate = Arc::clone(lock(&self.gates).entry(file_system).or_default());
        let _alone = lock(&gate);
        Ok(admission())
    }
}
