//! SIGKILL for agent and controller after the steps of a snapshot's life, of a clone, and of a rollback.

use anyhow::{Context, Result, ensure};
use holdfast_integration::crash::{Process, Steps, Stored, election, wait_none_paused};
use holdfast_integration::snapshot::{self, Snapshot};
use holdfast_integration::{NODES, Objects, SELECTED_NODE, Test, Volume, plugin, wait_until};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::json;

use super::{site::Site, strides::Sweep};
use crate::snapshots::set_max_pause;
use crate::snapshots::writer::{check, check_pair, in_turn, wait_goes_on, written};

pub fn start_group(namespace: &str, name: &str, claims: [&str; 2]) -> Result<[Snapshot; 2]> {
    let group =
        json!({"metadata": {"annotations": {"holdfast.storage/group": name, "holdfast.storage/group-size": "2"}}});
    let [a, z] = claims.map(|claim| Snapshot::start(namespace, &format!("{name}-{claim}"), claim, group.clone()));
    Ok([a?, z?])
}

/// Takes a group of two claims that are being written to, and deletes it.
fn sweep_snapshots(sweep: &Sweep) -> Result<()> {
    Test::exclusive(|t| {
        snapshot::install()?;
        let (mut site, ns) = (Site::new(t, "agent")?, t.namespace());
        let [first, second] = &site.add_settled(NODES[1], 2)?[..] else { unreachable!() };
        let volume = Volume::named(&second.volume)?;
        set_max_pause(&Volume::named(&first.volume)?, "10m").and(set_max_pause(&volume, "10m"))?;
        let pod = t.pod("writer").mount(&t.claim_named(&first.claim)?).mount(&t.claim_named(&second.claim)?);
        pod.run_and_stay(&in_turn(&format!("/{}", first.claim), &format!("/{}", second.claim)))?;

        sweep.run(t, |nth| {
            let before = written(&volume)?;
            let group = start_group(ns, &format!("step-{nth}"), [&first.claim, &second.claim])?;
            let (a, z) = (group[0].wait_ready()?, group[1].wait_ready()?);
            check_pair((a.node, &a.path), (z.node, &z.path), before)?;
            wait_none_paused(volume.node)?;
            wait_goes_on(&volume)?;
            group.iter().try_for_each(Snapshot::delete)?;
            group.iter().try_for_each(Snapshot::wait_gone)?;
            site.wait_settled()
        })
    })
}

#[test]
fn the_agent_may_be_killed_at_the_steps_of_a_snapshot() -> Result<()> {
    sweep_snapshots(&Sweep { victim: || Process::agent(NODES[1]), steps: Steps::Syncs, stride: 11, at_least: 16 })
}

#[test]
fn the_leader_may_be_killed_at_the_steps_of_a_snapshot() -> Result<()> {
    sweep_snapshots(&Sweep { victim: election::leader, steps: Steps::Sends, stride: 30, at_least: 30 })
}

fn sweep_clones(sweep: &Sweep) -> Result<()> {
    Test::exclusive(|t| {
        let mut site = Site::new(t, "agent")?;
        let order = site.add_settled(NODES[1], 1)?.pop().context("no volume")?;
        let (volume, folder) = (Volume::named(&order.volume)?, format!("/{}", order.claim));
        set_max_pause(&volume, "10m")?;
        t.pod("writer").mount(&t.claim_named(&order.claim)?).run_and_stay(&in_turn(&folder, &folder))?;
        let (claims, mut spec) = (Objects::<PersistentVolumeClaim>::within(t.namespace()), site.class.claim_spec());
        spec["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": order.claim});
        let annotations = json!({SELECTED_NODE: NODES[2].0, "holdfast.storage/consistency": "required"});

        sweep.run(t, |nth| {
            let (name, before) = (format!("step-{nth}"), written(&volume)?);
            let clone = claims.create(json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}))?;
            claims.wait(&name, "Bound", |it| json!(it.status)["phase"] == "Bound")?;
            let copy = Volume::named(&format!("pvc-{}", clone.metadata.uid.unwrap_or_default()))?;
            check(copy.node, &copy.path, before)?;
            wait_none_paused(volume.node)?;
            wait_goes_on(&volume)?;
            claims.delete(&name)?;
            site.wait_settled()
        })
    })
}

#[test]
fn the_agent_may_be_killed_at_the_steps_of_a_clone_of_a_volume_in_use() -> Result<()> {
    sweep_clones(&Sweep { victim: || Process::agent(NODES[1]), steps: Steps::Syncs, stride: 16, at_least: 8 })
}

#[test]
fn the_leader_may_be_killed_at_the_steps_of_a_clone_of_a_volume_in_use() -> Result<()> {
    sweep_clones(&Sweep { victim: election::leader, steps: Steps::Sends, stride: 40, at_least: 20 })
}

fn sweep_rollbacks(sweep: &Sweep) -> Result<()> {
    Test::exclusive(|t| {
        let (mut site, ns) = (Site::new(t, "agent")?, t.namespace());
        let order = site.add_settled(NODES[1], 1)?.pop().context("no volume")?;
        let volume = Volume::named(&order.volume)?;
        t.snapshot("before", &t.claim_named(&order.claim)?)?.wait_ready()?;

        sweep.run(t, |nth| {
            volume.write(Stored::FILE, &nth.to_string())?;
            wait_until("the claim is rolled back", || {
                let run = plugin::run_under(&[], &["rollback", &order.claim, "before", "-n", ns, "--yes"])?;
                // The leader may be killed before the plugin has asked it for anything.
                ensure!(run.succeeded || run.text.contains("because no controller leads"), "{}", run.text);
                Ok(run.succeeded)
            })?;
            site.ledger[&order.volume].verify()?;
            let trash = format!("{}/.holdfast/trash/*/{}", site.pool.path, Stored::FILE);
            assert_eq!(volume.node.sh(&format!("cat {trash}"))?, nth.to_string());
            // A purge is refused while the agent is away, and the listing lags.
            wait_until("the replaced data is purged", || {
                let entry = plugin::wait_listed("trash", ns, 1)?.remove(0);
                plugin::run_under(&[], &["purge", entry["name"].as_str().context("no name")?, "--yes"])?;
                Ok(volume.node.existing(&trash)?.is_empty())
            })?;
            plugin::wait_listed("trash", ns, 0)?;
            site.wait_settled()
        })
    })
}

#[test]
fn the_agent_may_be_killed_at_the_steps_of_a_rollback() -> Result<()> {
    sweep_rollbacks(&Sweep { victim: || Process::agent(NODES[1]), steps: Steps::Syncs, stride: 14, at_least: 14 })
}

#[test]
fn the_leader_may_be_killed_at_the_steps_of_a_rollback() -> Result<()> {
    sweep_rollbacks(&Sweep { victim: election::leader, steps: Steps::Sends, stride: 30, at_least: 15 })
}
