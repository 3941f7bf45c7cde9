//! What a leader holds in memory.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use holdfast_types::util::lock;

use crate::{
    model::{Change, Place, Task, World},
    runtime::{
        memory::{Doubts, ErasureMemory, Listing},
        queue::Queue,
        tally::Tally,
    },
};

/// All that one term as leader holds in memory. Losing it costs only time.
#[derive(Default)]
pub struct State {
    world: Mutex<World>,
    pub(crate) erasers: Mutex<BTreeMap<Place, ErasureMemory>>,
    pub(crate) copy_progress: crate::runtime::copy_progress::CopyProgress,
    pub(crate) listing: Listing,
    pub(crate) queue: Queue,
    pub(crate) doubts: Mutex<Doubts>,
    pub tally: Arc<Tally>,
}

impl State {
    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    pub fn observe(&self, change: Change) {
        let tasks = self.world().apply(change);
        self.wake(tasks);
    }

    pub fn wake(&self, tasks: impl IntoIterator<Item = Task>) {
        self.queue.wake(tasks);
    }
}
