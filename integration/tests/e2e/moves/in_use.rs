//! Moves of volumes that pods write to.

use anyhow::{Result, ensure};
use holdfast_integration::database::Pgbench;
use holdfast_integration::lab::kubectl;
use holdfast_integration::{Events, Node, Objects, SHARED_NODE, Test, plugin, wait_until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::NONE;

pub fn wait_untainted(node: Node) -> Result<()> {
    wait_until(&format!("{node} has no taint"), || Ok(json!(node.object()?.spec)["taints"].is_null()))
}

#[test]
fn evict_shows_a_plan_and_moves_a_writer_whose_node_is_not_cordoned() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (pool, pod) = (t.pool().create()?, t.pod("db").on(node).on(SHARED_NODE));
        let (db, _) = t.scribes(&t.class().pool(&pool).create()?, &[node], pod)?;
        let first = Objects::<Pod>::within(t.namespace()).get("db-0")?;
        let command = ["move", "data-db-0", "-n", t.namespace(), "--evict"];

        let plan = plugin::refusal(&command)?;
        assert!(plan.contains(&format!("pod {}/db-0: evict", t.namespace())) && plan.contains("--yes"), "{plan}");
        assert!(t.moves()?.is_empty());

        let text = plugin::run(&[&command[..], &["--yes"]].concat())?;
        assert!(text.contains(&format!("Moved from node {node} to node {SHARED_NODE}")), "{text}");
        db.verify(0, SHARED_NODE, &[node])?;
        Events::of(&first).normal("EvictedForMove", &["data-db-0"])?;
        assert_eq!(pool.traces(node)?, NONE);
        wait_untainted(node)
    })
}

#[test]
fn a_budget_holds_an_eviction_up_and_cancelling_costs_the_pod_nothing() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (pool, pod) = (t.pool().create()?, t.pod("db").on(node).on(SHARED_NODE));
        let (db, claims) = t.scribes(&t.class().pool(&pool).create()?, &[node], pod)?;
        let (uid, budget) = (db.ready_uid(0)?, t.budget(1)?);

        let moving = t.start_move(&claims[0], SHARED_NODE)?;
        moving.wait("PreCopying", &["evicts no pods"])?;
        let table = kubectl(&["get", "volumemove", &moving.name_any()])?;
        let [head, row] = table.lines().map(str::split_whitespace).collect::<Vec<_>>().try_into().unwrap();
        let figures = head.zip(row).filter(|(title, _)| ["ROUND", "LEFT", "DOWNTIME(S)"].contains(title));
        assert_eq!(figures.filter(|(_, figure)| figure.parse::<u64>().is_ok()).count(), 3, "{table}");
        let explained = plugin::run(&["explain", "data-db-0", "-n", t.namespace()])?;
        assert!(explained.contains("left, downtime about"), "{explained}");
        let refusal = moving.edit(json!({"to": node.0})).unwrap_err();
        assert!(format!("{refusal:#}").contains("cannot be edited"), "{refusal:#}");

        moving.edit(json!({"evict": true}))?;
        moving.wait("PreCopying", &["db-0", "PodDisruptionBudget"])?;
        moving.cancel()?;
        wait_until("the copy is erased", || Ok(pool.traces(SHARED_NODE)?.is_empty()))?;
        assert_eq!(db.ready_uid(0)?, uid);
        db.verify(0, node, &[])?;

        let moving = t.start_evicting(&claims[0], SHARED_NODE)?;
        claims[0].events().warning("MoveWaiting", &[&moving.name_any(), "PodDisruptionBudget"])?;
        budget.undo()?;
        moving.wait("Succeeded", &[])?;
        db.verify(0, SHARED_NODE, &[node])
    })
}

#[test]
fn drain_evicts_a_deployments_pod_once_for_all_its_claims_and_never_a_bare_pod() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().only_on(node).create()?;
        t.pool().extending(&pool).only_on(SHARED_NODE).create()?;
        let class = t.class().pool(&pool).create()?;
        // More than a node copies at once.
        let [data, log, more, lone] = ["data", "log", "more", "lone"].map(|name| t.claim(name, &class).provision(node));
        let (data, log, more, lone) = (data?.0, log?.0, more?.0, lone?.0);
        let bare = t.pod("bare").mount(&lone).run_and_stay("echo kept >/lone/file")?;
        // Its successor is made while it still runs.
        let pod = t.pod("app").mount(&data).mount(&log).mount(&more).spec(json!({"restartPolicy": "Always"}));
        let spec = pod.into_lasting_spec("hostname | tee -a /data/file >>/log/file");
        let labels = json!({"app": "app"});
        let spec =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
        Objects::<Deployment>::within(t.namespace()).create(json!({"metadata": {"name": "app"}, "spec": spec}))?;
        let deployments = Objects::<Deployment>::within(t.namespace());
        let is_ready = |it: &Deployment| json!(it.status)["readyReplicas"] == 1;
        deployments.wait("app", "Ready", is_ready)?;
        let removed = deployments.clone();
        t.restore_later(move || removed.delete("app"));

        let text = t.run_with_listed_rights(&["drain", node.0, "--evict", "--yes", "--no-wait"])?;
        assert!(text.contains("/bare: wait until you stop it"), "{text}");
        let (of_bare, others): (Vec<_>, _) = t.moves()?.into_iter().partition(|it| it.spec["claim"]["name"] == "lone");
        ensure!(others.len() == 3, "{others:?}");
        others.iter().try_for_each(|it| it.wait("Succeeded", &[SHARED_NODE.0]))?;
        deployments.wait("app", "Ready", is_ready)?;
        let starts = data.volume()?.read("file")?;
        assert_eq!((starts.lines().count(), log.volume()?.read("file")?), (2, starts.clone()));

        of_bare[0].wait("PreCopying", &["nothing would make it again"])?;
        assert!(bare.is_ready()?);
        bare.delete()?;
        of_bare[0].wait("Succeeded", &[])?;
        assert_eq!(lone.volume()?.read("file")?, "kept");
        Ok(())
    })
}

#[test]
fn postgresql_moves_under_load_from_xfs_to_ext4_and_back_with_every_commit() -> Result<()> {
    Test::with_own_node(|t, node| {
        let path = t.unique_path();
        t.disk_of(node, &path, "2G", "mkfs.xfs -q")?;
        t.disk_of(SHARED_NODE, &path, "2G", "mkfs.ext4 -q -m 0")?;
        let class = t.class().pool(&t.pool().at(&format!("{path}/pool")).create()?).create()?;
        let db = Pgbench::start(t, &class, [node, SHARED_NODE], 1, 50)?;
        for to in [SHARED_NODE, node] {
            // A busy machine may need long for a round.
            let moving = t.start_evicting(&db.claim, to)?;
            moving.edit(json!({"maxDowntimeSeconds": 60}))?;
            moving.wait("Succeeded", &[])?;
            db.wait_serving(to)?;
        }
        assert_eq!(db.check()?.len(), 2);
        Ok(())
    })
}
