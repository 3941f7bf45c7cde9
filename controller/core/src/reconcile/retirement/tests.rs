//! Which moves are made for node `a`, and which of them may evict.

use serde_json::{Value, json};

use super::*;
use crate::{
    keys::KARPENTER_TAINT,
    model::{Change, MoveObject, Pod},
    testing::{
        cluster::{cache, claim, key, merged, node, trash, volume},
        fixtures::read,
    },
};

const NOW: i64 = 1_800_000_000;

fn retiring(claims: &[&str]) -> Cache {
    let mut cache = cache();
    node(&mut cache, json!({"metadata": {"labels": {RETIRE: "true"}}}));
    claims.iter().for_each(|name| bind(&mut cache, name, "move"));
    cache
}

fn bind(cache: &mut Cache, name: &str, policy: &str) {
    claim(cache, name, json!({"spec": {"volumeName": format!("pvc-{name}")}}));
    volume(cache, name, json!({"metadata": {"annotations": {ON_NODE_RETIRE: policy}}}));
}

/// A Ready pod on `a`, or one that waits for a node.
fn replica(cache: &mut Cache, name: &str, workload: &str, claims: &[&str], is_up: bool) {
    let volumes = claims.iter().map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}));
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": workload, "uid": workload, "controller": true});
    let object = json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name, "ownerReferences": [owner]},
        "spec": {"containers": [], "volumes": Vec::from_iter(volumes), "nodeName": is_up.then_some("a")},
        "status": {"conditions": [{"type": "Ready", "status": if is_up { "True" } else { "False" }}]},
    });
    cache.apply(Change::Pod(key(name), Pod::digest(merged(object, json!({})), "own")));
}

/// A move for retirement that was made `age` seconds ago.
fn moving(cache: &mut Cache, claim: &str, age: i64, status: Value) {
    let mut object = read::<Value>("move-copying");
    let created = k8s_openapi::jiff::Timestamp::from_second(NOW - age).unwrap();
    object["metadata"] =
        json!({"name": claim, "uid": object["metadata"]["uid"], "creationTimestamp": created.to_string()});
    object["spec"] = json!({"claim": {"namespace": "shop", "name": claim}, "evict": true, "retires": "a"});
    let it = merged::<MoveObject>(object, json!({"status": status})).digest().unwrap();
    assert_ne!(it.status.phase, MovePhase::Unreadable, "{}", it.status.reason);
    cache.apply(Change::Move(it.name.clone(), Some(it.into())));
}

fn ordered(cache: &Cache) -> Vec<String> {
    let claim = |write| match write {
        Write::CreateMove(_, spec) if spec.evict && spec.to.is_none() => spec.claim.name.to_string(),
        other => panic!("{other:?}"),
    };
    plan(cache, NOW).orders.into_iter().map(claim).collect()
}

#[test]
fn two_leave_at_once_unless_the_removal_of_their_node_has_begun() {
    let mut cache = retiring(&["one", "three", "two"]);
    assert_eq!(ordered(&cache), ["one", "three"]);
    moving(&mut cache, "one", 0, json!({}));
    moving(&mut cache, "three", 0, json!({}));
    assert!(ordered(&cache).is_empty());
    node(&mut cache, json!({"spec": {"taints": [{"key": KARPENTER_TAINT, "effect": "NoSchedule"}]}}));
    assert_eq!(ordered(&cache), ["two"]);
    node(&mut cache, json!({}));
    assert!(ordered(&cache).is_empty() && plan(&cache, NOW).events.is_empty());
}

