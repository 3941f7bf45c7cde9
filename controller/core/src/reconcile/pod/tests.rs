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
    model::{Change, Node, Place, Report, SchedulingConstraints},
    reconcile::node_capacity::{Demand, Shortage, shortage},
    settings::Config,
    testing::cluster::{claim, class, key, merged, volume},
};

const GI: u64 = 1 << 30;
const FAST: &str = "pools: [{name: default, nodeSelector: {disk: fast}, paths: [/data], reserve: 0}]";

fn cluster(config: &str) -> Cache {
    let mut cache = Cache::default();
    cache.apply(Change::Config(Config::parse(config).unwrap()));
    class(&mut cache, json!({}));
    node(&mut cache, "a", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    bind(&mut cache, "data", "/data", "4Gi");
    cache
}

/// Each disk is a path, its file system, and what is free there. A node with none has just joined.
fn node(cache: &mut Cache, name: &str, labels: Value, disks: &[(&str, u64, u64)]) {
    let created = disks.is_empty().then(Timestamp::now);
    let object = json!({"metadata": {"name": name, "labels": {HOSTNAME: name}, "creationTimestamp": created.map(|it| it.to_string())}});
    let node = Node::digest(merged(object, json!({"metadata": {"labels": labels}})));
    cache.apply(Change::Node(name.parse().unwrap(), node));
    for &(path, file_system, free) in disks {
        let space = Some(Space { file_system, total: free, free, ..Space::default() });
        let report = Report { disk: Some(DiskId::from_bits(1)), space, ..Report::default() };
        cache.apply(Change::Report(
            Place { node: name.parse().unwrap(), path: path.parse().unwrap() },
            Some(Box::new(report)),
        ));
    }
}

fn bind(cache: &mut Cache, name: &str, path: &str, size: &str) {
    claim(cache, name, json!({"spec": {"volumeName": format!("pvc-{name}")}}));
    let annotations = json!({keys::FOLLOW_POD: "true", keys::FOLLOW_AFTER: "1s", keys::POOL_PATH: path});
    let spec = json!({"storageClassName": "holdfast", "capacity": {"storage": size}, "local": {"path": format!("{path}/{name}")}});
    volume(cache, name, json!({"metadata": {"annotations": annotations}, "spec": spec}));
}

fn pod(cache: &mut Cache, name: &str, claims: &[&str], fields: Value) {
    let volumes =
        Vec::from_iter(claims.iter().map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}})));
    let object = json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name},
        "spec": {"containers": [], "volumes": volumes},
        "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
    });
    cache.apply(Change::Pod(key(name), Pod::digest(merged(object, fields), "own")));
}

fn requiring(terms: Value) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json!({"spec": {"affinity": {"nodeAffinity": required}}})
}

fn host(operator: &str, name: &str) -> Value {
    json!({"matchExpressions": [{"key": HOSTNAME, "operator": operator, "values": [name]}]})
}

fn assistant(cache: &mut Cache, claims: &[&str], node_selector: Value) {
    let metadata = json!({"labels": {keys::APP_COMPONENT: "affinity-assistant"}});
    pod(
        cache,
        "assistant",
        claims,
        json!({"metadata": metadata, "spec": {"nodeName": "a", "nodeSelector": node_selector}}),
    );
}

fn plan(cache: &Cache) -> Plan {
    decide(cache, &cache.pods[&key("app")], Duration::from_secs(3600))
}

/// Sets the labels that are asked for, and makes the placeholder, on a node or on none.
fn place(cache: &mut Cache, on: Option<&str>) -> PodSpec {
    for _ in 0..2 {
        for write in plan(cache).writes {
            match write {
                Write::NameNode { node, value } => {
                    let mut named = cache.nodes[&node].clone();
                    named.labels.insert(NODE_NAME.to_owned(), value.unwrap());
                    cache.apply(Change::Node(node, Some(named)));
                }
                Write::StartPlaceholder(placeholder, spec) => {
                    let annotations = json!({keys::PLACEHOLDER: json!(placeholder).to_string()});
                    let metadata = json!({"namespace": "own", "name": "p", "annotations": annotations});
                    let object = json!({"metadata": metadata, "spec": {"containers": [], "nodeName": on}});
                    let pod = Pod::digest(merged(object, json!({})), "own").unwrap();
                    cache.apply(Change::Pod(pod.key.clone(), Some(pod)));
                    return *spec;
                }
                other => panic!("{other:?}"),
            }
        }
    }
    panic!("no placeholder: {:?}", plan(cache));
}

