//! Power cuts, partitions, and the API server's absence.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use holdfast_integration::crash::{Outage, Process, Stepper, Steps, election};
use holdfast_integration::{NODES, Node, Objects, SHARED_NODE, Test, Volume, product, wait_until};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::site::Site;

fn node_without_leader() -> Result<Node> {
    let leader = election::leader()?;
    NODES.into_iter().rfind(|node| *node != leader.node).context("there is only one node")
}

/// How often each controller and agent has restarted.
fn restarts() -> Result<BTreeMap<String, i32>> {
    let pods = product::pods().list("app.kubernetes.io/component in (controller, agent)", "")?;
    let counts = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).map(|pod| {
        let containers = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
        (pod.name_any(), containers.map(|container| container.restart_count).sum())
    });
    Ok(counts.collect())
}

#[test]
fn work_that_a_power_cut_interrupts_completes_after_the_boot() -> Result<()> {
    Test::exclusive(|t| {
        let (node, mut site) = (node_without_leader()?, Site::new(t, "helperPod")?);
        let earlier = site.add_settled(node, 12)?;
        // Holds the agent in the midst of the burst, which would be over before the power was off.
        let stepper = Stepper::after(&Process::agent(node)?, Steps::Syncs, 40)?;
        let mut orders = Vec::new();
        for doomed in &earlier[..8] {
            site.delete(doomed)?;
            orders.push(site.order(node)?);
        }
        stepper.wait_halted(|| Ok(false))?;

        let power_cut = Outage::PowerCut(node).during(t)?;
        orders.push(site.order(node)?);
        site.delete(&earlier[8])?;
        site.delete(&orders.remove(7))?;
        power_cut.undo()?;

        orders.iter().try_for_each(|order| site.fill(order))?;
        site.wait_settled()
    })
}

/// A lab node shares the host's page cache, so its power cut loses no writes. A copy of a mounted disk does.
#[test]
fn a_volume_is_on_the_device_by_the_time_its_pv_exists() -> Result<()> {
    Test::exclusive(|t| {
        let (node, image, copy) = (SHARED_NODE, t.unique_path(), t.unique_path());
        node.sh(&format!("truncate -s 16M {image}; mkfs.ext4 -q -m 0 {image}"))?;
        // Left to itself, the journal would commit within five seconds.
        let disk = t.mount(node, &format!("-o loop,commit=600 {image}"), &t.unique_path())?;
        let site = Site::in_pool(t, t.pool().at(&format!("{}/pool", disk.path)).create()?, "agent")?;

        let order = site.order(node)?;
        wait_until("the PV exists", || Ok(order.pv()?.is_some()))?;
        node.sh(&format!("cp {image} {copy}"))?;

        let volume = Volume::named(&order.volume)?;
        let after_cut = t.mount(node, &format!("-o loop {copy}"), &t.unique_path())?;
        let state = format!("{}/pool/.holdfast", after_cut.path);
        assert!(node.read(&format!("{state}/disk.json"))?.contains(volume.annotation("disk-id")?));
        assert!(node.sh(&format!("cat {state}/records/{}.*", volume.name))?.contains(&order.claim));
        let directory = volume.path.replace(&disk.path, &after_cut.path);
        assert_eq!(node.sh(&format!("stat -c '%F %a' {directory}"))?, "directory 777");

        // The method can fail: what is not synced is not in a copy.
        node.sh(&format!("sync -f {0}; mkdir {0}/unsynced", disk.path))?;
        assert!(!node.sh(&format!("debugfs -c -R ls {image}"))?.contains("unsynced"));
        Ok(())
    })
}

#[test]
fn an_api_outage_longer_than_the_lease_restarts_nothing_and_disturbs_no_pod() -> Result<()> {
    Test::exclusive(|t| {
        let mut site = Site::new(t, "agent")?;
        let [used, doomed] = &site.add_settled(SHARED_NODE, 2)?[..] else { unreachable!() };
        let claim = t.claim_named(&used.claim)?;
        let ticking = format!("touch /{0}/ticks; while echo tick >>/{0}/ticks; do sleep 1; done &", used.claim);
        let pod = t.pod("ticker").mount(&claim).run_and_stay(&ticking)?;
        let volume = claim.volume()?;
        let ticks = || anyhow::Ok(volume.read("ticks")?.lines().count());
        let lease =
            election::lease()?.spec.and_then(|spec| spec.lease_duration_seconds).context("no lease duration")?;
        let before = restarts()?;

        let outage = Outage::Api.during(t)?;
        // The pod is the clock: it writes once a second, and stops for good at its first failure.
        let enough = ticks()? + usize::try_from(lease)? + 2;
        wait_until("the pod has written for longer than the lease", || Ok(ticks()? >= enough))?;
        outage.undo()?;

        site.delete(doomed)?;
        NODES.into_iter().try_for_each(|node| site.add(node).map(drop))?;
        site.wait_settled()?;
        election::wait_for_sole_leader()?;
        assert_eq!(restarts()?, before);
        // Kubernetes may have missed the node's heartbeats, and then marks its pods as not Ready for a moment.
        let so_far = ticks()?.max(enough);
        wait_until("the pod is Ready, and still writes", || Ok(pod.is_ready()? && ticks()? > so_far))
    })
}

fn others_are_served_while_cut_off(t: &Test, node: Node) -> Result<()> {
    /// Of claims, and of deletions: more than a pool of workers would hold.
    const WAITING: usize = 40;
    let mut site = Site::new(t, "agent")?;
    let earlier = site.add_settled(node, WAITING + 1)?;
    let doomed = &earlier[..WAITING];
    let before = restarts()?;

    let partition = Outage::Partition(node).during(t)?;
    doomed.iter().try_for_each(|order| site.delete(order))?;
    let waiting = site.order_many(node, WAITING)?;
    doomed.iter().try_for_each(|order| Volume::named(&order.volume)?.wait_released())?;

    for other in NODES.into_iter().filter(|other| *other != node) {
        let began = Instant::now();
        let order = site.add(other)?;
        site.delete(&order)?;
        Objects::<PersistentVolume>::all().wait_gone(&order.volume)?;
        println!("A volume on {other} was made and erased in {:.2?}", began.elapsed());
    }
    let volumes = t.volume_names()?;
    assert!(doomed.iter().all(|order| volumes.contains(&order.volume)), "a PV went while its data was out of reach");
    assert!(waiting.iter().all(|order| !volumes.contains(&order.volume)), "the partition does not hold");

    partition.undo()?;
    waiting.iter().try_for_each(|order| site.fill(order))?;
    site.wait_settled()?;
    election::wait_for_sole_leader()?;
    assert_eq!(restarts()?, before);
    Ok(())
}

#[test]
fn a_partitioned_node_with_a_backlog_holds_up_no_other() -> Result<()> {
    Test::exclusive(|t| others_are_served_while_cut_off(t, node_without_leader()?))
}

#[test]
fn a_partition_of_the_leaders_node_holds_up_no_other() -> Result<()> {
    Test::exclusive(|t| {
        let (leader, standby) = (election::leader()?, election::standby()?);
        // The replicas only prefer to be apart.
        if standby.node == leader.node {
            let cordon = t.cordon(leader.node)?;
            standby.kill_with_pod()?;
            product::wait_for_controllers()?;
            cordon.undo()?;
        }
        others_are_served_while_cut_off(t, leader.node)?;
        assert_ne!(election::leader()?.name(), leader.name());
        Ok(())
    })
}
