//! How the calls start, pace and stop the threads of a transfer.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use holdfast_proto::{process::lock, rpc::Failure};
use tokio::sync::watch;

use super::{Fault, verdict::sort};
use crate::error::Error;

/// A transfer is forgotten once no call has named it for this long.
const LEASE: Duration = Duration::from_secs(60);
/// The longest that a thread waits before it looks whether it should stop.
pub const TICK: Duration = Duration::from_millis(50);
/// A transfer that has come no further for this long leaves its turn to others.
const IDLE_AFTER: Duration = Duration::from_secs(20);
const STOP_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub struct Control {
    expires: Mutex<Instant>,
    idle_from: Mutex<Instant>,
    is_stopped: AtomicBool,
    threads: AtomicUsize,
}

impl Default for Control {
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

impl Control {
    /// Once false, it stays so.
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

    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
    }

    /// Whether it has failed, or has come no further for a while.
    pub fn is_idle(&self) -> bool {
        Instant::now() >= *lock(&self.idle_from)
    }

    pub fn idle_after(&self, time: Duration) {
        *lock(&self.idle_from) = Instant::now() + time;
    }

    pub fn is_running(&self) -> bool {
        self.threads.load(SeqCst) > 0
    }

    /// Once this has succeeded, no thread touches the volume again.
    pub async fn halt(&self) -> Result<(), Fault> {
        self.stop();
        let began = Instant::now();
        while self.is_running() {
            if began.elapsed() > STOP_PATIENCE {
                return Err(Fault::StillRunning);
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }
}

/// Makes a thread count as running for some controls, any of which can stop it.
#[derive(Debug, Default)]
pub struct Watch(Vec<Arc<Control>>);

impl Watch {
    pub fn new(controls: Vec<Arc<Control>>) -> Result<Self, Fault> {
        // Counted before the check, so that a halt either sees this thread or is seen by it.
        for control in &controls {
            control.threads.fetch_add(1, SeqCst);
        }
        let watch = Self(controls);
        watch.check().map(|()| watch)
    }

    pub fn check(&self) -> Result<(), Fault> {
        if self.0.iter().all(|control| control.is_alive()) { Ok(()) } else { Err(Fault::Stopped) }
    }

    /// As [`Self::check`], for a thread that has come a step further.
    pub fn advance(&self) -> Result<(), Fault> {
        self.0.iter().for_each(|control| control.idle_after(IDLE_AFTER));
        self.check()
    }

    /// For a thread whose attempt has failed.
    pub fn yield_turn(&self) {
        self.0.iter().for_each(|control| control.idle_after(Duration::ZERO));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for control in &self.0 {
            control.threads.fetch_sub(1, SeqCst);
        }
    }
}

/// A thread whose outcome any number of calls can wait for.
#[derive(Clone, Debug)]
pub struct Job<T>(watch::Receiver<Option<Result<T, Failure>>>);

impl<T: Clone + Send + Sync + 'static> Job<T> {
    pub fn start(watch: Watch, work: impl FnOnce(&Watch) -> Result<T, Error> + Send + 'static) -> Result<Self, Error> {
        let (tell, outcome) = watch::channel(None);
        let thread = std::thread::Builder::new().spawn(move || {
            let outcome = work(&watch).map_err(sort).map_err(Failure::from).inspect_err(|_| watch.yield_turn());
            drop(watch);
            tell.send_replace(Some(outcome));
        });
        thread.map(|_| Self(outcome)).or(Err(Error::System("start a thread")))
    }

    /// Gives nothing if the thread is still at work after a second.
    pub async fn outcome(&mut self) -> Result<Option<T>, Error> {
        match tokio::time::timeout(Duration::from_secs(1), self.0.wait_for(Option::is_some)).await {
            Ok(Ok(outcome)) => outcome.clone().transpose().map_err(Error::Relayed),
            Ok(Err(_)) => Err(Error::System("keep a transfer's thread running")),
            Err(_) => Ok(None),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

/// The bandwidth that all of a node's sends share.
#[derive(Debug, Default)]
pub struct Throttle {
    /// Zero is no limit.
    bytes_per_second: AtomicU64,
    /// When the bytes that have passed will have been paid for.
    booked_until: Mutex<Option<Instant>>,
}

impl Throttle {
    pub fn set(&self, bytes_per_second: u64) {
        if self.bytes_per_second.swap(bytes_per_second, SeqCst) != bytes_per_second {
            *lock(&self.booked_until) = None;
        }
    }

    pub fn pass(&self, bytes: u64, watch: &Watch) -> Result<(), Fault> {
        let rate = self.bytes_per_second.load(SeqCst);
        if rate == 0 {
            return watch.advance();
        }
        let due = {
            let (mut booked, now) = (lock(&self.booked_until), Instant::now());
            // A little credit makes up for sleeps that last too long.
            let start = booked.unwrap_or(now).max(now.checked_sub(TICK).unwrap_or(now));
            *booked.insert(start + Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / rate))
        };
        while let Some(left) = due.checked_duration_since(Instant::now())
            && self.bytes_per_second.load(SeqCst) == rate
        {
            watch.advance()?;
            std::thread::sleep(left.min(TICK));
        }
        watch.advance()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_has_run_out_stops_its_threads_for_good() {
        let control = Arc::new(Control::default());
        let watch = Watch::new(vec![Arc::clone(&control)]).unwrap();
        *lock(&control.expires) = Instant::now();
        assert!(!control.renew() && watch.check().is_err() && control.is_running());
        drop(watch);
        assert!(Watch::new(vec![Arc::clone(&control)]).is_err() && !control.is_running());
    }

    #[test]
    fn senders_share_the_bandwidth() {
        let (throttle, began) = (Throttle::default(), Instant::now());
        throttle.set(1000);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| throttle.pass(100, &Watch::default()).unwrap());
            }
        });
        assert!(began.elapsed() >= Duration::from_millis(200));
    }
}
