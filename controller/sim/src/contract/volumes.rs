//! The cases of making, settling, expanding, adopting and finding volumes.

use holdfast_types::rpc::{
    self,
    FailureKind::{Conflict, DiskUnfit, NoRoom, Transient},
    amend::Change,
    call::Request,
    permit::Call,
};

use super::{
    compare::cases,
    node::{GONE, Node, call, candidate, local_path_volume, other_disk, rebind, volume},
    subject::{
        Deed::{MakeDirectory, RemoveDirectory, Symlink, Write},
        MI, ROOM,
    },
};
use crate::setup::POOL_PATH;

cases!(
    a_volume_is_pending_until_it_is_settled,
    only_an_empty_pending_volume_is_rolled_back,
    a_directory_that_is_taken_or_nested_is_refused,
    the_volumes_of_a_pod_are_made_together_or_not_at_all,
    a_volume_grows_while_there_is_room_and_never_shrinks,
    a_call_for_another_disk_changes_nothing,
    a_missing_directory_is_reported_and_never_made_again,
    a_stray_is_found_and_adopted,
    a_guest_of_any_size_is_made_and_is_promised_nothing,
    a_retained_directory_passes_to_a_guest_of_its_namespace,
    a_copied_disk_gets_records_and_a_new_id,
);

fn sized(name: &str, bytes: u64) -> rpc::Volume {
    rpc::Volume { bytes, ..volume(name, name) }
}

async fn a_volume_is_pending_until_it_is_settled(a: &mut Node, _: &mut Node) {
    let created = a.create(volume("pv", "db")).await.unwrap();
    assert_eq!(a.create(volume("pv", "other")).await, Ok(created), "the first directory stands");
    assert_eq!(a.report.pending, [volume("pv", "db")]);
    for _ in 0..2 {
        a.hand_out("pv").await.unwrap();
    }
    let report = call!(a, Inspect(rpc::Inspect { pool_path: POOL_PATH.into() }) -> DiskReport).unwrap();
    assert!(report.pending.is_empty() && report.volumes == ["pv"]);
    let describe = rpc::Describe { disk: a.disk(), volumes: vec!["pv".into(), "unknown".into()] };
    assert_eq!(call!(a, Describe(describe) -> Described).unwrap().volumes, [volume("pv", "db")]);
}

async fn only_an_empty_pending_volume_is_rolled_back(a: &mut Node, _: &mut Node) {
    for name in ["empty", "written", "settled"] {
        a.create(volume(name, name)).await.unwrap();
    }
    a.undergo(Write("written")).await;
    a.hand_out("settled").await.unwrap();
    for name in ["empty", "empty", "written", "settled"] {
        a.roll_back(name, Default::default()).await.unwrap();
    }
    assert!(a.report.pending.is_empty() && a.report.volumes == ["settled", "written"]);
}

async fn a_directory_that_is_taken_or_nested_is_refused(a: &mut Node, _: &mut Node) {
    a.provide("pv", "team/db").await;
    a.undergo(MakeDirectory("stray")).await;
    a.undergo(Symlink("link", "stray")).await;
    for directory in ["team/db", "team", "team/db/inner", "stray", "link"] {
        assert_eq!(a.create(volume("new", directory)).await, Err(Conflict), "{directory}");
    }
    a.create(volume("new", "team/db2")).await.unwrap();
}

async fn the_volumes_of_a_pod_are_made_together_or_not_at_all(a: &mut Node, _: &mut Node) {
    assert_eq!(a.create(sized("huge", ROOM + 1)).await, Err(NoRoom));
    assert_eq!(a.report.disk_id, "", "a disk that has taken nothing stays blank");
    a.provide("pv", "taken").await;
    for (companion, outcome) in
        [(sized("log", 4 * MI), Err(NoRoom)), (volume("log", "taken"), Err(Conflict)), (sized("log", 3 * MI), Ok(()))]
    {
        let order = rpc::Create { companions: vec![a.order(companion)], ..a.order(sized("data", 4 * MI)) };
        assert_eq!(call!(a, Create(order) -> Created).map(drop), outcome);
        assert_eq!(a.report.pending.len(), if outcome.is_ok() { 2 } else { 0 });
    }
}

