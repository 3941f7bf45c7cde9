//! Which node gets the volume, and when a claim goes back to the scheduler.

use anyhow::Result;
use holdfast_integration::{Class, HOSTNAME, Node, SHARED_NODE, Test, Volume};
use serde_json::json;

use crate::NONE;

#[test]
fn a_pod_with_hostname_not_in_gets_its_volume_on_an_allowed_node() -> Result<()> {
    Test::with_own_node(|t, node| {
        let claim = t.claim("data", &Class::shipped()).create()?;

        let pod = t.pod("writer").on(SHARED_NODE).on(node).requiring(HOSTNAME, "NotIn", SHARED_NODE.0);
        assert_eq!(pod.mount(&claim).run("echo precious >/data/file")?.node, node.0);

        let volume = claim.volume()?;
        assert_eq!(volume.affinity(), Volume::affinity_to(HOSTNAME, node.0));
        assert_eq!(node.read(&format!("{}/file", volume.path))?, "precious");
        assert_eq!(SHARED_NODE.existing(&volume.path)?, NONE);
        Ok(())
    })
}

#[test]
fn a_pod_that_bypasses_the_scheduler_gets_its_volume_on_its_node() -> Result<()> {
    Test::shared(|t| {
        let claim = t.claim("data", &Class::shipped()).create()?;

        t.pod("writer").spec(json!({"nodeName": SHARED_NODE.0})).mount(&claim).run("echo precious >/data/file")?;

        assert_eq!(claim.volume()?.node, SHARED_NODE);
        Ok(())
    })
}

#[test]
fn a_node_without_the_pool_hands_the_claim_back_and_the_pod_runs_elsewhere() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().only_on(SHARED_NODE).create()?;
        let claim = t.claim("data", &t.class().pool(&pool).create()?).on(node).create()?;

        claim.wait_handed_back(&[&pool.name, node.0])?;
        assert_eq!(pool.traces(node)?, NONE);

        assert_eq!(t.pod("writer").on(SHARED_NODE).mount(&claim).run("touch /data/file")?.node, SHARED_NODE.0);
        Ok(())
    })
}

#[test]
fn a_node_that_is_gone_or_outside_the_allowed_topologies_hands_the_claim_back() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let only = |node: &str| {
            let topologies = json!([{"matchLabelExpressions": [{"key": HOSTNAME, "values": [node]}]}]);
            t.class().pool(&pool).with(json!({"allowedTopologies": topologies})).create()
        };

        let anywhere = t.class().pool(&pool).create()?;
        t.claim("gone", &anywhere).on(Node("scaled-away")).create()?.wait_handed_back(&["scaled-away"])?;
        let outside = t.claim("outside", &only("elsewhere")?).on(SHARED_NODE).create()?;
        outside.wait_handed_back(&["allowedTopologies", SHARED_NODE.0])?;

        assert_eq!(pool.traces(SHARED_NODE)?, NONE);
        assert_eq!(t.claim("inside", &only(SHARED_NODE.0)?).provision(SHARED_NODE)?.1.node, SHARED_NODE);
        Ok(())
    })
}

#[test]
fn a_hostname_label_that_is_missing_or_shared_hands_the_claim_back() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().create()?;
        let class = t.class().pool(&pool).create()?;

        let unlabelled = t.label(node, HOSTNAME, None)?;
        t.claim("missing", &class).on(node).create()?.wait_handed_back(&[HOSTNAME, node.0])?;
        unlabelled.undo()?;

        t.add_node_object("twin", node.0)?;
        t.claim("shared", &class).on(node).create()?.wait_handed_back(&[HOSTNAME, "twin"])?;

        assert_eq!(t.volume_names()?, NONE);
        assert_eq!(pool.traces(node)?, NONE);
        Ok(())
    })
}

#[test]
fn node_affinity_key_pins_by_another_label_and_no_value_is_invented() -> Result<()> {
    Test::shared(|t| {
        let key = format!("e2e.test/{}", t.unique_name());
        let claim =
            t.claim("data", &t.class().parameter("nodeAffinityKey", &key).create()?).on(SHARED_NODE).create()?;
        claim.wait_handed_back(&[&key, SHARED_NODE.0])?;

        let label = t.label(SHARED_NODE, &key, Some("slot-7"))?;
        t.pod("writer").on(SHARED_NODE).mount(&claim).run("touch /data/file")?;
        assert_eq!(claim.volume()?.affinity(), Volume::affinity_to(&key, "slot-7"));

        // Cleanup goes by the Node's name, not by the label.
        label.undo()?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_pod_that_an_earlier_volume_pins_waits_for_its_node_to_become_fit() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (pinning, _) = t.claim("first", &Class::shipped()).provision(node)?;
        let pool = t.pool().only_on(SHARED_NODE).create()?;
        let claim = t.claim("second", &t.class().pool(&pool).create()?).create()?;
        let pod = t.pod("user").mount(&pinning).mount(&claim).start("touch /first/file /second/file")?;

        claim.wait_refused(&[&pool.name, node.0])?;
        let entry = t.pool().extending(&pool).only_on(node).create()?;

        assert_eq!(pod.finish()?.node, node.0);
        assert_eq!(claim.volume()?.annotation("pool-path")?, entry.path);
        let refusals = claim.events().messages("ProvisioningFailed")?;
        assert!(refusals.iter().all(|message| !message.contains("handed back")), "{refusals:?}");
        Ok(())
    })
}

#[test]
fn the_first_entry_of_a_pool_that_matches_a_node_counts() -> Result<()> {
    Test::with_own_node(|t, node| {
        let special = t.pool().only_on(node).create()?;
        let general = t.pool().extending(&special).create()?;
        let class = t.class().pool(&special).create()?;

        assert_eq!(t.claim("special", &class).provision(node)?.1.annotation("pool-path")?, special.path);
        assert_eq!(t.claim("general", &class).provision(SHARED_NODE)?.1.annotation("pool-path")?, general.path);
        Ok(())
    })
}
