//! Limited and block volumes move, and are cloned.

use anyhow::Result;
use holdfast_integration::{SHARED_NODE, Test};
use serde_json::json;

use super::{BTRFS, EXT4, block_claim, enable_btrfs_quotas, limited, pool_on, switch_on, wait_nothing_left};
use crate::moves::{clones::clone_of, fill, list};

#[test]
fn a_limited_volume_moves_from_one_back_end_to_another_and_keeps_its_limit() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, BTRFS)?;
        enable_btrfs_quotas(node, &disk)?;
        let other = t.disk_of(SHARED_NODE, &t.unique_path(), "1G", EXT4)?;
        let other = t.pool().extending(&pool).at(&format!("{}/pool", other.path)).only_on(SHARED_NODE).create()?;
        let (claim, volume) = t.claim("data", &limited(t, &pool, "auto")?).size("32Mi").provision(node)?;
        // The number of a directory's links is its file system's own, and XFS shows each ACL a second time.
        let comparable = |text: String| {
            text.lines()
                .filter(|line| !line.contains(" d ") && !line.starts_with("trusted.SGI_ACL"))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let listing = comparable(fill(node, &volume.path)?);

        for (from, pool, to, limit) in [(node, &pool, SHARED_NODE, "image"), (SHARED_NODE, &other, node, "btrfs")] {
            t.start_move(&claim, to)?.wait("Succeeded", &[])?;
            let moved = claim.volume()?;
            assert_eq!((moved.annotation("limit")?, comparable(list(&moved)?)), (limit, listing.clone()));
            assert!(from.existing(&format!("{}/*", pool.path))?.is_empty());
            let filler = "if dd if=/dev/zero of=/data/more bs=1M count=400 conv=fsync 2>/dev/null; then exit 1; fi; cat /data/file";
            assert_eq!(t.pod("user").mount(&claim).run(filler)?.output, "precious");
            to.sh(&format!("rm -f {0}/more", moved.path))?;
        }
        wait_nothing_left(SHARED_NODE, &other, &volume.name)
    })
}

#[test]
fn an_image_and_a_block_volume_move_while_pods_write_to_them() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let pool = t.pool().create()?;
        let (db, claims) = t.scribes(&limited(t, &pool, "image")?, &[node], t.pod("db").on(node).on(SHARED_NODE))?;
        let disk = block_claim(t, "disk", &t.class().pool(&pool).create()?, node)?;
        let write = |at| format!("dd if=/dev/urandom of=/dev/disk bs=64k seek={at} count=20 2>/dev/null");
        let writer = t.pod("writer").device(&disk).run_and_stay(&write(7))?;

        let moves = [t.start_evicting(&claims[0], SHARED_NODE)?, t.start_move(&disk, SHARED_NODE)?];
        moves[1].wait("PreCopying", &["evicts no pods"])?;
        let sum = writer.exec(&format!("{}; {}; sha256sum </dev/disk", write(20), write(300)))?;
        writer.delete()?;
        moves.iter().try_for_each(|it| it.wait("Succeeded", &[]))?;
        db.verify(0, SHARED_NODE, &[node])?;
        assert_eq!(t.pod("reader").device(&disk).run("sha256sum </dev/disk")?.output, sum);
        assert_eq!(pool.traces(node)?, crate::NONE);
        assert!(!node.sh("cat /proc/mounts")?.contains(&pool.path));
        Ok(())
    })
}

#[test]
fn a_block_volume_moves_and_is_cloned() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let (pool, sum) = (t.pool().create()?, "sha256sum </dev/");
        let class = t.class().pool(&pool).create()?;
        let claim = block_claim(t, "disk", &class, node)?;
        let script = format!("dd if=/dev/urandom of=/dev/disk bs=1M seek=7 count=3 conv=fsync 2>/dev/null; {sum}disk");
        let before = t.pod("writer").device(&claim).run(&script)?.output;

        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        let copy = clone_of(t, "copy", &class, "disk")
            .size("32Mi")
            .spec(json!({"volumeMode": "Block"}))
            .on(SHARED_NODE)
            .create()?;
        let reader = t.pod("reader").device(&claim).device(&copy).run(&format!("{sum}disk; {sum}copy"))?;
        assert_eq!((&*reader.node, reader.output), (SHARED_NODE.0, format!("{before}\n{before}")));
        assert_eq!(pool.traces(node)?, crate::NONE);
        Ok(())
    })
}
