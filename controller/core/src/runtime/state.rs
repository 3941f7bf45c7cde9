//! What a leader holds in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use holdfast_types::{ObjectName, VolumeName, util::lock};

use crate::{
    model::{Cache, Change, Move, Place, Task},
    runtime::{
        counters::Counters,
        memory::{ErasureMemory, Listing, Wishes},
        queue::Queue,
    },
};

/// All that one term as leader holds in memory. Losing it costs only time.
#[derive(Default)]
pub struct State {
    cache: Mutex<Cache>,
    pub(crate) erasers: Mutex<BTreeMap<Place, ErasureMemory>>,
    pub(crate) copy_progress: crate::runtime::copy_progress::CopyProgress,
    pub(crate) cut_attempts: crate::runtime::cut_attempts::CutAttempts,
    /// The unfinished moves that have no finalizer, as they were last seen.
    pub(crate) unheld_moves: Mutex<BTreeMap<ObjectName, Move>>,
    pub(crate) standby_cycles: crate::runtime::standby_cycles::StandbyCycles,
    /// The volumes that this leader has erased, each with the ID of a standby whose node was away.
    pub(crate) spent_standbys: Mutex<BTreeSet<(VolumeName, VolumeName)>>,
    pub(crate) listing: Listing,
    pub(crate) queue: Queue,
    pub(crate) wishes: Mutex<Wishes>,
    pub counters: Arc<Counters>,
}

impl State {
    pub fn cache(&self) -> MutexGuard<'_, Cache> {
        lock(&self.cache)
    }

    pub fn observe(&self, change: Change) {
        let tasks = self.cache().apply(change);
        self.wake(tasks);
    }

    pub fn wake(&self, tasks: impl IntoIterator<Item = Task>) {
        self.queue.wake(tasks);
    }
}
