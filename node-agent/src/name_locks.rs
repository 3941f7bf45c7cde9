//! Locks on the names of volumes or transfers.

use std::{collections::BTreeSet, sync::Mutex};

use holdfast_proto::{VolumeName, process::lock};
use tokio::sync::Notify;

/// The names that calls hold now. A call takes all of its names at once, so none can deadlock.
#[derive(Debug, Default)]
pub struct NameLocks {
    taken: Mutex<BTreeSet<VolumeName>>,
    freed: Notify,
}

pub struct NameGuard<'a>(&'a NameLocks, BTreeSet<VolumeName>);

impl NameLocks {
    pub async fn take(&self, names: BTreeSet<VolumeName>) -> NameGuard<'_> {
        loop {
            let freed = self.freed.notified();
            if let mut taken = lock(&self.taken)
                && taken.is_disjoint(&names)
            {
                taken.extend(names.iter().cloned());
                return NameGuard(self, names);
            }
            freed.await;
        }
    }
}

impl Drop for NameGuard<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).retain(|name| !self.1.contains(name));
        self.0.freed.notify_waiters();
    }
}
