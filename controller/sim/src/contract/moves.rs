//! The cases of moves and clones. Real agents copy over loopback.

use holdfast_types::rpc::{
    self,
    FailureKind::{Busy, Conflict, InUse, Invalid, NoRoom, Transient},
};

use super::{
    compare::cases,
    node::{GONE, Node, Reply, SET_ASIDE, beside, call, keep, local_path_volume, volume},
    subject::{
        Deed::{Reinstall, RestartAgent, StartPod, StopPod, Write},
        MI, ROOM,
    },
};

cases!(
    a_move_leaves_one_copy_and_each_call_can_be_repeated,
    the_old_copy_goes_to_the_trash_unless_a_pv_names_it,
    a_clone_is_pending_and_its_source_stays_until_it_is_over,
    a_clone_on_the_same_node_needs_no_listener,
    a_volume_in_transit_is_kept_from_other_calls,
    only_a_settled_volume_is_sealed_and_a_ticket_serves_one,
    a_copy_needs_room_a_directory_and_a_name,
    a_node_is_busy_at_its_limit_of_transfers,
    an_abort_puts_the_source_back_and_ends_the_ticket,
    an_abort_keeps_only_a_whole_copy_and_only_if_asked,
    a_mount_lifts_a_new_seal_unless_pods_are_to_be_evicted,
    a_mount_during_the_copy_stops_it,
    a_restart_forgets_a_transfer_and_keeps_its_seal,
    a_removal_lifts_a_revocable_seal_and_ends_its_move,
    a_seal_that_was_ever_firm_outlasts_a_removal,
    rounds_leave_the_volume_in_service_and_only_the_sealed_one_makes_a_whole_copy,
    rounds_keep_nothing_from_the_volume_and_its_copy_grows_with_it,
    a_move_that_began_in_rounds_can_end_without_them,
);

const MOVE: &str = "move-1";
const CLONE: &str = "clone-1";

fn pv() -> rpc::Volume {
    volume("pv", "team/db")
}

fn old_copy(a: &Node) -> rpc::Release {
    rpc::Release { ticket: MOVE.into(), ..a.of("pv", "team/db") }
}

/// Makes the volume "pv", and readies both ends to copy it.
async fn begin(a: &mut Node, b: &mut Node, copy: rpc::Volume, ticket: &str) -> (rpc::Departure, rpc::Arrival) {
    a.provide("pv", "team/db").await;
    let departure = a.depart("pv", ticket).await.unwrap();
    let arrival = b.arrive(copy, ticket, &departure).await.unwrap();
    assert!(!arrival.whole);
    (departure, arrival)
}

async fn a_move_leaves_one_copy_and_each_call_can_be_repeated(a: &mut Node, b: &mut Node) {
    let (departure, arrival) = begin(a, b, pv(), MOVE).await;
    assert_eq!(a.depart("pv", MOVE).await.as_ref(), Ok(&departure));
    assert_eq!(b.arrive(pv(), MOVE, &departure).await.as_ref(), Ok(&arrival));
    assert!(a.files().is_empty() && a.report.transits[0].sealed && !b.report.transits[0].sealed);
    assert_eq!(b.admit("pv", MOVE).await, Err(Transient));
    for _ in 0..2 {
        assert_eq!(a.send(MOVE, &arrival).await, Ok(rpc::Progress { bytes: 1, done: true, rounds: None }));
    }
    for _ in 0..2 {
        assert!(b.arrive(pv(), MOVE, &departure).await.unwrap().whole);
        assert_eq!(b.admit("pv", MOVE).await.ok(), arrival.created);
        assert_eq!(a.release(old_copy(a)).await, SET_ASIDE);
    }
    assert_eq!(b.admit("pv", "move-2").await, Err(Conflict));
    b.abort(MOVE, None, false).await.unwrap();
    assert_eq!(b.release(old_copy(b)).await, GONE, "only a sealed volume is an old copy");
    assert!(a.report.volumes.is_empty() && b.report.volumes == ["pv"] && b.files() == ["team/db/0"]);
}

async fn the_old_copy_goes_to_the_trash_unless_a_pv_names_it(a: &mut Node, _: &mut Node) {
    a.provide("pv", "team/db").await;
    a.depart("pv", MOVE).await.unwrap();
    let call = rpc::Release { keep: keep(), ..old_copy(a) };
    assert_eq!(a.release_if(call.clone(), beside("team/db")).await, Err(InUse));
    assert_eq!(a.release(call).await, GONE);
    assert!(a.report.old_copies == a.entries && a.entries.len() == 1 && a.report.deleted.is_empty());
}

