//! Each state has an Event of its own, and none erases data or puts an empty directory in its place.

use anyhow::Result;
use holdfast_integration::lab::lab;
use holdfast_integration::{Events, SHARED_NODE, Test, plugin, product};
use serde_json::json;

use super::{filled, impatient};
use crate::NONE;

#[test]
fn a_deleted_node_that_returns_has_its_claimed_data_and_lists_the_rest_as_orphans() -> Result<()> {
    Test::shared(|t| {
        let (node, pool) = (t.add_node("returning", "returning")?, t.pool().create()?);
        let class = impatient(t, &pool, "keep")?;
        let (kept, volume) = filled(t, "data", &class, node)?;
        let (deleted, abandoned) = filled(t, "deleted", &class, node)?;

        node.vanish()?;
        kept.events().warning("NodeGone", &[node.0, "kept"])?;
        deleted.delete()?;
        abandoned.events().warning("VolumeAbandoned", &["nothing is erased"])?;
        abandoned.wait_gone()?;
        assert!(kept.stands()? && volume.reclaim_policy()? == "Delete");

        node.boot()?;
        kept.events().normal("NodeReturned", &[node.0])?;
        assert_eq!(t.pod("reader").mount(&kept).run("cat /data/file")?.output, "precious");
        abandoned.wait_orphan_on(node)?;
        Events::of(&node.object()?).warning("OrphansFound", &[&pool.path])?;
        assert_eq!(abandoned.read("file")?, "precious");
        kept.delete_and_wait_erased()
    })
}

#[test]
fn a_machine_that_takes_a_nodes_name_gets_no_empty_stand_in_and_starts_afresh_after_the_grace() -> Result<()> {
    Test::shared(|t| {
        let (node, pool) = (t.add_node("replaced", "replaced")?, t.pool().create()?);
        let class = t.class().pool(&pool).create()?;
        let (claim, volume) = filled(t, "data", &class, node)?;

        lab(&["remove-node", node.0])?;
        lab(&["add-node", node.0])?;
        claim.events().warning("MachineReplaced", &[node.0, volume.annotation("disk-id")?])?;
        product::wait_for_agent(node)?;
        t.pod("reader").mount(&claim).start("true")?.wait_mount_refused()?;
        let new = t.claim("new", &class).on(node).create()?;
        new.wait_handed_back(&[volume.annotation("disk-id")?])?;
        assert_eq!(pool.traces(node)?, NONE);

        volume.patch(json!({"metadata": {"annotations": {"holdfast.storage/node-loss-grace": "0s"}}}))?;
        assert_ne!(new.insist_on(node)?.annotation("disk-id")?, volume.annotation("disk-id")?);
        assert_eq!(node.existing(&volume.path)?, NONE);
        assert!(claim.stands()?);
        Ok(())
    })
}

#[test]
fn an_unmounted_disk_is_waited_for_until_it_is_forgotten_and_the_root_never_stands_in() -> Result<()> {
    Test::shared(|t| {
        let (node, mount_point) = (SHARED_NODE, t.unique_path());
        let disk = t.disk(node, &mount_point)?;
        let pool = t.pool().at(&format!("{mount_point}/pool")).create()?;
        let class = impatient(t, &pool, "keep")?;
        let (claim, volume) = filled(t, "data", &class, node)?;
        let forget = ["forget", node.0, "--path", &pool.path];
        assert!(plugin::refusal(&[&forget[..], &["--yes"]].concat())?.contains("is present"));

        disk.unmount()?;
        claim.events().warning("DiskMissing", &[&pool.path, "not mounted"])?;
        let reader = t.pod("reader").mount(&claim).start("true")?;
        reader.wait_mount_refused()?;
        reader.delete()?;
        claim.delete()?;
        volume.events().warning("CleanupWaiting", &[&format!("kubectl holdfast {}", forget.join(" "))])?;
        assert!(plugin::refusal(&forget)?.contains("pass --yes") && volume.exists()?);

        assert!(t.run_with_listed_rights(&[&forget[..], &["--yes"]].concat())?.contains(&volume.name));
        volume.wait_gone()?;
        let new = t.claim("new", &class).on(node).create()?;
        new.wait_handed_back(&[&mount_point])?;
        assert_eq!(node.existing(&pool.path)?, NONE);

        let blank = t.disk(node, &mount_point)?;
        assert!(blank.holds(&new.insist_on(node)?.path)?);
        new.delete_and_wait_erased()?;
        blank.unmount()?;
        disk.mount()?;
        volume.wait_orphan_on(node)?;
        assert_eq!(volume.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_directory_that_is_missing_is_reported_and_not_made_again() -> Result<()> {
    Test::shared(|t| {
        let (node, pool) = (SHARED_NODE, t.pool().create()?);
        let (claim, volume) = filled(t, "data", &impatient(t, &pool, "recreate")?, node)?;
        let elsewhere = t.unique_path();

        node.sh(&format!("mv {} {elsewhere}", volume.path))?;
        claim.events().warning("DirectoryMissing", &[&volume.path])?;
        let reader = t.pod("reader").mount(&claim).start("cat /data/file")?;
        reader.wait_mount_refused()?;
        assert_eq!(node.existing(&volume.path)?, NONE);

        node.sh(&format!("mv {elsewhere} {}", volume.path))?;
        assert_eq!(reader.finish()?.output, "precious");
        Ok(())
    })
}
