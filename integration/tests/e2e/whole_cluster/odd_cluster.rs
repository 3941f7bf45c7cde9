//! Objects that are hard to read, and kinds that are not there at all.

use anyhow::{Context, Result};
use holdfast_integration::lab::{kubectl, lab};
use holdfast_integration::product::{self, Component, NAMESPACE};
use holdfast_integration::{Events, NODES, SHARED_NODE, Test, Undo, plugin, wait_for, wait_until};
use serde_json::{Value, json};

use crate::volume_with_data;

/// The last second of 9999, and times that are in the years 10000 and -1 in UTC.
const TIMES: [&str; 3] = ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:00", "0000-01-01T00:00:00+23:00"];

/// By kubectl, since the harness's types cannot hold these.
fn create(object: &Value) -> Result<()> {
    lab(&["run", "sh", "-c", r#"printf %s "$0" | kubectl create -f -"#, &object.to_string()]).map(drop)
}

fn patch(namespace: &str, object: &[&str], patch: &Value) -> Result<String> {
    let flags = ["-n", namespace, "-o=json", "--show-managed-fields", "-p", &patch.to_string()];
    kubectl(&[&["patch"], object, &flags[..]].concat())
}

fn leaders_events() -> Result<Events> {
    let address = product::leader()?.address;
    let leads = |ip: &String| address.starts_with(&format!("{ip}:"));
    let pods = Component::Controller.ready_pods()?;
    let pod = pods.iter().find(|pod| pod.status.as_ref().and_then(|it| it.pod_ip.as_ref()).is_some_and(leads));
    Ok(Events::of(pod.context("no controller leads")?))
}

#[test]
fn no_object_stops_a_watch_and_none_is_taken_for_absent() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, namespace) = (t.pool().create()?, t.namespace());
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        let pod = t.pod("holder").mount(&claim).run_and_stay("true")?;
        let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
        for (index, time) in TIMES.iter().enumerate() {
            let fields = json!([{"manager": "odd", "operation": "Update", "fieldsType": "FieldsV1", "fieldsV1": deep}]);
            let metadata = json!({"labels": {"app": "odd"}, "creationTimestamp": time, "managedFields": fields});
            let name = json!({"namespace": namespace, "name": format!("odd-{index}")});
            create(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": name, "spec": {
                "replicas": 0,
                "selector": {"matchLabels": {"app": "odd"}},
                "template": {"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}},
            }}))?;
            create(&json!({"apiVersion": "v1", "kind": "Event", "metadata": name, "lastTimestamp": time,
                "involvedObject": {"namespace": namespace}}))?;
        }
        let condition =
            json!({"status": {"conditions": [{"type": "Odd", "status": "True", "lastProbeTime": TIMES[0]}]}});
        for object in ["pod/holder", "pvc/data"] {
            assert!(patch(namespace, &[object, "--subresource=status"], &condition)?.contains(TIMES[0]));
        }
        let entry = |version| {
            json!({"manager": "odd", "operation": "Update", "apiVersion": version, "time": TIMES[0],
                "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:odd": {}}}}})
        };
        for (object, version) in [
            (format!("pv/{}", volume.name), "v1"),
            (format!("node/{SHARED_NODE}"), "v1"),
            ("configmap/holdfast-config".to_owned(), "v1"),
            ("lease/holdfast-controller".to_owned(), "coordination.k8s.io/v1"),
            ("leader/holdfast-controller".to_owned(), "holdfast.storage/v1alpha1"),
        ] {
            let set = move |entry: Value| {
                patch(NAMESPACE, &[&object, "--type=merge"], &json!({"metadata": {"managedFields": [entry]}}))
            };
            let reset = set.clone();
            t.restore_later(move || reset(json!({})).map(drop));
            assert!(set(entry(version))?.contains(TIMES[0]));
        }
        let moving = t.start_move(&claim, NODES[1])?;
        moving.wait("PreCopying", &["holder", "evicts no pods"])?;
        let name = format!("volumemove/{}", kube::ResourceExt::name_any(&moving));
        patch(namespace, &[&name, "--type=merge", "--subresource=status"], &json!({"status": {"odd": deep}}))?;

        product::restart_controllers()?;
        t.claim("new", &t.class().pool(&pool).create()?).provision(SHARED_NODE)?;
        assert!(plugin::run(&["explain", "data", "-n", namespace])?.contains("holder"));
        plugin::run_under(&[], &["drain", SHARED_NODE.0, "--dry-run"]).map(|run| {
            assert!(run.text.contains(&format!("pod {namespace}/holder uses it")), "{}", run.text);
        })?;
        assert_eq!(moving.now()?["phase"], "PreCopying");

        pod.delete()?;
        moving.wait("Succeeded", &[])?;
        assert_eq!(claim.volume()?.read("file")?, "precious");
        moving.cancel()
    })
}

