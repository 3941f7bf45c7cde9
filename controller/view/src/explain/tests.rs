use holdfast_core::{
    keys,
    model::{Cache, Change, MoveObject},
    testing::cluster::*,
};
use serde_json::{Value, json};

use super::*;

struct Given {
    cache: Cache,
    context: Context,
}

fn facts(mut cache: Cache) -> Given {
    add_room(&mut cache);
    let context = Context {
        own_namespace: "holdfast-system".to_owned(),
        edit_config: "kubectl -n holdfast-system edit configmap holdfast-config".to_owned(),
        has_leader: true,
        provisioners: [("ebs".to_owned(), "ebs.csi.aws.com".to_owned())].into(),
        ..Context::default()
    };
    Given { cache, context }
}

fn warned(cache: Cache, uid: &str, warning: &str) -> Given {
    let mut facts = facts(cache);
    facts.context.warnings.insert(uid.to_owned(), warning.to_owned());
    facts
}

fn text(Given { cache, context }: &Given) -> String {
    let findings = diagnose(&Facts { cache, context }, &cache.claims[&key("db")]);
    findings.iter().map(|it| format!("{}\n{}\n", it.cause, it.commands.join("\n"))).collect()
}

#[track_caller]
fn assert_says(facts: &Given, words: &[&str]) {
    let text = text(facts);
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}

fn pending(class_fields: Value, claim_fields: Value) -> Cache {
    let mut cache = cache();
    class(&mut cache, class_fields);
    claim(&mut cache, "db", claim_fields);
    cache
}

fn bound() -> Cache {
    let mut cache = cache();
    bind(&mut cache, "db", "1Gi");
    cache
}

fn on_node(name: &str) -> Value {
    json!({"metadata": {"annotations": {keys::SELECTED_NODE: name}}})
}

fn unschedulable() -> Value {
    json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}})
}

#[test]
fn each_flaw_of_a_claim_is_named_with_its_fix() {
    let sized = |size| json!({"resources": {"requests": {"storage": size}}});
    for (spec, words) in [
        (json!({"storageClassName": "holdfats"}), ["no StorageClass \"holdfats\"", "= \"holdfast\""]),
        (json!({"storageClassName": "ebs"}), ["ebs.csi.aws.com", "describe pvc db -n shop"]),
        (json!({"storageClassName": ""}), ["is empty", "replace --force"]),
        (json!({"accessModes": ["ReadWriteMany"]}), ["cannot be ReadWriteMany", "[\"ReadWriteOnce\"]"]),
        (json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "x"}}), ["cannot be cloned", "get pvc x"]),
        (sized("41Gi"), ["room for 40Gi", "holdfast disks"]),
        (sized("40Gi"), ["No pod uses it yet", "annotate pvc db"]),
    ] {
        assert_says(&facts(pending(json!({}), json!({"spec": spec}))), &words);
    }
}

#[test]
fn a_flaw_of_the_class_is_named_before_there_is_a_pod() {
    for (class, words) in [
        (json!({"parameters": {"volumeTyp": "local"}}), ["volumeTyp", "replace --force -f holdfast.yaml"]),
        (json!({"parameters": {"pool": "fast"}}), ["one of: default", "edit configmap holdfast-config"]),
        (json!({"volumeBindingMode": "Immediate"}), ["Immediate", ".volumeBindingMode ="]),
    ] {
        assert_says(&facts(pending(class, json!({}))), &words);
    }
}

