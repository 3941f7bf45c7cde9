//! What has happened in one term as leader.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use holdfast_types::util::lock;
use prometheus_client::metrics::histogram::Histogram;
use strum::VariantArray;
use tokio::time::Instant;

use super::metric_labels::{Cause, Operation};
use crate::runtime::{Error, REMINDER, Reason};

/// In seconds: from a directory made at once, to a large volume moved.
const BUCKETS: [f64; 15] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

/// An operation that is still wanted is tried again much sooner.
const ABANDONED_AFTER: Duration = REMINDER.saturating_mul(3);

#[derive(Default)]
pub struct Counters {
    counts: Mutex<Counts>,
    clocks: Mutex<Clocks>,
}

#[derive(Clone, Debug)]
pub struct Counts {
    pub successes: BTreeMap<Operation, u64>,
    /// Of those.
    pub durations: BTreeMap<Operation, Histogram>,
    pub failures: BTreeMap<(Operation, Cause), u64>,
    pub warnings: BTreeMap<Reason, u64>,
    pub is_config_valid: bool,
}

/// The operations under way, by the UID of their object. Most take several runs of a reconciler.
#[derive(Default)]
struct Clocks {
    running: BTreeMap<(Operation, String), Attempts>,
    swept: Option<Instant>,
}

struct Attempts {
    first: Instant,
    last: Instant,
}

impl Default for Counts {
    fn default() -> Self {
        let durations = Operation::VARIANTS.iter().map(|operation| (*operation, Histogram::new(BUCKETS))).collect();
        Self {
            successes: BTreeMap::new(),
            durations,
            failures: BTreeMap::new(),
            warnings: BTreeMap::new(),
            is_config_valid: true,
        }
    }
}

impl Counters {
    /// The first attempt starts the operation's clock.
    pub fn attempt(&self, operation: Operation, uid: &str) {
        let (mut clocks, now) = (lock(&self.clocks), Instant::now());
        if clocks.swept.is_none_or(|at| now - at > REMINDER) {
            clocks.running.retain(|_, attempts| now - attempts.last < ABANDONED_AFTER);
            clocks.swept = Some(now);
        }
        clocks.running.entry((operation, uid.to_owned())).or_insert(Attempts { first: now, last: now }).last = now;
    }

    pub fn success(&self, operation: Operation, uid: &str) {
        let Some(attempts) = lock(&self.clocks).running.remove(&(operation, uid.to_owned())) else { return };
        let mut counts = lock(&self.counts);
        *counts.successes.entry(operation).or_default() += 1;
        if let Some(durations) = counts.durations.get(&operation) {
            durations.observe(attempts.first.elapsed().as_secs_f64());
        }
    }

    pub fn failure(&self, operation: Operation, cause: Cause) {
        *lock(&self.counts).failures.entry((operation, cause)).or_default() += 1;
    }

    pub fn error(&self, operation: Operation, error: &Error) {
        Cause::of(error).into_iter().for_each(|cause| self.failure(operation, cause));
    }

    pub fn warning(&self, reason: Reason) {
        *lock(&self.counts).warnings.entry(reason).or_default() += 1;
    }

    pub fn set_config_valid(&self, is_valid: bool) {
        lock(&self.counts).is_config_valid = is_valid;
    }

    pub fn counts(&self) -> Counts {
        lock(&self.counts).clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_operation_is_forgotten() {
        let counters = Counters::default();
        counters.attempt(Operation::Provision, "abandoned");
        for _ in 0..6 {
            counters.attempt(Operation::Provision, "wanted");
            advance(REMINDER).await;
        }
        assert_eq!(Vec::from_iter(lock(&counters.clocks).running.keys().map(|(_, uid)| uid.clone())), ["wanted"]);
    }
}