fn remove_crd(t: &Test, plural: &str) -> Result<Undo> {
    let name = format!("{plural}.holdfast.storage");
    let mut crd: Value = serde_json::from_str(&kubectl(&["get", "crd", &name, "-o=json"])?)?;
    crd["metadata"] =
        json!({"name": name, "labels": crd["metadata"]["labels"], "annotations": crd["metadata"]["annotations"]});
    let undo = t.restore_later(move || create(&crd));
    kubectl(&["delete", "crd", &name])?;
    Ok(undo)
}

#[test]
fn claims_are_served_without_the_crds_which_are_reported_and_may_return() -> Result<()> {
    Test::exclusive(|t| {
        let class = t.class().pool(&t.pool().create()?).parameter("cleanup", "agent").create()?;
        let (events, kinds) = (leaders_events()?, ["volumemoves", "disks", "surveys", "diskrequests"]);
        let removed = kinds.iter().map(|plural| remove_crd(t, plural)).collect::<Result<Vec<_>>>()?;
        let leaders = remove_crd(t, "leaders")?;
        for plural in ["leaders", "volumemoves"] {
            events.warning("CrdMissing", &[&format!("{plural}.holdfast.storage")])?;
        }
        let (early, _) = t.claim("early", &class).provision(SHARED_NODE)?;
        leaders.undo()?;
        events.normal("WatchRestored", &["leaders"])?;

        product::restart_controllers()?;
        let (events, (claim, _)) = (leaders_events()?, t.claim("data", &class).provision(SHARED_NODE)?);
        early.delete_and_wait_erased()?;
        let doctor = plugin::refusal(&["doctor", "--dry-run"])?;
        for plural in kinds {
            let words = format!("The CRD {plural}.holdfast.storage is missing");
            events.warning("CrdMissing", &[&words])?;
            assert!(doctor.contains(&format!("FAIL  {words}")) && doctor.contains(" leads"), "{doctor}");
        }
        let refusal = plugin::refusal(&["move", "data", "-n", t.namespace()])?;
        assert!(refusal.lines().any(|it| it.contains("cannot create") && it.contains("is missing")), "{refusal}");
        assert!(plugin::run(&["trash", "-A"])?.contains("disks.holdfast.storage is missing"));

        removed.iter().try_for_each(Undo::undo)?;
        kinds.iter().try_for_each(|plural| events.normal("WatchRestored", &[plural]).map(drop))?;
        t.start_move(&claim, NODES[1])?.wait("Succeeded", &[])?;
        wait_until(
            "there are figures again",
            || Ok(plugin::run(&["volumes", "-n", t.namespace()])?.contains("Healthy")),
        )
    })
}

#[test]
fn uninstall_names_the_seal_that_a_deleted_move_has_left_on_a_node_that_is_away() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, [target, source, _]) = (t.pool().create()?, NODES);
        t.bound_moves(json!({"bandwidth": "256Ki"}))?;
        let (claim, volume) = volume_with_data(t, &pool, source)?;
        source.sh(&format!("head -c 32M /dev/urandom >{}/large", volume.path))?;
        let moving = t.start_move(&claim, target)?;
        moving.wait_progress()?;
        let (agent, _) = t.stop_agent(source)?;
        moving.cancel()?;

        let refusal = wait_for("the seal alone to be in the way", || {
            Ok(Some(plugin::refusal(&["uninstall", "--dry-run"])?).filter(|it| !it.contains("A copy of")))
        })?;
        let words = format!("PV {} of claim {}/data is still sealed at {}", volume.name, t.namespace(), pool.path);
        assert!(refusal.contains(&words), "{refusal}");

        agent.undo()?;
        wait_until("nothing is in the way", || Ok(plugin::run_under(&[], &["uninstall", "--dry-run"])?.succeeded))?;
        assert_eq!(volume.read("file")?, "precious");
        Ok(())
    })
}
