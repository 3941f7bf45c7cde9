//! Image and block volumes come back from the trash.

use anyhow::Result;
use holdfast_integration::{Test, plugin};
use serde_json::json;

use super::{block_claim, loop_devices, switch_on};
use crate::NONE;

#[test]
fn an_image_and_a_block_volume_are_restored_with_their_limits() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let class = t.class().pool(&pool).parameter("limit", "image").parameter("keepDeletedFor", "1h").create()?;
        let (files, _) = t.claim("data", &class).size("32Mi").provision(node)?;
        let disk = block_claim(t, "disk", &class, node)?;
        let write = "echo precious >/data/file; echo raw | dd of=/dev/disk conv=fsync 2>/dev/null";
        t.pod("writer").mount(&files).device(&disk).run(write)?;
        for claim in [files, disk] {
            let volume = claim.volume()?;
            claim.delete()?;
            volume.wait_gone()?;
            assert_eq!(loop_devices(node, &volume.name)?, NONE);
        }
        plugin::wait_listed("trash", ns, 2)?;
        ["data", "disk"].iter().try_for_each(|name| plugin::run(&["restore", name, "-n", ns, "--yes"]).map(drop))?;

        let (files, disk) = (t.claim_named("data")?, t.claim_named("disk")?);
        let read = "cat /data/file; head -c 3 /dev/disk; ! dd if=/dev/zero of=/data/more bs=1M count=400 conv=fsync 2>/dev/null";
        assert_eq!(t.pod("reader").mount(&files).device(&disk).run(read)?.output, "precious\nraw");
        for claim in [files, disk] {
            claim.volume()?.patch(json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted-for": "0s"}}}))?;
            claim.delete_and_wait_erased()?;
        }
        Ok(())
    })
}