async fn a_clone_is_pending_and_its_source_stays_until_it_is_over(a: &mut Node, b: &mut Node) {
    let (_, arrival) = begin(a, b, volume("clone", "clone"), CLONE).await;
    a.send(CLONE, &arrival).await.unwrap();
    assert!(a.files() == ["team/db/0"] && a.report.transits.is_empty());
    assert_eq!(a.release(a.of("pv", "team/db")).await, Err(Transient));
    assert_eq!(a.depart("pv", MOVE).await, Err(Transient));
    b.admit("clone", CLONE).await.unwrap();
    assert!(b.report.pending == [volume("clone", "clone")] && b.files() == ["clone/0"]);
    a.abort(CLONE, a.disk(), false).await.unwrap();
    assert_eq!(a.release(a.of("pv", "team/db")).await, SET_ASIDE);
}

async fn a_clone_on_the_same_node_needs_no_listener(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    let departure = rpc::Departure { certificate: Vec::new(), ..a.depart("pv", CLONE).await.unwrap() };
    assert_eq!(a.send(CLONE, &Default::default()).await, Err(Transient));
    let arrival = a.arrive(volume("clone", "clone"), CLONE, &departure).await.unwrap();
    assert_eq!(arrival.address, "");
    for _ in 0..2 {
        assert!(a.send(CLONE, &arrival).await.unwrap().done);
        assert!(a.arrive(volume("clone", "clone"), CLONE, &departure).await.unwrap().whole);
    }
    a.admit("clone", CLONE).await.unwrap();
    assert_eq!(a.files(), ["clone/0", "db/0"]);
}

async fn a_volume_in_transit_is_kept_from_other_calls(a: &mut Node, b: &mut Node) {
    begin(a, b, pv(), MOVE).await;
    for node in [a, b] {
        node.roll_back("pv", Default::default()).await.unwrap();
        node.hand_out("pv").await.unwrap();
        assert_eq!(node.create(pv()).await, Err(Transient));
        assert_eq!(node.create(volume("other", "team/db")).await, Err(Conflict));
        assert_eq!(node.adopt(local_path_volume("other", "team/db")).await, Err(Transient));
        assert_eq!(node.expand("pv", 2 * MI).await, Err(Transient));
        assert_eq!(node.restore("pv", "other").await, Err(Transient));
        assert_eq!(node.release(node.of("pv", "team/db")).await, Err(Transient));
        assert_eq!(node.depart("pv", "move-2").await, Err(Transient));
        assert_eq!(node.depart("pv", CLONE).await, Err(Transient));
        assert_eq!(node.release(rpc::Release { ticket: "move-2".into(), ..old_copy(node) }).await, GONE);
        assert_eq!(node.report.transits.len(), 1);
    }
}

async fn only_a_settled_volume_is_sealed_and_a_ticket_serves_one(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.create(volume("pending", "pending")).await.unwrap();
    assert_eq!(a.depart("unknown", MOVE).await, Err(Conflict));
    assert_eq!(a.depart("pending", MOVE).await, Err(Transient));
    a.depart("pv", MOVE).await.unwrap();
    assert_eq!(a.depart("pending", MOVE).await, Err(Invalid));
}

async fn a_copy_needs_room_a_directory_and_a_name(a: &mut Node, b: &mut Node) {
    a.provide("pv", "db").await;
    b.provide("other", "team/db").await;
    let departure = a.depart("pv", MOVE).await.unwrap();
    assert_eq!(b.arrive(rpc::Volume { bytes: ROOM, ..volume("pv", "db") }, MOVE, &departure).await, Err(NoRoom));
    assert_eq!(b.arrive(volume("pv", "team"), MOVE, &departure).await, Err(Conflict));
    assert_eq!(b.arrive(volume("other", "db"), MOVE, &departure).await, Err(Conflict));
    assert_eq!(b.admit("pv", MOVE).await, Err(Conflict));
    b.arrive(rpc::Volume { bytes: ROOM, ..local_path_volume("pv", "db") }, MOVE, &departure).await.unwrap();
    assert_eq!(b.arrive(local_path_volume("pv", "db"), "move-2", &departure).await, Err(Conflict));
}

