//! `followPod`.

use anyhow::Result;
use holdfast_integration::product::{self, Component};
use holdfast_integration::{ClassDraft, HOSTNAME, Node, Objects, PodWatch, SHARED_NODE, Test, node_of, wait_until};
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use serde_json::json;

pub fn following(t: &Test) -> ClassDraft<'_> {
    t.class().parameter("followPod", "true").parameter("followAfter", "1s")
}

pub fn placeholders(t: &Test) -> Result<PodWatch> {
    let namespace = t.namespace().to_owned();
    PodWatch::open(Component::Placeholder, move |pod| json!(pod.annotations()).to_string().contains(&namespace))
}

#[test]
fn the_second_task_runs_elsewhere_and_reads_what_the_first_wrote() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, watch) = (t.claim("data", &following(t).create()?).create()?, placeholders(t)?);
        t.pod("first").on(node).mount(&claim).run("echo result >/data/file")?;
        t.cordon(node)?;
        let second =
            t.pod("second").label("tenant", "label").on(node).on(SHARED_NODE).mount(&claim).run("cat /data/file")?;
        assert_eq!((&*second.node, &*second.output), (SHARED_NODE.0, "result"));

        let placeholder = watch.first()?;
        assert_eq!(placeholder.namespace().as_deref(), Some(product::NAMESPACE));
        assert!(!placeholder.labels().contains_key("tenant") && json!(placeholder.spec)["preemptionPolicy"] == "Never");
        watch.wait_removed()?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_workspace_follows_the_assistant_that_its_tasks_lean_on() -> Result<()> {
    Test::with_own_node(|t, node| {
        let claim = t.claim("data", &following(t).create()?).create()?;
        let assistant = |other: Node| t.pod("assistant").label("role", "assistant").on(node).on(other).mount(&claim);
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "assistant"}}});
        let beside_it =
            json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        let first_assistant = assistant(node).run_and_stay("")?;
        t.pod("a-task").spec(beside_it.clone()).mount(&claim).run("echo result >/data/file")?;

        t.cordon(node)?;
        let task = t.pod("a-task").spec(beside_it).mount(&claim).start("cat /data/file")?;
        task.events().warning("VolumeStranded", &["cordoned", "Pod assistant uses it"])?;
        first_assistant.delete()?;
        assistant(SHARED_NODE).run_and_stay("")?;
        let finished = task.finish()?;
        assert_eq!((&*finished.node, &*finished.output), (SHARED_NODE.0, "result"));
        Ok(())
    })
}

#[test]
fn a_replica_that_is_excluded_from_its_node_returns_elsewhere_with_all_of_its_data() -> Result<()> {
    Test::with_own_node(|t, node| {
        let class = following(t).create()?;
        for (ordinal, node) in [SHARED_NODE, node, SHARED_NODE].into_iter().enumerate() {
            for template in ["data", "log"] {
                t.claim(&format!("{template}-db-{ordinal}"), &class).provision(node)?;
            }
        }
        let script = "echo $HOSTNAME | tee -a /data/file >>/log/file";
        let replicas = t.stateful_set(3, &class, &["data", "log"], t.pod("db").on(node).on(SHARED_NODE), script)?;
        let before = [replicas.ready(0)?, replicas.ready(1)?, replicas.ready(2)?];

        let excluded = t.pod("db").on(node).on(SHARED_NODE).requiring(HOSTNAME, "NotIn", node.0).into_spec("");
        Objects::<StatefulSet>::within(t.namespace())
            .patch("db", json!({"spec": {"template": {"spec": {"affinity": excluded["affinity"]}}}}))?;
        wait_until("the set is rolled", || Ok(replicas.ready(0)?.uid() != before[0].uid()))?;
        assert_eq!(node_of(&replicas.ready(1)?), Some(SHARED_NODE.0));
        for name in ["data-db-1", "log-db-1"] {
            assert_eq!(t.claim_named(name)?.volume()?.read("file")?, "db-1\ndb-1");
        }
        assert_eq!(t.moves()?.len(), 2);
        Ok(())
    })
}

#[test]
fn nothing_moves_too_soon_too_large_or_to_a_node_that_would_not_do() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().only_on(node).create()?;
        let mut claims = Vec::new();
        for (name, class) in [
            ("patient", following(t).parameter("followAfter", "1h")),
            ("large", following(t).parameter("followMaxSize", "1Mi")),
            ("greedy", following(t)),
            ("homeless", following(t).pool(&pool)),
        ] {
            let (claim, volume) = t.claim(name, &class.create()?).provision(node)?;
            node.sh(&format!("head -c 2M /dev/zero >{}/file", volume.path))?;
            claims.push(claim);
        }
        claims[1].events().warning("VolumeOverRequest", &[])?;
        let (cordon, watch) = (t.cordon(node)?, placeholders(t)?);
        let start = |nth: usize, draft: holdfast_integration::PodDraft| draft.mount(&claims[nth]).start("true");
        let only_there = t.pod("greedy").spec(json!({"nodeSelector": {HOSTNAME: node.0}}));
        let pods = [
            start(0, t.pod("patient"))?,
            start(1, t.pod("large"))?,
            start(2, only_there)?,
            start(3, t.pod("homeless"))?,
        ];
        pods[0].events().normal("FollowWaiting", &["1h"])?;
        pods[1].events().warning("VolumeStranded", &["followMaxSize"])?;
        pods[2].events().warning("FollowWaiting", &["No other node would do"])?;
        pods[3].events().warning("FollowWaiting", &["has no pool"])?;
        assert!(watch.seen().iter().all(|placeholder| node_of(placeholder).is_none()));
        assert_eq!(t.moves()?.len(), 0);

        cordon.undo()?;
        for pod in pods {
            assert_eq!(pod.finish()?.node, node.0);
        }
        watch.wait_removed()
    })
}
