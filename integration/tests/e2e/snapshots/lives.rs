//! What becomes of a snapshot once it is whole.

use anyhow::Result;
use holdfast_integration::prometheus::wait_series;
use holdfast_integration::snapshot::{Content, Snapshot};
use holdfast_integration::{Events, Objects, SHARED_NODE, Test, plugin, wait_until};
use kube::ResourceExt;
use serde_json::json;

use super::{patient, wait_listed_as};
use crate::moves::{fill, list};
use crate::plugin::wait_printed;
use crate::{NONE, volume_with_data};

const PROTECTIONS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

#[test]
fn a_snapshot_outlives_its_claim_keeps_its_node_and_is_restored_on_another() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let class = patient(t, &pool).create()?;
        let wait_protected = |wanted: bool| {
            wait_until(&format!("it is {wanted} that {node} is protected"), || {
                let node = node.object()?;
                Ok(PROTECTIONS.iter().all(|key| node.annotations().contains_key(*key) == wanted))
            })
        };
        // It names no class, and its claim has no volume yet.
        let claim = t.claim("data", &class).create()?;
        let early = Snapshot::start(ns, "early", "data", json!({"spec": {"volumeSnapshotClassName": null}}))?;
        claim.select(node)?;
        early.delete_and_wait_erased()?;

        let listing = fill(node, &claim.volume()?.path)?;
        let snapshot = t.snapshot("nightly", &claim)?;
        let taken = snapshot.wait_ready()?;
        snapshot.events().normal("Snapshotted", &[node.0, "with no pause"])?;
        claim.delete_and_wait_erased()?;

        wait_protected(true)?;
        let row = wait_listed_as(t, "ready")?;
        assert_eq!(
            [&row["name"], &row["claim"], &row["node"], &row["handle"]],
            ["nightly", "data", node.0, &taken.handle]
        );
        wait_printed(&["snapshots", "-n", ns], &["NODE", "SIZE", "AGE", "nightly", node.0])?;
        let drain = plugin::run_under(&[], &["drain", node.0, "--dry-run"])?.text;
        assert!(drain.contains(&format!("{ns}/nightly: this snapshot of claim data stays")), "{drain}");
        let on_disk = [&*pool.path, node.0];
        wait_series("holdfast_disk_snapshots", &on_disk, |value| value == 1.0)?;
        wait_series("holdfast_disk_snapshot_bytes", &on_disk, |value| Some(value) == row["dataBytes"].as_f64())?;

        // A claim that waits for its first pod holds the deletion up, and is still filled.
        let restored = t.claim("restored", &class).restoring("nightly").size("2Mi").create()?;
        snapshot.delete()?;
        let reader = t.pod("reader").on(SHARED_NODE).mount(&restored).run("cat /restored/file")?;
        assert_eq!((&*reader.output, list(&restored.volume()?)?), ("precious", listing));
        snapshot.wait_gone()?;
        taken.wait_erased()?;
        wait_protected(false)?;
        assert_eq!(pool.traces(node)?, NONE);
        Ok(())
    })
}

#[test]
fn a_snapshot_whose_objects_are_lost_or_retained_stays_until_it_is_purged() -> Result<()> {
    Test::shared(|t| {
        let (pool, ns, contents) = (t.pool().create()?, t.namespace(), Objects::<Content>::all());
        let (claim, _) = volume_with_data(t, &pool, SHARED_NODE)?;
        let snapshot = t.snapshot("nightly", &claim)?;
        let taken = snapshot.wait_ready()?;
        claim.delete_and_wait_erased()?;
        assert!(plugin::refusal(&["purge", &taken.handle, "--yes"])?.contains("not a snapshot in the state orphan"));

        contents.delete(&taken.content.name_any())?;
        contents.patch(&taken.content.name_any(), json!({"metadata": {"finalizers": null}}))?;
        snapshot.delete()?;
        snapshot.wait_gone()?;
        assert_eq!(wait_listed_as(t, "orphan")?["handle"], taken.handle);
        wait_printed(&["doctor", "--node", SHARED_NODE.0, "--pool", &pool.name, "--dry-run"], &["are orphans"])?;

        plugin::run(&["restore", "nightly", "-n", ns, "--yes"])?;
        let snapshot = t.snapshot_named("nightly")?;
        let content = snapshot.wait_ready()?.content;
        let (_, copy) =
            t.claim("restored", &patient(t, &pool).create()?).restoring("nightly").provision(SHARED_NODE)?;
        assert_eq!(copy.read("file")?, "precious");

        assert_eq!(content.spec["deletionPolicy"], "Retain");
        snapshot.delete()?;
        snapshot.wait_gone()?;
        contents.delete(&content.name_any())?;
        contents.wait_gone(&content.name_any())?;
        wait_listed_as(t, "orphan")?;
        assert_eq!(taken.read("file")?, "precious");
        plugin::run(&["purge", &taken.handle, "--yes"])?;
        taken.wait_erased()
    })
}

#[test]
fn a_class_can_retain_and_a_snapshot_whose_data_has_gone_says_so() -> Result<()> {
    Test::shared(|t| {
        let (pool, contents) = (t.pool().create()?, Objects::<Content>::all());
        let (claim, _) = volume_with_data(t, &pool, SHARED_NODE)?;
        let retaining = json!({"spec": {"volumeSnapshotClassName": t.snapshot_class("Retain")?}});
        let (kept, robbed) =
            (Snapshot::start(t.namespace(), "kept", "data", retaining)?, t.snapshot("robbed", &claim)?);
        let taken = kept.wait_ready()?;
        kept.delete()?;
        kept.wait_gone()?;

        SHARED_NODE.sh(&format!("rm -r {}*", robbed.wait_ready()?.path.trim_end_matches("/data")))?;
        robbed.events().warning("SnapshotUnavailable", &["no longer has it"])?;
        robbed.delete_and_wait_erased()?;

        assert_eq!(wait_listed_as(t, "ready")?["name"], "kept");
        contents.delete(&taken.content.name_any())?;
        Events::of(&taken.content).normal("SnapshotKept", &["Retain"])?;
        wait_listed_as(t, "orphan")?;
        assert_eq!(taken.read("file")?, "precious");
        Ok(())
    })
}