#[test]
fn a_move_that_is_stuck_leaves_its_turn_to_another_and_a_long_copy_does_not() {
    for (status, is_stuck) in [
        (json!({"phase": "Waiting", "volume": null, "source": null}), true),
        (json!({"phase": "PreCopying", "rounds": {"steady": true}}), true),
        (json!({"phase": "PreCopying", "rounds": {"steady": false}}), false),
        (json!({"phase": "Copying"}), false),
    ] {
        let mut cache = retiring(&["one", "three", "two"]);
        moving(&mut cache, "one", 0, json!({}));
        moving(&mut cache, "two", TURN - 1, status.clone());
        assert!(ordered(&cache).is_empty(), "{status}");
        moving(&mut cache, "two", TURN, status.clone());
        assert_eq!(ordered(&cache).len(), usize::from(is_stuck), "{status}");
    }
}

#[test]
fn the_claims_of_a_pod_leave_together_or_not_at_all() {
    let mut cache = retiring(&["data", "log"]);
    replica(&mut cache, "app", "app", &["data", "log"], true);
    assert_eq!(ordered(&cache), ["data", "log"]);
    bind(&mut cache, "log", "stay");
    let Plan { orders, events } = plan(&cache, NOW);
    assert!(orders.is_empty() && format!("{events:?}").contains("Claim shop/log stays"), "{events:?}");
}

#[test]
fn a_replica_waits_for_one_that_is_down_whoever_has_stopped_it() {
    let mut cache = retiring(&["one", "two"]);
    replica(&mut cache, "db-0", "db", &["one"], true);
    replica(&mut cache, "db-1", "db", &["two"], true);
    assert_eq!(ordered(&cache), ["one"]);

    replica(&mut cache, "db-0", "db", &["one"], false);
    bind(&mut cache, "one", "stay");
    for status in [json!({"phase": "Waiting", "volume": null}), json!({}), json!({"phase": "Succeeded"})] {
        moving(&mut cache, "one", 0, status.clone());
        assert!(!ordered(&cache).contains(&"two".to_owned()), "{status}");
    }
    replica(&mut cache, "db-0", "db", &["one"], true);
    assert!(ordered(&cache).contains(&"two".to_owned()));
}

#[test]
fn a_pod_that_a_drain_has_ended_is_remembered_until_the_next_is_there() {
    let mut cache = retiring(&["data"]);
    let former = |cache: &Cache| cache.former_user(&key("data")).map(|pod| pod.uid.clone());
    replica(&mut cache, "first", "db", &["data"], true);
    cache.apply(Change::Pod(key("first"), None));
    assert_eq!(former(&cache).as_deref(), Some("first"));
    replica(&mut cache, "second", "db", &["data"], true);
    assert_eq!(former(&cache), None);
    node(&mut cache, json!({}));
    cache.apply(Change::Pod(key("second"), None));
    assert_eq!(former(&cache), None);
}

#[test]
fn two_replicas_on_one_volume_are_not_evicted() {
    let mut cache = retiring(&["data"]);
    let objection =
        |cache: &Cache| volume_move::objection_to_evicting(cache, &cache.pods[&key("web-1")], &[key("data")]);
    replica(&mut cache, "web-1", "web", &["data"], true);
    replica(&mut cache, "backup", "backup", &["data"], true);
    assert_eq!(objection(&cache), None);
    replica(&mut cache, "web-2", "web", &["data"], true);
    assert!(objection(&cache).unwrap().contains("another replica"));
}

#[test]
fn of_the_old_copies_in_the_trash_only_a_moves_lets_the_node_go() {
    let for_ever = 500 + crate::settings::ENDLESS.as_secs();
    for (what, fields, reason) in [
        ("a move's", json!({}), Reason::NodeRetired),
        ("an old primary or a standby", json!({"until": for_ever}), Reason::RetirementBlocked),
        ("what a rollback has replaced", json!({"claimCreated": 1}), Reason::RetirementBlocked),
    ] {
        let mut cache = retiring(&[]);
        trash(&mut cache, merged(json!({"protectsNode": true, "record": {"oldCopy": true}}), fields));
        assert_eq!(Vec::from_iter(plan(&cache, NOW).events.iter().map(|it| it.reason)), [reason], "{what}");
    }
}
