//! What is done for pod `app`, whose claim `data` is on node `a`.

use holdfast_types::{
    DiskId,
    rpc::{Limit, Space},
};
use k8s_openapi::{api::core::v1::PodSpec, jiff::Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::{
    keys::{self, HOSTNAME, NODE_NAME},
    model::{Change, Needs, Node, Place, Report},
    reconcile::offer::{Demand, Shortage, shortage},
    settings::Config,
    testing::cluster::{claim, class, key, merged, volume},
};

const GI: u64 = 1 << 30;
const FAST: &str = "pools: [{name: default, nodeSelector: {disk: fast}, paths: [/data], reserve: 0}]";

fn cluster(config: &str) -> World {
    let mut world = World::default();
    world.apply(Change::Config(Config::parse(config).unwrap()));
    class(&mut world, json!({}));
    node(&mut world, "a", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    bind(&mut world, "data", "/data", "4Gi");
    world
}

/// Each disk is a path, its file system, and what is free there. A node with none has just joined.
fn node(world: &mut World, name: &str, labels: Value, disks: &[(&str, u64, u64)]) {
    let created = disks.is_empty().then(Timestamp::now);
    let object = json!({"metadata": {"name": name, "labels": {HOSTNAME: name}, "creationTimestamp": created.map(|it| it.to_string())}});
    let node = Node::digest(merged(object, json!({"metadata": {"labels": labels}})));
    world.apply(Change::Node(name.parse().unwrap(), node));
    for &(path, file_system, free) in disks {
        let space = Some(Space { file_system, total: free, free, ..Space::default() });
        let report = Report { disk: Some(DiskId::from_bits(1)), space, ..Report::default() };
        world.apply(Change::Report(Place { node: name.parse().unwrap(), path: path.parse().unwrap() }, Some(report)));
    }
}

fn bind(world: &mut World, name: &str, path: &str, size: &str) {
    claim(world, name, json!({"spec": {"volumeName": format!("pvc-{name}")}}));
    let annotations = json!({keys::FOLLOW_POD: "true", keys::FOLLOW_AFTER: "1s", keys::POOL_PATH: path});
    let spec = json!({"storageClassName": "holdfast", "capacity": {"storage": size}, "local": {"path": format!("{path}/{name}")}});
    volume(world, name, json!({"metadata": {"annotations": annotations}, "spec": spec}));
}

fn pod(world: &mut World, name: &str, claims: &[&str], fields: Value) {
    let volumes =
        Vec::from_iter(claims.iter().map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}})));
    let object = json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name},
        "spec": {"containers": [], "volumes": volumes},
        "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
    });
    world.apply(Change::Pod(key(name), Pod::digest(merged(object, fields), "own")));
}

fn requiring(terms: Value) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json!({"spec": {"affinity": {"nodeAffinity": required}}})
}

fn host(operator: &str, name: &str) -> Value {
    json!({"matchExpressions": [{"key": HOSTNAME, "operator": operator, "values": [name]}]})
}

fn assistant(world: &mut World, claims: &[&str], node_selector: Value) {
    let metadata = json!({"labels": {keys::APP_COMPONENT: "affinity-assistant"}});
    pod(
        world,
        "assistant",
        claims,
        json!({"metadata": metadata, "spec": {"nodeName": "a", "nodeSelector": node_selector}}),
    );
}

fn plan(world: &World) -> Plan {
    decide(world, &world.pods[&key("app")], Duration::from_secs(3600))
}

