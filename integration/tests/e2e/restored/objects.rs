//! PVs and claims that are applied again, or bound anew.

use anyhow::{Context, Result};
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::{SHARED_NODE, Test, wait_until};
use serde_json::json;

use super::{Backup, lose_volume, repair, wait_bound, wait_health};
use crate::volume_with_data;

#[test]
fn a_pv_that_is_applied_before_its_claim_erases_nothing_and_repair_binds_the_two() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let backup = Backup::take(t, &claim, &volume)?;
        let volume = backup.apply_volume()?;
        volume.events().warning("NeverBound", &["repair"])?;
        wait_health(&volume.name, "NeverBound")?;
        let claim = backup.apply_claim(t)?;
        claim.events().warning("NeverBound", &[&volume.name])?;

        repair(&volume.name, "bind to claim")?;
        wait_bound(t, "data")?;
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn an_adopted_pv_that_is_applied_after_its_claim_erases_nothing_even_when_it_is_deleted() -> Result<()> {
    Test::shared(|t| {
        let base = t.unique_path();
        let (class, path) = (t.guest_class(everywhere(&base), json!({}))?, format!("{base}/db"));
        SHARED_NODE.write(&format!("{path}/file"), "precious")?;
        let (claim, old) = t.old_volume("data", &class, (Release::V37, SHARED_NODE, &path), json!({}))?;
        let backup = Backup::take(t, &claim, &old.adopted()?)?;
        let (claim, volume) = (backup.apply_claim(t)?, backup.apply_volume()?);
        volume.events().warning("NeverBound", &[])?;
        claim.delete()?;
        volume.delete()?;
        volume.wait_gone()?;
        volume.wait_orphan_on(SHARED_NODE)?;
        assert_eq!(volume.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn an_entry_of_the_trash_outlasts_its_time_while_its_claim_is_back_and_restore_puts_it_back() -> Result<()> {
    Test::shared(|t| {
        let class = t.class().pool(&t.pool().create()?).parameter("keepDeletedFor", "12s").create()?;
        let (claim, volume) = t.claim("data", &class).provision(SHARED_NODE)?;
        volume.write("file", "precious")?;
        let backup = Backup::of(t, &claim, &volume)?;
        claim.delete()?;
        volume.wait_gone()?;
        let claim = backup.apply_claim(t)?;
        let id = wait_listed("trash", t.namespace(), 1)?[0]["name"].as_str().context("no name")?.to_owned();
        holdfast_integration::Events::of(&SHARED_NODE.object()?).warning("TrashKept", &[&id, "no other copy"])?;
        assert!(plugin::refusal(&["purge", &id, "--yes"])?.contains("no other copy"));

        plugin::run(&["restore", "data", "-n", t.namespace(), "--yes"])?;
        assert_eq!((claim.volume()?.name, volume.read("file")?), (volume.name.clone(), "precious".to_owned()));
        claim.volume()?.patch(json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted-for": "0s"}}}))?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn the_record_follows_the_binding_and_an_older_pv_cannot_have_it_erased() -> Result<()> {
    Test::shared(|t| {
        let class = t.class().pool(&t.pool().create()?).with(json!({"reclaimPolicy": "Retain"})).create()?;
        let (first, volume) = t.claim("data", &class).provision(SHARED_NODE)?;
        wait_bound(t, "data")?;
        first.delete()?;
        volume.wait_released()?;
        let other = t.second_namespace()?;
        let second = t.claim("heir", &class).within(&other).spec(json!({"volumeName": volume.name})).create()?;
        let claim = json!({"namespace": other, "name": "heir", "uid": second.uid(), "resourceVersion": null});
        volume.patch(json!({"spec": {"claimRef": claim}}))?;
        volume.events().normal("VolumeRebound", &[&format!("{other}/heir")])?;
        volume.write("file", "by the heir")?;

        // As a restore of etcd would bring it back.
        let mark = format!("{}/{}", volume.object.metadata.uid.clone().unwrap_or_default(), first.uid());
        let claim = json!({"namespace": t.namespace(), "name": "data", "uid": first.uid()});
        volume.patch(json!({
            "metadata": {"annotations": {"holdfast.storage/bound": mark}},
            "spec": {"claimRef": claim, "persistentVolumeReclaimPolicy": "Delete"},
        }))?;
        volume.events().warning("CleanupWaiting", &["older than the disk", &format!("{other}/heir")])?;

        lose_volume(&volume.name)?;
        second.delete()?;
        second.wait_gone()?;
        repair(&volume.name, &format!("rebuild for claim {other}/heir"))?;
        wait_until("the PV waits for the second claim", || {
            Ok(json!(holdfast_integration::Volume::named(&volume.name)?.spec.claim_ref)["namespace"] == other)
        })?;
        assert_eq!(volume.read("file")?, "by the heir");
        volume.discard()
    })
}
