//! Runs the shipped reconcilers against a model of Kubernetes and of the nodes, on a paused clock.
//!
//! A history is a list of things that tenants, admins and bad luck do. After every step of anyone, `invariants`
//! compares the model with what Holdfast promises. A failure prints the shortest history that shows it, and its trace.
#![cfg(test)]

mod admin;
mod agent;
mod api;
mod cluster;
mod contract;
mod end_state;
mod erasure_check;
mod etcd_restore;
mod evictions;
mod history;
mod invariants;
mod kubernetes;
mod leader;
mod ledger;
mod node;
mod node_fault;
mod plots;
mod setup;
mod sim;
mod snapshot_checks;
mod snapshots;
mod standby_checks;
mod standby_outcome;
mod standby_plots;
mod watches;
mod writes;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use holdfast_core::runtime::{REMINDER, Reason};
use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner},
};
use tokio::{task::LocalSet, time::sleep};

use self::{cluster::Blindness, history::History};
use crate::{ledger::Milestone, sim::Sim};

/// Each half is a test of its own, so that two cores share the work.
const HISTORIES_PER_HALF: u32 = 5_000;

const HISTORIES_WITH_STANDBYS: u32 = 1_500;

/// For all that is under way to end, once nothing more goes wrong.
const TIME_TO_SETTLE: Duration = Duration::from_mins(15);

/// A run that never got this far would prove little.
const MUST_OCCUR: [Reason; 30] = [
    Reason::Adopted,
    Reason::SnapshotFailed,
    Reason::SnapshotUnavailable,
    Reason::Trashed,
    Reason::TrashExpired,
    Reason::TrashKept,
    Reason::RestoredFromTrash,
    Reason::NeverBound,
    Reason::DataElsewhere,
    Reason::PoolPathUnusable,
    Reason::FollowWaiting,
    Reason::Moved,
    Reason::EvictedForMove,
    Reason::NodeRetired,
    Reason::RetirementBlocked,
    Reason::MoveCancelled,
    Reason::MoveFailed,
    Reason::VolumeMovedAway,
    Reason::VolumeResizeSuccessful,
    Reason::VolumeResizeFailed,
    Reason::Erasing,
    Reason::HelperUnavailable,
    Reason::CleanupWaiting,
    Reason::MachineReplaced,
    Reason::NodeReturned,
    Reason::VolumeAbandoned,
    Reason::Recreated,
    Reason::RecreateHalted,
    Reason::RecreateCancelled,
    Reason::OrphansFound,
];

const MUST_OCCUR_WITH_STANDBYS: [Reason; 7] = [
    Reason::StandbyPlaced,
    Reason::StandbyReady,
    Reason::StandbyBehind,
    Reason::StandbyKept,
    Reason::FailoverWaiting,
    Reason::FailedOver,
    Reason::OldPrimaryKept,
];

async fn play(history: &History, sim: &Sim) {
    sim.step(|cluster| history.set_the_stage(cluster));
    tokio::task::spawn_local(kubernetes::run(sim.clone()));
    leader::start(sim, Duration::ZERO);
    for (pause, action) in &history.actions {
        sleep(*pause).await;
        action.perform(sim);
    }
    sleep(TIME_TO_SETTLE).await;
    let settled_at = tokio::time::Instant::now();
    sleep(REMINDER + Duration::from_secs(1)).await;
    sim.step(|cluster| end_state::check_outcome(cluster, settled_at));
}

fn run(history: &History, is_traced: bool, blindness: Option<Blindness>) -> Sim {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let sim = Sim::new(history.seed, is_traced);
        sim.peek(|cluster| cluster.blindness = blindness);
        play(history, &sim).await;
        sim
    })
}

fn variable(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// Prints how many histories have led to each goal, and gives those that none has.
fn explore(
    histories: &impl Strategy<Value = History>,
    half: u64,
    cases: u32,
    (reasons, milestones): (&[Reason], &[Milestone]),
) -> Vec<String> {
    let rng_seed = RngSeed::Fixed(u64::from(variable("HOLDFAST_SEED").unwrap_or(0)) * 2 + half);
    let config = Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 300, ..Config::default() };
    let counts = Mutex::new(BTreeMap::<String, u32>::new());
    let outcome = TestRunner::new(config).run(histories, |history| {
        run(&history, false, None).step(|cluster| {
            let told = reasons.iter().map(|it| (format!("{it:?}"), cluster.ledger.reasons.contains(it)));
            let done = milestones.iter().map(|it| (format!("{it:?}"), cluster.ledger.milestones.contains(it)));
            for (goal, is_reached) in told.chain(done) {
                *counts.lock().unwrap().entry(goal).or_default() += u32::from(is_reached);
            }
            cluster.ledger.broken.take().map_or(Ok(()), |promise| Err(TestCaseError::fail(promise)))
        })
    });
    if let Err(TestError::Fail(promise, history)) = &outcome {
        run(history, true, None);
        panic!("{promise}\n{history:?}");
    }
    outcome.unwrap();
    let counts = counts.into_inner().unwrap();
    println!("of {cases} histories: {counts:?}");
    counts.into_iter().filter(|(_, count)| *count == 0).map(|(goal, _)| goal).collect()
}

fn explore_half(half: u64) {
    let cases = variable("HOLDFAST_HISTORIES").map_or(HISTORIES_PER_HALF, |total| total.div_ceil(2));
    let missed = explore(&History::any(), half, cases, (&MUST_OCCUR, &Milestone::OTHERS));
    assert!(missed.is_empty() || cases < HISTORIES_PER_HALF, "no history led to {missed:?}");
}

#[test]
fn the_promises_hold_in_the_first_half_of_the_histories() {
    explore_half(0);
}

#[test]
fn the_promises_hold_in_the_second_half_of_the_histories() {
    explore_half(1);
}

#[test]
fn the_promises_hold_in_the_histories_with_standbys() {
    let cases = variable("HOLDFAST_HISTORIES").unwrap_or(HISTORIES_WITH_STANDBYS);
    let goals = (&MUST_OCCUR_WITH_STANDBYS[..], &Milestone::OF_STANDBYS[..]);
    let missed = explore(&History::with_standbys(), 0, cases, goals);
    assert!(missed.is_empty() || cases < HISTORIES_WITH_STANDBYS, "no history led to {missed:?}");
}

#[test]
fn a_twin_of_one_volume_keeps_its_whole_group_in_place() {
    run(&History::with_late_twin_in_a_group(), false, None).peek(|cluster| {
        assert_eq!(cluster.ledger.broken, None);
        assert!(
            cluster.ledger.reasons.contains(&Reason::MoveFailed) && !cluster.ledger.reasons.contains(&Reason::Moved)
        );
    });
}

#[test]
fn a_gate_that_is_blind_to_any_of_three_things_is_caught() {
    for (blindness, words) in [
        (Blindness::Provenance, "nobody has deleted its claim"),
        (Blindness::Returns, "the last copy of"),
        (Blindness::Symlinks, "promise 1"),
    ] {
        let config = Config { rng_seed: RngSeed::Fixed(0), ..Config::default() };
        let mut runner = TestRunner::new(config);
        let mut histories = (0..HISTORIES_PER_HALF).map(|_| History::any().new_tree(&mut runner).unwrap().current());
        let broken = |history| run(&history, false, Some(blindness)).peek(|cluster| cluster.ledger.broken.take());
        let caught = histories.position(|history| broken(history).is_some_and(|promise| promise.contains(words)));
        println!("{blindness:?}: caught in history {caught:?}");
        assert!(caught.is_some(), "no history shows a gate that is blind to {blindness:?}");
    }
}