async fn a_node_is_busy_at_its_limit_of_transfers(a: &mut Node, b: &mut Node) {
    (a.max_transfers, b.max_transfers) = (1, 1);
    a.provide("next", "next").await;
    let (first, arrival) = begin(a, b, pv(), MOVE).await;
    assert_eq!(a.depart("next", "move-2").await, Err(Busy));
    assert_eq!(a.files(), ["next/0"]);
    a.max_transfers = 2;
    let second = a.depart("next", "move-2").await.unwrap();
    assert_eq!(b.arrive(volume("next", "next"), "move-2", &second).await, Err(Busy));
    a.send(MOVE, &arrival).await.unwrap();
    assert!(b.arrive(pv(), MOVE, &first).await.unwrap().whole);
    b.arrive(volume("next", "next"), "move-2", &second).await.unwrap();
}

async fn an_abort_puts_the_source_back_and_ends_the_ticket(a: &mut Node, b: &mut Node) {
    let (departure, arrival) = begin(a, b, pv(), MOVE).await;
    for _ in 0..2 {
        a.abort(MOVE, a.disk(), false).await.unwrap();
        b.abort(MOVE, None, false).await.unwrap();
    }
    assert!(a.files() == ["team/db/0"] && b.report.transits.is_empty() && b.erasing() == ["pv"]);
    assert_eq!(a.send(MOVE, &arrival).await, Err(Transient));
    assert_eq!(a.depart("pv", MOVE).await, Err(Conflict));
    a.depart("pv", "move-2").await.unwrap();

    b.arrive(pv(), "move-2", &departure).await.unwrap();
    assert_eq!(b.abort("move-2", None, false).await, Err(Transient), "the first copy is not erased yet");
    b.erase("pv").await.unwrap();
    b.abort("move-2", None, false).await.unwrap();
}

async fn an_abort_keeps_only_a_whole_copy_and_only_if_asked(a: &mut Node, b: &mut Node) {
    a.provide("pv", "team/db").await;
    let departure = a.depart("pv", MOVE).await.unwrap();
    for (is_whole, is_asked) in [(false, true), (true, false), (true, true)] {
        let arrival = b.arrive(pv(), MOVE, &departure).await.unwrap();
        if is_whole {
            a.send(MOVE, &arrival).await.unwrap();
        }
        b.abort(MOVE, None, is_asked).await.unwrap();
        b.erase("pv").await.unwrap();
        assert_eq!(b.files() == ["team/db/0"] && b.report.volumes == ["pv"], is_whole && is_asked);
    }
}

async fn a_mount_lifts_a_new_seal_unless_pods_are_to_be_evicted(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.undergo(StartPod("pv", "db")).await;
    assert_eq!(a.depart("pv", MOVE).await, Err(InUse));
    assert_eq!(a.files(), ["db/0"]);
    assert_eq!(call!(a, DepartInUse(a.departure("pv", MOVE)) -> Departure), Err(InUse));
    assert_eq!(a.depart("pv", MOVE).await, Err(InUse));
    assert!(a.files().is_empty() && a.report.transits[0].sealed);
    a.undergo(StopPod).await;
    call!(a, DepartInUse(a.departure("pv", MOVE)) -> Departure).unwrap();
}

async fn a_mount_during_the_copy_stops_it(a: &mut Node, b: &mut Node) {
    let (_, arrival) = begin(a, b, pv(), MOVE).await;
    a.undergo(StartPod("pv", "team/db")).await;
    assert_eq!(a.send(MOVE, &arrival).await, Err(InUse));
    assert_eq!(b.admit("pv", MOVE).await, Err(Transient));
}

async fn a_restart_forgets_a_transfer_and_keeps_its_seal(a: &mut Node, b: &mut Node) {
    let (_, old) = begin(a, b, pv(), MOVE).await;
    a.undergo(RestartAgent).await;
    assert!(a.report.transits[0].sealed);
    assert_eq!(a.send(MOVE, &old).await, Err(Transient));
    let departure = a.depart("pv", MOVE).await.unwrap();
    assert_eq!(a.send(MOVE, &old).await, Err(Transient), "the listener expects the former sender");
    let arrival = b.arrive(pv(), MOVE, &departure).await.unwrap();
    a.send(MOVE, &arrival).await.unwrap();
    b.undergo(RestartAgent).await;
    b.admit("pv", MOVE).await.unwrap();
    assert_eq!(b.files(), ["team/db/0"]);
}

async fn depart_revocably(a: &mut Node, name: &str, ticket: &str) -> Reply<rpc::Departure> {
    call!(a, Depart(rpc::Depart { revocable: true, ..a.departure(name, ticket) }) -> Departure)
}

