//! Image and block volumes through restarts and power cuts.

use anyhow::Result;
use holdfast_integration::lab::lab;
use holdfast_integration::product::{self, Component};
use holdfast_integration::{SHARED_NODE, Test};

use super::{EXT4, block_claim, limited, loop_devices, pool_on, switch_on, wait_nothing_left};
use crate::NONE;

#[test]
fn an_image_stays_preallocated_and_in_service_through_a_trim_and_a_new_agent() -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        let (_, pool) = pool_on(t, node, "mkfs.xfs -q")?;
        let (claim, volume) = t.claim("data", &limited(t, &pool, "image")?).size("256Mi").provision(node)?;
        let pod = t.pod("user").mount(&claim).run_and_stay("echo precious >/data/file; sync /data/file")?;
        let count_mounts = || node.sh(&format!("grep -c {} /proc/mounts", volume.name));
        let mounts = count_mounts()?;

        node.sh(&format!("fstrim {} || true", volume.path))?;
        let holes = format!("echo $(($(stat -c '%s > %b * %B' {}/../../*.img)))", volume.path);
        assert_eq!(node.sh(&holes)?, "0");
        product::terminate(Component::Agent, &[product::wait_for_agent(node)?])?;
        assert_eq!(pod.exec("echo more >>/data/file; sync /data/file; cat /data/file")?, "precious\nmore");
        product::wait_for_agent(node)?;

        claim.request("300Mi")?;
        claim.wait_size("300Mi")?;
        assert_eq!(loop_devices(node, &volume.name)?, ["1"], "one device, with direct I/O");
        assert_eq!((count_mounts()?, &*node.sh(&holes)?), (mounts, "0"));
        pod.delete()?;
        claim.delete()?;
        wait_nothing_left(node, &pool, &volume.name)
    })
}

#[test]
fn a_block_volume_has_the_requested_size_grows_in_use_and_can_be_rebuilt() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let (node, pool) = (SHARED_NODE, t.pool().create()?);
        let class = t.class().pool(&pool).create()?;
        let claim = block_claim(t, "disk", &class, node)?;
        let pod = t.pod("user").device(&claim).run_and_stay("echo precious | dd of=/dev/disk conv=fsync")?;
        assert_eq!(pod.exec("blockdev --getsize64 /dev/disk")?, (32 << 20).to_string());
        let path = claim.volume()?.path;
        let punch = format!("fallocate --punch-hole --offset 8M --length 8M {path} 2>/dev/null || true");
        let holes = format!("{punch}; echo $(($(stat -c '%s > %b * %B' $(dirname {path})/../*.img)))");
        assert_eq!(node.sh(&holes)?, "0", "zeroing gives no space back to the disk");

        claim.request("48Mi")?;
        claim.wait_size("48Mi")?;
        assert_eq!(pod.exec("blockdev --getsize64 /dev/disk")?, (48 << 20).to_string());
        pod.delete()?;

        let volume = claim.volume()?;
        volume.discard()?;
        volume.wait_orphan_on(node)?;
        t.run_with_listed_rights(&["repair", &volume.name, "--yes"])?;
        assert_eq!(t.pod("reader").device(&claim).run("head -c 8 /dev/disk")?.output, "precious");
        volume.patch(serde_json::json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
        claim.delete()?;
        wait_nothing_left(node, &pool, &volume.name)
    })
}

#[test]
fn after_a_power_cut_no_pod_starts_until_its_own_data_is_back() -> Result<()> {
    const SUMS: &str = "sha256sum /image/file /dev/one /dev/other";
    switch_on()?;
    Test::shared(|t| {
        let (node, disk, copy, mount_point) =
            (t.add_node("cut", "cut")?, t.unique_path(), t.unique_path(), t.unique_path());
        node.sh(&format!("truncate -s 1G {disk}; {EXT4} {disk}"))?;
        t.mount(node, &format!("-o loop,commit=600 {disk}"), &mount_point)?;
        let pool = t.pool().at(&format!("{mount_point}/pool")).only_on(node).create()?;
        let class = limited(t, &pool, "image")?;
        let image = t.claim("image", &class).size("256Mi").on(node).create()?;
        let (one, other) = (block_claim(t, "one", &class, node)?, block_claim(t, "other", &class, node)?);
        let volumes = [image.volume()?, one.volume()?, other.volume()?];
        let pod = |name| t.pod(name).mount(&image).device(&one).device(&other);
        let fill =
            "for to in /image/file /dev/one /dev/other; do dd if=/dev/urandom of=$to bs=1M count=8 conv=fsync; done";
        let writer = pod("writer").run_and_stay(fill)?;
        let sums = writer.exec(SUMS)?;

        // The lab's power cut keeps the page cache, so the node boots with what was on the device.
        node.sh(&format!("cp --sparse=always {disk} {copy}"))?;
        lab(&["stop-node", node.0])?;
        node.boot()?;
        writer.delete()?;
        let reader = pod("reader").start(SUMS)?;
        reader.wait_mount_refused()?;

        let (stop, _) = t.stop_agent(node)?;
        t.mount(node, &format!("-o loop {copy}"), &mount_point)?;
        for volume in &volumes {
            assert_eq!(node.existing(&volume.path)?, NONE);
        }
        stop.undo()?;

        assert_eq!(reader.finish()?.output, sums);
        [&image, &one, &other].iter().try_for_each(|claim| claim.delete())?;
        volumes.iter().try_for_each(|volume| wait_nothing_left(node, &pool, &volume.name))
    })
}

#[test]
fn a_block_volume_whose_device_was_detached_never_leads_to_another_file() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let (node, pool) = (SHARED_NODE, t.pool().create()?);
        let claim = block_claim(t, "disk", &t.class().pool(&pool).create()?, node)?;
        let volume = claim.volume()?;
        let file = volume.path.replace("mnt/data", &format!("{}.img", volume.name));
        node.sh(&format!("echo precious | dd of={} conv=fsync", volume.path))?;

        node.sh(&format!("mv {file} {file}.away; losetup -d $(losetup -nO NAME -j {file}.away)"))?;
        claim.events().warning("VolumeFaulty", &["loop file is missing"])?;
        assert_eq!(node.existing(&volume.path)?, NONE);

        node.sh(&format!("mv {file}.away {file}"))?;
        assert_eq!(t.pod("reader").device(&claim).run("head -c 8 /dev/disk")?.output, "precious");
        Ok(())
    })
}
