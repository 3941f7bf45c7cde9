//! Remembers how far each copy has come, to report one that has stalled and to end one that keeps failing.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use holdfast_types::{NodeName, util::lock};
use tokio::time::Instant;

use super::CallError;
use crate::model::CopyId;

/// Errors that might pass end a copy once there have been this many, for this long, and it has come no further.
const HOPELESS_AFTER: (u32, Duration) = (5, Duration::from_mins(5));
const STALLED_AFTER: Duration = Duration::from_mins(2);
/// Rounds that lie further apart were not spent copying.
const LONGEST_ROUND: Duration = Duration::from_secs(15);
/// A clone cannot fail for good, so it rests: this many times as long as it had copied, within the bounds below.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_hours(1);

/// Follows "the copy".
pub const KEEPS_FAILING: &str = "has kept failing for five minutes without making progress";
pub const STALLED: &str =
    "No data has been copied for two minutes. Unless the volume has very many files, check the disks of both nodes";

/// A clone that is handed to another node starts afresh there.
pub fn key(id: &CopyId, to: &NodeName) -> String {
    format!("{id} on {to}")
}

#[derive(Default)]
pub struct CopyProgress(Mutex<BTreeMap<String, Record>>);

struct Record {
    seen: Instant,
    /// The latest figure, and since when it has stood.
    bytes: (u64, Instant),
    most: u64,
    copied_for: Duration,
    /// Since `most` was last raised, with the time of the first.
    failures: Option<(u32, Instant)>,
    rest: Option<(Instant, CallError)>,
}

impl Record {
    fn new(now: Instant) -> Self {
        Self { seen: now, bytes: (0, now), most: 0, copied_for: Duration::ZERO, failures: None, rest: None }
    }
}

impl CopyProgress {
    fn note<T>(&self, copy: &str, change: impl FnOnce(&mut Record, Instant) -> T) -> T {
        let (mut records, now) = (lock(&self.0), Instant::now());
        records.retain(|_, record| now - record.seen <= LONGEST_REST);
        let record = records.entry(copy.to_owned()).or_insert_with(|| Record::new(now));
        let outcome = change(record, now);
        record.seen = now;
        outcome
    }

    /// Notes a round that went well, and says whether the copy has stalled all the same.
    pub fn is_stalled(&self, copy: &str, bytes: u64) -> bool {
        self.note(copy, |record, now| {
            let round = Some(now - record.seen).filter(|round| *round <= LONGEST_ROUND);
            record.copied_for += round.unwrap_or_default();
            if bytes != record.bytes.0 || round.is_none() {
                record.bytes = (bytes, now);
            }
            if bytes > record.most {
                (record.most, record.failures) = (bytes, None);
            }
            now - record.bytes.1 >= STALLED_AFTER
        })
    }

    /// Notes that a copy in rounds has caught up, so that what has failed before no longer counts.
    pub fn forget(&self, copy: &str) {
        lock(&self.0).remove(copy);
    }

    /// Notes an error that might pass, and says whether it is time to give up.
    pub fn is_hopeless(&self, copy: &str) -> bool {
        self.note(copy, |record, now| {
            let (count, since) = record.failures.get_or_insert((0, now));
            *count = count.saturating_add(1);
            *count >= HOPELESS_AFTER.0 && now - *since >= HOPELESS_AFTER.1
        })
    }

    /// Has [`Self::check_rested`] give this error for a while. After that the copy starts afresh.
    pub fn rest(&self, copy: &str, error: CallError) {
        self.note(copy, |record, now| {
            let until = now + (record.copied_for * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
            *record = Record { rest: Some((until, error)), ..Record::new(now) };
        });
    }

    pub fn check_rested(&self, copy: &str) -> Result<(), CallError> {
        match lock(&self.0).get(copy).and_then(|record| record.rest.as_ref()) {
            Some((until, error)) if Instant::now() < *until => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn failures_end_a_copy_only_while_it_comes_no_further() {
        let progress = CopyProgress::default();
        for minute in 0..20 {
            progress.is_stalled("flaky", minute + 1);
            progress.is_stalled("stuck", 7);
            assert_eq!((progress.is_hopeless("flaky"), progress.is_hopeless("stuck")), (false, minute >= 5));
            advance(Duration::from_mins(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_standstill_is_noticed_and_a_rest_is_as_long_as_the_work_was_dear() {
        let progress = CopyProgress::default();
        for second in 0..=150 {
            assert_eq!(progress.is_stalled("long", 7), second >= 120);
            advance(Duration::from_secs(1)).await;
        }
        ["long", "short"].iter().for_each(|copy| progress.rest(copy, CallError::Nonsense));
        for (wait, rested) in [(29, [false, false]), (1, [false, true]), (2969, [false, true]), (1, [true, true])] {
            advance(Duration::from_secs(wait)).await;
            assert_eq!(["long", "short"].map(|copy| progress.check_rested(copy).is_ok()), rested);
        }
    }
}
