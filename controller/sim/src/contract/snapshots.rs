//! The cases of snapshots and rollbacks. No pod is named, so nothing is paused.

use holdfast_types::rpc::{
    self,
    FailureKind::{Conflict, InUse, Transient},
    SnapshotStep::{self, Cut, Finish, Level, Sync},
    permit::Call,
};

use super::{
    compare::cases,
    node::{Node, Reply, call, keep, volume},
    subject::Deed::{RestartAgent, StartPod, StopPod, Write},
};

cases!(
    a_snapshot_keeps_its_instant_and_is_restored_on_another_node,
    only_the_last_step_outlasts_a_restart,
    a_volume_stays_while_it_is_copied_and_a_partial_copy_is_discarded,
    a_rollback_waits_for_its_copy_and_for_the_pod_and_happens_once,
);

const CLONE: &str = "clone-1";
const ROLLBACK: &str = "rollback-1";

impl Node {
    async fn step(&mut self, step: SnapshotStep, cut: u64) -> Reply<bool> {
        let (disk, rules) = (self.disk(), Some(self.rules()));
        let [volume, id, namespace, name] = ["pv", "one", "shop", "nightly"].map(String::from);
        let snapshots = vec![rpc::NewSnapshot { disk, volume, id, namespace, name, rules, protects_node: true }];
        let call =
            rpc::TakeSnapshots { snapshots, step: step.into(), cut, max_pause_millis: 2000, ..Default::default() };
        call!(self, TakeSnapshots(call) -> SnapshotProgress).map(|it| it.whole)
    }

    async fn take(&mut self) {
        for step in [Level, Cut, Sync, Finish] {
            assert_eq!(self.step(step, 7).await, Ok(step == Finish));
        }
    }

    async fn discard(&mut self, only_partial: bool) -> Reply {
        let call = rpc::DiscardSnapshot { disk: self.disk(), id: "one".into(), only_partial };
        self.permit(Call::DiscardSnapshot(call), rpc::Permit::default()).await
    }

    async fn depart_snapshot(&mut self, ticket: &str) -> Reply<rpc::Departure> {
        let call = rpc::Depart { seal: false, from_snapshot: true, ..self.departure("one", ticket) };
        call!(self, Depart(call) -> Departure)
    }
}

async fn a_snapshot_keeps_its_instant_and_is_restored_on_another_node(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    a.take().await;
    let taken = a.files();
    a.undergo(Write("db")).await;
    assert_eq!((a.step(Level, 8).await, a.step(Finish, 7).await), (Ok(true), Ok(true)));
    assert_eq!((a.step(Finish, 8).await, a.discard(true).await), (Err(Conflict), Ok(())));

    let departure = a.depart_snapshot(CLONE).await.unwrap();
    let arrival = b.arrive(volume("new", "db"), CLONE, &departure).await.unwrap();
    assert_eq!(a.discard(false).await, Err(InUse));
    a.send(CLONE, &arrival).await.unwrap();
    b.arrive(volume("new", "db"), CLONE, &departure).await.unwrap();
    b.admit("new", CLONE).await.unwrap();
    assert!(b.files() == taken && a.files() != taken);

    a.abort(CLONE, a.disk(), false).await.unwrap();
    assert_eq!((a.discard(false).await, a.erasing()), (Ok(()), vec!["one"]));
    assert_eq!(a.depart_snapshot(CLONE).await, Err(Conflict));
}

async fn only_the_last_step_outlasts_a_restart(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    assert_eq!((a.step(Cut, 1).await, a.step(Level, 1).await), (Err(Transient), Ok(false)));
    assert_eq!((a.step(Cut, 1).await, a.step(Sync, 2).await), (Ok(false), Err(Transient)));
    a.undergo(RestartAgent).await;
    assert_eq!((a.step(Sync, 1).await, a.step(Finish, 1).await), (Err(Transient), Err(Conflict)));
    // A further round takes a cut back.
    for (step, cut) in [(Level, 2), (Cut, 2), (Sync, 2), (Level, 3)] {
        assert_eq!(a.step(step, cut).await, Ok(false));
    }
    assert_eq!((a.step(Finish, 2).await, a.depart_snapshot(CLONE).await), (Err(Conflict), Err(Conflict)));
    for step in [Level, Cut, Sync] {
        assert_eq!(a.step(step, 4).await, Ok(false));
    }
    a.undergo(RestartAgent).await;
    assert_eq!(a.step(Finish, 4).await, Ok(true));
}

async fn a_volume_stays_while_it_is_copied_and_a_partial_copy_is_discarded(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.step(Level, 1).await.unwrap();
    assert_eq!(a.release(a.of("pv", "db")).await, Err(Transient));
    assert_eq!(a.depart("pv", "move-1").await, Err(Transient));
    assert_eq!((a.discard(true).await, a.erasing()), (Ok(()), vec!["one"]));
    assert_eq!(a.step(Cut, 1).await, Err(Transient));
    a.depart("pv", "move-1").await.unwrap();
    assert_eq!(a.step(Level, 2).await, Err(Transient));
}

async fn a_rollback_waits_for_its_copy_and_for_the_pod_and_happens_once(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.take().await;
    let (taken, copy) = (a.files(), volume(ROLLBACK, ROLLBACK));
    a.undergo(Write("db")).await;
    let call =
        Call::RollBack(rpc::RollBack { disk: a.disk(), volume: "pv".into(), ticket: ROLLBACK.into(), keep: keep() });
    assert_eq!(a.permit(call.clone(), rpc::Permit::default()).await, Err(Transient));

    let departure = rpc::Departure { certificate: Vec::new(), ..a.depart_snapshot(ROLLBACK).await.unwrap() };
    let arrival = a.arrive(copy.clone(), ROLLBACK, &departure).await.unwrap();
    a.send(ROLLBACK, &arrival).await.unwrap();
    assert!(a.arrive(copy, ROLLBACK, &departure).await.unwrap().whole);
    a.undergo(StartPod("pv", "db")).await;
    assert_eq!(a.permit(call.clone(), rpc::Permit::default()).await, Err(InUse));
    a.undergo(StopPod).await;
    assert_eq!((a.permit(call.clone(), rpc::Permit::default()).await, a.files()), (Ok(()), taken.clone()));
    a.undergo(Write("db")).await;
    assert_eq!(a.permit(call, rpc::Permit::default()).await, Ok(()));
    assert!(a.files() != taken && a.report.trash.len() == 1 && a.report.transits.is_empty());
}