async fn a_volume_grows_while_there_is_room_and_never_shrinks(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    for (bytes, outcome) in [(ROOM + 1, Err(NoRoom)), (ROOM, Ok(())), (ROOM, Ok(())), (MI, Ok(()))] {
        assert_eq!(a.expand("pv", bytes).await, outcome);
    }
    assert_eq!(a.report.space.unwrap().promised, ROOM);
    assert_eq!(a.expand("unknown", MI).await, Err(Conflict));
}

async fn a_call_for_another_disk_changes_nothing(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    let (disk, name, ticket) = (other_disk, || "pv".to_owned(), || "move-1".to_owned());
    let permit = |call| Request::Permit(rpc::Permit { call: Some(call), ..Default::default() });
    let known = |replaceable| {
        let known = rpc::KnownDisk { id: disk().unwrap().id, mount_point: a.report.mount_point.clone(), replaceable };
        rpc::Candidate { known_disks: vec![known], ..candidate() }
    };
    let order = |replaceable| rpc::Create { candidates: vec![known(replaceable)], ..a.order(volume("new", "new")) };
    let (create, totals) = (Some(order(false)), Some(rpc::Totals::default()));
    let given_up = order(true);
    for request in [
        Request::Create(order(false)),
        Request::Adopt(rpc::Adopt { volume: Some(local_path_volume("new", "db")), candidate: Some(known(false)) }),
        Request::Arrive(rpc::Arrive { create, totals, ticket: ticket(), ..Default::default() }),
        Request::Describe(rpc::Describe { disk: disk(), volumes: vec![name()] }),
        Request::Settle(rpc::Settle { disk: disk(), volume: name(), handed_out: true }),
        Request::Expand(rpc::Expand { disk: disk(), volume: name(), rules: Some(a.rules()), ..Default::default() }),
        Request::Erase(rpc::Erase { disk: disk(), volumes: vec![name()] }),
        Request::Restore(rpc::Restore { disk: disk(), id: name(), ..Default::default() }),
        Request::Amend(rpc::Amend { disk: disk(), name: name(), change: Some(rebind("other", "second")) }),
        Request::Depart(rpc::Depart { disk: disk(), ..a.departure("pv", "move-1") }),
        Request::Admit(rpc::Admit { disk: disk(), volume: name(), ticket: ticket(), handed_out: true }),
        permit(Call::Release(rpc::Release { disk: disk(), ..a.of("pv", "db") })),
        permit(Call::Settle(rpc::Settle { disk: disk(), volume: name(), handed_out: false })),
        permit(Call::Purge(rpc::Purge { disk: disk(), id: name() })),
        permit(Call::Abort(rpc::Abort { disk: disk(), ticket: ticket() })),
    ] {
        assert_eq!(a.call(request).await, Err(DiskUnfit));
    }
    assert!(a.files() == ["db/0"] && a.report.volumes == ["pv"]);
    call!(a, Create(given_up) -> Created).unwrap();
}

async fn a_missing_directory_is_reported_and_never_made_again(a: &mut Node, _: &mut Node) {
    a.provide("pv", "db").await;
    a.undergo(RemoveDirectory("db")).await;
    assert_eq!(a.report.missing, ["pv"]);
    assert_eq!(a.create(volume("pv", "db")).await, Err(Conflict));
    assert_eq!(a.expand("pv", 2 * MI).await, Err(Conflict));
    for ticket in ["move-1", "clone-1"] {
        assert_eq!(a.depart("pv", ticket).await, Err(Conflict));
    }
    assert_eq!(a.release(a.of("pv", "db")).await, GONE);
}

