//! Limits how many transfers a node sends or receives at once.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use holdfast_copy::{CopyError, Lease};
use holdfast_proto::{VolumeName, process::lock};

/// For a transfer that was idle to show that it comes further.
const TRIAL: Duration = Duration::from_secs(2);

/// One end of a transfer.
pub struct Slot<T> {
    pub lease: Arc<Lease>,
    /// It no longer counts against the node's limit.
    pub is_done: AtomicBool,
    pub state: T,
}

impl<T> Slot<T> {
    fn is_present(&self) -> bool {
        self.lease.is_alive() || self.lease.is_running()
    }

    fn is_active(&self) -> bool {
        self.is_present() && !self.is_done.load(Ordering::Relaxed) && !self.lease.is_idle()
    }
}

/// Zero is no limit.
fn has_free_slot<T>(slots: &BTreeMap<VolumeName, Arc<Slot<T>>>, most: u32) -> bool {
    most == 0 || slots.values().filter(|slot| slot.is_active()).count() < most as usize
}

pub struct Slots<T>(Mutex<BTreeMap<VolumeName, Arc<Slot<T>>>>);

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Slots<T> {
    /// Whether any transfer that has not ended is as `wanted`.
    pub fn any(&self, wanted: impl Fn(&T) -> bool) -> bool {
        lock(&self.0).values().any(|slot| slot.is_present() && wanted(&slot.state))
    }

    /// Of the transfers that are as `wanted`.
    pub fn tickets(&self, wanted: impl Fn(&T) -> bool) -> Vec<VolumeName> {
        lock(&self.0).iter().filter(|(_, slot)| wanted(&slot.state)).map(|(ticket, _)| ticket.clone()).collect()
    }

    /// Frees the memory of those that have ended.
    pub fn sweep(&self) {
        lock(&self.0).retain(|_, slot| slot.is_present());
    }

    /// Renews the lease of the ticket's transfer, if that is alive.
    pub fn renew(&self, ticket: &VolumeName) -> Option<Arc<Slot<T>>> {
        lock(&self.0).get(ticket).filter(|slot| slot.lease.renew()).cloned()
    }

    /// Ends the ticket's transfer, and begins another unless `most` are under way. Zero is no limit.
    pub async fn begin(&self, ticket: &VolumeName, most: u32, state: T) -> Result<Option<Arc<Slot<T>>>, CopyError> {
        self.end(ticket).await?;
        self.sweep();
        let mut slots = lock(&self.0);
        if !has_free_slot(&slots, most) {
            return Ok(None);
        }
        let slot = Arc::new(Slot { lease: Arc::default(), is_done: false.into(), state });
        slots.insert(ticket.clone(), Arc::clone(&slot));
        Ok(Some(slot))
    }

    /// Says whether a transfer may go on. One that was idle needs a free slot again.
    pub fn resume(&self, slot: &Slot<T>, most: u32) -> bool {
        let slots = lock(&self.0);
        if slot.lease.is_idle() && has_free_slot(&slots, most) {
            slot.lease.idle_after(TRIAL);
        }
        !slot.lease.is_idle()
    }

    /// Returns once its threads have ended.
    pub async fn end(&self, ticket: &VolumeName) -> Result<(), CopyError> {
        let Some(slot) = lock(&self.0).get(ticket).cloned() else { return Ok(()) };
        slot.lease.halt().await?;
        lock(&self.0).remove(ticket);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_idle_transfer_leaves_its_turn_to_another_and_then_waits_for_it() {
        let slots = Slots::default();
        let begin = async |ticket: &str| slots.begin(&ticket.parse().unwrap(), 1, ()).await.unwrap();
        let first = begin("first").await.unwrap();
        assert!(begin("second").await.is_none() && slots.resume(&first, 1));
        first.lease.idle_after(Duration::ZERO);
        let second = begin("second").await.unwrap();
        assert!(!slots.resume(&first, 1));
        second.is_done.store(true, Ordering::Relaxed);
        assert!(slots.resume(&first, 1) && begin("third").await.is_none());
    }
}
