//! One account for each file system, whichever pool paths lie on it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use holdfast_fs::{Folder, FsError};
use holdfast_proto::{PoolPath, process::lock, rpc};

/// What the volumes of one pool path lay claim to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub promised: u64,
    /// Free space that is spoken for.
    pub held: u64,
}

#[derive(Debug, Default)]
pub struct Accounts {
    /// With the file system that each path showed at its last look.
    shares: Mutex<BTreeMap<PoolPath, (u64, Share)>>,
    gates: Mutex<BTreeMap<u64, Arc<Mutex<()>>>>,
}

impl Share {
    pub fn plus(self, other: Self) -> Self {
        Self { promised: self.promised.saturating_add(other.promised), held: self.held.saturating_add(other.held) }
    }
}

impl Accounts {
    pub fn knows(&self, path: &PoolPath) -> bool {
        lock(&self.shares).contains_key(path)
    }

    /// Notes a path's share, and returns the account of the file system that `folder` is on.
    pub fn post(&self, path: &PoolPath, folder: &Folder, share: Share) -> Result<rpc::Space, FsError> {
        let (file_system, space) = (folder.file_system()?, folder.space()?);
        let mut shares = lock(&self.shares);
        shares.insert(path.clone(), (file_system, share));
        let Share { promised, held } =
            shares.values().filter(|it| it.0 == file_system).fold(Share::default(), |sum, it| sum.plus(it.1));
        Ok(rpc::Space { file_system, total: space.total, free: space.free, held, promised })
    }

    /// Runs `admission` alone on its file system. It must post its share before it ends.
    pub fn alone<T>(&self, folder: &Folder, admission: impl FnOnce() -> T) -> Result<T, FsError> {
        let file_system = folder.file_system()?;
        let gate = Arc::clone(lock(&self.gates).entry(file_system).or_default());
        let _alone = lock(&gate);
        Ok(admission())
    }
}
