//! Nothing is erased or moved away while something else can reach it, by whatever path.

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::{HOSTNAME, Node, Objects, SHARED_NODE, Test, Undo, Volume, plugin, wait_until};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use crate::volume_with_data;

/// A PV that an admin has written, with its name and what deletes it.
fn by_hand(t: &Test, node: Node, path: &str) -> Result<(String, Undo)> {
    let name = t.unique_name();
    Objects::<PersistentVolume>::all().create(json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Mi"},
        "storageClassName": name,
        "local": {"path": path},
        "nodeAffinity": Volume::affinity_to(HOSTNAME, node.0),
    }}))?;
    let own = name.clone();
    Ok((name, t.remove_later(move || kubectl(&["delete", "pv", &own]).map(drop))))
}

#[test]
fn a_reclaim_waits_for_a_mount_a_pv_behind_a_bind_mount_and_a_claim() -> Result<()> {
    Test::shared(|t| {
        let (node, pool) = (SHARED_NODE, t.pool().create()?);
        let (claim, volume) = volume_with_data(t, &pool, node)?;
        crate::restored::wait_bound(t, "data")?;
        let mount = t.mount(node, &format!("--bind {}", volume.path), &t.unique_path())?;
        claim.delete()?;
        volume.events().warning("CleanupWaiting", &["mounted"])?;

        let whole = t.mount(node, &format!("--bind {}", volume.annotation("pool-path")?), &t.unique_path())?;
        let (other, removal) = by_hand(t, node, &volume.path.replace(volume.annotation("pool-path")?, &whole.path))?;
        volume.events().warning("CleanupWaiting", &[&other])?;
        mount.unmount()?;

        let class = t.class().pool(&pool).create()?;
        let waiting = t.claim("heir", &class).spec(json!({"volumeName": volume.name})).create()?;
        volume.events().warning("CleanupWaiting", &["heir", "waits"])?;
        removal.undo()?;
        assert_eq!(volume.read("file")?, "precious");
        waiting.delete()?;
        volume.wait_erased()
    })
}

#[test]
fn a_directory_that_a_pv_reaches_through_a_symlink_is_neither_listed_nor_purged() -> Result<()> {
    Test::shared(|t| {
        let (node, base) = (SHARED_NODE, t.unique_path());
        let class = t.guest_class(everywhere(&base), json!({}))?;
        for directory in ["real", "leaked"] {
            node.write(&format!("{base}/{directory}/file"), "precious")?;
        }
        node.sh(&format!("ln -s real {base}/link"))?;
        let (_, old) = t.old_volume("data", &class, (Release::V37, node, &format!("{base}/link")), json!({}))?;
        let (_, own) = t.claim("own", &class).provision(node)?;

        wait_until("only the leak is listed", || {
            let text = plugin::run(&["orphans", "-A", "-o", "wide"])?;
            let rows: Vec<_> = text.lines().filter(|row| row.contains(&base)).collect();
            Ok(matches!(rows[..], [only] if only.contains("leaked")))
        })?;
        assert!(own.refusal_of(&t.unique_name(), json!({"purgeStray": "real"}))?.contains("names the same files"));
        let mount = t.mount(node, &format!("--bind {base}/leaked"), &t.unique_path())?;
        assert!(own.refusal_of(&t.unique_name(), json!({"purgeStray": "leaked"}))?.contains("mounted"));
        assert_eq!(node.read(&format!("{base}/real/file"))?, "precious");
        // It is not adopted, so nothing else removes it.
        kubectl(&["delete", "pv", "--wait=false", &old.0.name_any()])?;
        mount.unmount()
    })
}

#[test]
fn a_move_is_refused_while_another_pv_names_the_directory_or_no_pv_may_be_deleted() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, node)?;
        let link = t.unique_path();
        node.sh(&format!("ln -s {} {link}", volume.path))?;
        for path in [&volume.path, &link] {
            let (other, removal) = by_hand(t, node, path)?;
            t.start_move(&claim, SHARED_NODE)?.wait("Failed", &[&other])?;
            removal.undo()?;
        }

        let policy = forbid_deleting(t, &volume.name)?;
        t.start_move(&claim, SHARED_NODE)?.wait("Failed", &["no PV may be deleted"])?;
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        policy.undo()
    })
}

fn forbid_deleting(t: &Test, volume: &str) -> Result<Undo> {
    let (condition, own) = (format!("request.name == '{volume}'"), volume.to_owned());
    let probe = move || kubectl(&["delete", "pv", &own, "--dry-run=server"]).map(drop);
    t.forbid(("DELETE", "persistentvolumes"), &condition, "no PV may be deleted", probe)
}