async fn a_stray_is_found_and_adopted(a: &mut Node, _: &mut Node) {
    let strays = async |a: &mut Node| {
        let call = rpc::FindStrays { pool_path: POOL_PATH.into(), sought: vec!["sought".into()] };
        Vec::from_iter(call!(a, FindStrays(call) -> Strays).unwrap().strays.into_iter().map(|it| it.directory))
    };
    for deed in [MakeDirectory("leaked"), MakeDirectory("sought"), Write("sought"), Symlink("link", "leaked")] {
        a.undergo(deed).await;
    }
    assert_eq!(strays(a).await, ["sought", "leaked"]);
    assert_eq!(a.adopt(local_path_volume("pv", "absent")).await, Err(Conflict));
    assert_eq!(a.adopt(local_path_volume("pv", "link")).await, Err(Transient));
    assert_eq!(a.report.disk_id, "", "its disk may not be mounted");
    let adopted = a.adopt(local_path_volume("pv", "sought")).await.unwrap();
    assert_eq!(a.adopt(local_path_volume("pv", "sought")).await, Ok(adopted));
    assert_eq!(a.adopt(local_path_volume("pv", "leaked")).await, Err(Conflict));
    assert!(strays(a).await == ["leaked"] && a.report.volumes == ["pv"]);
}

async fn a_guest_of_any_size_is_made_and_is_promised_nothing(a: &mut Node, _: &mut Node) {
    let created = a.create(rpc::Volume { bytes: 2 * ROOM, ..local_path_volume("pv", "db") }).await.unwrap();
    assert_ne!(created.shortfall, "");
    a.expand("pv", 3 * ROOM).await.unwrap();
    assert_eq!(a.report.space.unwrap().promised, 0);
}

async fn a_retained_directory_passes_to_a_guest_of_its_namespace(a: &mut Node, _: &mut Node) {
    a.undergo(MakeDirectory("db")).await;
    a.undergo(Write("db")).await;
    a.adopt(local_path_volume("old", "db")).await.unwrap();
    assert_eq!(
        a.create(rpc::Volume { claim_namespace: "other".into(), ..local_path_volume("new", "db") }).await,
        Err(Conflict)
    );
    for name in ["second", "third"] {
        a.create(local_path_volume(name, "db")).await.unwrap();
        a.hand_out(name).await.unwrap();
    }
    assert_eq!(a.report.sharing, ["old", "second", "third"]);
    assert_eq!(a.depart("third", "move-1").await, Err(Conflict));
    assert_eq!(a.release(a.of("second", "db")).await, Ok(rpc::Released { gone: true, kept: true }));
    for (heir, volumes) in [("second", &["old", "third"][..]), ("third", &["third"]), ("third", &["third"])] {
        a.amend("old", Change::DropRecord(rpc::Heirs { volumes: vec![heir.into()] })).await.unwrap();
        assert_eq!(a.report.volumes, volumes);
    }
    assert_eq!(a.files(), ["db/0"]);
}

async fn a_copied_disk_gets_records_and_a_new_id(a: &mut Node, _: &mut Node) {
    let (mount_point, volumes) = (a.report.mount_point.clone(), vec![volume("pv", "db")]);
    let call = rpc::Reattach { old_disk: other_disk(), mount_point, volumes };
    assert_eq!(call!(a, Reattach(call.clone()) -> Done), Err(Conflict));
    a.undergo(MakeDirectory("db")).await;
    let elsewhere = rpc::Reattach { mount_point: "/elsewhere".into(), ..call.clone() };
    assert_eq!(call!(a, Reattach(elsewhere) -> Done), Err(DiskUnfit));
    for _ in 0..2 {
        call!(a, Reattach(call.clone()) -> Done).unwrap();
    }
    assert!(a.report.volumes == ["pv"] && a.report.replaces == other_disk().unwrap().id && a.disk() != other_disk());
}
