//! Remembers the attempts at each cut. A new leader starts the count again, which costs only time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::Duration,
};

use holdfast_types::{NodeName, VolumeName, rpc::SnapshotStep, util::lock};
use tokio::time::Instant;

const FORGOTTEN_AFTER: Duration = Duration::from_hours(2);

/// By the ID of a group's first snapshot.
#[derive(Default)]
pub struct CutAttempts(Mutex<BTreeMap<VolumeName, (Instant, Attempts)>>);

#[derive(Clone, Default)]
pub struct Attempts {
    /// The ID of the one under way.
    pub cut: Option<u64>,
    /// The step that it is at, since one can outlast a run.
    pub step: SnapshotStep,
    pub pods: NamedPods,
    pub failures: u32,
    /// Why the last has failed, and when the next may begin.
    pub rest: Option<(String, Instant)>,
    pub is_whole: bool,
}

/// What the list before a cut has shown, by UID.
#[derive(Clone, Default)]
pub struct NamedPods {
    pub to_pause: BTreeMap<NodeName, BTreeSet<String>>,
    /// All that had a node.
    pub scheduled: BTreeSet<String>,
}

impl CutAttempts {
    /// Nothing before the first call of [`Self::change`].
    pub fn get(&self, id: &VolumeName) -> Option<Attempts> {
        let mut all = lock(&self.0);
        let (seen, attempts) = all.get_mut(id)?;
        *seen = Instant::now();
        Some(attempts.clone())
    }

    pub fn change<T>(&self, id: &VolumeName, change: impl FnOnce(&mut Attempts) -> T) -> T {
        let (mut all, now) = (lock(&self.0), Instant::now());
        all.retain(|_, (seen, _)| now - *seen < FORGOTTEN_AFTER);
        let (seen, attempts) = all.entry(id.clone()).or_insert_with(|| (now, Attempts::default()));
        *seen = now;
        change(attempts)
    }

    pub fn forget(&self, id: &VolumeName) {
        lock(&self.0).remove(id);
    }
}
