//! Many volume lives at once under random faults, and then an audit of every disk.
//!
//! The run goes in rounds. Each starts a batch of lives and has one fault, which meets that batch being made and
//! earlier ones being moved, cloned, snapshotted, read, deleted and restored. The seed fixes the lives and the faults, but not
//! how they interleave. The cases of failover come before the rounds, since they delete Nodes.

mod course;
mod fault;
mod kept_standbys;
mod life;
mod snapshot;
mod standby;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fastrand::Rng;

pub use self::course::Feat;
use self::course::{Ending, Storage};
pub use self::fault::Fault;
use self::life::Life;
use self::snapshot::Snapshot;
pub use self::standby::Case;
use crate::crash::Audit;
use crate::product;
use crate::test::Test;
use crate::wait::wait_at_most;

const LARGEST_BATCH: usize = 25;
/// The next round waits while more lives than this wait for the cluster.
const MOST_BUSY: usize = 50;
/// Spreads a batch over a few seconds, so that a fault finds lives at every stage.
const STARTS_PER_LOOK: usize = 2;
/// After the last round, lives count as stuck when none has moved for this long.
const STUCK_AFTER: Duration = Duration::from_secs(180);

/// The bounds of a run.
pub struct Plan {
    /// How many volumes to make.
    pub lives: usize,
    /// Chooses each life's course and each fault.
    pub seed: u64,
    /// No round begins after this time.
    pub time: Duration,
    /// The longest that a power cut, a partition or an API outage is kept up.
    pub longest_outage: Duration,
    /// Whether some volumes are images, for which the install needs `limits.enabled`.
    pub has_limits: bool,
    /// Whether one volume in four has a standby.
    pub has_standbys: bool,
    /// How many [`Case`]s are played, each with further lives.
    pub standby_cases: usize,
}

/// How a run went.
pub struct Outcome {
    /// The lives that were started, which are fewer than planned if time ran out.
    pub lives: usize,
    /// How often each fault struck.
    pub faults: BTreeMap<Fault, usize>,
    /// How often each case was played to its end.
    pub cases: BTreeMap<Case, usize>,
    /// How many lives did what, with those of the cases.
    pub feats: BTreeMap<Feat, usize>,
    /// What went wrong during the run, and what the disks show after it.
    pub audit: Audit,
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [("lost", &self.audit.lost), ("leaked", &self.audit.leaked), ("stuck", &self.audit.stuck)];
        for (kind, findings) in kinds {
            findings.iter().try_for_each(|finding| writeln!(formatter, "{kind}: {finding}"))?;
        }
        if !self.cases.is_empty() {
            writeln!(formatter, "Cases: {}", listed(&self.cases))?;
        }
        writeln!(formatter, "Faults: {}\nLives: {}", listed(&self.faults), listed(&self.feats))?;
        let totals = kinds.map(|(kind, findings)| format!("{} {kind}", findings.len()));
        write!(formatter, "{} lives: {}", self.lives, totals.join(", "))
    }
}

fn listed(counts: &BTreeMap<impl fmt::Display, usize>) -> String {
    counts.iter().map(|(kind, count)| format!("{kind}: {count}")).collect::<Vec<_>>().join(", ")
}

