//! Disks that are full, read-only, out of inodes or frozen.

use anyhow::{Context, Result};
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::{Disk, Events, Node, Objects, Pool, SHARED_NODE, Test, VolumeMove, product, wait_until};
use kube::ResourceExt;
use serde_json::json;

use crate::moves::clones::clone_of;
use crate::volume_with_data;

pub const EXT4: &str = "mkfs.ext4 -q -m 0 -e remount-ro";
pub const XFS: &str = "mkfs.xfs -q";

/// A pool that lies on a disk of its own on `node`, and on the root file system elsewhere.
pub fn pool_on(t: &Test, node: Node, size: &str, mkfs: &str) -> Result<(Disk, Pool)> {
    let disk = t.disk_of(node, &t.unique_path(), size, mkfs)?;
    let pool = t.pool().at(&format!("{}/pool", disk.path)).create()?;
    Ok((disk, pool))
}

/// Has the file system refuse writes, as after an error, until the test ends.
fn halt(t: &Test, node: Node, disk: &Disk, option: &str) -> Result<()> {
    let own = disk.clone();
    t.restore_later(move || own.unmount().and_then(|()| own.mount()));
    node.sh(&format!("mountpoint -q {0}; sync -f {0}; mount -o remount,{option} {0}", disk.path)).map(drop)
}

/// A move that stays sealed, since it waits for another that never comes.
fn sealed_move(t: &Test, claim: &str) -> Result<VolumeMove> {
    let waiting = Objects::<VolumeMove>::all().create(json!({
        "apiVersion": "holdfast.storage/v1alpha1",
        "kind": "VolumeMove",
        "metadata": {"name": t.unique_name()},
        "spec": {"claim": {"namespace": t.namespace(), "name": claim}, "to": SHARED_NODE.0, "together": [claim, "absent"]},
    }))?;
    waiting.wait("Copied", &["absent"]).map(|()| waiting)
}

/// Waits until `disks` shows the pool's path on the node with all the `words`.
fn wait_shown(node: Node, pool: &Pool, words: &[&str]) -> Result<()> {
    wait_until(&format!("disks shows {words:?}"), || {
        let text = plugin::run(&["disks", "--node", node.0])?;
        Ok(text.lines().any(|line| line.contains(&pool.path) && words.iter().all(|word| line.contains(word))))
    })
}

fn every_step_works_while_a_pod_fills_the_disk(size: &str, mkfs: &str) -> Result<()> {
    const FILL: &str = "(set +e; n=0; while true; do
        while true >/hog/$n; do n=$((n + 1)); done
        for size in 256k 1k; do dd if=/dev/zero bs=$size >>/hog/0; done
    done) 2>/dev/null &";
    Test::with_own_node(|t, node| {
        let ((disk, pool), ns) = (pool_on(t, node, size, mkfs)?, t.namespace());
        let class = t.class().pool(&pool).create()?;
        let keeping = t.class().pool(&pool).parameter("keepDeletedFor", "1h").create()?;
        let (hog, _) = t.claim("hog", &class).provision(node)?;
        let provision = |name, class| {
            let (claim, volume) = t.claim(name, class).provision(node)?;
            volume.write("file", name).and_then(|()| volume.settled_record()).map(|_| claim)
        };
        let (moved, erased) = (provision("moved", &class)?, provision("erased", &class)?);
        let kept = provision("kept", &keeping)?;
        t.pod("filler").mount(&hog).run_and_stay(FILL)?;
        let probe = format!("cd {}; mkdir probe && rmdir probe", disk.path);
        let wait_full =
            || wait_until("the disk is full", || Ok(disk.free_bytes()? < 1 << 20 && node.sh(&probe).is_err()));

        wait_full()?;
        sealed_move(t, "erased")?.cancel()?;
        assert_eq!(erased.volume()?.read("file")?, "erased");
        wait_full()?;
        t.start_move(&moved, SHARED_NODE)?.wait("Succeeded", &[])?;
        assert_eq!((moved.volume()?.node, &*moved.volume()?.read("file")?), (SHARED_NODE, "moved"));
        wait_full()?;
        kept.delete()?;
        kept.wait_gone()?;
        wait_listed("trash", ns, 1)?;
        wait_full()?;
        plugin::run(&["restore", "kept", "-n", ns, "--yes"])?;
        let (kept, restored) = (t.claim_named("kept")?, t.claim_named("kept")?.volume()?);
        assert_eq!(restored.read("file")?, "kept");
        wait_full()?;
        kept.delete()?;
        restored.wait_gone()?;
        let entries = wait_listed("trash", ns, 1)?;
        wait_full()?;
        plugin::run(&["purge", entries[0]["name"].as_str().context("a row has no name")?, "--yes"])?;
        wait_listed("trash", ns, 0)?;
        wait_full()?;
        erased.delete_and_wait_erased()
    })
}

#[test]
fn volumes_leave_a_full_ext4() -> Result<()> {
    every_step_works_while_a_pod_fills_the_disk("48M", &format!("{EXT4} -N 1024"))
}

