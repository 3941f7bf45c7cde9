//! Pools on disks that come late, fill up, go missing or do not fit.

use anyhow::Result;
use holdfast_integration::{SHARED_NODE, Test};
use serde_json::json;

use crate::{NONE, volume_with_data};

#[test]
fn a_disk_mounted_on_or_above_a_pool_path_after_the_agent_started_is_used() -> Result<()> {
    Test::shared(|t| {
        for (name, below) in [("on", ""), ("above", "/pool")] {
            let mount_point = t.unique_path();
            let path = format!("{mount_point}{below}");
            SHARED_NODE.sh(&format!("mkdir -p {path}"))?;
            let pool = t.pool().at(&path).with(json!({"requireMount": true})).create()?;
            let claim = t.claim(name, &t.class().pool(&pool).create()?).on(SHARED_NODE).create()?;
            // The agent has now looked at the path once, and found the root file system.
            claim.wait_handed_back(&[SHARED_NODE.0])?;
            assert_eq!(pool.traces(SHARED_NODE)?, NONE);

            let disk = t.disk(SHARED_NODE, &mount_point)?;
            t.pod("writer").on(SHARED_NODE).mount(&claim).run(&format!("echo precious >/{name}/file"))?;

            let volume = claim.volume()?;
            assert!(disk.holds(&volume.path)?);
            assert_eq!(volume.read("file")?, "precious");
            claim.delete_and_wait_erased()?;
        }
        Ok(())
    })
}

#[test]
fn mount_point_tells_the_disk_from_the_mount_that_it_lies_in() -> Result<()> {
    Test::shared(|t| {
        let var = t.disk(SHARED_NODE, &t.unique_path())?;
        let mount_point = format!("{}/data", var.path);
        let pool = t.pool().at(&format!("{mount_point}/pool")).with(json!({"mountPoint": mount_point})).create()?;
        let claim = t.claim("data", &t.class().pool(&pool).create()?).on(SHARED_NODE).create()?;
        claim.wait_handed_back(&[&format!("lies on the file system at \"{}\"", var.path), "mountPoint"])?;
        assert_eq!(SHARED_NODE.existing(&mount_point)?, NONE);

        let disk = t.disk(SHARED_NODE, &mount_point)?;
        assert!(disk.holds(&claim.insist_on(SHARED_NODE)?.path)?);

        let memory = t.mount(SHARED_NODE, "-t tmpfs tmpfs", &t.unique_path())?;
        t.pool().at(&memory.path).with(json!({"requireMount": true, "ephemeral": true})).create()?;
        let events = holdfast_integration::Events::of(&SHARED_NODE.object()?);
        events.warning("PoolPathAtRisk", &[&memory.path, "mountPoint"]).map(drop)
    })
}

#[test]
fn cleanup_succeeds_with_zero_bytes_free() -> Result<()> {
    // Ever smaller writes take the blocks that the file system held back for larger ones.
    const FILL: &str = "cd /data; for size in 64k 4k 1k 1k; do
        dd if=/dev/zero bs=$size >>big 2>/dev/null || true; sync -f .
    done
    n=0; while mkdir $n 2>/dev/null; do n=$((n + 1)); done";
    Test::shared(|t| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        let (claim, _) = volume_with_data(t, &t.pool().at(&disk.path).create()?, SHARED_NODE)?;
        t.pod("filler").mount(&claim).run(FILL)?;
        assert_eq!(disk.free_bytes()?, 0);

        claim.delete_and_wait_erased()?;

        assert!(disk.free_bytes()? > 8 << 20);
        Ok(())
    })
}

#[test]
fn an_unmounted_disk_takes_no_volume_and_completes_no_deletion_until_it_is_back() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        let pool = t.pool().at(&disk.path).create()?;
        let (old_claim, old) = volume_with_data(t, &pool, SHARED_NODE)?;
        old.settled_record()?;
        disk.unmount()?;

        let claim = t.claim("new", &t.class().pool(&pool).create()?).on(SHARED_NODE).create()?;
        claim.wait_handed_back(&[SHARED_NODE.0])?;
        old_claim.delete()?;
        old.events().warning("CleanupWaiting", &[&pool.path, "not mounted"])?;
        assert!(old.exists()?);
        assert_eq!(SHARED_NODE.sh(&format!("ls -A {}", pool.path))?, "", "nothing is written under the mount point");

        disk.mount()?;
        old.wait_erased()?;
        claim.select(SHARED_NODE)?;
        assert_eq!(claim.volume()?.annotation("disk-id")?, old.annotation("disk-id")?);
        Ok(())
    })
}

#[test]
fn a_request_must_fit_what_the_reserve_leaves() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        let pool = t.pool().at(&disk.path).with(json!({"reserve": "8Mi"})).create()?;
        let class = t.class().pool(&pool).create()?;
        assert!(disk.free_bytes()? > 10 << 20);

        t.claim("large", &class).size("10Mi").on(SHARED_NODE).create()?.wait_handed_back(&[SHARED_NODE.0])?;

        assert_eq!(t.volume_names()?, NONE);
        assert!(disk.holds(&t.claim("small", &class).provision(SHARED_NODE)?.1.path)?);
        Ok(())
    })
}

#[test]
fn tmpfs_serves_only_an_ephemeral_pool() -> Result<()> {
    Test::shared(|t| {
        let memory = t.mount(SHARED_NODE, "-t tmpfs -o size=16m tmpfs", &t.unique_path())?;
        let durable = t.pool().at(&format!("{}/durable", memory.path)).create()?;
        let scratch = t.pool().at(&format!("{}/scratch", memory.path)).with(json!({"ephemeral": true})).create()?;

        let refused = t.claim("durable", &t.class().pool(&durable).create()?).on(SHARED_NODE).create()?;
        refused.wait_handed_back(&["tmpfs"])?;

        assert_eq!(durable.traces(SHARED_NODE)?, NONE);
        assert!(memory.holds(&volume_with_data(t, &scratch, SHARED_NODE)?.1.path)?);
        Ok(())
    })
}
