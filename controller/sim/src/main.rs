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
mod watches;
mod writes;

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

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

fn explore(half: u64) {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().expect(name));
    let cases = variable("HOLDFAST_HISTORIES").map_or(HISTORIES_PER_HALF, |total| total.div_ceil(2));
    let rng_seed = RngSeed::Fixed(u64::from(variable("HOLDFAST_SEED").unwrap_or(0)) * 2 + half);
    let config = Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 300, ..Config::default() };
    let unseen = Mutex::new(BTreeSet::from(MUST_OCCUR));
    let undone = Mutex::new(BTreeSet::from(Milestone::ALL));
    let outcome = TestRunner::new(config).run(&History::any(), |history| {
        run(&history, false, None).step(|cluster| {
            unseen.lock().unwrap().retain(|reason| !cluster.ledger.reasons.contains(reason));
            undone.lock().unwrap().retain(|milestone| !cluster.ledger.milestones.contains(milestone));
            cluster.ledger.broken.take().map_or(Ok(()), |promise| Err(TestCaseError::fail(promise)))
        })
    });
    if let Err(TestError::Fail(promise, history)) = &outcome {
        run(history, true, None);
        panic!("{promise}\n{history:?}");
    }
    outcome.unwrap();
    let (unseen, undone) = (unseen.into_inner().unwrap(), undone.into_inner().unwrap());
    assert!(
        (unseen.is_empty() && undone.is_empty()) || cases < HISTORIES_PER_HALF,
        "no history led to {unseen:?} {undone:?}"
    );
}

#[test]
fn the_promises_hold_in_the_first_half_of_the_histories() {
    explore(0);
}

#[test]
fn the_promises_hold_in_the_second_half_of_the_histories() {
    explore(1);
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
