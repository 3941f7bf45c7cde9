//! Volumes that follow a pod although another holds them, as Tekton's affinity assistant does.

use anyhow::Result;
use holdfast_integration::{Claim, Events, HOSTNAME, Node, Objects, PodDraft, SHARED_NODE, Test, node_of, wait_until};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::follow::following;

const ASSISTANT: &str = "assistant-0";

fn selector() -> Value {
    json!({"matchLabels": {"app.kubernetes.io/component": "affinity-assistant"}})
}

/// A claim on `node`, with a file that a first task wrote, and a StatefulSet whose pod holds it. Tekton's names the
/// claim, and mounts it only in some of its modes.
fn workspace(t: &Test, node: Node, is_mounted: bool) -> Result<(Claim, Pod)> {
    let (claim, volume) = t.claim("data", &following(t).create()?).provision(node)?;
    volume.write("file", "result")?;
    let pod = t.pod("assistant").on(node).on(SHARED_NODE).mount(&claim).spec(json!({"restartPolicy": "Always"}));
    let mut spec = pod.into_lasting_spec("");
    if !is_mounted {
        spec["containers"][0]["volumeMounts"] = json!([]);
    }
    let template = json!({"metadata": {"labels": selector()["matchLabels"]}, "spec": spec});
    let set = json!({"metadata": {"name": "assistant"}, "spec": {"selector": selector(), "template": template}});
    Objects::<StatefulSet>::within(t.namespace()).create(set)?;
    let is_running = |pod: &Pod| json!(pod.status)["phase"] == "Running";
    Ok((claim, Objects::within(t.namespace()).wait(ASSISTANT, "Running", is_running)?))
}

fn task(t: &Test, claim: &Claim, node: Node) -> PodDraft {
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": selector()});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    t.pod("task").on(node).on(SHARED_NODE).mount(claim).spec(json!({"affinity": affinity}))
}

/// Runs the task to its end on the other node, by one move, and returns how many assistants were evicted.
fn finish(t: &Test, task: PodDraft) -> Result<usize> {
    let finished = task.run("cat /data/file")?;
    assert_eq!((&*finished.node, &*finished.output), (SHARED_NODE.0, "result"));
    assert_eq!(node_of(&Objects::<Pod>::within(t.namespace()).get(ASSISTANT)?), Some(SHARED_NODE.0));
    let moves = t.moves()?;
    assert_eq!(moves.len(), 1);
    moves[0].wait("Succeeded", &[])?;
    let events = |reason| Objects::<Event>::within(t.namespace()).list("", &format!("reason={reason}"));
    assert_eq!(events("MoveCancelled")?.len(), 0);
    Ok(events("HolderEvicted")?.len())
}

#[test]
fn an_assistant_on_a_cordoned_node_is_evicted_and_the_next_task_runs_elsewhere() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, assistant) = workspace(t, node, false)?;
        t.cordon(node)?;
        assert_eq!(finish(t, task(t, &claim, node))?, 1);
        Events::of(&assistant).normal("HolderEvicted", &["claim data"]).map(drop)
    })
}

fn comes_back(is_mounted: bool) -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, _) = workspace(t, node, is_mounted)?;
        let evictions = finish(t, task(t, &claim, node).requiring(HOSTNAME, "NotIn", node.0))?;
        assert!((1..=2).contains(&evictions), "{evictions} evictions, and not one before the move and one after");
        Ok(())
    })
}

#[test]
fn an_assistant_that_comes_back_to_the_old_node_does_not_cancel_the_move() -> Result<()> {
    comes_back(false)
}

#[test]
fn an_assistant_that_comes_back_to_the_old_node_cannot_mount_the_volume_again() -> Result<()> {
    comes_back(true)
}

#[test]
fn nothing_is_evicted_beside_another_holder_with_nowhere_to_go_or_against_a_budget() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, assistant) = workspace(t, node, true)?;
        let (reader, label) = (t.pod("reader").mount(&claim).run_and_stay("")?, t.unique_name());
        let task = task(t, &claim, node).requiring(&label, "In", "yes").start("cat /data/file")?;
        task.events().warning("VolumeStranded", &["Pod reader uses it"])?;
        reader.delete()?;
        task.events().warning("FollowWaiting", &["No other node would do"])?;

        let budgets = Objects::<PodDisruptionBudget>::within(t.namespace());
        budgets.create(json!({"metadata": {"name": "keep"}, "spec": {"minAvailable": 1, "selector": selector()}}))?;
        t.label(SHARED_NODE, &label, Some("yes"))?;
        task.events().warning("VolumeStranded", &[ASSISTANT, "cannot be evicted", "disruption budget"])?;
        let now = Objects::<Pod>::within(t.namespace()).get(ASSISTANT)?;
        assert!(now.uid() == assistant.uid() && now.metadata.deletion_timestamp.is_none() && t.moves()?.is_empty());

        budgets.delete("keep")?;
        wait_until("a move is made", || Ok(!t.moves()?.is_empty()))?;
        assert_eq!(task.finish()?.output, "result");
        Ok(())
    })
}
