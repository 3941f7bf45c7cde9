//! Autoscalers, and nodes that are on their way out.

use anyhow::Result;
use holdfast_integration::{Class, Node, Objects, SHARED_NODE, Test, wait_until};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::json;

use crate::NONE;

const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

fn wait_marked(node: Node, expected: &[&str]) -> Result<()> {
    wait_until(&format!("{node} is marked with {expected:?} alone"), || {
        let object = node.object()?;
        let is_set = |key: &&str| object.annotations().get(*key).is_some_and(|value| value == "true");
        Ok([AUTOSCALER, KARPENTER].into_iter().filter(is_set).eq(expected.iter().copied()))
    })
}

#[test]
fn a_used_volume_protects_its_node_while_it_exists_and_an_admins_annotation_stays() -> Result<()> {
    Test::with_own_node(|t, node| {
        let annotate = move |value: Option<&str>| {
            Objects::<core::Node>::all()
                .patch(node.0, json!({"metadata": {"annotations": {KARPENTER: value}}}))
                .map(drop)
        };
        t.restore_later(move || annotate(None));
        annotate(Some("true"))?;
        let (claim, volume) = t.claim("data", &Class::shipped()).provision(node)?;
        volume.settled_record()?;
        wait_marked(node, &[KARPENTER])?;

        t.pod("user").mount(&claim).run("true")?;
        wait_marked(node, &[AUTOSCALER, KARPENTER])?;

        claim.delete_and_wait_erased()?;
        wait_marked(node, &[KARPENTER])
    })
}

#[test]
fn a_recreatable_volume_protects_its_node_only_while_in_use_and_the_pv_can_opt_out() -> Result<()> {
    Test::with_own_node(|t, node| {
        let class = t.class().parameter("onNodeLoss", "recreate").create()?;
        let (claim, volume) = t.claim("data", &class).provision(node)?;
        let protect =
            |when| volume.patch(json!({"metadata": {"annotations": {"holdfast.storage/protect-node": when}}}));

        let pod = t.pod("user").mount(&claim).run_and_stay("")?;
        wait_marked(node, &[AUTOSCALER, KARPENTER])?;
        protect("never")?;
        wait_marked(node, &[])?;
        protect("whileInUse")?;
        wait_marked(node, &[AUTOSCALER, KARPENTER])?;

        pod.delete()?;
        wait_marked(node, &[])
    })
}

#[test]
fn data_that_is_to_be_kept_gets_a_warning_on_a_managed_spot_or_karpenter_node() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (keep, recreate) = (Class::shipped(), t.class().parameter("onNodeLoss", "recreate").create()?);
        for (key, value, word) in [
            ("eks.amazonaws.com/nodegroup", "workers", "managed node pool"),
            ("karpenter.sh/nodepool", "general", "Karpenter"),
            ("karpenter.sh/capacity-type", "spot", "spot"),
        ] {
            t.label(node, key, Some(value))?;
            let (scratch, _) = t.claim(&format!("scratch-{value}"), &recreate).provision(node)?;
            let (precious, _) = t.claim(&format!("precious-{value}"), &keep).provision(node)?;

            precious.events().warning("NodeMayVanish", &[node.0, word])?;
            assert_eq!(scratch.events().messages("NodeMayVanish")?, NONE);
        }
        Ok(())
    })
}

#[test]
fn no_new_volumes_sends_claims_elsewhere_and_leaves_old_ones_usable() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (old, _) = t.claim("old", &Class::shipped()).provision(node)?;

        t.label(node, "holdfast.storage/no-new-volumes", Some("true"))?;
        assert_eq!(t.pod("old").mount(&old).run("true")?.node, node.0);
        Class::shipped().wait_offer(Some(node), Some("0"))?;
        let new = t.claim("new", &Class::shipped()).on(node).create()?;
        new.wait_handed_back(&["no-new-volumes"])?;

        assert_eq!(t.pod("new").on(node).on(SHARED_NODE).mount(&new).run("true")?.node, SHARED_NODE.0);
        assert!(node.object()?.spec.is_none_or(|spec| spec.taints.is_none()));
        old.delete_and_wait_erased()
    })
}