async fn a_removal_lifts_a_revocable_seal_and_ends_its_move(a: &mut Node, _: &mut Node) {
    a.provide("pv", "team/db").await;
    depart_revocably(a, "pv", MOVE).await.unwrap();
    a.undergo(RestartAgent).await;
    assert!(a.files().is_empty());
    a.undergo(Reinstall).await;
    assert!(a.files().is_empty(), "an earlier release may have gone on meanwhile");

    depart_revocably(a, "pv", MOVE).await.unwrap();
    a.undergo(Reinstall).await;
    assert!(a.files() == ["team/db/0"] && a.report.transits.is_empty());
    assert_eq!(depart_revocably(a, "pv", MOVE).await, Err(Conflict));
    assert_eq!(a.depart("pv", MOVE).await, Err(Conflict));
    assert_eq!(a.release(old_copy(a)).await, GONE);
    assert_eq!(a.files(), ["team/db/0"]);
}

async fn a_seal_that_was_ever_firm_outlasts_a_removal(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.provide("old", "old").await;
    depart_revocably(a, "pv", MOVE).await.unwrap();
    a.depart("pv", MOVE).await.unwrap();
    a.depart("old", "move-2").await.unwrap();
    a.undergo(RestartAgent).await;
    // As from a leader that is behind.
    depart_revocably(a, "pv", MOVE).await.unwrap();
    depart_revocably(a, "old", "move-2").await.unwrap();
    a.undergo(Reinstall).await;
    assert!(a.files().is_empty() && a.report.transits.len() == 2);
}

async fn depart_in_rounds(a: &mut Node, seal: bool) -> Reply<rpc::Departure> {
    call!(a, Depart(rpc::Depart { seal, in_rounds: true, ..a.departure("pv", MOVE) }) -> Departure)
}

/// Makes the volume "pv", and runs one round.
async fn begin_rounds(a: &mut Node, b: &mut Node) -> (rpc::Departure, rpc::Arrival) {
    a.provide("pv", "db").await;
    let departure = depart_in_rounds(a, false).await.unwrap();
    let arrival = b.arrive(volume("pv", "db"), MOVE, &departure).await.unwrap();
    assert!(!a.send(MOVE, &arrival).await.unwrap().done);
    (departure, arrival)
}

async fn rounds_leave_the_volume_in_service_and_only_the_sealed_one_makes_a_whole_copy(a: &mut Node, b: &mut Node) {
    let (departure, arrival) = begin_rounds(a, b).await;
    a.undergo(StartPod("pv", "db")).await;
    a.undergo(Write("db")).await;
    assert_eq!(a.send(MOVE, &arrival).await.unwrap().rounds.unwrap().count, 2);
    assert!(a.report.transits.is_empty() && !b.arrive(volume("pv", "db"), MOVE, &departure).await.unwrap().whole);
    assert_eq!(b.admit("pv", MOVE).await, Err(Transient));
    a.undergo(Write("db")).await;

    assert_eq!(depart_in_rounds(a, true).await, Err(InUse));
    assert!(a.files().is_empty());
    assert_eq!(a.send(MOVE, &arrival).await, Err(Transient), "no round counts before the pod is known to be gone");
    a.undergo(StopPod).await;
    assert_eq!(depart_in_rounds(a, true).await.unwrap().certificate, departure.certificate);
    assert!(a.send(MOVE, &arrival).await.unwrap().done);
    b.admit("pv", MOVE).await.unwrap();
    assert_eq!(b.files(), ["db/0", "db/1", "db/2"]);
}

async fn rounds_keep_nothing_from_the_volume_and_its_copy_grows_with_it(a: &mut Node, b: &mut Node) {
    let (departure, _) = begin_rounds(a, b).await;
    a.expand("pv", 2 * MI).await.unwrap();
    b.arrive(rpc::Volume { bytes: 2 * MI, ..volume("pv", "db") }, MOVE, &departure).await.unwrap();
    assert_eq!(b.report.transits[0].volume.as_ref().unwrap().bytes, 2 * MI);
    assert_eq!(b.arrive(rpc::Volume { bytes: 2 * ROOM, ..volume("pv", "db") }, MOVE, &departure).await, Err(NoRoom));
    a.depart("pv", "move-2").await.unwrap();
    assert_eq!(depart_in_rounds(a, false).await, Err(Transient));
}

async fn a_move_that_began_in_rounds_can_end_without_them(a: &mut Node, b: &mut Node) {
    begin_rounds(a, b).await;
    a.undergo(Write("db")).await;
    let departure = a.depart("pv", MOVE).await.unwrap();
    let arrival = b.arrive(volume("pv", "db"), MOVE, &departure).await.unwrap();
    assert!(a.send(MOVE, &arrival).await.unwrap().done);
    b.admit("pv", MOVE).await.unwrap();
    assert_eq!(b.files(), ["db/0", "db/1"]);
}
