//! Copies that cannot be made, and what is said of them.

use anyhow::Result;
use holdfast_integration::prometheus::wait_series;
use holdfast_integration::snapshot::{SOURCE_PROTECTION, Snapshot};
use holdfast_integration::{Objects, SHARED_NODE, Test, plugin, wait_until};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use serde_json::json;

use super::writer::{check, count, in_turn, wait_goes_on, written};
use super::{patient, set_max_pause};
use crate::NONE;
use crate::moves::clones::clone_of;
use crate::plugin::wait_printed;

const RAISE: &str = "holdfast.storage/max-pause";

#[test]
fn a_snapshot_that_fits_no_pause_fails_with_the_fix_and_does_not_keep_its_claim() -> Result<()> {
    Test::shared(|t| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let (claim, volume) =
            t.claim("data", &patient(t, &pool).parameter("maxPause", "0s").create()?).provision(SHARED_NODE)?;
        let pod = t.pod("writer").mount(&claim).run_and_stay(&in_turn("/data", "/data"))?;

        let never = t.snapshot("never", &claim)?;
        never.wait_failed(&["maxPause of 0s", RAISE])?;
        never.events().warning("SnapshotFailed", &[RAISE])?;
        // No machine looks at this many files in a millisecond.
        SHARED_NODE.sh(&format!("cd {}; touch $(seq 3000)", volume.path))?;
        set_max_pause(&volume, "1ms")?;
        let told = plugin::refusal(&["snapshot", "data", "--name", "brief", "-n", ns])?;
        assert!(["the last round takes", "maxPause is 1ms", RAISE].iter().all(|it| told.contains(it)), "{told}");
        wait_goes_on(&volume)?;

        let partial = format!("{}/.holdfast/snapshots/*", pool.path);
        wait_until("the partial copies are gone", || Ok(SHARED_NODE.existing(&partial)?.is_empty()))?;
        wait_printed(&["explain", "data", "-n", ns], &["VolumeSnapshot never has failed", "delete volumesnapshot"])?;
        let doctor = ["doctor", "--node", SHARED_NODE.0, "--pool", &pool.name, "--dry-run"];
        wait_printed(&doctor, &[&format!("VolumeSnapshot {ns}/never has failed"), "Nodes that can pause pods: 1"])?;
        wait_series("holdfast_snapshots", &[r#"state="failed""#], |value| value >= 2.0)?;
        let restored = t.claim("restored", &patient(t, &pool).create()?).restoring("never").on(SHARED_NODE);
        restored.create()?.wait_refused(&["cannot be restored", "it has failed"])?;

        // The snapshot-controller has done this only if it saw a snapshot before Holdfast did.
        let claims = Objects::<PersistentVolumeClaim>::within(ns);
        let mut finalizers = claims.get("data")?.finalizers().to_vec();
        finalizers.retain(|it| it != SOURCE_PROTECTION && !it.starts_with("holdfast"));
        finalizers.push(SOURCE_PROTECTION.to_owned());
        claims.patch("data", json!({"metadata": {"finalizers": finalizers}}))?;
        pod.delete()?;
        claim.delete_and_wait_erased()?;
        assert!(never.now()?.is_some_and(|it| it.failure().is_some()));
        Ok(())
    })
}

#[test]
fn a_clone_that_fits_no_pause_says_so_or_waits_if_it_requires_one_instant() -> Result<()> {
    Test::shared(|t| {
        let class = patient(t, &t.pool().create()?).parameter("maxPause", "0s").create()?;
        let (claim, volume) = t.claim("data", &class).provision(SHARED_NODE)?;
        let pod = t.pod("writer").mount(&claim).run_and_stay(&in_turn("/data", "/data"))?;
        let clone = |name| clone_of(t, name, &class, "data").on(SHARED_NODE);
        let strict = clone("strict").annotation("holdfast.storage/consistency", "required").create()?;
        let lenient = clone("lenient").create()?;
        let mistyped = clone("mistyped").annotation("holdfast.storage/consistency", "yes").create()?;

        mistyped.wait_refused(&["required or preferred"])?;
        strict.events().warning("CloneNotConsistent", &["maxPause of 0s", RAISE, "requires that, and waits"])?;
        lenient.events().warning("CloneNotConsistent", &["maxPause of 0s", RAISE, "may mix files"])?;
        assert!(count(SHARED_NODE, &format!("{}/z", lenient.volume()?.path))? > 0);
        assert_eq!(t.volume_names()?.len(), 2);

        pod.delete()?;
        SHARED_NODE.sh(&format!("diff -r {} {}", volume.path, strict.volume()?.path)).map(drop)
    })
}

#[test]
fn snapshots_count_against_room() -> Result<()> {
    Test::shared(|t| {
        let pool_with = |size: &str, rules| {
            let disk = t.mount(SHARED_NODE, &format!("-t tmpfs -o size={size} tmpfs"), &t.unique_path())?;
            let pool = t.pool().at(&disk.path).only_on(SHARED_NODE).with(json!({"ephemeral": true, "reserve": 0}));
            pool.with(rules).create()
        };
        let (promising, small) = (pool_with("64m", json!({"overcommit": 0.25}))?, pool_with("10m", json!({}))?);
        let filled = |name, pool| {
            let class = patient(t, pool).create()?;
            let (claim, volume) = t.claim(name, &class).size("8Mi").provision(SHARED_NODE)?;
            SHARED_NODE.sh(&format!("head -c 6M /dev/urandom >{}/file", volume.path))?;
            anyhow::Ok((class, claim))
        };

        t.snapshot("too-large", &filled("tight", &small)?.1)?.wait_failed(&["has room for", "free some space"])?;
        assert_eq!(SHARED_NODE.existing(&format!("{}/.holdfast/snapshots/*", small.path))?, NONE);

        let (class, claim) = filled("data", &promising)?;
        let first = t.snapshot("first", &claim)?;
        first.wait_ready()?;
        class.wait_offer(Some(SHARED_NODE), Some("2Mi"))?;
        t.snapshot("second", &claim)?.wait_failed(&["cannot promise 6Mi more"])?;
        first.delete_and_wait_erased()?;
        class.wait_offer(Some(SHARED_NODE), Some("8Mi"))
    })
}

#[test]
fn a_snapshot_fills_only_a_claim_of_its_own_namespace_mode_and_size() -> Result<()> {
    Test::shared(|t| {
        let (class, other) = (patient(t, &t.pool().create()?).create()?, t.second_namespace()?);
        let (claim, _) = t.claim("data", &class).provision(SHARED_NODE)?;
        let snapshot = t.snapshot("secret", &claim)?;
        let content = snapshot.wait_ready()?.content.name_any();
        let source = json!({"source": {"volumeSnapshotContentName": content}});
        let pretender = Snapshot::create(&other, json!({"metadata": {"name": "pretender"}, "spec": source}))?;
        let namesake = Snapshot::start(&other, "namesake", "data", json!({}))?;

        for (draft, cause) in [
            (t.claim("foreign", &class).restoring("secret").within(&other), "does not exist"),
            (t.claim("stolen", &class).restoring("pretender").within(&other), "not bound"),
            (t.claim("small", &class).restoring("secret").size("1Ki"), "at least 1Mi"),
            (t.claim("block", &class).restoring("secret").spec(json!({"volumeMode": "Block"})), "volumeMode"),
        ] {
            draft.on(SHARED_NODE).create()?.wait_refused(&["cannot be restored", cause])?;
        }
        namesake.events().warning("SnapshotWaiting", &["claim data does not exist"])?;
        assert_eq!(t.volume_names()?.len(), 1);

        pretender.delete()?;
        pretender.wait_gone()?;
        t.claim("own", &class).restoring("secret").provision(SHARED_NODE).map(drop)
    })
}

#[test]
fn a_shared_volume_is_snapshotted_only_while_its_pods_are_on_its_own_node() -> Result<()> {
    Test::with_own_node(|t, other| {
        let class = t.guest_class(json!({"sharedFileSystemPath": t.unique_path()}), json!({}))?;
        let claim = t.claim("data", &class).spec(json!({"accessModes": ["ReadWriteMany"]})).create()?;
        t.pod("near").on(SHARED_NODE).mount(&claim).run_and_stay(&in_turn("/data", "/data"))?;
        let volume = claim.volume()?;
        set_max_pause(&volume, "10m")?;
        let lines = written(&volume)?;
        check(SHARED_NODE, &t.snapshot("alone", &claim)?.wait_ready()?.path, lines)?;

        // The lab's nodes share no file system, so this one gets a folder of its own.
        other.sh(&format!("mkdir -p {}", volume.path))?;
        t.pod("far").on(other).mount(&claim).run_and_stay("true")?;
        t.snapshot("beside", &claim)?.wait_failed(&["pod far uses claim data from another node", "stop that pod"])
    })
}
