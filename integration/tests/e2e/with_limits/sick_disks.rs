//! Image volumes that cannot leave as they are.

use anyhow::{Context, Result};
use holdfast_integration::{SHARED_NODE, Test};

use super::{limited, switch_on};
use crate::moves::clones::clone_of;
use crate::sick_disks::{EXT4, pool_on};

#[test]
fn an_image_whose_files_share_blocks_says_how_far_to_grow_and_then_moves() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let class = limited(t, &t.pool().create()?, "image")?;
        let (claim, volume) = t.claim("data", &class).size("250Mi").provision(node)?;
        node.sh(&format!("cd {}; yes | head -c 150M >file; cp --reflink=always file twin", volume.path))?;
        let refused = t.start_move(&claim, SHARED_NODE)?;
        refused.wait("Failed", &["limit of 250Mi", "the claim must grow"])?;

        let status = refused.now()?;
        let size = status["reason"].as_str().and_then(|it| it.rsplit(' ').next()).context("no reason")?;
        claim.request(size)?;
        claim.wait_size(size)?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        SHARED_NODE
            .sh(&format!("cd {}; yes | head -c 150M | cmp - twin; cmp file twin", claim.volume()?.path))
            .map(drop)
    })
}

#[test]
fn an_image_is_cloned_off_a_disk_that_has_turned_read_only() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "1G", EXT4)?;
        let class = limited(t, &pool, "image")?;
        let (claim, volume) = t.claim("data", &class).provision(node)?;
        volume.write("file", "precious")?;
        volume.settled_record()?;
        let (own, image) = (disk.clone(), volume.path.trim_end_matches("/data").to_owned());
        t.restore_later(move || {
            node.sh(&format!("umount {image}")).and_then(|_| own.unmount()).and_then(|()| own.mount())
        });
        node.sh(&format!(
            "sync -f {}; mountpoint -q {1}; sync -f {1}; mount -o remount,abort {1}",
            volume.path, disk.path
        ))?;

        t.start_move(&claim, SHARED_NODE)?.wait("Failed", &["read-only", "dataSource"])?;
        assert_eq!(clone_of(t, "copy", &class, "data").provision(SHARED_NODE)?.1.read("file")?, "precious");
        Ok(())
    })
}
