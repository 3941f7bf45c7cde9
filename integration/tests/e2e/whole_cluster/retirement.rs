//! `onNodeRetire: move`.

use anyhow::{Result, ensure};
use holdfast_integration::lab::{kubectl, lab};
use holdfast_integration::{Claim, Events, HOSTNAME, NODES, Node, Test, node_of, product, wait_for, wait_until};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::moves::in_use::wait_untainted;

const RETIRE: &str = "holdfast.storage/retire";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const DELAY: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/holdfast";

#[test]
fn three_replicas_leave_their_three_nodes_one_at_a_time_with_their_data() -> Result<()> {
    Test::exclusive(|t| {
        let class = t.class().pool(&t.pool().create()?).parameter("onNodeRetire", "move").create()?;
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}});
        let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let (db, claims) = t.scribes(&class, &NODES, t.pod("db").spec(json!({"affinity": apart})))?;
        t.budget(2)?;
        let uids = || (0..NODES.len()).map(|ordinal| db.ready_uid(ordinal)).collect::<Result<Vec<_>>>();
        let first = uids()?;

        for node in NODES {
            t.label(node, RETIRE, Some("true"))?;
        }
        wait_until("a claim is told that no node has room", || {
            let told = claims.iter().map(|it| it.events().messages("MoveWaiting")).collect::<Result<Vec<_>>>()?;
            Ok(told.concat().iter().any(|it| it.contains("node")))
        })?;
        assert_eq!(uids()?, first);

        for (count, name) in (1..).zip(["new-1", "new-2", "new-3"]) {
            t.add_node(name, name)?;
            wait_until(&format!("{count} replicas have moved"), || {
                let now = uids()?;
                ensure!(now.iter().flatten().count() >= 2, "fewer than two replicas are Ready: {now:?}");
                Ok(now.iter().zip(&first).filter(|(now, first)| now.is_some() && now != first).count() >= count)
            })?;
        }
        for (ordinal, (claim, old)) in claims.iter().zip(NODES).enumerate() {
            let new = claim.volume()?.node;
            ensure!(!NODES.contains(&new), "claim {} is on {new}", claim.name());
            db.verify(ordinal, new, &[old])?;
            // Earlier tests may have left orphans there.
            let events = Events::of(&old.object()?);
            let has_only_orphans = |text: &String| text.contains("lost with it. Orphans stay");
            wait_until(&format!("{old} is told that its volume has left"), || {
                let is_retired = !events.messages("NodeRetired")?.is_empty();
                Ok(is_retired || events.messages("RetirementBlocked")?.iter().any(has_only_orphans))
            })?;
            wait_until(&format!("{old} is let go"), || Ok(!old.object()?.annotations().contains_key(DO_NOT_DISRUPT)))?;
        }
        assert_eq!(t.moves()?.len(), NODES.len());
        Ok(())
    })
}

#[test]
fn an_idle_volume_leaves_too_and_the_node_is_told_of_one_that_stays() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, [spare, old, other]) = (t.pool().create()?, NODES);
        let (claim, volume) = crate::volume_with_data(t, &pool, old)?;
        t.label(other, RETIRE, Some("true"))?;
        t.label(old, RETIRE, Some("yes"))?;
        let events = Events::of(&old.object()?);
        events.warning("RetirementBlocked", &["yes", "Set it to true"])?;
        t.label(old, RETIRE, Some("true"))?;
        events.warning("RetirementBlocked", &[&format!("{}/data stays", t.namespace()), "on-node-retire=move"])?;
        t.start_move(&claim, other)?.wait("Failed", &[other.0, RETIRE])?;

        volume.patch(json!({"metadata": {"annotations": {"holdfast.storage/on-node-retire": "move"}}}))?;
        wait_left(&claim, old)?;
        assert_eq!((claim.volume()?.node, &*claim.volume()?.read("file")?), (spare, "precious"));

        let empty = Node("empty");
        t.add_node_object(empty.0, empty.0)?;
        t.label(empty, RETIRE, Some("true"))?;
        Events::of(&empty.object()?).normal("NodeRetired", &["can be removed"]).map(drop)
    })
}

