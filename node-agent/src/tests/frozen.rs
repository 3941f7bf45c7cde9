//! The disks in `fixtures/d24b753`, as the agent of that commit has left them.

use std::process::Command;

use holdfast_store::Record;
use serde_json::{Value, json};

use super::{trees::*, *};

const MOVING: &str = "pvc-4af81993-53c0-49f0-8530-cdd87ee539dd";
const TICKET: &str = "move-4898aaa0-32cc-4d89-bc21-ceea96e40f8e";

impl Node {
    fn frozen(name: &str) -> Self {
        let node = Self::new();
        fs::create_dir_all(node.path("")).unwrap();
        let archive = format!("fixtures/d24b753/{name}.tar.gz");
        let unpacked =
            Command::new("tar").args(["--no-same-owner", "-xzpf", &archive, "-C"]).arg(node.path("")).status();
        assert!(unpacked.unwrap().success());
        node
    }

    /// The JSON files in one of Holdfast's directories.
    fn stored(&self, dir: &str) -> Vec<Value> {
        let paths = self.list(&format!(".holdfast/{dir}")).into_iter();
        let files = paths.map(|name| self.path(&format!(".holdfast/{dir}/{name}"))).filter(|path| path.is_file());
        files.map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap()).collect()
    }

    async fn described(&self, volumes: Vec<String>) -> Vec<rpc::Volume> {
        call!(self, Describe(rpc::Describe { disk: self.disk(), volumes }) -> Described).unwrap().volumes
    }

    async fn erase(&self, volume: &rpc::Volume, ticket: &str) {
        let call = || rpc::Release { ticket: ticket.into(), ..Default::default() };
        assert!(!self.release(&volume.name, &volume.directory, call()).await.unwrap());
        crate::helper::empty(&self.path(".holdfast/erasing")).unwrap();
        assert!(self.release(&volume.name, &volume.directory, call()).await.unwrap());
        assert!(self.path(&volume.directory).symlink_metadata().is_err());
    }
}

/// Both the agent's own reading and what it tells the controller have every field of a stored record.
fn assert_whole(stored: &Value, told: &rpc::Volume) {
    let read = json!(serde_json::from_value::<Record>(stored.clone()).unwrap());
    for (key, value) in stored.as_object().unwrap().iter().filter(|(key, _)| *key != "version") {
        assert_eq!(read[key], *value, "{key} of {}", told.name);
    }
    let claim = json!({"namespace": told.claim_namespace, "name": told.claim_name, "uid": told.claim_uid});
    let fields = json!({"name": told.name, "directory": told.directory, "bytes": told.bytes, "claim": claim,
        "class": told.class, "parameters": told.parameters, "accessModes": told.access_modes,
        "mountOptions": told.mount_options});
    fields.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(stored[key], *value, "{key}"));
    assert_eq!(told.limit() == rpc::Limit::Block, stored["limit"]["kind"] == "block");
    assert_eq!(told.provisioner, stored["guest"]["provisioner"].as_str().unwrap_or_default());
}

#[tokio::test]
async fn every_record_and_entry_is_reported_whole() {
    for (name, disk_id, counts) in [
        ("source", "84abbe9597a4c90b1b760cd7712d0180", [8, 1, 1, 1]),
        ("target", "8d61051b08294a5c4cf5922a731c94bb", [0, 0, 1, 2]),
        ("base", "8800e2495c1cca0551e9285a9c2d46ab", [2, 0, 0, 0]),
    ] {
        let node = Node::frozen(name);
        let (records, entries, report) = (node.stored("records"), node.stored("trash"), node.report().await);
        assert_eq!((&*report.disk_id, report.unreadable_records, report.missing), (disk_id, Vec::new(), Vec::new()));
        assert_eq!([report.volumes.len(), report.pending.len(), report.transits.len(), report.trash.len()], counts);
        assert!(report.transits.iter().all(|it| it.ticket == TICKET && it.sealed == (name == "source")));

        let in_transit = report.transits.into_iter().filter_map(|it| it.volume);
        let told: Vec<_> = in_transit.chain(report.pending).chain(node.described(report.volumes).await).collect();
        for record in &records {
            assert_whole(record, told.iter().find(|it| record["name"] == it.name).unwrap());
        }
        for (stored, told) in entries.iter().zip(report.trash) {
            assert_whole(&stored["volume"], &told.volume.unwrap());
            let keep = told.keep.unwrap();
            let facts = json!([keep.since, keep.until, keep.protects_node, told.bytes]);
            assert_eq!(facts, json!(["since", "until", "protectsNode", "bytes"].map(|key| &stored[key])));
        }
    }
}

