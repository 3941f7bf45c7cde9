use holdfast_core::{
    keys::HOSTNAME,
    model::{Change, DiskStatus, Node, Orphan, pv},
    settings::Config,
};
use holdfast_proto::DiskId;

use super::*;

fn cache() -> Cache {
    let mut cache = Cache::default();
    cache.apply(Change::Config(Config::parse("pools: [{name: default, paths: [/data]}]").unwrap()));
    for name in ["a", "b"] {
        let node = serde_json::json!({"metadata": {"name": name, "labels": {HOSTNAME: name}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        cache.apply(Change::Node(name.parse().unwrap(), Node::digest(serde_json::from_value(node).unwrap())));
    }
    cache
}

fn record(name: &str, claim: &str, directory: &str) -> Orphan {
    Orphan {
        since: None,
        old_copy: false,
        name: name.parse().unwrap(),
        directory: directory.parse().unwrap(),
        bytes: 1 << 30,
        claim_namespace: "shop".parse().unwrap(),
        claim_name: claim.parse().unwrap(),
        class: "holdfast".parse().unwrap(),
        parameters: BTreeMap::new(),
        access_modes: vec!["ReadWriteOnce".to_owned()],
        mount_options: Vec::new(),
        limit: None,
        provisioner: None,
    }
}

fn show(cache: &mut Cache, node: &str, path: &str, orphans: Vec<Orphan>) {
    let disk_status = DiskStatus {
        snapshots: Vec::new(),
        standbys: BTreeMap::new(),
        rebound: BTreeMap::new(),
        transits: Default::default(),
        trash: Vec::new(),
        trash_count: 0,
        disk_id: DiskId::from_bits(1),
        mount_point: "/".to_owned(),
        present: true,
        orphan_count: orphans.len(),
        orphans,
        missing: BTreeSet::new(),
    };
    cache.apply(Change::DiskStatus(
        Place { node: node.parse().unwrap(), path: path.parse().unwrap() },
        Some(disk_status),
    ));
}

/// A cache in which the PV `live` of claim `db` is at `/data/db` on node `a`.
fn cache_with_a_pv() -> Cache {
    let mut cache = cache();
    show(&mut cache, "a", "/data", vec![record("live", "db", "db")]);
    let Some((name, Fix::Rebuild(new))) = plan(&cache, &Scope::default()).pop_first() else { panic!("no rebuild") };
    cache.apply(Change::Volume(name, Volume::digest(pv::render(new))));
    show(&mut cache, "a", "/data", Vec::new());
    cache
}

fn lines(cache: &Cache) -> Vec<String> {
    plan(cache, &Scope::default()).values().map(Fix::to_string).collect()
}

#[test]
fn a_record_outside_its_nodes_pools_gets_no_pv() {
    let mut cache = cache();
    show(&mut cache, "a", "/elsewhere", vec![record("x", "db", "db")]);
    assert_eq!(
        lines(&cache),
        ["left to you, because /elsewhere on node a is in none of that node's pools; add it to the config"]
    );
}

#[test]
fn a_record_cannot_take_a_live_pvs_name_claim_or_directory() {
    assert_eq!(lines(&cache_with_a_pv()), [""; 0]);
    for (node, forged, words) in [
        ("b", record("live", "db", "db"), "it shows at /data on node a and at /data on node b"),
        ("b", record("x", "db", "x"), "its claim shop/db has PV live now"),
        ("a", record("x", "thief", "db/inside"), "collides with that of PV live"),
    ] {
        let mut cache = cache_with_a_pv();
        show(&mut cache, node, "/data", vec![forged]);
        assert!(matches!(&lines(&cache)[..], [only] if only.contains(words)), "{:?}", lines(&cache));
    }
}

#[test]
fn orphans_that_want_one_claim_or_nest_are_all_left() {
    for (second, words) in [(record("y", "db", "y"), "2 orphans were made"), (record("y", "other", "x/y"), "collides")]
    {
        let mut cache = cache();
        show(&mut cache, "a", "/data", vec![record("x", "db", "x"), second]);
        assert!(matches!(&lines(&cache)[..], [x, y] if x.contains(words) && y.contains(words)), "{:?}", lines(&cache));

        let scope = Scope { volumes: vec!["x".parse().unwrap()], ..Scope::default() };
        assert!(matches!(plan(&cache, &scope).pop_first(), Some((_, Fix::Rebuild(_)))));
    }
}

#[test]
fn a_pv_that_was_applied_again_is_reserved_for_its_claim_unless_another_may_be_meant() {
    use holdfast_core::testing::cluster::{self, place, volume};
    let applied = |cache: &mut Cache, name| {
        let spec = serde_json::json!({"persistentVolumeReclaimPolicy": "Retain", "claimRef": {"name": "db"}});
        volume(
            cache,
            name,
            serde_json::json!({"metadata": {"uid": "new"}, "spec": spec, "status": {"phase": "Released"}}),
        );
    };
    let is_bound =
        |cache: &Cache, scope: &Scope| matches!(plan(cache, scope).pop_first(), Some((_, Fix::Bind(_, None))));
    let named = Scope { volumes: vec!["pvc-a".parse().unwrap()], ..Scope::default() };
    let mut cache = cluster::cache();
    applied(&mut cache, "a");
    assert!(is_bound(&cache, &Scope::default()));

    applied(&mut cache, "b");
    assert!(lines(&cache).iter().all(|line| line.contains("names claim shop/db too")), "{:?}", lines(&cache));
    assert!(is_bound(&cache, &named));

    show(&mut cache, "a", "/data", Vec::new());
    let rebound = [("pvc-a".parse().unwrap(), "other/heir".to_owned())].into();
    cache.apply(Change::DiskStatus(place(), Some(DiskStatus { rebound, ..cache.disks[&place()].clone() })));
    assert!(lines(&cache)[0].contains("other/heir"), "{:?}", lines(&cache));
    assert!(is_bound(&cache, &named));
}
