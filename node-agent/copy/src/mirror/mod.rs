//! Brings copies level with volumes that are in use, in rounds that each copy only what has changed.
//!
//! A round that nothing writes during leaves a copy of one instant, as a power cut would. The caller either pauses the
//! writers for the last round, or lets [`Round::is_proven`] show that there were none.

mod blocks;
mod entries;
mod tree;

use std::{
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use holdfast_fs::MirrorPair;
use rustix::fs::syncfs;

use crate::{
    error::CopyError,
    lease::{LeaseGuard, TICK},
    stamps::{SETTLED_AFTER, Stamps},
};

pub use self::blocks::share;

/// A further round would save less than this of a pause.
const QUICK_ROUND: Duration = Duration::from_millis(50);
const MAX_ROUNDS: u32 = 10;

/// What one round over all of the volumes has found.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// When it began.
    pub began: SystemTime,
    /// How long it took.
    pub took: Duration,
    /// Nothing has been written since the round before, so the copies are of the instant at which this one began.
    pub is_proven: bool,
    /// Nothing seems to have been written since the round before. A file's times can hide a write that is recent, or
    /// was made through a mapping.
    pub seems_same: bool,
    /// Something has gone or shrunk while it was read.
    pub is_disturbed: bool,
    /// The files and folders.
    pub entries: u64,
    /// What it had to read of the files that had changed.
    pub bytes_read: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// It may leave work to the last round, if that would have to repeat it anyway.
    Early,
    Last,
}

/// What is known of some copies from one round to the next. Each call must name the same pairs, in the same order.
///
/// It is in memory only, at 8 bytes for each file. Without it, the next round compares every byte.
#[derive(Debug, Default)]
pub struct Mirrors {
    stamps: Vec<Stamps>,
    is_lasting: bool,
    changes: u64,
}

impl Mirrors {
    /// For copies that are brought level again and again, and are never completed.
    pub fn lasting() -> Self {
        Self { is_lasting: true, ..Self::default() }
    }

    /// Stays the same for as long as no round may have changed a copy.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Has the next round compare every byte.
    pub fn forget(&mut self) {
        self.stamps.clear();
    }

    /// Removes what lasting copies no longer have, and makes them durable.
    pub fn settle(&mut self, pairs: &[MirrorPair]) -> Result<(), CopyError> {
        let settle = |pair: &MirrorPair| {
            entries::remove_scrap(&pair.home)?;
            entries::prune_links(&pair.home)?;
            sync(pair)
        };
        pairs.iter().try_for_each(settle).inspect_err(|_| self.forget())
    }

    /// Runs rounds until they get no quicker, and gives the last. `budget` is what a round should fit in.
    pub fn converge(&mut self, pairs: &[MirrorPair], budget: Duration, watch: &LeaseGuard) -> Result<Round, CopyError> {
        let settled = Instant::now() + SETTLED_AFTER;
        // A reflink writes its file's dirty pages first, which takes far longer file by file.
        pairs.iter().filter(|pair| pair.shares_blocks && self.stamps.is_empty()).try_for_each(sync)?;
        let mut before = self.round(pairs, Pass::Early, watch)?;
        if self.is_lasting && (before.is_proven || (before.took < QUICK_ROUND && !before.seems_same)) {
            return Ok(before);
        }
        // Or the kernel would slow the last round's writes, for all that is still dirty.
        if !self.is_lasting || before.bytes_read > 0 {
            pairs.iter().try_for_each(sync)?;
        }
        let mut settled_rounds = 0;
        for _ in 1..MAX_ROUNDS {
            settled_rounds += u32::from(Instant::now() >= settled);
            let round = self.round(pairs, Pass::Early, watch)?;
            let is_slowing = round.took > before.took.mul_f32(0.8);
            // What was written just before the first round is read again until its times can be trusted.
            if round.is_proven
                || round.took < QUICK_ROUND
                || is_slowing && (round.took <= budget / 4 || settled_rounds > 1)
            {
                return Ok(round);
            }
            before = round;
        }
        Ok(before)
    }

    /// The round that leaves nothing out.
    pub fn last_round(&mut self, pairs: &[MirrorPair], watch: &LeaseGuard) -> Result<Round, CopyError> {
        self.round(pairs, Pass::Last, watch)
    }

    /// Gives volumes that are idle the time to prove it.
    pub fn await_rest(&mut self, pairs: &[MirrorPair], watch: &LeaseGuard) -> Result<Round, CopyError> {
        let settled = Instant::now() + SETTLED_AFTER + TICK;
        while Instant::now() < settled {
            watch.advance()?;
            sleep(TICK);
        }
        let round = self.round(pairs, Pass::Early, watch)?;
        if round.seems_same && !round.is_proven { self.round(pairs, Pass::Early, watch) } else { Ok(round) }
    }

    /// Removes what only the rounds needed, and makes the copies durable.
    pub fn complete(&mut self, pairs: &[MirrorPair]) -> Result<(), CopyError> {
        self.forget();
        pairs.iter().try_for_each(|pair| entries::remove_work(&pair.home).map_err(Into::into).and_then(|()| sync(pair)))
    }

    fn round(&mut self, pairs: &[MirrorPair], pass: Pass, watch: &LeaseGuard) -> Result<Round, CopyError> {
        // After an error nothing is known, since the copies are half way between two rounds.
        let mut earlier = std::mem::take(&mut self.stamps);
        self.changes += 1;
        if self.is_lasting && earlier.is_empty() {
            pairs.iter().try_for_each(|pair| entries::forget_inodes(&pair.home))?;
        }
        earlier.resize_with(pairs.len(), Stamps::default);
        let (began, timer) = (SystemTime::now(), Instant::now());
        let mut round = Round {
            began,
            took: Duration::ZERO,
            is_proven: true,
            seems_same: true,
            is_disturbed: false,
            entries: 0,
            bytes_read: 0,
        };
        let mut later = Vec::new();
        for (pair, earlier) in pairs.iter().zip(earlier) {
            let stamps = tree::level(pair, &earlier, (pass, self.is_lasting), watch, &mut round)?;
            round.is_proven &= stamps.proves_rest_since(&earlier);
            round.seems_same &= stamps.seem_same_as(&earlier);
            later.push(stamps);
        }
        round.took = timer.elapsed();
        round.is_proven &= !round.is_disturbed;
        round.seems_same &= !round.is_disturbed;
        if pass == Pass::Early {
            pairs.iter().try_for_each(|pair| entries::remove_scrap(&pair.home))?;
        }
        self.changes -= u64::from(round.is_proven);
        self.stamps = later;
        Ok(round)
    }
}

fn sync(pair: &MirrorPair) -> Result<(), CopyError> {
    Ok(syncfs(&pair.home).map_err(pair.home.failed("sync", ""))?)
}
