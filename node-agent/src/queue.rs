//! The queue of work for one pool path. Each path has its own, so a sick disk holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use holdfast_fs::{Dir, erase};
use holdfast_proto::{PoolPath, VolumeName, process::lock, rpc};
use holdfast_store::{RecordCache, StoreError};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use crate::{error::Error, fingerprint::ReportFingerprint, monitor_state::MonitorState};

/// A step is a few small writes, or a look at each volume. Callers stop waiting for one that takes longer than this.
const STALLED_AFTER: Duration = Duration::from_secs(10);

/// More than one, so that a large tree does not hold up all the small ones.
const PARALLEL_ERASURES: usize = 3;

/// The agent's own erasing of one volume.
#[derive(Debug)]
enum Erasure {
    Running,
    Failed(String),
}

#[derive(Debug)]
pub struct PoolQueue {
    pub path: PoolPath,
    /// What the controller was last told, or was last asked to look at.
    pub reported: Mutex<Option<ReportFingerprint>>,
    pub monitor: MonitorState,
    /// Held by the one task that looks for the end of a helper's work.
    pub following_helper: Semaphore,
    cache: Arc<tokio::sync::Mutex<RecordCache>>,
    busy_since: Mutex<Option<Instant>>,
    erasures: Mutex<BTreeMap<VolumeName, Erasure>>,
    erasers: Semaphore,
}

impl PoolQueue {
    pub fn new(path: PoolPath) -> Self {
        Self {
            path,
            reported: Mutex::default(),
            monitor: MonitorState::default(),
            following_helper: Semaphore::new(1),
            cache: Arc::default(),
            busy_since: Mutex::default(),
            erasures: Mutex::default(),
            erasers: Semaphore::new(PARALLEL_ERASURES),
        }
    }

    /// Runs `step` on a thread once the steps before it are done. A hung disk ties up that one thread only.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        step: impl FnOnce(&mut RecordCache) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let queue = Arc::clone(self);
        let mut work = std::pin::pin!(async move {
            let mut cache = Arc::clone(&queue.cache).lock_owned().await;
            spawn_blocking(move || queue.timed(|| step(&mut cache))).await
        });
        while !lock(&self.busy_since).is_some_and(|since| since.elapsed() > STALLED_AFTER) {
            if let Ok(result) = timeout(Duration::from_secs(1), &mut work).await {
                return Ok(result.map_err(|_| Error::System("start a thread"))??);
            }
        }
        Err(Error::Stalled(self.path.clone()))
    }

    /// As [`Self::run`], for a thread that may wait.
    pub fn run_blocking<T>(&self, step: impl FnOnce(&mut RecordCache) -> T) -> T {
        let mut cache = self.cache.blocking_lock();
        self.timed(|| step(&mut cache))
    }

    fn timed<T>(&self, step: impl FnOnce() -> T) -> T {
        *lock(&self.busy_since) = Some(Instant::now());
        let result = step();
        *lock(&self.busy_since) = None;
        result
    }

    pub fn is_erasing(&self, volume: &VolumeName) -> bool {
        matches!(lock(&self.erasures).get(volume), Some(Erasure::Running))
    }

    /// Erases `entry` of `parent`, which holds the data of the released `volume`, unless that is under way already.
    /// It counts as under way from this call on, not from the first poll.
    pub fn erase(
        self: &Arc<Self>,
        volume: VolumeName,
        parent: Arc<Dir>,
        entry: String,
    ) -> impl Future<Output = ()> + use<> {
        let under_way = matches!(lock(&self.erasures).insert(volume.clone(), Erasure::Running), Some(Erasure::Running));
        let queue = Arc::clone(self);
        async move {
            if under_way {
                return;
            }
            let _permit = queue.erasers.acquire().await;
            let outcome = spawn_blocking(move || erase(&parent, &entry).map_err(|error| error.to_string())).await;
            match outcome.unwrap_or_else(|error| Err(error.to_string())) {
                Ok(()) => {
                    tracing::info!(%volume, "erased the data of a volume");
                    lock(&queue.erasures).remove(&volume);
                }
                Err(reason) => {
                    tracing::warn!(%volume, "the data of a volume is not fully erased: {reason}");
                    lock(&queue.erasures).insert(volume, Erasure::Failed(reason));
                }
            }
        }
    }

    /// The state of each of the `set_aside` volumes, and of those that are being erased in place.
    pub fn erasures(
        &self,
        set_aside: BTreeSet<VolumeName>,
        has_record: impl Fn(&VolumeName) -> bool,
    ) -> Vec<rpc::Erasure> {
        let mut states: BTreeMap<_, _> = set_aside.into_iter().map(|volume| (volume, None)).collect();
        let mut own = lock(&self.erasures);
        // Someone else may have finished what failed here.
        own.retain(|volume, erasure| {
            matches!(erasure, Erasure::Running) || states.contains_key(volume) || has_record(volume)
        });
        states.extend(own.iter().map(|(volume, erasure)| (volume.clone(), Some(erasure))));
        let describe = |(volume, erasure): (VolumeName, Option<&Erasure>)| rpc::Erasure {
            volume: volume.to_string(),
            running: matches!(erasure, Some(Erasure::Running)),
            failure: if let Some(Erasure::Failed(reason)) = erasure { reason.clone() } else { String::new() },
        };
        states.into_iter().map(describe).collect()
    }
}