#[tokio::test]
async fn every_volume_has_its_data_and_is_released() {
    for (name, rest) in [("source", &[".holdfast"][..]), ("base", &[".holdfast", "stray"])] {
        let node = Node::frozen(name);
        call!(node, Abort(rpc::Abort { disk: node.disk(), ticket: TICKET.into() }) -> Done).unwrap();
        let report = node.report().await;
        for volume in report.pending {
            node.settle(&volume.name, false).await;
        }
        for volume in node.described(report.volumes).await {
            let is_block = volume.limit() == rpc::Limit::Block;
            let file = if is_block { format!("{}.img", volume.name) } else { "file".into() };
            let data = fs::read_to_string(node.path(&volume.directory).join(file)).unwrap();
            assert_eq!(data.lines().next(), Some(&*volume.claim_name));
            node.erase(&volume, "").await;
        }
        assert!(node.list("") == rest && node.stored("records").is_empty(), "{:?}", node.list(""));
    }
}

#[tokio::test]
async fn a_pending_volume_is_handed_out() {
    let node = Node::frozen("source");
    let name = node.report().await.pending.remove(0).name;
    node.settle(&name, true).await;
    let report = node.report().await;
    assert!(report.pending.is_empty() && report.volumes.contains(&name) && report.missing.is_empty());
}

#[tokio::test]
async fn the_move_is_finished() {
    let (source, target) = (Node::frozen("source"), Node::frozen("target"));
    let expected = snapshot(&source.path(&format!(".holdfast/leaving/{MOVING}")));
    let volume = source.described(vec![MOVING.into()]).await.remove(0);
    let create = rpc::Create { volume: Some(volume.clone()), ..order("", "") };
    loop {
        let departure = source.depart(MOVING, TICKET, true).await.unwrap();
        let arrival = target.arrive(create.clone(), TICKET, &departure).await.unwrap();
        if arrival.whole {
            break;
        }
        let (address, certificate) = (arrival.address, arrival.certificate);
        call!(source, Send(rpc::Send { ticket: TICKET.into(), address, certificate, ..Default::default() }) -> Progress)
            .unwrap();
    }
    let admit = rpc::Admit { disk: target.disk(), volume: MOVING.into(), ticket: TICKET.into(), handed_out: true };
    call!(target, Admit(admit) -> Created).unwrap();
    source.erase(&volume, TICKET).await;

    assert_eq!(expected.len(), 26);
    assert_same(&expected, &target.path(&volume.directory), MOVING);
    assert!(source.report().await.transits.is_empty() && target.report().await.volumes == [MOVING]);
}

#[tokio::test]
async fn the_partial_copy_is_given_up() {
    let target = Node::frozen("target");
    call!(target, Abort(rpc::Abort { disk: target.disk(), ticket: TICKET.into() }) -> Done).unwrap();
    assert!(target.stored("records").is_empty() && target.list(".holdfast/erasing") == [MOVING]);
}

#[tokio::test]
async fn each_entry_of_the_trash_is_restored_or_purged() {
    for name in ["source", "target"] {
        let (restoring, purging) = (Node::frozen(name), Node::frozen(name));
        for rpc::Trashed { id, volume, .. } in restoring.report().await.trash {
            let (disk, claim_namespace, claim_name) = (restoring.disk(), "other".into(), "heir".into());
            call!(restoring, Restore(rpc::Restore { disk, id: id.clone(), claim_namespace, claim_name }) -> Done)
                .unwrap();
            assert_eq!(restoring.read(&id).trim_end(), volume.unwrap().claim_name);

            call!(purging, Purge(rpc::Purge { disk: purging.disk(), id: id.clone() }) -> Done).unwrap();
            assert!(purging.list(".holdfast/erasing").contains(&id));
        }
        assert!(restoring.list(".holdfast/trash").is_empty() && purging.list(".holdfast/trash").is_empty());
    }
}
