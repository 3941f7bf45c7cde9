//! What the simulation's one namespace and one class cannot show.

use serde_json::{Value, json};

use super::{Step, cached_source, decide};
use crate::{
    keys,
    model::{
        Cache, Change, Node, ObjectKey, Place, Report,
        snapshot::{ContentObject, Handle, SnapshotApi, SnapshotObject, SnapshotRecord, Taken},
    },
};

const DISK: &str = "0123456789abcdef0123456789abcdef";
const GI: u64 = 1 << 30;

fn key(namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace, "nightly").unwrap()
}

fn place(node: &str) -> Place {
    Place { node: node.parse().unwrap(), path: "/pool".parse().unwrap() }
}

fn show(cache: &mut Cache, node: &str) {
    let (id, claim, taken) =
        ("one".parse().unwrap(), "db".parse().unwrap(), Some(Taken { cut: 1, at: 1, pause_micros: 0 }));
    let (is_block, shares_blocks, protects_node) = Default::default();
    let record = SnapshotRecord {
        id,
        owner: key("shop"),
        claim,
        size: GI,
        bytes: 1,
        is_block,
        shares_blocks,
        protects_node,
        taken,
    };
    let report =
        Report { disk: DISK.parse().ok(), snapshots: [(record.id.clone(), record)].into(), ..Report::default() };
    let object = serde_json::from_value(json!({"metadata": {"name": node}})).unwrap();
    cache.apply(Change::Node(place(node).node, Node::digest(object)));
    cache.apply(Change::Report(place(node), Some(Box::new(report))));
}

fn add_snapshot(cache: &mut Cache, namespace: &str, uid: &str) {
    let metadata = json!({"namespace": namespace, "name": "nightly", "uid": uid});
    let object = json!({"metadata": metadata, "spec": {"source": {"volumeSnapshotContentName": "kept"}}});
    let snapshot = serde_json::from_value::<SnapshotObject>(object).unwrap().digest().map(Box::new);
    cache.apply(Change::Snapshot(key(namespace), snapshot));
}

fn add_content(cache: &mut Cache, annotations: Value, is_ready: bool) -> Step {
    let spec = json!({
        "driver": keys::PROVISIONER,
        "source": {"snapshotHandle": format!("{DISK}/one")},
        "volumeSnapshotRef": {"namespace": "shop", "name": "nightly", "uid": "1"},
    });
    let object = json!({"metadata": {"name": "kept", "annotations": annotations}, "spec": spec, "status": {"readyToUse": is_ready}});
    let content = serde_json::from_value::<ContentObject>(object).unwrap().digest().unwrap();
    cache.apply(Change::Content(content.name.clone(), Some(Box::new(content.clone()))));
    decide(cache, &content)
}

fn on(node: &str) -> Value {
    json!({keys::NODE: node, keys::POOL_PATH: "/pool"})
}

#[test]
fn only_the_snapshot_that_a_content_names_fills_a_claim_of_its_mode_and_size() {
    let mut cache = Cache::default();
    show(&mut cache, "a");
    add_content(&mut cache, on("a"), true);
    add_snapshot(&mut cache, "shop", "1");
    add_snapshot(&mut cache, "thief", "1");
    let refusal =
        |cache: &Cache, namespace, is_block, bytes| cached_source(cache, &key(namespace), is_block, bytes).unwrap_err();
    cache.apply(Change::SnapshotApi(SnapshotApi::SwitchedOff));
    assert!(refusal(&cache, "shop", false, GI).contains("snapshots.enabled"));
    cache.apply(Change::SnapshotApi(SnapshotApi::Served));
    assert_eq!(cached_source(&cache, &key("shop"), false, GI), Ok(()));
    assert!(refusal(&cache, "thief", false, GI).contains("not bound"));
    assert!(refusal(&cache, "shop", true, GI).contains("volumeMode"));
    assert!(refusal(&cache, "shop", false, GI - 1).contains("at least 1Gi"));
    add_snapshot(&mut cache, "shop", "2");
    assert!(refusal(&cache, "shop", false, GI).contains("not bound"));
}

#[test]
fn a_content_is_ready_once_its_own_node_shows_the_snapshot() {
    let mut cache = Cache::default();
    assert!(
        matches!(add_content(&mut cache, json!({}), false), Step::Unavailable(why) if why.contains("no node shows"))
    );
    show(&mut cache, "a");
    assert_eq!(add_content(&mut cache, json!({}), false), Step::Locate(place("a")));
    assert!(matches!(add_content(&mut cache, on("a"), false), Step::MarkReady(_)));
    assert_eq!(add_content(&mut cache, on("a"), true), Step::Nothing);
    assert!(
        matches!(add_content(&mut cache, on("b"), true), Step::Unavailable(why) if why.contains("shows at /pool on node a"))
    );
}

#[test]
fn a_handle_names_nothing_but_a_snapshot() {
    assert_eq!(format!("{DISK}/one").parse::<Handle>().unwrap().to_string(), format!("{DISK}/one"));
    for id in ["", "clone-1", "one.json", "../records", "one/data"] {
        assert_eq!(format!("{DISK}/{id}").parse::<Handle>(), Err(()), "{id}");
    }
}

#[test]
fn a_group_needs_a_name_and_a_size_within_the_limit() {
    for (name, size, expected) in [
        (None, None, Ok(None)),
        (Some("a"), Some(" 2 "), Ok(Some(2))),
        (Some("a"), None, Err(())),
        (None, Some("2"), Err(())),
        (Some("a"), Some("0"), Err(())),
        (Some("a"), Some("33"), Err(())),
        (Some("a"), Some("two"), Err(())),
    ] {
        let annotations: std::collections::BTreeMap<_, _> =
            [(keys::GROUP, name), (keys::GROUP_SIZE, size)].into_iter().filter(|it| it.1.is_some()).collect();
        let metadata = json!({"namespace": "shop", "name": "a", "annotations": annotations});
        let object = json!({"metadata": metadata, "spec": {"source": {"persistentVolumeClaimName": "db"}}});
        let group = serde_json::from_value::<SnapshotObject>(object).unwrap().digest().unwrap().group;
        assert_eq!(group.map(|it| it.map(|it| it.size)).map_err(drop), expected, "{name:?} {size:?}");
    }
}
