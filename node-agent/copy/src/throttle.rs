//! Limits the bandwidth of transfers.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use holdfast_types::util::lock;

use crate::{
    error::CopyError,
    lease::{LeaseGuard, TICK},
};

/// The bandwidth that all of a node's sends share.
#[derive(Debug, Default)]
pub struct Throttle {
    /// Zero is no limit.
    bytes_per_second: AtomicU64,
    /// When the bytes that have passed will have been paid for.
    booked_until: Mutex<Option<Instant>>,
}

impl Throttle {
    /// Changes the limit, also for sends that are under way. Zero is no limit.
    pub fn set(&self, bytes_per_second: u64) {
        if self.bytes_per_second.swap(bytes_per_second, SeqCst) != bytes_per_second {
            *lock(&self.booked_until) = None;
        }
    }

    pub(crate) fn pass(&self, bytes: u64, watch: &LeaseGuard) -> Result<(), CopyError> {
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
    fn senders_share_the_bandwidth() {
        let (throttle, began) = (Throttle::default(), Instant::now());
        throttle.set(1000);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| throttle.pass(100, &LeaseGuard::default()).unwrap());
            }
        });
        assert!(began.elapsed() >= Duration::from_millis(200));
    }
}
