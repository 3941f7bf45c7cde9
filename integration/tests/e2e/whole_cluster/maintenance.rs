//! Drains, taints and policies that reach the product's own pods.

use anyhow::Result;
use holdfast_integration::product::{self, NAMESPACE};
use holdfast_integration::{Claim, Class, NODES, Node, Objects, PodWatch, SHARED_NODE, Test, node_of, wait_until};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde_json::json;

use crate::{NONE, volume_with_data};

/// A pod writes on `node`, which is then drained. The next pod, which may go anywhere, must wait for that node.
pub fn data_outlasts_a_drain(t: &Test, node: Node, claim: &Claim) -> Result<()> {
    t.pod("writer").on(node).mount(claim).run_and_stay("echo precious >/data/file")?;
    let drain = t.drain(node)?;

    let reader = t.pod("reader").mount(claim).start("cat /data/file")?;
    reader.wait_unschedulable(&["node affinity"])?;
    assert_eq!(node_of(&reader.get()?), None);

    drain.undo()?;
    let finished = reader.finish()?;
    assert_eq!((&*finished.node, &*finished.output), (node.0, "precious"));
    Ok(())
}

#[test]
fn after_a_drain_the_next_pod_waits_for_the_same_node_and_reads_the_data() -> Result<()> {
    Test::exclusive(|t| data_outlasts_a_drain(t, NODES[1], &t.claim("data", &Class::shipped()).create()?))
}

#[test]
fn a_node_with_a_no_execute_taint_gets_a_volume_and_a_helper() -> Result<()> {
    Test::exclusive(|t| {
        let node = NODES[2];
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let claim = t.claim("data", &t.class().pool(&pool).create()?).create()?;
        t.taint(node, "e2e.test/dedicated=yes:NoSchedule")?;
        t.taint(node, "e2e.test/dedicated=yes:NoExecute")?;

        let pod = t
            .pod("writer")
            .on(node)
            .spec(json!({"tolerations": [{"key": "e2e.test/dedicated", "operator": "Exists"}]}));
        pod.mount(&claim).run("echo precious >/data/file")?;
        let volume = claim.volume()?;
        claim.delete_and_wait_erased()?;

        assert_eq!(node_of(&helpers.first()?), Some(node.0));
        assert_eq!(volume.events().messages("HelperUnavailable")?, NONE);
        Ok(())
    })
}

#[test]
fn pod_security_that_forbids_helpers_is_reported_and_the_agent_erases() -> Result<()> {
    const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
    Test::exclusive(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let probe = t.pod("probe").volume("host", json!({"hostPath": {"path": "/mnt"}})).into_spec("");
        let enforce = move |level: &str| {
            Objects::<Namespace>::all().patch(NAMESPACE, json!({"metadata": {"labels": {ENFORCE: level}}}))?;
            wait_until(&format!("the level {level} is in force"), || {
                let objection = product::pods().objection_to(json!({"metadata": {"name": "probe"}, "spec": probe}))?;
                Ok(objection.is_none() == (level == "privileged"))
            })
        };
        assert_eq!(Objects::<Namespace>::all().get(NAMESPACE)?.labels()[ENFORCE], "privileged");
        let restore = enforce.clone();
        t.restore_later(move || restore("privileged"));
        enforce("baseline")?;

        claim.delete_and_wait_erased()?;

        volume.events().warning("HelperUnavailable", &["PodSecurity"])?;
        volume.events().normal("Erasing", &["agent"])?;
        Ok(())
    })
}
