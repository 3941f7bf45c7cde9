//! The way into the trash and out of it, also from each state that a crash can leave.

use super::*;

fn keep(since: i64) -> rpc::Release {
    rpc::Release { keep: Some(rpc::Keep { since, until: since + 60, protects_node: false }), ..Default::default() }
}

impl Node {
    /// Deletes a new volume, and gives its entry.
    pub(super) async fn trash(&self, name: &str, directory: &str, since: i64) -> String {
        self.provide(name, directory).await;
        assert!(self.release(name, directory, keep(since)).await.unwrap());
        self.report().await.trash.into_iter().find(|entry| entry.keep.unwrap().since == since).unwrap().id
    }

    async fn restore(&self, id: &str) -> Result<rpc::Done, Failure> {
        let (claim_namespace, claim_name) = ("other".into(), "heir".into());
        call!(self, Restore(rpc::Restore { disk: self.disk(), id: id.into(), claim_namespace, claim_name }) -> Done)
    }

    async fn purge(&self, id: &str) -> Result<rpc::Done, Failure> {
        call!(self, Purge(rpc::Purge { disk: self.disk(), id: id.into() }) -> Done)
    }
}

#[tokio::test]
async fn a_name_can_be_in_the_trash_twice_and_each_entry_comes_back() {
    let node = Node::new();
    let (first, second) = (node.trash("pv.a", "team/db", 2).await, node.trash("pv.a", "team/db", 1).await);
    assert!(node.release("pv.a", "team/db", keep(3)).await.unwrap());
    let report = node.report().await;
    assert!(report.trash_count == 2 && [&first, &second].iter().all(|id| report.trash.iter().any(|it| it.id == **id)));
    assert!(report.volumes.is_empty() && report.erasures.is_empty() && report.space.unwrap().promised == 2000);

    for id in [&first, &first, &second] {
        node.restore(id).await.unwrap();
    }
    assert_eq!(kind(node.restore("absent").await), FailureKind::Conflict);
    assert_eq!((node.read(&first), node.read(&second)), ("pv.a".into(), "pv.a".into()));
    assert!(node.report().await.volumes.len() == 2 && node.list(".holdfast/trash").is_empty());

    // A late purge of the old entry spares the new one.
    node.release(&first, &first, keep(4)).await.unwrap();
    node.purge(&first).await.unwrap();
    let trash = node.report().await.trash;
    assert!(trash.len() == 1 && trash[0].volume.as_ref().unwrap().claim_name == "heir");
}

#[tokio::test]
async fn a_purge_condemns_one_entry_that_has_a_readable_record() {
    let node = Node::new();
    let (doomed, torn) = (node.trash("a", "a", 1).await, node.trash("b", "b", 2).await);
    fs::write(node.path(&format!(".holdfast/trash/{torn}.json")), "{").unwrap();
    assert!(node.purge(&torn).await.is_err());
    for id in [&format!("{torn}.json"), &doomed, &doomed] {
        node.purge(id).await.unwrap();
    }
    assert_eq!(node.list(".holdfast/erasing"), [doomed]);
    assert_eq!(node.list(".holdfast/trash"), [torn.clone(), format!("{torn}.json")]);
}

#[tokio::test]
async fn an_entry_is_of_the_claim_that_the_pv_named_last() {
    let node = Node::new();
    let id = node.trash("a", "a", 1).await;
    node.restore(&id).await.unwrap();
    let call = rpc::Release { claim_namespace: "third".into(), claim_name: "last".into(), ..keep(2) };
    node.release(&id, &id, call).await.unwrap();
    let record = node.report().await.trash.remove(0).volume.unwrap();
    assert_eq!((&*record.claim_namespace, &*record.claim_name), ("third", "last"));
}

#[tokio::test]
async fn an_entry_is_measured_once() {
    let mut node = Node::new();
    let id = node.trash("a", "a", 1).await;
    assert_eq!(node.report().await.trash[0].bytes, None);
    let mut sizes = Vec::new();
    for length in [1 << 20, 2 << 20] {
        fs::write(node.path(&format!(".holdfast/trash/{id}/file")), vec![1; length]).unwrap();
        crate::monitor::measure_trash(&node.agent.node, &node.agent.node.queue(&POOL.parse().unwrap())).await;
        node.restart();
        sizes.push(node.report().await.trash[0].bytes.unwrap() >> 20);
    }
    assert_eq!(sizes, [1, 1]);
}

#[tokio::test]
async fn a_release_that_was_cut_short_makes_the_same_entry() {
    for (steps, is_swept) in (1..=3).flat_map(|steps| [(steps, false), (steps, true)]) {
        let mut node = Node::new();
        node.provide("pv", "db").await;
        let record = fs::read_to_string(node.path(".holdfast/records/pv.json")).unwrap();
        node.release("pv", "db", keep(1)).await.unwrap();
        let id = node.list(".holdfast/trash").remove(0);
        let record = record.replacen('{', &format!("{{\"trashedAs\": \"{id}\","), 1);
        fs::write(node.path(".holdfast/records/pv.json"), record).unwrap();
        if steps < 3 {
            node.rename(&format!(".holdfast/trash/{id}"), "db");
        }
        if steps < 2 {
            fs::remove_file(node.path(&format!(".holdfast/trash/{id}.json"))).unwrap();
        }
        node.restart();
        if is_swept {
            let report = node.report().await;
            assert!(report.volumes.len() + report.trash.len() == 1 && report.missing.is_empty());
        }
        assert!(node.release("pv", "db", keep(2)).await.unwrap());
        assert_eq!(node.list(".holdfast/trash"), [id.clone(), format!("{id}.json")]);
        assert!(node.read(&format!(".holdfast/trash/{id}")) == "pv" && node.list(".holdfast/records").is_empty());
    }
}

#[tokio::test]
async fn a_restoration_that_was_cut_short_is_finished_and_cannot_be_purged() {
    for (steps, is_repeated) in (1..=2).flat_map(|steps| [(steps, false), (steps, true)]) {
        let mut node = Node::new();
        let id = node.trash("pv", "db", 1).await;
        let entry_record = node.path(&format!(".holdfast/trash/{id}.json"));
        let stored = fs::read(&entry_record).unwrap();
        node.restore(&id).await.unwrap();
        fs::write(entry_record, stored).unwrap();
        if steps == 1 {
            node.rename(&id, &format!(".holdfast/trash/{id}"));
        }
        node.restart();
        assert_eq!(node.purge(&id).await.is_err(), steps == 1);
        if is_repeated {
            node.restore(&id).await.unwrap();
        }
        assert_eq!(node.report().await.volumes, std::slice::from_ref(&id));
        assert!(node.read(&id) == "pv" && node.list(".holdfast/trash").is_empty());
    }
}

#[tokio::test]
async fn what_cannot_be_kept_or_is_a_scripts_to_remove_stays_in_its_place() {
    let node = Node::new();
    node.provide("pv", "db").await;
    for teardown in [rpc::Teardown::Before, rpc::Teardown::After] {
        node.release("pv", "db", rpc::Release { teardown: teardown.into(), ..keep(1) }).await.unwrap();
    }
    // No record can be written now.
    fs::create_dir_all(node.path(".holdfast/trash/.draft")).unwrap();
    assert!(node.release("pv", "db", keep(1)).await.is_err());
    let report = node.report().await;
    assert!(node.read("db") == "pv" && report.trash.is_empty() && report.erasures.is_empty());
}
