//! What is left of a move, and objects from before one.

use anyhow::{Context, Result};
use holdfast_integration::local_path::everywhere;
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::{Objects, SHARED_NODE, Test, Volume, VolumeMove, wait_until};
use serde_json::{Value, json};

use super::{Backup, lose_volume, repair, saved, wait_bound, wait_health};
use crate::volume_with_data;

#[test]
fn a_pv_from_before_a_move_says_where_the_data_is_and_no_saved_move_runs_again() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, node)?;
        let (backup, moves) = (Backup::of(t, &claim, &volume)?, Objects::<VolumeMove>::all());
        let (name, key) = (t.unique_name(), json!({"namespace": t.namespace(), "name": "data"}));
        let manifest = json!({
            "apiVersion": "holdfast.storage/v1alpha1", "kind": "VolumeMove",
            "metadata": {"name": name}, "spec": {"claim": key, "to": SHARED_NODE.0},
        });
        moves.create(manifest.clone())?.wait("Succeeded", &[])?;
        let finished = saved(&["volumemove", &name])?;

        let make_again = |object: Value| {
            moves.delete(&name)?;
            moves.wait_gone(&name)?;
            moves.create(object)?.wait("Cancelled", &["made again"])
        };
        t.start_move(&claim, node)?.wait("Succeeded", &[])?;
        make_again(manifest)?;
        assert_eq!(Volume::named(&volume.name)?.node, node);
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;

        // This PV has no note of any move.
        lose_volume(&volume.name)?;
        backup.apply_volume()?;
        claim.events().warning("DataElsewhere", &[SHARED_NODE.0, "repair"])?;
        wait_health(&volume.name, "DataElsewhere")?;
        make_again(finished)?;
        assert!(plugin::refusal(&["purge", &volume.name, "--yes"])?.contains("another copy"));
        repair(&volume.name, "re-pin")?;
        wait_bound(t, "data")?;
        assert_eq!(Volume::named(&volume.name)?.node, SHARED_NODE);
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_pv_that_comes_back_to_an_old_copy_is_not_taken_for_healthy() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, node)?;
        let (backup, pool, aside) = (Backup::of(t, &claim, &volume)?, volume.annotation("pool-path")?, t.unique_path());
        node.sh(&format!("cp -a {pool} {aside}"))?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        Volume::named(&volume.name)?.write("file", "later")?;
        // As if the old node had been away when the move ended.
        node.sh(&format!("cp -a {aside}/pvc-* {pool}/; cp -a {aside}/.holdfast/records/* {pool}/.holdfast/records/"))?;
        wait_until("the old copy is marked", || {
            Ok(plugin::run(&["orphans", "-n", t.namespace()])?.contains("old copy"))
        })?;

        lose_volume(&volume.name)?;
        backup.apply_volume()?;
        wait_health(&volume.name, "DataElsewhere")?;
        repair(&volume.name, "re-pin")?;
        wait_bound(t, "data")?;
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "later");
        wait_listed("orphans", t.namespace(), 1)?;
        plugin::run(&["purge", &volume.name, "--yes"])?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn an_old_copy_is_marked_and_restored_only_by_its_own_name() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let class = t.class().pool(&pool).parameter("keepDeletedFor", "1h").create()?;
        let (claim, volume) = t.claim("db", &class).provision(node)?;
        volume.write("file", "before")?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        let no_trash = json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted-for": "0s"}}});
        Volume::named(&volume.name)?.write("file", "after")?;
        volume.patch(no_trash.clone())?;
        claim.delete_and_wait_erased()?;

        let rows = wait_listed("trash", ns, 1)?;
        let id = rows[0]["name"].as_str().context("no name")?;
        assert!(rows[0]["oldCopy"] == true && plugin::run(&["trash", "-n", ns])?.contains("old copy"));
        let refusal = plugin::refusal(&["restore", "db", "-n", ns, "--yes"])?;
        assert!(refusal.contains("old copy") && refusal.contains(id), "{refusal}");
        plugin::run(&["restore", id, "-n", ns, "--yes"])?;
        let claim = t.claim_named("db")?;
        assert_eq!(claim.volume()?.read("file")?, "before");
        claim.volume()?.patch(no_trash)?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_directory_that_a_later_claim_has_taken_over_moves_and_leaves_no_orphan() -> Result<()> {
    Test::with_own_node(|t, node| {
        let base = t.unique_path();
        let pattern = json!({"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}/"});
        let class = t.guest_class(everywhere(&base), json!({"reclaimPolicy": "Retain", "parameters": pattern}))?;
        let (first, old) = t.claim("db", &class).provision(node)?;
        old.write("file", "precious")?;
        old.settled_record()?;
        first.delete()?;
        old.wait_released()?;
        let (claim, volume) = t.claim("db", &class).provision(node)?;
        volume.settled_record()?;
        t.start_move(&claim, SHARED_NODE)?.wait("Failed", &[&old.name])?;
        old.delete()?;
        old.wait_gone()?;

        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        assert_eq!(Volume::named(&volume.name)?.read("file")?, "precious");
        // The folder that the pattern has left on the old node is empty, and this one is not.
        node.write(&format!("{base}/leaked/file"), "data")?;
        t.claim("other", &class).within(&t.second_namespace()?).provision(node)?;
        let listed = holdfast_integration::wait_for("the leak to be listed", || {
            let text = plugin::run(&["orphans", "-A", "-o", "wide"])?;
            let rows: Vec<_> = text.lines().filter(|row| row.contains(&base)).map(str::to_owned).collect();
            Ok(rows.iter().any(|row| row.contains("leaked")).then_some(rows))
        })?;
        assert_eq!(listed.len(), 1, "{listed:?}");
        Ok(())
    })
}
