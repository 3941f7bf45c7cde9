//! `doctor`, kept to the test's own pool.

use anyhow::Result;
use holdfast_integration::product::{self, NAMESPACE};
use holdfast_integration::{Objects, Pool, SHARED_NODE, Test, Verdict, node_of, plugin, wait_until};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use crate::NONE;

const LABEL: &str = "app.kubernetes.io/component=doctor";

fn assert_nothing_is_left(pool: &Pool) -> Result<()> {
    assert_eq!(Objects::<StorageClass>::all().list(LABEL, "")?, []);
    assert_eq!(pool.traces(SHARED_NODE)?, NONE);
    wait_until("the test pods and claims are gone", || {
        let claims = Objects::<PersistentVolumeClaim>::within(NAMESPACE).list(LABEL, "")?;
        Ok(claims.is_empty() && Objects::<Pod>::within(NAMESPACE).list(LABEL, "")?.is_empty())
    })
}

#[test]
fn the_doctor_tries_a_pool_and_leaves_nothing_whether_that_works_or_not() -> Result<()> {
    Test::shared(|t| {
        let good = t.pool().only_on(SHARED_NODE).create()?;
        let text = t.run_with_listed_rights(&["doctor", "--node", SHARED_NODE.0, "--pool", &good.name])?;
        assert!(text.contains(&format!("ok    Pool {} on node {SHARED_NODE}: a pod wrote", good.name)), "{text}");
        assert_nothing_is_left(&good)?;

        let bad = t.pool().only_on(SHARED_NODE).with(json!({"requireMount": true})).create()?;
        let text = plugin::refusal(&["doctor", "--node", SHARED_NODE.0, "--pool", &bad.name])?;
        assert!(text.contains("turned the claim away") && text.contains("requireMount"), "{text}");
        assert_nothing_is_left(&bad)
    })
}

#[test]
fn the_doctor_waits_for_an_agent_that_is_starting() -> Result<()> {
    Test::with_own_node(|_, node| {
        let old = product::wait_for_agent(node)?;
        product::pods().delete(&old.name_any())?;
        wait_until("the agent has a successor", || {
            let pods = product::pods().list("app.kubernetes.io/component=agent", "")?;
            Ok(pods.iter().any(|pod| node_of(pod) == Some(node.0) && pod.uid() != old.uid()))
        })?;
        let text = plugin::run(&["doctor", "--node", node.0, "--pool", "default", "--dry-run"])?;
        assert!(text.contains("ok    Agents attached: 1"), "{text}");
        Ok(())
    })
}

#[test]
fn the_doctor_quotes_why_an_agent_does_not_start() -> Result<()> {
    Test::with_own_node(|t, node| {
        let terms =
            "object.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        let is_its_agent = format!(
            "has(object.metadata.ownerReferences) && object.metadata.ownerReferences[0].kind == 'DaemonSet' \
             && {terms}.exists(term, term.matchFields.exists(field, '{node}' in field.values))"
        );
        let set = |field, value| json!({"op": "add", "path": format!("/spec/containers/0/{field}"), "value": value});
        let spoil = Verdict::Change(json!([set("image", "localhost/absent"), set("imagePullPolicy", "Never")]));
        let replace_agent = move || {
            let pods = product::pods().list("app.kubernetes.io/component=agent", &format!("spec.nodeName={node}"))?;
            pods.iter().try_for_each(|pod| product::pods().delete(&pod.name_any()))
        };
        let spoiling = t.intercept_pods(&is_its_agent, spoil)?;
        t.restore_later(move || {
            spoiling.undo()?;
            replace_agent()?;
            product::wait_for_agent(node).map(drop)
        });
        replace_agent()?;
        wait_until("the doctor quotes the kubelet", || {
            let run = plugin::run_under(&[], &["doctor", "--node", node.0, "--timeout", "1", "--dry-run"])?;
            Ok(!run.succeeded && run.text.contains("ErrImageNeverPull") && run.text.contains("localhost/absent"))
        })
    })
}
