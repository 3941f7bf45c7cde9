//! What the sending end of a move remembers from one round to the next.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use holdfast_copy::{CopyError, RoundFigures, Rounds};
use holdfast_proto::{
    process::{lock, millis},
    rpc,
};

#[derive(Default)]
pub struct RoundLog {
    /// With the certificate of the receiver whose copy that is about. A running round holds the lock.
    known: Mutex<(Vec<u8>, Rounds)>,
    history: Mutex<History>,
    /// It stays set, since the space that the reflinks have freed would only be taken again.
    pub was_short_of_space: AtomicBool,
}

#[derive(Default)]
struct History {
    count: u32,
    /// With when it ended.
    latest: Option<(RoundFigures, Instant)>,
    took_before: Duration,
}

impl RoundLog {
    pub fn run(
        &self,
        receiver: &[u8],
        round: impl FnOnce(&mut Rounds) -> Result<RoundFigures, CopyError>,
    ) -> Result<(), CopyError> {
        let mut known = lock(&self.known);
        // Another receiver may have another copy.
        if known.0 != receiver {
            *known = (receiver.to_vec(), Rounds::default());
        }
        let (outcome, mut history) = (round(&mut known.1), lock(&self.history));
        history.took_before = history.latest.take().map_or(Duration::ZERO, |(figures, _)| figures.took);
        let figures = outcome?;
        history.count = history.count.saturating_add(figures.has_changes.into());
        history.latest = Some((figures, Instant::now()));
        Ok(())
    }

    /// Drops the reflinks for good. Says whether a round that is running must be stopped for that.
    pub fn give_up_reflinks(&self) -> bool {
        if let Ok(mut known) = self.known.try_lock() {
            known.1.drop_reflinks();
        }
        !self.was_short_of_space.swap(true, Ordering::Relaxed)
    }

    /// What the latest round has found, which saves the next a walk to measure it.
    pub fn totals(&self) -> Option<rpc::Totals> {
        lock(&self.history).latest.map(|(figures, _)| figures.totals)
    }

    pub fn is_resting(&self, rest: Duration) -> bool {
        lock(&self.history).latest.is_some_and(|(_, ended)| ended.elapsed() < rest)
    }

    pub fn report(&self, running: bool) -> rpc::Rounds {
        let history = lock(&self.history);
        let latest = history.latest.map(|(figures, ended)| rpc::Round {
            millis: millis(figures.took),
            sent_bytes: figures.sent,
            compared_bytes: figures.compared,
            age_millis: millis(ended.elapsed()),
        });
        rpc::Rounds { count: history.count, running, latest, millis_before: millis(history.took_before) }
    }
}