/// Sets the labels that are asked for, and makes the placeholder, on a node or on none.
fn place(world: &mut World, on: Option<&str>) -> PodSpec {
    for _ in 0..2 {
        for write in plan(world).writes {
            match write {
                Write::NameNode { node, value } => {
                    let mut named = world.nodes[&node].clone();
                    named.labels.insert(NODE_NAME.to_owned(), value.unwrap());
                    world.apply(Change::Node(node, Some(named)));
                }
                Write::StartPlaceholder(placeholder, spec) => {
                    let annotations = json!({keys::PLACEHOLDER: json!(placeholder).to_string()});
                    let metadata = json!({"namespace": "own", "name": "p", "annotations": annotations});
                    let object = json!({"metadata": metadata, "spec": {"containers": [], "nodeName": on}});
                    let pod = Pod::digest(merged(object, json!({})), "own").unwrap();
                    world.apply(Change::Pod(pod.key.clone(), Some(pod)));
                    return *spec;
                }
                other => panic!("{other:?}"),
            }
        }
    }
    panic!("no placeholder: {:?}", plan(world));
}

fn reached<'a>(world: &'a World, spec: &PodSpec) -> Vec<&'a str> {
    let text = json!(spec.affinity.as_ref().unwrap().node_affinity).to_string();
    assert!(!text.contains(HOSTNAME) && !text.contains("matchFields"), "{text}");
    let needs = Needs::of(spec, None);
    world.nodes.values().filter(|node| needs.obstacle(node).is_none()).map(|node| node.name.as_str()).collect()
}

#[test]
fn a_placeholder_reaches_only_a_new_node_of_the_pool_and_the_topology() {
    let by_field = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]});
    for term in [host("NotIn", "a"), by_field] {
        let mut world = cluster(FAST);
        let zones = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["x"]}]}]);
        class(&mut world, json!({"allowedTopologies": zones}));
        node(&mut world, "a", json!({"disk": "fast", "zone": "x"}), &[("/data", 1, 100 * GI)]);
        node(&mut world, "full", json!({"disk": "fast", "zone": "x"}), &[("/data", 1, GI)]);
        pod(&mut world, "app", &["data"], requiring(json!([term])));
        let spec = place(&mut world, None);
        assert!(reached(&world, &spec).is_empty());

        node(&mut world, "slow", json!({"zone": "x"}), &[]);
        node(&mut world, "far", json!({"disk": "fast", "zone": "y"}), &[]);
        node(&mut world, "new", json!({"disk": "fast", "zone": "x"}), &[]);
        assert_eq!(reached(&world, &spec), ["new"]);
        assert!(plan(&world).writes.is_empty(), "a node that has no agent yet changes nothing");
    }
}

#[test]
fn no_new_node_is_asked_for_if_none_could_do() {
    let small = FAST.replace("reserve: 0", "newNodeRoom: 1Gi");
    let slow = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["slow"]}]});
    for (config, term) in [(FAST, host("In", "b")), (FAST, slow), (FAST, json!({})), (&small, host("NotIn", "a"))] {
        let mut world = cluster(config);
        pod(&mut world, "app", &["data"], requiring(json!([term])));
        let spec = place(&mut world, None);
        node(&mut world, "fast", json!({"disk": "fast"}), &[]);
        node(&mut world, "slow", json!({"disk": "slow"}), &[]);
        assert!(reached(&world, &spec).is_empty() && json!(spec).to_string().contains("no_node"), "{term}");
    }
}

