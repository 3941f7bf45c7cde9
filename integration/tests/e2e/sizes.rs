//! Expansion and usage of volumes that have no limit.

use anyhow::Result;
use holdfast_integration::{Class, Events, SHARED_NODE, Test, Volume, wait_until};

use crate::volume_with_data;

#[test]
fn the_shipped_class_expands_under_a_running_pod() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = t.claim("data", &Class::shipped()).provision(SHARED_NODE)?;
        let pod = t.pod("user").mount(&claim).run_and_stay("")?;

        claim.request("5Mi")?;

        claim.wait_size("5Mi")?;
        claim.events().normal("Resizing", &["5Mi"])?;
        claim.events().normal("VolumeResizeSuccessful", &["5Mi"])?;
        assert!(volume.settled_record()?.contains("5242880") && pod.is_ready()?);
        Ok(())
    })
}

#[test]
fn an_expansion_that_does_not_fit_changes_nothing_until_it_does() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        let (claim, volume) = volume_with_data(t, &t.pool().at(&disk.path).create()?, SHARED_NODE)?;
        let record = volume.settled_record()?;
        SHARED_NODE.sh(&format!("fallocate -l 8M {}/other", disk.path))?;

        claim.request("8Mi")?;
        claim.events().warning("VolumeResizeFailed", &["has room for", "not 7Mi"])?;
        let failed = ("1Mi".to_owned(), vec!["ControllerResizeError".to_owned(), "Resizing".to_owned()]);
        wait_until("the claim shows the error", || Ok(claim.size_and_conditions()? == failed))?;
        assert_eq!(
            (Volume::named(&volume.name)?.spec.capacity, volume.settled_record()?),
            (volume.spec.capacity.clone(), record)
        );

        SHARED_NODE.sh(&format!("rm {}/other", disk.path))?;
        claim.wait_size("8Mi")
    })
}

#[test]
fn a_volume_past_its_request_and_a_disk_that_is_nearly_full_are_reported() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        let (claim, volume) = volume_with_data(t, &t.pool().at(&disk.path).create()?, SHARED_NODE)?;

        SHARED_NODE.sh(&format!("fallocate -l {} {}/big", disk.free_bytes()? - (200 << 10), volume.path))?;

        Events::of(&SHARED_NODE.object()?).warning("DiskNearlyFull", &[&disk.path])?;
        claim.events().warning("VolumeOverRequest", &["in 3 files and folders", "1Mi was requested"]).map(drop)
    })
}
