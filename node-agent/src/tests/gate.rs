//! What only the node can see of an erasure that the controller has permitted.

use std::os::unix::fs::symlink;

use rpc::{amend::Change, permit::Call};

use super::{moves::*, *};

impl Node {
    async fn permit(&self, call: Call, more: rpc::Permit) -> Result<(), Failure> {
        match self.agent.perform(Some(Request::Permit(rpc::Permit { call: Some(call), ..more }))).await {
            Outcome::Failure(failure) => Err(failure),
            _ => Ok(()),
        }
    }

    fn reclaim(&self, name: &str, directory: &str) -> Call {
        let (volume, directory) = (name.into(), directory.into());
        Call::Release(rpc::Release { disk: self.disk(), volume, directory, ..Default::default() })
    }

    fn end_move(&self) -> Call {
        Call::Abort(rpc::Abort { disk: self.disk(), ticket: TICKET.into() })
    }

    async fn amend(&self, name: &str, change: Change) -> Result<rpc::Done, Failure> {
        call!(self, Amend(rpc::Amend { disk: self.disk(), name: name.into(), change: Some(change) }) -> Done)
    }
}

fn beside(path: &str) -> rpc::Permit {
    rpc::Permit { others: vec![rpc::NamedPath { volume: "twin".into(), path: path.into() }], ..Default::default() }
}

#[tokio::test]
async fn a_directory_is_kept_however_another_pv_spells_it() {
    let (node, _) = pair().await;
    fs::create_dir_all(node.path("team/db/inner")).unwrap();
    fs::create_dir_all(node.path("team/other")).unwrap();
    symlink("/data/pool/team", node.host.path().join("absolute")).unwrap();
    symlink("data/pool/team/db", node.host.path().join("relative")).unwrap();
    for path in ["/data/pool/team/db", "/absolute/db", "/relative", "/relative/inner", "/absolute/other/../db/"] {
        let refusal = node.permit(node.reclaim("pv", DIRECTORY), beside(path)).await.unwrap_err();
        assert!(refusal.message.contains("twin"), "{path}: {refusal:?}");
        assert_eq!(node.read(DIRECTORY), "pv");
    }
    node.permit(node.reclaim("pv", DIRECTORY), beside("/absolute/other")).await.unwrap();
    assert_eq!(node.list(".holdfast/erasing"), ["pv"]);
}

#[tokio::test]
async fn the_deletion_of_a_former_claim_erases_nothing() {
    let (node, _) = pair().await;
    let by = |uid: &str| rpc::Permit { claim_uid: uid.into(), ..Default::default() };
    for (uid, is_new) in [("first", true), ("second", true), ("first", false)] {
        let binding = rpc::Binding { claim_name: uid.into(), claim_uid: uid.into(), ..Default::default() };
        assert_eq!(node.amend("pv", Change::Rebind(binding)).await.is_ok(), is_new);
    }
    assert!(node.permit(node.reclaim("pv", DIRECTORY), by("first")).await.is_err());
    assert_eq!(node.read(DIRECTORY), "pv");
    node.permit(node.reclaim("pv", DIRECTORY), by("second")).await.unwrap();
    assert_eq!(node.list(".holdfast/erasing"), ["pv"]);
}

#[tokio::test]
async fn an_entry_is_kept_for_a_pv_of_its_old_directory_and_goes_back_there() {
    let node = Node::new();
    let id = node.trash("pv", DIRECTORY, 1).await;
    let purge = Call::Purge(rpc::Purge { disk: node.disk(), id: id.clone() });
    assert!(node.permit(purge, beside("/data/pool/team/db")).await.unwrap_err().message.contains("twin"));
    for _ in 0..2 {
        node.amend(&id, Change::PutBack(rpc::Done {})).await.unwrap();
    }
    assert_eq!(node.read(DIRECTORY), "pv");
    let report = node.report().await;
    assert!(report.volumes == ["pv"] && report.trash.is_empty());
}

#[tokio::test]
async fn an_entry_never_goes_back_over_newer_files() {
    let node = Node::new();
    let id = node.trash("pv", DIRECTORY, 1).await;
    fs::create_dir_all(node.path(DIRECTORY)).unwrap();
    fs::write(node.path(DIRECTORY).join("file"), "newer").unwrap();
    assert!(node.amend(&id, Change::PutBack(rpc::Done {})).await.is_err());
    assert_eq!(node.read(DIRECTORY), "newer");
    assert_eq!(node.read(&format!(".holdfast/trash/{id}")), "pv");
}

#[tokio::test]
async fn a_move_that_has_ended_never_seals_the_volume_again() {
    let (mut source, _) = pair().await;
    source.depart("pv", TICKET, true).await.unwrap();
    source.permit(source.end_move(), Default::default()).await.unwrap();
    source.restart();
    assert!(source.depart("pv", TICKET, true).await.is_err());
    assert_eq!(source.read(DIRECTORY), "pv");
    source.depart("pv", "move-2", true).await.unwrap();
}

#[tokio::test]
async fn a_whole_copy_outlives_its_move_only_if_the_source_may_be_lost() {
    for keep_whole_copy in [true, false] {
        let (source, target) = pair().await;
        source.copy(&target, order("pv", DIRECTORY), true).await.unwrap();
        target.permit(target.end_move(), rpc::Permit { keep_whole_copy, ..Default::default() }).await.unwrap();
        assert_eq!(target.path(DIRECTORY).join("file").exists(), keep_whole_copy);
    }
}