/// Runs the soak within an exclusive test.
pub fn run(test: &Test, plan: &Plan) -> Result<Outcome> {
    crate::snapshot::install()?;
    let began = Instant::now();
    let standby::Tally { cases, feats: mut all_feats, audit: of_cases } = standby::play(plan, began);
    let storage = Storage::create(test, plan.has_limits, plan.has_standbys)?;
    test.restore_later(product::wait_for_controllers);
    let mut soak = Soak { test, storage: &storage, plan, lives: Vec::new(), round: 0, moved_at: Instant::now() };
    let faults = std::thread::scope(|scope| soak.play_rounds(scope, began))?;
    soak.round = usize::MAX;
    soak.moved_at = Instant::now();
    soak.drive_until(|soak| soak.busy() == 0 || soak.moved_at.elapsed() > STUCK_AFTER)?;

    let ledger = soak.lives.iter().filter_map(Life::data).collect();
    let kept = RefCell::new(BTreeSet::new());
    let mut audit = Audit::once_settled(|| {
        kept.borrow_mut().extend(kept_standbys::purge(test, &soak.lives)?);
        Audit::with_mounts(&storage.pool, &ledger)
    })?;
    all_feats.extend(kept.take().iter().map(|_| Feat::StandbyKept));
    audit.lost.extend(of_cases.lost);
    audit.leaked.extend(of_cases.leaked);
    audit.stuck.extend(of_cases.stuck);
    audit.lost.extend(soak.lives.iter().filter_map(Life::loss));
    audit.stuck.extend(soak.lives.iter().filter(|life| life.is_busy(soak.round)).map(Life::to_string));
    let mut feats = BTreeMap::new();
    all_feats.extend(soak.lives.iter().flat_map(|life| &life.feats));
    all_feats.into_iter().for_each(|feat| *feats.entry(feat).or_default() += 1);
    Ok(Outcome { lives: soak.lives.len(), faults, cases, feats, audit })
}

struct Soak<'a> {
    test: &'a Test,
    storage: &'a Storage,
    plan: &'a Plan,
    lives: Vec<Life>,
    round: usize,
    moved_at: Instant,
}

impl<'a> Soak<'a> {
    fn play_rounds<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, 'a>,
        began: Instant,
    ) -> Result<BTreeMap<Fault, usize>> {
        let (mut rng, mut counts) = (Rng::with_seed(self.plan.seed), BTreeMap::new());
        let rounds = self.plan.lives.div_ceil(LARGEST_BATCH).max(Fault::ALL.len());
        let mut deck = Vec::new();
        while self.round < rounds && began.elapsed() < self.plan.time {
            // Dealt from a deck, so that even the shortest run has every fault.
            if deck.is_empty() {
                deck.extend(Fault::ALL);
                rng.shuffle(&mut deck);
            }
            let Some(fault) = deck.pop() else { break };
            self.round += 1;
            let strike = fault.aim(&mut rng, self.plan.longest_outage);
            let (first, last) = (self.lives.len(), self.plan.lives * self.round / rounds);
            println!("{:4} s, {first} lives, {} busy: {strike}", began.elapsed().as_secs(), self.busy());

            self.start_lives(rng.usize(first..=last), &mut rng)?;
            let (namespace, storage) = (self.test.namespace(), self.storage);
            let striking = scope.spawn(move || strike.land(namespace, storage.class(Ending::ByHelper, false, false)));
            self.start_lives(last, &mut rng)?;
            self.finish_round(striking, began)?;
            *counts.entry(fault).or_default() += 1;
        }
        Ok(counts)
    }

    fn start_lives(&mut self, total: usize, rng: &mut Rng) -> Result<()> {
        self.drive_until(|soak| {
            let numbers = (soak.lives.len()..total).take(STARTS_PER_LOOK);
            soak.lives.extend(numbers.map(|number| Life::draw(number, soak.round, soak.storage, rng)));
            soak.lives.len() == total
        })
    }

    fn finish_round(&mut self, striking: ScopedJoinHandle<'_, Result<()>>, began: Instant) -> Result<()> {
        self.drive_until(|_| striking.is_finished())?;
        striking.join().map_err(|_| anyhow!("the fault's thread panicked"))??;
        self.drive_until(|soak| soak.busy() <= MOST_BUSY || began.elapsed() > soak.plan.time)
    }

    /// Every caller's condition has a bound of its own.
    fn drive_until(&mut self, mut enough: impl FnMut(&mut Self) -> bool) -> Result<()> {
        wait_at_most(Duration::MAX, "for the soak", || {
            // The API server may be down.
            if let Ok(snapshot) = Snapshot::take(self.test.namespace()) {
                for life in &mut self.lives {
                    if life.advance(self.test, &snapshot, self.round) {
                        self.moved_at = Instant::now();
                    }
                }
            }
            Ok(enough(self).then_some(()))
        })
    }

    fn busy(&self) -> usize {
        self.lives.iter().filter(|life| life.is_busy(self.round)).count()
    }
}
