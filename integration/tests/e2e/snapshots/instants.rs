//! Copies of a directory that is being written to.

use anyhow::Result;
use holdfast_integration::crash::PauseWitness;
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::{SHARED_NODE, Test, plugin, wait_until};
use serde_json::json;

use super::writer::{check, in_turn, wait_goes_on, written};
use super::{patient, set_max_pause};
use crate::NONE;
use crate::moves::clones::clone_of;
use crate::moves::{fill, list_at};

#[test]
fn a_snapshot_and_a_clone_of_a_volume_in_use_are_each_of_one_instant() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let class = patient(t, &pool).create()?;
        let (claim, volume) = t.claim("data", &class).provision(SHARED_NODE)?;
        let pod = t.pod("writer").mount(&claim).run_and_stay(&in_turn("/data", "/data"))?;

        let (witness, before) = (PauseWitness::of(&pod)?, written(&volume)?);
        let snapshot = t.snapshot("instant", &claim)?;
        let taken = snapshot.wait_ready()?;
        check(SHARED_NODE, &taken.path, before)?;
        witness.wait_seen()?;
        snapshot.events().normal("Snapshotted", &["claim data", "with a pause of"])?;
        assert_eq!(taken.content.spec["driver"], "holdfast.storage");
        assert_eq!(snapshot.now()?.unwrap().status["restoreSize"], "1Mi");
        wait_goes_on(&volume)?;

        let (witness, before) = (PauseWitness::of(&pod)?, written(&volume)?);
        let (clone, copy) = clone_of(t, "clone", &class, "data").provision(SHARED_NODE)?;
        check(SHARED_NODE, &copy.path, before)?;
        witness.wait_seen()?;
        assert_eq!(clone.events().messages("CloneNotConsistent")?, NONE);
        wait_goes_on(&volume)?;

        snapshot.delete_and_wait_erased()?;
        let hidden = format!("{}/.holdfast/snapshots/*", pool.path);
        wait_until("the clone's own snapshot is gone", || Ok(SHARED_NODE.existing(&hidden)?.is_empty()))
    })
}

/// Has the node's xfs_io store a byte to a mapping that stays, and then write it to another file. It syncs neither.
const MAPPER: &str = r#"ln -s usr/lib usr/lib64 /node; cd /node/data; head -c 4096 /dev/zero | tee a >z
    (printf '%s\n' 'mmap -w 0 4096' 'open /data/z'; i=0
        while :; do i=$((i % 250 + 1)); printf '%s\n' "mwrite -S $i 0 1" "pwrite -q -S $i 0 1"; usleep 5000; done
    ) | chroot /node /usr/sbin/xfs_io /data/a >/dev/null &
    while [ $(od -An -tu1 -N1 z) = 0 ]; do kill -0 $!; usleep 10000; done"#;

#[test]
fn stores_to_a_mapping_and_unsynced_writes_are_in_a_snapshot_on_each_file_system() -> Result<()> {
    Test::shared(|t| {
        for (name, mkfs, shares) in
            [("ext4", "mkfs.ext4 -q", false), ("xfs", "mkfs.xfs -q", true), ("btrfs", "mkfs.btrfs -q", true)]
        {
            let disk = t.disk_of(SHARED_NODE, &t.unique_path(), "400M", mkfs)?;
            let class = patient(t, &t.pool().at(&format!("{}/pool", disk.path)).only_on(SHARED_NODE).create()?);
            let class = class.create()?;
            let (claim, volume) = t.claim(name, &class).provision(SHARED_NODE)?;
            let (tree, large) = (format!("{}/tree", volume.path), format!("{}/large", volume.path));
            SHARED_NODE.sh(&format!("mkdir {tree}; head -c 20M /dev/urandom >{large}"))?;
            let listing = fill(SHARED_NODE, &tree)?;
            let pod = t.pod(name).mount(&claim).mount_point(name, json!({"mountPath": "/node/data"}));
            let pod = pod.volume("programs", json!({"hostPath": {"path": "/usr"}}));
            let pod = pod.mount_point("programs", json!({"mountPath": "/node/usr"})).run_and_stay(MAPPER)?;

            let free = disk.free_bytes()?;
            volume.write("unsynced", "precious")?;
            t.snapshot(name, &claim)?.wait_ready()?;
            assert_eq!(free.saturating_sub(disk.free_bytes()?) < 10 << 20, shares, "{name}");
            pod.delete()?;

            let restored = t.claim(&format!("{name}-restored"), &class).restoring(name);
            let (_, copy) = restored.provision(SHARED_NODE)?;
            let byte = |file| -> Result<u8> {
                Ok(SHARED_NODE.sh(&format!("od -An -tu1 -N1 {}/{file}", copy.path))?.trim().parse()?)
            };
            let (stored, written) = (byte("a")?, byte("z")?);
            assert!(written > 0 && [written, written % 250 + 1].contains(&stored), "{name}: {stored}, {written}");
            assert_eq!(copy.read("unsynced")?, "precious");
            assert_eq!(list_at(SHARED_NODE, &format!("{}/tree", copy.path))?, listing, "{name}");
            SHARED_NODE.sh(&format!("cmp {large} {}/large", copy.path))?;
        }
        Ok(())
    })
}

#[test]
fn an_adopted_volume_is_snapshotted_restored_and_rolled_back() -> Result<()> {
    Test::shared(|t| {
        let base = t.unique_path();
        let (class, path) = (t.guest_class(everywhere(&base), json!({}))?, format!("{base}/old"));
        SHARED_NODE.write(&format!("{path}/file"), "precious")?;
        let (claim, old) = t.old_volume("data", &class, (Release::V37, SHARED_NODE, &path), json!({}))?;
        let volume = old.adopted()?;
        set_max_pause(&volume, "10m")?;
        let pod = t.pod("writer").mount(&claim).run_and_stay(&in_turn("/data", "/data"))?;

        let before = written(&volume)?;
        t.snapshot("before", &claim)?.wait_ready()?;
        volume.write("file", "spoilt")?;
        pod.delete()?;

        let (_, copy) = t.claim("restored", &class).restoring("before").provision(SHARED_NODE)?;
        check(SHARED_NODE, &copy.path, before)?;
        plugin::run(&["rollback", "data", "before", "-n", t.namespace(), "--yes"])?;
        assert_eq!(volume.read("file")?, "precious");
        SHARED_NODE.sh(&format!("diff -r {path} {}", copy.path)).map(drop)
    })
}