#[test]
fn volumes_leave_a_full_xfs() -> Result<()> {
    every_step_works_while_a_pod_fills_the_disk("300M", &format!("{XFS} -i maxpct=1"))
}

#[test]
fn a_full_disk_with_no_spare_names_the_way_out_and_gets_one_with_its_first_room() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "16M", EXT4)?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;
        volume.settled_record()?;
        let fill = format!(
            "for size in 64k 1k 1k; do dd if=/dev/zero bs=$size >>{0}/big || true; sync -f {0}; done",
            disk.path
        );
        let state = format!("{}/.holdfast", pool.path);
        node.sh(&format!("cd {state}; flock . sh -c 'rm -r .spare-v1 leaving trash; {fill}'"))?;
        t.start_move(&claim, SHARED_NODE)?.wait("Failed", &["no space", "dataSource"])?;

        node.sh(&format!("truncate -s -1M {}/big", disk.path))?;
        wait_until("there is a spare", || Ok(!node.existing(&format!("{state}/.spare-v1/bulk"))?.is_empty()))?;
        node.sh(&format!("flock {state} sh -c '{fill}'"))?;
        assert_eq!(disk.free_bytes()?, 0);
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        assert_eq!(claim.volume()?.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_move_off_a_read_only_disk_fails_at_once_and_the_clone_that_it_names_works() -> Result<()> {
    for option in ["ro", "abort"] {
        Test::with_own_node(|t, node| {
            let (disk, pool) = pool_on(t, node, "16M", EXT4)?;
            let (claim, volume) = volume_with_data(t, &pool, node)?;
            volume.settled_record()?;
            halt(t, node, &disk, option)?;
            t.start_move(&claim, SHARED_NODE)?.wait("Failed", &["read-only", "clone", "dataSource"])?;

            wait_shown(node, &pool, &["Unusable", "read-only"])?;
            let copy = clone_of(t, "copy", &t.class().pool(&pool).create()?, "data").create()?;
            let reader = t.pod("reader").on(node).on(SHARED_NODE).mount(&copy).run("cat /copy/file")?;
            assert_eq!((&*reader.node, &*reader.output), (SHARED_NODE.0, "precious"));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_volume_whose_disk_turns_read_only_under_its_seal_can_still_be_cloned() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "16M", EXT4)?;
        volume_with_data(t, &pool, node)?.1.settled_record()?;
        let sealed = sealed_move(t, "data")?;
        halt(t, node, &disk, "abort")?;
        Objects::<VolumeMove>::all().delete(&sealed.name_any())?;
        sealed.wait("Cancelling", &["read-only", "dataSource"])?;
        let (_, copy) = clone_of(t, "copy", &t.class().pool(&pool).create()?, "data").provision(SHARED_NODE)?;
        assert_eq!(copy.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_disk_with_no_free_inode_is_not_offered_and_its_volumes_can_leave() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "16M", &format!("{EXT4} -N 128"))?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;
        volume.settled_record()?;
        node.sh(&format!("cd {}; n=0; while touch empty-$n; do n=$((n + 1)); done", disk.path))?;
        assert!(disk.free_bytes()? > 8 << 20);
        wait_shown(node, &pool, &["Unusable", "no free inode"])?;
        let class = t.class().pool(&pool).create()?;
        wait_until("another node is offered", || Ok(class.offer_on(Some(SHARED_NODE))?.is_some()))?;
        assert!(class.offer_on(Some(node))?.is_none_or(|offer| offer == "0"));
        let new = t.claim("new", &class).on(node).create()?;
        new.wait_handed_back(&["no free inode"])?;
        assert_eq!(t.pod("user").on(node).on(SHARED_NODE).mount(&new).run("true")?.node, SHARED_NODE.0);

        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        node.sh(&format!("rm {}/empty-*", disk.path))?;
        wait_shown(node, &pool, &["Ready"])
    })
}

#[test]
fn an_agent_that_a_frozen_disk_keeps_from_ending_makes_way_for_another() -> Result<()> {
    Test::with_own_node(|t, node| {
        let ((disk, pool), healthy) = (pool_on(t, node, "16M", EXT4)?, t.pool().create()?);
        volume_with_data(t, &pool, node)?.1.settled_record()?;
        let fsfreeze = |verb| format!("mountpoint -q {0}; fsfreeze --{verb} {0}", disk.path);
        let script = fsfreeze("unfreeze");
        let thaw = t.restore_later(move || node.sh(&script).map(drop));
        node.sh(&fsfreeze("freeze"))?;
        let waiting = t.claim("waiting", &t.class().pool(&pool).create()?).on(node).create()?;
        waiting.wait_refused(&["fsfreeze --unfreeze"])?;

        let agent = product::wait_for_agent(node)?.name_any();
        product::pods().delete(&agent)?;
        Events::of(&node.object()?).warning("AgentStuck", &[&agent, "removed by force"])?;
        product::wait_for_agent(node)?;
        t.claim("served", &t.class().pool(&healthy).create()?).provision(node)?.0.delete_and_wait_erased()?;

        thaw.undo()?;
        waiting.insist_on(node).map(drop)
    })
}