#[test]
fn a_claim_with_no_class_at_all_can_be_patched() {
    let mut facts = facts(pending(json!({}), json!({"spec": {"storageClassName": null}})));
    facts.context.classless.insert(key("db"));
    assert_says(&facts, &[r#"patch pvc db -n shop -p '{"spec":{"storageClassName":"holdfast"}}'"#]);
}

#[test]
fn a_selected_node_may_be_at_work_or_gone_or_lack_its_agent() {
    let mut cache = pending(json!({}), on_node("a"));
    survey(&mut cache, |it| it.current = false);
    assert_says(&facts(cache), &["Waiting for the agent on node a", "spec.nodeName=a"]);
    assert_says(&facts(pending(json!({}), on_node("a"))), &["being made on node a"]);
    assert_says(&facts(pending(json!({}), on_node("b; reboot"))), &["Node \"b; reboot\" is gone"]);
}

#[test]
fn a_stopped_controller_is_the_reason() {
    let mut facts = facts(pending(json!({}), on_node("a")));
    facts.context.has_leader = false;
    assert_says(&facts, &["controller is not running", "component=controller"]);
}

#[test]
fn nothing_waits_while_the_pod_runs() {
    let mut cache = bound();
    pod(&mut cache, "db", json!({"spec": {"nodeName": "a"}, "status": {"phase": "Running"}}));
    assert_eq!(text(&facts(cache)), "");
}

#[test]
fn a_cordon_suggests_a_move_and_a_dead_node_does_not() {
    let mut cache = bound();
    pod(&mut cache, "db", unschedulable());
    node(&mut cache, json!({"spec": {"unschedulable": true}}));
    let mut facts = facts(cache);
    assert_says(&facts, &["is cordoned", "\nkubectl holdfast move db -n shop", "kubectl uncordon a"]);
    node(&mut facts.cache, json!({"spec": {"unschedulable": true}, "status": {"conditions": []}}));
    assert_says(&facts, &["not Ready"]);
    assert!(!text(&facts).contains("\nkubectl holdfast move"));
    facts.cache.apply(Change::Node(place().node, None));
    assert_says(&facts, &["gone from the cluster"]);
}

#[test]
fn the_kubelet_is_blamed_only_for_a_path_that_the_agent_sees() {
    for warning in ["path \"/data/db\" does not exist", "hostPath type check failed: /data/db is not a directory"] {
        let mut cache = bound();
        pod(&mut cache, "db", json!({"spec": {"nodeName": "a"}}));
        let mut facts = warned(cache, "app", warning);
        assert_says(&facts, &["kubelet runs in a container that lacks /data"]);
        survey(&mut facts.cache, |it| it.disk_id = None);
        assert_says(&facts, &["is not mounted", warning]);
        assert!(!text(&facts).contains("in a container"));
    }
}

#[test]
fn a_move_explains_even_a_missing_pv() {
    let mut facts = facts(pending(json!({}), json!({"spec": {"volumeName": "pvc-db"}})));
    assert_says(&facts, &["does not exist", "holdfast repair"]);
    let mut with_status = |status| {
        let object = json!({"metadata": {"name": "m"}, "spec": {"claim": key("db")}, "status": status});
        let it = serde_json::from_value::<MoveObject>(object).unwrap().digest().unwrap();
        facts.cache.apply(Change::Move(it.name.clone(), Some(Box::new(it))));
        text(&facts)
    };
    let end = |node| json!({"node": node, "poolPath": "/data", "diskId": "0".repeat(32), "mountPoint": "/", "directory": "db"});
    let switch = json!({"old": {"uid": "1", "resourceVersion": "1"}, "successor": "{}"});
    let whole = json!({
        "phase": "Switching", "volume": "pvc-db", "source": end("a"), "to": "b", "target": end("b"), "switch": switch,
    });
    assert_eq!(with_status(whole), "VolumeMove m to node b is Switching.\nkubectl get volumemove m --watch\n");
    let damaged = with_status(json!({"phase": "Switching"}));
    assert!(damaged.contains("is Unreadable") && !damaged.contains("to cancel it"), "{damaged}");
}

#[test]
fn a_warning_that_the_rules_no_longer_bear_out_is_not_repeated() {
    let says = |claim_fields, has_pod, warning: &str| {
        let mut cache = pending(json!({}), claim_fields);
        if has_pod {
            pod(&mut cache, "db", json!({}));
        }
        text(&warned(cache, "db", warning)).contains(warning)
    };
    let handed_back = "Node \"a\" cannot take the volume: no room. The claim is handed back to the scheduler";
    for passed in ["No node can take 1Gi of class holdfast", "Waiting for the agent on node a"] {
        assert!(!says(json!({}), true, passed) && !says(on_node("a"), true, passed), "{passed}");
    }
    assert!(says(json!({}), true, handed_back));
    assert!(!says(json!({}), false, handed_back) && !says(on_node("a"), true, handed_back));
    assert!(says(on_node("a"), true, "Cannot make the volume on node a: I/O error"));
    assert!(!says(on_node("a"), true, "Cannot make the volume on node b: I/O error"));
}

#[test]
fn a_tenant_hears_the_same_of_another_namespaces_pv_as_of_none() {
    let mut facts = facts(pending(json!({}), json!({"spec": {"volumeName": "pvc-other"}})));
    facts.context.is_tenant = true;
    let of_none = text(&facts);
    volume(&mut facts.cache, "other", json!({"spec": {"claimRef": {"namespace": "secret"}}}));
    assert_eq!(text(&facts), of_none);
    facts.context.is_tenant = false;
    assert_says(&facts, &["reserved for claim secret/other"]);
}
