//! Volumes on nodes that are oddly named, closed to pods, or without an agent.

use anyhow::Result;
use holdfast_integration::product::Component;
use holdfast_integration::{Class, HOSTNAME, PodWatch, Test, Volume, exit_code, node_of};

use crate::whole_cluster::data_outlasts_a_drain;
use crate::{NONE, volume_with_data};

#[test]
fn a_node_whose_name_is_not_its_label_keeps_its_data_through_a_drain_and_is_cleaned() -> Result<()> {
    Test::shared(|t| {
        let node = t.add_node("n4.example.com", "n4")?;
        let helpers = PodWatch::open(Component::Helper, move |pod| node_of(pod) == Some(node.0))?;
        let claim = t.claim("data", &Class::shipped()).create()?;

        data_outlasts_a_drain(t, node, &claim)?;

        let volume = claim.volume()?;
        assert_eq!(volume.node, node);
        assert_eq!(volume.affinity(), Volume::affinity_to(HOSTNAME, "n4"));
        claim.delete_and_wait_erased()?;
        helpers.first()?;
        assert_eq!(volume.events().messages("HelperUnavailable")?, NONE);
        Ok(())
    })
}

#[test]
fn a_helper_erases_on_a_cordoned_node() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;

        t.cordon(node)?;
        claim.delete_and_wait_erased()?;

        assert_eq!(node_of(&helpers.first()?), Some(node.0));
        assert_eq!(volume.events().messages("HelperUnavailable")?, NONE);
        Ok(())
    })
}

#[test]
fn the_agent_erases_under_disk_pressure() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, node)?;

        t.disk_pressure(node)?;
        claim.delete_and_wait_erased()?;

        volume.events().warning("HelperUnavailable", &["DiskPressure"])?;
        volume.events().normal("Erasing", &["agent"])?;
        Ok(())
    })
}

#[test]
fn a_helper_does_not_take_a_nodes_last_free_place() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;
        let user = t.pod("user").on(node).run_and_stay("")?;

        t.limit_pods(node, node.pods()?.len() + 1)?;
        claim.delete_and_wait_erased()?;

        volume.events().warning("HelperUnavailable", &[])?;
        assert_eq!(helpers.names(), NONE);
        assert_eq!(exit_code(&user.get()?, "main"), None, "the user's pod runs on");
        Ok(())
    })
}

#[test]
fn an_agent_stops_cleanly_and_work_waits_for_the_next_one() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (old_claim, old) = volume_with_data(t, &t.pool().create()?, node)?;

        let (stop, ended) = t.stop_agent(node)?;
        assert_eq!(exit_code(&ended, "agent"), Some(0), "after SIGTERM");
        let claim = t.claim("new", &Class::shipped()).on(node).create()?;
        old_claim.delete()?;

        claim.events().normal("WaitingForAgent", &[node.0])?;
        old.events().warning("CleanupWaiting", &[node.0])?;
        assert_eq!(claim.selected_node()?.as_deref(), Some(node.0), "it is not handed back");
        assert_eq!(old.read("file")?, "precious");

        stop.undo()?;
        assert_eq!(claim.volume()?.node, node);
        old.wait_erased()
    })
}