fn reached<'a>(cache: &'a Cache, spec: &PodSpec) -> Vec<&'a str> {
    let text = json!(spec.affinity.as_ref().unwrap().node_affinity).to_string();
    assert!(!text.contains(HOSTNAME) && !text.contains("matchFields"), "{text}");
    let needs = SchedulingConstraints::of(spec, None);
    cache.nodes.values().filter(|node| needs.obstacle(node).is_none()).map(|node| node.name.as_str()).collect()
}

#[test]
fn a_placeholder_reaches_only_a_new_node_of_the_pool_and_the_topology() {
    let by_field = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]});
    for term in [host("NotIn", "a"), by_field] {
        let mut cache = cluster(FAST);
        let zones = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["x"]}]}]);
        class(&mut cache, json!({"allowedTopologies": zones}));
        node(&mut cache, "a", json!({"disk": "fast", "zone": "x"}), &[("/data", 1, 100 * GI)]);
        node(&mut cache, "full", json!({"disk": "fast", "zone": "x"}), &[("/data", 1, GI)]);
        pod(&mut cache, "app", &["data"], requiring(json!([term])));
        let spec = place(&mut cache, None);
        assert!(reached(&cache, &spec).is_empty());

        node(&mut cache, "slow", json!({"zone": "x"}), &[]);
        node(&mut cache, "far", json!({"disk": "fast", "zone": "y"}), &[]);
        node(&mut cache, "new", json!({"disk": "fast", "zone": "x"}), &[]);
        assert_eq!(reached(&cache, &spec), ["new"]);
        assert!(plan(&cache).writes.is_empty(), "a node that has no agent yet changes nothing");
    }
}

#[test]
fn no_new_node_is_asked_for_if_none_could_do() {
    let small = FAST.replace("reserve: 0", "newNodeRoom: 1Gi");
    let slow = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["slow"]}]});
    for (config, term) in [(FAST, host("In", "b")), (FAST, slow), (FAST, json!({})), (&small, host("NotIn", "a"))] {
        let mut cache = cluster(config);
        pod(&mut cache, "app", &["data"], requiring(json!([term])));
        let spec = place(&mut cache, None);
        node(&mut cache, "fast", json!({"disk": "fast"}), &[]);
        node(&mut cache, "slow", json!({"disk": "slow"}), &[]);
        assert!(reached(&cache, &spec).is_empty() && json!(spec).to_string().contains("no_node"), "{term}");
    }
}

