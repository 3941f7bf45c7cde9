//! What the agent holds in memory, and how a step gets onto a disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex},
};

use futures::future::join_all;
use holdfast_fs::ResolvedPath;
use holdfast_proto::{PoolPath, process::lock, rpc};
use holdfast_store::{Disk, Host, StoreError, parse_disk};
use tokio::sync::Notify;

use crate::{
    error::Error, guard::Freezer, name_locks::NameLocks, path_lookups::PathLookups, queue::PoolQueue, report::inspect,
    transfers::Transfers,
};

/// What all calls and the monitor share. Clones share it too.
#[derive(Clone, Debug)]
pub struct NodeState {
    pub host: Arc<Host>,
    /// The volumes that calls are making now. No call may hear of a volume that another could still take back.
    pub volume_locks: Arc<NameLocks>,
    pub transfers: Arc<Transfers>,
    pub lookups: Arc<PathLookups>,
    pub pod_ip: Option<IpAddr>,
    pub freezer: Option<Arc<Freezer>>,
    /// Why no pod can be paused, as the guard was last found. Empty if one can.
    pub cannot_pause: Arc<Mutex<String>>,
    queues: Arc<Mutex<BTreeMap<PoolPath, Arc<PoolQueue>>>>,
    changed: Arc<(Mutex<BTreeSet<PoolPath>>, Notify)>,
}

impl NodeState {
    pub fn new(host: Host) -> Self {
        Self {
            host: Arc::new(host),
            volume_locks: Arc::default(),
            transfers: Arc::default(),
            lookups: Arc::default(),
            pod_ip: None,
            freezer: None,
            cannot_pause: Arc::default(),
            queues: Arc::default(),
            changed: Arc::default(),
        }
    }

    /// Waits for a pool path that the controller should inspect again.
    pub async fn next_change(&self) -> PoolPath {
        let (paths, bell) = &*self.changed;
        loop {
            if let Some(path) = lock(paths).pop_first() {
                return path;
            }
            bell.notified().await;
        }
    }

    pub fn note_change(&self, path: &PoolPath) {
        let (paths, bell) = &*self.changed;
        lock(paths).insert(path.clone());
        bell.notify_one();
    }

    pub fn queues(&self) -> Vec<Arc<PoolQueue>> {
        lock(&self.queues).values().cloned().collect()
    }

    pub fn queue(&self, path: &PoolPath) -> Arc<PoolQueue> {
        Arc::clone(lock(&self.queues).entry(path.clone()).or_insert_with(|| Arc::new(PoolQueue::new(path.clone()))))
    }

    /// Runs `step` on the disk that the call names, and on no other.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        disk: Option<rpc::DiskRef>,
        step: impl FnOnce(&Self, &Arc<PoolQueue>, Disk<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let (path, id) = parse_disk(disk)?;
        let (node, queue) = (self.clone(), self.queue(&path));
        Arc::clone(&queue).run(move |cache| step(&node, &queue, Disk::expect(&node.host, &path, &id, cache)?)).await
    }

    /// Runs `step` on whichever disk the queue's path shows, if any.
    pub async fn on_any_disk<T: Send + 'static>(
        &self,
        queue: &Arc<PoolQueue>,
        step: impl FnOnce(Disk<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let (host, path) = (Arc::clone(&self.host), queue.path.clone());
        queue
            .run(move |cache| {
                Disk::open(&host, &path, &ResolvedPath::new(&host.root, &path)?, cache)?.map(step).transpose()
            })
            .await
    }

    /// An agent that has just started may not have looked at every path of a file system yet.
    pub async fn open_accounts(&self, paths: &[String]) -> Result<(), Error> {
        let paths = paths.iter().map(|path| path.parse()).collect::<Result<Vec<PoolPath>, _>>()?;
        let unknown = paths.iter().filter(|path| !self.host.has_account(path));
        // One that cannot be read takes no volumes itself, and must not stop the others.
        join_all(unknown.map(async |path| drop(inspect(self, &self.queue(path)).await))).await;
        Ok(())
    }
}