#[test]
fn a_volume_goes_where_its_pod_can_run_also_if_a_drain_has_ended_that_pod() -> Result<()> {
    Test::exclusive(|t| {
        let (class, [_, old, new]) =
            (t.class().pool(&t.pool().create()?).parameter("onNodeRetire", "move").create()?, NODES);
        let (claim, _) = t.claim("data", &class).provision(old)?;
        t.label(old, "suits", Some("yes"))?;
        let pod = || t.pod("db").mount(&claim).spec(json!({"nodeSelector": {"suits": "yes"}}));
        let first = pod().run_and_stay("echo precious >/data/file")?;
        t.taint(old, "karpenter.sh/disrupted:NoSchedule")?;
        let moving = wait_for("a move", || Ok(t.moves()?.pop()))?;
        first.delete()?;
        claim.events().warning("MoveWaiting", &["No other node would do"])?;
        t.label(new, "suits", Some("yes"))?;
        moving.wait("Succeeded", &[&format!("to node {new}")])?;
        assert_eq!(pod().run("cat /data/file")?.output, "precious");
        Ok(())
    })
}

fn wait_left(claim: &Claim, node: Node) -> Result<()> {
    claim.events().normal("Moved", &[&format!("from node {node}")]).map(drop)
}

fn hold_on(node: Node) -> Result<Option<Pod>> {
    let holds = product::pods().list("app.kubernetes.io/component=hold", "")?;
    Ok(holds.into_iter().find(|pod| node_of(pod) == Some(node.0)))
}

fn apply(object: &Value) -> Result<()> {
    lab(&["run", "sh", "-c", r#"printf %s "$0" | kubectl apply -f -"#, &object.to_string()]).map(drop)
}

/// As much of Karpenter's NodeClaim as Holdfast reads.
fn install_node_claims(t: &Test) -> Result<()> {
    let name = "nodeclaims.karpenter.sh";
    t.restore_later(move || kubectl(&["delete", "crd", name]).map(drop));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodeClaim", "plural": "nodeclaims"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let (version, kind) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    apply(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))?;
    kubectl(&["wait", "crd", name, "--for=condition=Established"]).map(drop)
}

#[test]
fn a_node_that_an_autoscaler_wants_gone_is_held_until_its_volume_has_left() -> Result<()> {
    Test::exclusive(|t| {
        install_node_claims(t)?;
        let pool = t.pool().create()?;
        let class = t.class().pool(&pool).parameter("onNodeRetire", "move").create()?;
        for node in NODES {
            t.label(node, "karpenter.sh/nodepool", Some("general"))?;
        }
        let (db, claims) = t.scribes(&class, &NODES[1..2], t.pod("db"))?;
        let marks = |node: Node| {
            let hold = hold_on(node)?.is_some_and(|pod| pod.annotations().contains_key(DO_NOT_DISRUPT));
            let object = node.object()?;
            anyhow::Ok([
                hold,
                object.annotations().contains_key(DO_NOT_DISRUPT),
                object.annotations().contains_key(DELAY),
            ])
        };
        let drift = |node: Node| {
            let status = json!({"nodeName": node.0, "conditions": [{"type": "Drifted", "status": "True"}]});
            let metadata = json!({"name": "old"});
            apply(
                &json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "status": status}),
            )
        };
        let mut earlier = Vec::new();
        for taint in
            [None, Some("karpenter.sh/disrupted:NoSchedule"), Some("ToBeDeletedByClusterAutoscaler=1:NoSchedule")]
        {
            let old = claims[0].volume()?.node;
            wait_until(&format!("{old} is held"), || Ok(marks(old)? == [true; 3]))?;
            let undo = taint.map(|taint| t.taint(old, taint)).transpose()?;
            if taint.is_none() {
                drift(old)?;
            }
            wait_until(&format!("{old} is let go"), || Ok(marks(old)? == [false; 3]))?;
            let new = claims[0].volume()?.node;
            ensure!(new != old, "{old} is let go, and still has the volume");
            earlier.push(old);
            earlier.retain(|it| *it != new);
            db.verify(0, new, &earlier)?;
            match undo {
                Some(undo) => undo.undo()?,
                None => drop(kubectl(&["delete", "nodeclaim", "old"])?),
            }
            wait_untainted(old)?;
        }
        Ok(())
    })
}