#[test]
fn a_node_that_the_pod_names_is_reached() {
    let mut world = cluster(FAST);
    for name in ["b", "c"] {
        node(&mut world, name, json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    }
    pod(&mut world, "app", &["data"], requiring(json!([host("In", "b")])));
    let spec = place(&mut world, None);
    assert_eq!(reached(&world, &spec), ["b"]);
}

#[test]
fn a_new_node_that_would_not_do_is_not_followed_by_another_at_once() {
    let mut world = cluster(FAST);
    pod(&mut world, "app", &["data"], requiring(json!([host("NotIn", "a")])));
    place(&mut world, Some("new"));
    node(&mut world, "new", json!({"disk": "fast", keys::NO_NEW_VOLUMES: "true"}), &[]);
    assert!(plan(&world).writes.is_empty() && plan(&world).notice.unwrap().message.contains("The new node new has"));
    node(&mut world, "b", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    assert!(matches!(plan(&world).writes[..], [Write::RemovePod { .. }]));
}

#[test]
fn room_is_counted_for_each_file_system() {
    let mut world =
        cluster("pools: [{name: default, paths: [/data], reserve: 0}, {name: logs, paths: [/logs], reserve: 0}]");
    node(&mut world, "a", json!({}), &[("/data", 1, 100 * GI), ("/logs", 2, 100 * GI)]);
    node(&mut world, "apart", json!({}), &[("/data", 1, 5 * GI), ("/logs", 2, 4 * GI)]);
    node(&mut world, "shared", json!({}), &[("/data", 1, 5 * GI), ("/logs", 1, 5 * GI)]);
    node(&mut world, "shared-large", json!({}), &[("/data", 1, 7 * GI), ("/logs", 1, 7 * GI)]);
    node(&mut world, "lopsided", json!({}), &[("/data", 1, 100 * GI), ("/logs", 2, 2 * GI)]);
    bind(&mut world, "log", "/logs", "3Gi");
    pod(&mut world, "app", &["data", "log"], requiring(json!([host("NotIn", "a")])));
    let spec = place(&mut world, None);
    assert_eq!(reached(&world, &spec), ["apart", "shared-large"]);
}

#[test]
fn a_shortage_is_laid_to_the_largest_volume_on_the_file_system_that_is_short() {
    let mut world =
        cluster("pools: [{name: default, paths: [/data], reserve: 0}, {name: logs, paths: [/logs], reserve: 0}]");
    node(&mut world, "a", json!({}), &[("/data", 1, 100 * GI), ("/logs", 2, 4 * GI)]);
    let pools: Vec<_> = world.pools().collect();
    let demands = [(0, 50), (1, 2), (1, 3)];
    let demands = demands.map(|(pool, size)| Demand { pool: pools[pool], limit: Limit::None, bytes: size * GI });
    let short = |demands| shortage(&world, &"a".parse().unwrap(), demands, Instant::now());
    assert_eq!((short(&demands[..2]), short(&demands)), (None, Some(Shortage { room: GI, largest: 2 })));
}

#[test]
fn an_assistant_goes_along_with_all_of_its_volumes_to_a_node_that_suits_it() {
    let mut world = cluster(FAST);
    node(&mut world, "b", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    node(&mut world, "c", json!({"disk": "fast", "role": "ci"}), &[("/data", 1, 100 * GI)]);
    bind(&mut world, "cache", "/data", "1Gi");
    assistant(&mut world, &["data", "cache"], json!({"role": "ci"}));
    let mut task = requiring(json!([host("NotIn", "a")]));
    let beside =
        json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {keys::APP_COMPONENT: "affinity-assistant"}}});
    task["spec"]["affinity"]["podAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": [beside]});
    pod(&mut world, "app", &["data"], task);

    let spec = place(&mut world, Some("c"));
    assert_eq!(reached(&world, &spec), ["c"]);
    assert!(!json!(spec).to_string().contains("affinity-assistant"));
    let writes = plan(&world).writes;
    let [Write::EvictPod { dry_run: true, .. }, Write::CreateMove(_, one), Write::CreateMove(_, other)] = &writes[..]
    else {
        panic!("{writes:?}")
    };
    assert!(one.evicts() && other.evicts() && one.together.len() == 2);
}

#[test]
fn nothing_is_evicted_unless_every_holder_is_selected() {
    let nobody = format!("{FAST}\nmoves: {{evictableHolders: []}}");
    for (config, blocker) in [(FAST, "reader"), (&nobody, "assistant")] {
        let mut world = cluster(config);
        node(&mut world, "b", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
        bind(&mut world, "cache", "/data", "1Gi");
        assistant(&mut world, &["data", "cache"], json!({}));
        pod(&mut world, "reader", &["cache"], json!({"spec": {"nodeName": "a"}}));
        pod(&mut world, "app", &["data"], requiring(json!([host("NotIn", "a")])));
        let plan = plan(&world);
        assert!(plan.writes.is_empty() && plan.notice.unwrap().message.contains(&format!("Pod {blocker} uses it")));
    }
}
