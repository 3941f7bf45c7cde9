//! Snapshots of images, subvolumes and block volumes.

use anyhow::{Context, Result};
use holdfast_integration::{SHARED_NODE, Test, plugin, snapshot};
use serde_json::json;

use super::{BTRFS, EXT4, block_claim, enable_btrfs_quotas, pool_on, switch_on};
use crate::snapshots::patient;
use crate::snapshots::writer::{check, in_turn, written};

/// Writes each number to the device's start, and then far into it. It stays open, so nothing is synced.
const RAW_WRITER: &str = "exec 3</dev/disk; put() { printf %08d $1 | dd of=/dev/disk bs=1M seek=$2 2>/dev/null; }
    put 1 0; put 1 30; (i=1; while :; do i=$((i + 1)); put $i 0; put $i 30; usleep 3000; done) &";

fn raw_numbers(device: &str) -> String {
    format!("for at in 30 0; do dd if=/dev/{device} bs=8 skip=$((at << 17)) count=1 2>/dev/null; echo; done")
}

fn parse(numbers: &str) -> Result<(u32, u32)> {
    let (second, first) = numbers.split_once('\n').with_context(|| format!("the device has {numbers:?}"))?;
    Ok((first.parse()?, second.parse()?))
}

fn snapshots_and_rollbacks_on(mkfs: &str) -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let ((_disk, pool), ns) = (pool_on(t, SHARED_NODE, mkfs)?, t.namespace());
        let class = patient(t, &pool).parameter("limit", "image").create()?;
        let (files, volume) = t.claim("data", &class).size("32Mi").provision(SHARED_NODE)?;
        let disk = block_claim(t, "disk", &class, SHARED_NODE)?;
        let script = format!("{}\n{RAW_WRITER}", in_turn("/data", "/data"));
        let pod = t.pod("writer").mount(&files).device(&disk).run_and_stay(&script)?;

        let (lines, (_, number)) = (written(&volume)?, parse(&pod.exec(&raw_numbers("disk"))?)?);
        snapshot::install()?;
        plugin::run(&["snapshot", "data", "disk", "--name", "before", "-n", ns])?;
        volume.write("later", "spoilt")?;
        pod.delete()?;

        let (_, copy) = t.claim("data-copy", &class).size("32Mi").restoring("before-data").provision(SHARED_NODE)?;
        check(SHARED_NODE, &copy.path, lines)?;
        let raw = t.claim("disk-copy", &class).size("32Mi").spec(json!({"volumeMode": "Block"}));
        let raw = raw.restoring("before-disk").on(SHARED_NODE).create()?;
        for name in ["data", "disk"] {
            plugin::run(&["rollback", name, &format!("before-{name}"), "-n", ns, "--yes"])?;
        }
        SHARED_NODE.sh(&format!("diff -r {} {}", volume.path, copy.path))?;
        let is_limited = "! dd if=/dev/zero of=/data/more bs=1M count=400 conv=fsync 2>/dev/null";
        let script = format!("cmp /dev/disk /dev/disk-copy; test -s /data/z; {}; {is_limited}", raw_numbers("disk"));
        let (first, second) = parse(&t.pod("reader").mount(&files).device(&disk).device(&raw).run(&script)?.output)?;
        assert!(second >= number && [second, second + 1].contains(&first), "{first} and {second}, after {number}");

        let trash = plugin::wait_listed("trash", ns, 2)?;
        let entry = trash.iter().find(|it| it["claim"] == "data").and_then(|it| it["name"].as_str());
        plugin::run(&[
            "restore",
            entry.context("the image is not in the trash")?,
            "--to",
            "replaced",
            "-n",
            ns,
            "--yes",
        ])?;
        assert_eq!(t.claim_named("replaced")?.volume()?.read("later")?, "spoilt");
        Ok(())
    })
}

#[test]
fn an_image_and_a_block_volume_in_use_are_snapshotted_restored_and_rolled_back_on_ext4() -> Result<()> {
    snapshots_and_rollbacks_on(EXT4)
}

#[test]
fn an_image_and_a_block_volume_in_use_are_snapshotted_restored_and_rolled_back_with_reflinks() -> Result<()> {
    snapshots_and_rollbacks_on("mkfs.xfs -q")
}

#[test]
fn a_subvolume_in_use_is_snapshotted_and_keeps_its_limit_through_a_rollback() -> Result<()> {
    switch_on()?;
    Test::shared(|t| {
        let ((disk, pool), ns) = (pool_on(t, SHARED_NODE, BTRFS)?, t.namespace());
        enable_btrfs_quotas(SHARED_NODE, &disk)?;
        let class = patient(t, &pool).parameter("limit", "auto").create()?;
        let (claim, volume) = t.claim("data", &class).size("32Mi").provision(SHARED_NODE)?;
        assert_eq!(volume.annotation("limit")?, "btrfs");
        let pod = t.pod("writer").mount(&claim).run_and_stay(&in_turn("/data", "/data"))?;
        let lines = written(&volume)?;
        snapshot::install()?;
        plugin::run(&["snapshot", "data", "--name", "before", "-n", ns])?;
        volume.write("later", "spoilt")?;
        pod.delete()?;

        plugin::run(&["rollback", "data", "before", "-n", ns, "--yes"])?;
        check(SHARED_NODE, &volume.path, lines)?;
        let filler = "if dd if=/dev/zero of=/data/more bs=1M count=400 conv=fsync 2>/dev/null; then exit 1; fi";
        t.pod("reader").mount(&claim).run(&format!("test ! -e /data/later; {filler}")).map(drop)
    })
}
