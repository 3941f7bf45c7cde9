//! Small helpers that every layer needs.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// The wait before the next attempt: `first` after one failure, doubling up to `longest`.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

/// As the messages carry a time.
pub fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

/// Locks a mutex. Poisoning is ignored because a panic aborts the shipped binaries.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap_and_never_overflows() {
        let wait = |failures| backoff(failures, Duration::from_secs(1), Duration::from_secs(60)).as_secs();
        assert_eq!([1, 2, 3, 7, u32::MAX].map(wait), [1, 2, 4, 60, 60]);
    }
}
