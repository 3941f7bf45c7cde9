//! Keeps a transfer's threads running only while the controller asks for it, and stops them.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use holdfast_types::util::lock;

use crate::error::CopyError;

/// A transfer is forgotten once no call has named it for this long.
const LEASE: Duration = Duration::from_secs(60);
/// The longest that a thread waits before it looks whether it should stop.
pub const TICK: Duration = Duration::from_millis(50);
/// A transfer that has come no further for this long leaves its slot to others.
const IDLE_AFTER: Duration = Duration::from_secs(20);
const STOP_PATIENCE: Duration = Duration::from_secs(8);

/// The permission for one end of a transfer to go on. It expires unless it is renewed.
#[derive(Debug)]
pub struct Lease {
    expires: Mutex<Instant>,
    idle_from: Mutex<Instant>,
    is_stopped: AtomicBool,
    threads: AtomicUsize,
}

impl Default for Lease {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            expires: Mutex::new(now + LEASE),
            idle_from: Mutex::new(now + IDLE_AFTER),
            is_stopped: false.into(),
            threads: 0.into(),
        }
    }
}

impl Lease {
    /// Whether it has neither expired nor been stopped. Once false, it stays so.
    pub fn is_alive(&self) -> bool {
        !self.is_stopped.load(SeqCst) && Instant::now() < *lock(&self.expires)
    }

    /// Says whether there was still something to renew.
    pub fn renew(&self) -> bool {
        let (mut expires, now) = (lock(&self.expires), Instant::now());
        let is_alive = !self.is_stopped.load(SeqCst) && now < *expires;
        if is_alive {
            *expires = now + LEASE;
        }
        is_alive
    }

    /// Tells its threads to stop, and does not wait for them.
    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
    }

    /// Whether it has failed, or has come no further for a while.
    pub fn is_idle(&self) -> bool {
        Instant::now() >= *lock(&self.idle_from)
    }

    /// Has it count as idle after `time`, unless it makes progress.
    pub fn idle_after(&self, time: Duration) {
        *lock(&self.idle_from) = Instant::now() + time;
    }

    /// Whether any thread still works under it.
    pub fn is_running(&self) -> bool {
        self.threads.load(SeqCst) > 0
    }

    /// Once this has succeeded, no thread touches the volume again.
    pub async fn halt(&self) -> Result<(), CopyError> {
        self.stop();
        let began = Instant::now();
        while self.is_running() {
            if began.elapsed() > STOP_PATIENCE {
                return Err(CopyError::StillRunning);
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }
}

/// Makes a thread count as running for some leases, any of which can stop it.
#[derive(Debug, Default)]
pub struct LeaseGuard(Vec<Arc<Lease>>);

impl LeaseGuard {
    /// Fails if any of them has ended.
    pub fn new(leases: Vec<Arc<Lease>>) -> Result<Self, CopyError> {
        // Counted before the check, so that a halt either sees this thread or is seen by it.
        for lease in &leases {
            lease.threads.fetch_add(1, SeqCst);
        }
        let watch = Self(leases);
        watch.check().map(|()| watch)
    }

    pub(crate) fn check(&self) -> Result<(), CopyError> {
        if self.0.iter().all(|lease| lease.is_alive()) { Ok(()) } else { Err(CopyError::Stopped) }
    }

    /// For a thread that has come a step further. Fails if a lease has ended.
    pub fn advance(&self) -> Result<(), CopyError> {
        self.0.iter().for_each(|lease| lease.idle_after(IDLE_AFTER));
        self.check()
    }

    /// For a thread whose attempt has failed, or whose round has ended.
    pub(crate) fn mark_idle(&self) {
        self.0.iter().for_each(|lease| lease.idle_after(Duration::ZERO));
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        for lease in &self.0 {
            lease.threads.fetch_sub(1, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_has_run_out_stops_its_threads_for_good() {
        let lease = Arc::new(Lease::default());
        let watch = LeaseGuard::new(vec![Arc::clone(&lease)]).unwrap();
        *lock(&lease.expires) = Instant::now();
        assert!(!lease.renew() && watch.check().is_err() && lease.is_running());
        drop(watch);
        assert!(LeaseGuard::new(vec![Arc::clone(&lease)]).is_err() && !lease.is_running());
    }
}
