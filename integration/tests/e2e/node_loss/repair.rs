//! `kubectl holdfast repair`. Each run names its volumes, since other tests have broken ones of their own.

use anyhow::{Result, bail};
use holdfast_integration::lab::kubectl;
use holdfast_integration::{Claim, HOSTNAME, SHARED_NODE, Test, Volume, plugin};
use serde_json::json;

use super::{copy_pool, filled};

fn repair(volume: &Volume) -> Result<String> {
    plugin::run(&["repair", &volume.name, "--yes"])
}

/// Takes PV and claim out of the cluster, as the loss of etcd would.
fn lose(claim: &Claim, volume: &Volume) -> Result<()> {
    volume.discard()?;
    volume.wait_gone()?;
    claim.delete()?;
    claim.wait_gone()
}

#[test]
fn a_changed_label_is_reported_and_mended_under_a_running_pod() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, volume) = filled(t, "data", &t.class().create()?, node)?;
        let running = t.pod("running").mount(&claim).run_and_stay("")?;

        t.label(node, HOSTNAME, Some("relabelled"))?;
        claim.events().warning("AffinityLabelChanged", &["relabelled", "repair"])?;
        assert!(plugin::run(&["repair", &volume.name, "--dry-run"])?.contains("re-pin"));
        assert_eq!(Volume::named(&volume.name)?.affinity(), volume.affinity());

        repair(&volume)?;
        assert_eq!(Volume::named(&volume.name)?.affinity(), Volume::affinity_to(HOSTNAME, "relabelled"));
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        assert!(running.is_ready()? && repair(&volume)?.contains("Nothing to change"));
        running.delete()?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_disk_under_another_node_name_is_reported_and_its_volume_pinned_there() -> Result<()> {
    Test::with_own_node(|t, renamed| {
        let (node, pool) = (t.add_node("old-name", "old-name")?, t.pool().create()?);
        let (claim, volume) = filled(t, "data", &t.class().pool(&pool).create()?, node)?;

        node.vanish()?;
        copy_pool(&pool, node, renamed)?;
        claim.events().warning("DiskMoved", &[renamed.0, "repair"])?;
        volume.wait_orphan_on(renamed)?;
        repair(&volume)?;

        let reader = t.pod("reader").mount(&claim).run("cat /data/file")?;
        assert_eq!((&*reader.node, &*reader.output), (renamed.0, "precious"));
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_pv_is_made_again_from_its_record_for_a_claim_of_the_same_name() -> Result<()> {
    Test::shared(|t| {
        let class = t.class().pool(&t.pool().create()?).create()?;
        let (claim, volume) = filled(t, "data", &class, SHARED_NODE)?;
        lose(&claim, &volume)?;
        kubectl(&["delete", "disks.holdfast.storage", &volume.wait_orphan_on(SHARED_NODE)?])?;
        volume.wait_orphan_on(SHARED_NODE)?;

        repair(&volume)?;

        let rebuilt = Volume::named(&volume.name)?;
        assert_eq!(rebuilt.reclaim_policy()?, "Retain");
        assert_eq!(rebuilt.spec.claim_ref.map(|claim| (claim.name, claim.uid)), Some((Some("data".to_owned()), None)));
        let successor = t.claim("data", &class).create()?;
        assert_eq!(t.pod("reader").mount(&successor).run("cat /data/file")?.output, "precious");
        Ok(())
    })
}

#[test]
fn a_claim_that_has_lost_its_pv_is_bound_to_it_again() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = filled(t, "data", &t.class().pool(&t.pool().create()?).create()?, SHARED_NODE)?;
        volume.discard()?;
        claim.events().warning("ClaimLost", &[])?;
        volume.wait_orphan_on(SHARED_NODE)?;

        repair(&volume)?;

        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        Ok(())
    })
}

#[test]
fn a_volume_that_two_nodes_show_is_left_to_the_operator() -> Result<()> {
    Test::with_own_node(|t, clone| {
        let pool = t.pool().create()?;
        let (claim, volume) = filled(t, "data", &t.class().pool(&pool).create()?, SHARED_NODE)?;
        copy_pool(&pool, SHARED_NODE, clone)?;
        volume.wait_orphan_on(clone)?;
        let choose_clone = ["repair", &volume.name, "--node", clone.0, "--yes"];
        assert!(plugin::refusal(&choose_clone)?.contains("no live PV is displaced"));

        lose(&claim, &volume)?;
        volume.wait_orphan_on(SHARED_NODE)?;
        let text = plugin::refusal(&["repair", &volume.name, "--yes"])?;
        assert!(text.contains(clone.0) && text.contains(SHARED_NODE.0) && !volume.exists()?, "{text}");

        plugin::run(&choose_clone)?;
        assert_eq!(Volume::named(&volume.name)?.node, clone);
        volume.discard()
    })
}

#[test]
fn a_repair_that_is_killed_at_any_request_is_finished_by_the_next() -> Result<()> {
    Test::with_own_node(|t, node| {
        let key = "e2e.test/rack";
        t.label(node, key, Some("0"))?;
        let (claim, volume) = filled(t, "data", &t.class().parameter("nodeAffinityKey", key).create()?, node)?;
        volume.patch(json!({"metadata": {"labels": {"backup": "daily"}}}))?;
        let (_, bystander) = filled(t, "bystander", &t.class().create()?, node)?;
        let mut kills_with_no_pv = 0;
        for nth in 1..100 {
            t.label(node, key, Some(&nth.to_string()))?;
            let inject = format!("--inject=writev:signal=KILL:when={nth}");
            let first =
                plugin::run_under(&["strace", "--output=/dev/null", &inject], &["repair", &volume.name, "--yes"])?;
            kills_with_no_pv += usize::from(!volume.exists()?);
            assert!(!repair(&bystander)?.contains(&volume.name), "it took over another volume's repair");

            repair(&volume)?;
            let now = Volume::named(&volume.name)?;
            assert_eq!(now.affinity(), Volume::affinity_to(key, &nth.to_string()));
            assert_eq!((&*now.reclaim_policy()?, &*now.read("file")?), ("Delete", "precious"));
            assert_eq!(now.object.metadata.labels, Some([("backup".to_owned(), "daily".to_owned())].into()));
            if first.succeeded {
                assert!(kills_with_no_pv > 0, "no kill came between the old PV and the new one");
                return claim.delete_and_wait_erased();
            }
        }
        bail!("the repair never ran to its end")
    })
}
