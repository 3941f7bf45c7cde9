//! What the monitor knows of one pool path's volumes.

use std::{collections::BTreeMap, sync::Mutex, time::Instant};

use holdfast_fs::Usage;
use holdfast_proto::{Backend, VolumeName, process::lock};
use tokio::sync::Semaphore;

/// The monitor's state for one pool path.
#[derive(Debug)]
pub struct MonitorState {
    pub volumes: Mutex<BTreeMap<VolumeName, MonitoredVolume>>,
    /// One for each job, so that a slow round is not joined by the next.
    pub enforcing: Semaphore,
    pub walking: Semaphore,
    pub measuring: Semaphore,
}

/// What is known of one volume. An inspection adds it, and says what it needs.
#[derive(Debug, Default)]
pub struct MonitoredVolume {
    pub needs_enforcing: bool,
    /// Why that last failed.
    pub fault: Option<String>,
    pub needs_walks: bool,
    /// With when the next walk is due.
    pub walked: Option<(Usage, Instant)>,
}

impl Default for MonitorState {
    fn default() -> Self {
        Self {
            volumes: Mutex::default(),
            enforcing: Semaphore::new(1),
            walking: Semaphore::new(1),
            measuring: Semaphore::new(1),
        }
    }
}

impl MonitorState {
    pub fn volumes_where(&self, wanted: impl Fn(&MonitoredVolume) -> bool) -> Vec<VolumeName> {
        lock(&self.volumes).iter().filter(|(_, monitored)| wanted(monitored)).map(|(name, _)| name.clone()).collect()
    }

    pub fn note(&self, volume: &VolumeName, change: impl FnOnce(&mut MonitoredVolume)) {
        lock(&self.volumes).get_mut(volume).map(change);
    }
}

/// Whether only a walk can tell all that a volume with this back end uses.
pub fn needs_walks(backend: Option<Backend>) -> bool {
    matches!(backend, None | Some(Backend::Btrfs))
}
