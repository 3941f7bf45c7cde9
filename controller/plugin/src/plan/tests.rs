use holdfast_core::{
    keys::HOSTNAME,
    model::{Change, pv},
    settings::Config,
};
use holdfast_proto::DiskId;

use super::*;

fn world() -> World {
    let mut world = World::default();
    world.apply(Change::Config(Config::parse("pools: [{name: default, paths: [/data]}]").unwrap()));
    for name in ["a", "b"] {
        let node = serde_json::json!({"metadata": {"name": name, "labels": {HOSTNAME: name}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        world.apply(Change::Node(name.parse().unwrap(), Node::digest(serde_json::from_value(node).unwrap())));
    }
    world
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

fn show(world: &mut World, node: &str, path: &str, orphans: Vec<Orphan>) {
    let inventory = Inventory {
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
    world.apply(Change::Inventory(Place { node: node.parse().unwrap(), path: path.parse().unwrap() }, Some(inventory)));
}

/// A world in which the PV `live` of claim `db` is at `/data/db` on node `a`.
fn world_with_a_pv() -> World {
    let mut world = world();
    show(&mut world, "a", "/data", vec![record("live", "db", "db")]);
    let Some((name, Fix::Rebuild(new))) = plan(&world, &Scope::default()).pop_first() else { panic!("no rebuild") };
    world.apply(Change::Volume(name, Volume::digest(pv::render(new))));
    show(&mut world, "a", "/data", Vec::new());
    world
}

fn lines(world: &World) -> Vec<String> {
    plan(world, &Scope::default()).values().map(Fix::to_string).collect()
}

#[test]
fn a_record_outside_its_nodes_pools_gets_no_pv() {
    let mut world = world();
    show(&mut world, "a", "/elsewhere", vec![record("x", "db", "db")]);
    assert_eq!(
        lines(&world),
        ["left to you, because /elsewhere on node a is in none of that node's pools; add it to the config"]
    );
}

#[test]
fn a_record_cannot_take_a_live_pvs_name_claim_or_directory() {
    assert_eq!(lines(&world_with_a_pv()), [""; 0]);
    for (node, forged, words) in [
        ("b", record("live", "db", "db"), "it shows at /data on node a and at /data on node b"),
        ("b", record("x", "db", "x"), "its claim shop/db has PV live now"),
        ("a", record("x", "thief", "db/inside"), "collides with that of PV live"),
    ] {
        let mut world = world_with_a_pv();
        show(&mut world, node, "/data", vec![forged]);
        assert!(matches!(&lines(&world)[..], [only] if only.contains(words)), "{:?}", lines(&world));
    }
}

#[test]
fn orphans_that_want_one_claim_or_nest_are_all_left() {
    for (second, words) in [(record("y", "db", "y"), "2 orphans were made"), (record("y", "other", "x/y"), "collides")]
    {
        let mut world = world();
        show(&mut world, "a", "/data", vec![record("x", "db", "x"), second]);
        assert!(matches!(&lines(&world)[..], [x, y] if x.contains(words) && y.contains(words)), "{:?}", lines(&world));

        let scope = Scope { volumes: vec!["x".parse().unwrap()], ..Scope::default() };
        assert!(matches!(plan(&world, &scope).pop_first(), Some((_, Fix::Rebuild(_)))));
    }
}

#[test]
fn a_pv_that_was_applied_again_is_reserved_for_its_claim_unless_another_may_be_meant() {
    use holdfast_core::testing::cluster::{self, place, volume};
    let applied = |world: &mut World, name| {
        let spec = serde_json::json!({"persistentVolumeReclaimPolicy": "Retain", "claimRef": {"name": "db"}});
        volume(
            world,
            name,
            serde_json::json!({"metadata": {"uid": "new"}, "spec": spec, "status": {"phase": "Released"}}),
        );
    };
    let is_bound =
        |world: &World, scope: &Scope| matches!(plan(world, scope).pop_first(), Some((_, Fix::Bind(_, None))));
    let named = Scope { volumes: vec!["pvc-a".parse().unwrap()], ..Scope::default() };
    let mut world = cluster::world();
    applied(&mut world, "a");
    assert!(is_bound(&world, &Scope::default()));

    applied(&mut world, "b");
    assert!(lines(&world).iter().all(|line| line.contains("names claim shop/db too")), "{:?}", lines(&world));
    assert!(is_bound(&world, &named));

    show(&mut world, "a", "/data", Vec::new());
    let rebound = [("pvc-a".parse().unwrap(), "other/heir".to_owned())].into();
    world.apply(Change::Inventory(place(), Some(Inventory { rebound, ..world.inventories[&place()].clone() })));
    assert!(lines(&world)[0].contains("other/heir"), "{:?}", lines(&world));
    assert!(is_bound(&world, &named));
}
