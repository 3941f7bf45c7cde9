//! The cases of the trash.

use holdfast_types::rpc::{
    self,
    FailureKind::{Conflict, InUse, NoRoom},
    amend::Change,
};

use super::{
    compare::cases,
    node::{GONE, Node, beside, keep, rebind, volume},
    subject::{
        Deed::{MakeDirectory, RemoveDirectory, Write},
        ROOM,
    },
};

cases!(
    a_kept_volume_holds_its_room_until_it_is_purged,
    an_entry_stays_while_a_pv_names_the_directory_that_it_has_left,
    an_entry_is_restored_under_its_id,
    an_entry_is_put_back_only_where_nothing_else_is,
    a_volume_or_an_entry_is_marked_as_an_old_copy,
);

const PUT_BACK: Change = Change::PutBack(rpc::Done {});
const MARK: Change = Change::MarkOldCopy(rpc::Done {});

/// Puts the volume "pv" into the trash, and gives the entry's ID.
async fn delete(a: &mut Node) -> String {
    a.provide("pv", "db").await;
    let (claim_namespace, claim_name) = ("shop".into(), "last".into());
    let call = rpc::Release { keep: keep(), claim_namespace, claim_name, ..a.of("pv", "db") };
    for _ in 0..2 {
        assert_eq!(a.release(call.clone()).await, GONE);
    }
    a.entries.last().unwrap().clone()
}

async fn a_kept_volume_holds_its_room_until_it_is_purged(a: &mut Node, _: &mut Node) {
    let (id, whole) = (delete(a).await, rpc::Volume { bytes: ROOM, ..volume("new", "db") });
    let [rpc::Trashed { volume: Some(record), keep: kept, .. }] = &a.report.trash[..] else { panic!() };
    assert!(record.claim_name == "last" && *kept == keep() && a.report.deleted == [&*id]);
    assert_eq!(a.create(whole.clone()).await, Err(NoRoom));
    for _ in 0..2 {
        a.purge(&id, Default::default()).await.unwrap();
    }
    assert!(a.report.trash.is_empty() && a.erasing() == [&id]);
    assert_eq!(a.restore(&id, "again").await, Err(Conflict));
    a.create(whole).await.unwrap();
}

async fn an_entry_stays_while_a_pv_names_the_directory_that_it_has_left(a: &mut Node, _: &mut Node) {
    let id = delete(a).await;
    assert_eq!(a.purge(&id, beside("db")).await, Err(InUse));
    a.provide("new", "db").await;
    a.purge(&id, beside("db")).await.unwrap();
    assert!(a.report.trash.is_empty() && a.files() == ["db/0"]);
}

async fn an_entry_is_restored_under_its_id(a: &mut Node, _: &mut Node) {
    let id = delete(a).await;
    for _ in 0..2 {
        a.restore(&id, "again").await.unwrap();
    }
    assert!(a.report.volumes == [&*id] && a.report.rebound[&id] == "shop/again" && a.files() == [format!("{id}/0")]);
    assert_eq!(a.amend(&id, PUT_BACK).await, Err(Conflict));
    a.purge(&id, Default::default()).await.unwrap();
    assert_eq!(a.files().len(), 1, "it is no entry any more");

    a.create(volume("pending", "pending")).await.unwrap();
    assert_eq!(a.restore("pending", "again").await, Err(Conflict));
}

async fn an_entry_is_put_back_only_where_nothing_else_is(a: &mut Node, _: &mut Node) {
    let id = delete(a).await;
    for (name, directory) in [("pv", "elsewhere"), ("other", "db")] {
        a.create(volume(name, directory)).await.unwrap();
        assert_eq!(a.amend(&id, PUT_BACK).await, Err(Conflict));
        a.roll_back(name, Default::default()).await.unwrap();
    }
    a.undergo(MakeDirectory("db")).await;
    a.undergo(Write("db")).await;
    assert_eq!(a.amend(&id, PUT_BACK).await, Err(Conflict));
    // An empty directory is the kubelet's.
    a.undergo(RemoveDirectory("db")).await;
    a.undergo(MakeDirectory("db")).await;
    for _ in 0..2 {
        a.amend(&id, PUT_BACK).await.unwrap();
    }
    assert!(a.report.volumes == ["pv"] && a.files() == ["db/0"]);
}

async fn a_volume_or_an_entry_is_marked_as_an_old_copy(a: &mut Node, _: &mut Node) {
    let id = delete(a).await;
    a.provide("other", "other").await;
    for name in [&id, "other", "other", "unknown"] {
        a.amend(name, MARK).await.unwrap();
    }
    assert_eq!(a.report.old_copies, ["other", &id]);
    a.amend("other", rebind("data", "first")).await.unwrap();
    a.amend(&id, PUT_BACK).await.unwrap();
    assert!(a.report.old_copies.is_empty());
}