#[test]
fn a_node_that_the_pod_names_is_reached() {
    let mut cache = cluster(FAST);
    for name in ["b", "c"] {
        node(&mut cache, name, json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    }
    pod(&mut cache, "app", &["data"], requiring(json!([host("In", "b")])));
    let spec = place(&mut cache, None);
    assert_eq!(reached(&cache, &spec), ["b"]);
}

#[test]
fn a_new_node_that_would_not_do_is_not_followed_by_another_at_once() {
    let mut cache = cluster(FAST);
    pod(&mut cache, "app", &["data"], requiring(json!([host("NotIn", "a")])));
    place(&mut cache, Some("new"));
    node(&mut cache, "new", json!({"disk": "fast", keys::NO_NEW_VOLUMES: "true"}), &[]);
    assert!(plan(&cache).writes.is_empty() && plan(&cache).event.unwrap().message.contains("The new node new has"));
    node(&mut cache, "b", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    assert!(matches!(plan(&cache).writes[..], [Write::RemovePod { .. }]));
}

#[test]
fn room_is_counted_for_each_file_system() {
    let mut cache =
        cluster("pools: [{name: default, paths: [/data], reserve: 0}, {name: logs, paths: [/logs], reserve: 0}]");
    node(&mut cache, "a", json!({}), &[("/data", 1, 100 * GI), ("/logs", 2, 100 * GI)]);
    node(&mut cache, "apart", json!({}), &[("/data", 1, 5 * GI), ("/logs", 2, 4 * GI)]);
    node(&mut cache, "shared", json!({}), &[("/data", 1, 5 * GI), ("/logs", 1, 5 * GI)]);
    node(&mut cache, "shared-large", json!({}), &[("/data", 1, 7 * GI), ("/logs", 1, 7 * GI)]);
    node(&mut cache, "lopsided", json!({}), &[("/data", 1, 100 * GI), ("/logs", 2, 2 * GI)]);
    bind(&mut cache, "log", "/logs", "3Gi");
    pod(&mut cache, "app", &["data", "log"], requiring(json!([host("NotIn", "a")])));
    let spec = place(&mut cache, None);
    assert_eq!(reached(&cache, &spec), ["apart", "shared-large"]);
}

#[test]
fn a_shortage_is_laid_to_the_largest_volume_on_the_file_system_that_is_short() {
    let mut cache =
        cluster("pools: [{name: default, paths: [/data], reserve: 0}, {name: logs, paths: [/logs], reserve: 0}]");
    node(&mut cache, "a", json!({}), &[("/data", 1, 100 * GI), ("/logs", 2, 4 * GI)]);
    let pools: Vec<_> = cache.pools().collect();
    let demands = [(0, 50), (1, 2), (1, 3)];
    let demands = demands.map(|(pool, size)| Demand { pool: pools[pool], limit: Limit::None, bytes: size * GI });
    let short = |demands| shortage(&cache, &"a".parse().unwrap(), demands, Instant::now());
    assert_eq!((short(&demands[..2]), short(&demands)), (None, Some(Shortage { room: GI, largest: 2 })));
}

#[test]
fn an_assistant_goes_along_with_all_of_its_volumes_to_a_node_that_suits_it() {
    let mut cache = cluster(FAST);
    node(&mut cache, "b", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
    node(&mut cache, "c", json!({"disk": "fast", "role": "ci"}), &[("/data", 1, 100 * GI)]);
    bind(&mut cache, "cache", "/data", "1Gi");
    assistant(&mut cache, &["data", "cache"], json!({"role": "ci"}));
    let mut task = requiring(json!([host("NotIn", "a")]));
    let beside =
        json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {keys::APP_COMPONENT: "affinity-assistant"}}});
    task["spec"]["affinity"]["podAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": [beside]});
    pod(&mut cache, "app", &["data"], task);

    let spec = place(&mut cache, Some("c"));
    assert_eq!(reached(&cache, &spec), ["c"]);
    assert!(!json!(spec).to_string().contains("affinity-assistant"));
    let writes = plan(&cache).writes;
    let [Write::EvictPod { dry_run: true, .. }, Write::CreateMove(_, one), Write::CreateMove(_, other)] = &writes[..]
    else {
        panic!("{writes:?}")
    };
    assert!(one.evicts_holders() && other.evicts_holders() && one.together.len() == 2);
}

#[test]
fn nothing_is_evicted_unless_every_holder_is_selected() {
    let nobody = format!("{FAST}\nmoves: {{evictableHolders: []}}");
    for (config, blocker) in [(FAST, "reader"), (&nobody, "assistant")] {
        let mut cache = cluster(config);
        node(&mut cache, "b", json!({"disk": "fast"}), &[("/data", 1, 100 * GI)]);
        bind(&mut cache, "cache", "/data", "1Gi");
        assistant(&mut cache, &["data", "cache"], json!({}));
        pod(&mut cache, "reader", &["cache"], json!({"spec": {"nodeName": "a"}}));
        pod(&mut cache, "app", &["data"], requiring(json!([host("NotIn", "a")])));
        let plan = plan(&cache);
        assert!(plan.writes.is_empty() && plan.event.unwrap().message.contains(&format!("Pod {blocker} uses it")));
    }
}
