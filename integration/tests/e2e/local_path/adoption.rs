//! The PVs that it has left.

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::{HOSTNAME, SHARED_NODE, Test, Volume, plugin, wait_for, wait_until};
use serde_json::json;

use crate::NONE;

#[test]
fn a_pv_of_each_release_is_measured_expanded_and_erased_on_the_node_with_its_data() -> Result<()> {
    Test::with_own_node(|t, node| {
        t.label(node, HOSTNAME, Some("not-its-name"))?;
        let base = t.unique_path();
        let class = t.guest_class(everywhere(&base), json!({}))?;
        let mut adopted = Vec::new();
        for (name, release) in [("a", Release::V24), ("b", Release::V29), ("c", Release::V37)] {
            let path = format!("{base}/{name}");
            node.sh(&format!("mkdir -p {path}; head -c 2M /dev/zero >{path}/file"))?;
            SHARED_NODE.write(&format!("{path}/file"), "bystander")?;
            let local = json!({"spec": {"hostPath": null, "local": {"path": path}}});
            let (claim, old) =
                t.old_volume(name, &class, (release, node, &path), if name == "c" { local } else { json!({}) })?;
            adopted.push((claim, old.adopted()?));
        }
        assert_eq!(node.sh(&format!("stat -c %a {base}"))?, "755");
        for (claim, volume) in &adopted {
            assert_eq!((volume.node, volume.annotation("pool-path")?), (node, &*base));
            claim.events().warning("VolumeOverRequest", &["2Mi"])?;
            claim.request("3Mi")?;
            claim.wait_size("3Mi")?;
            claim.delete()?;
        }
        for (_, volume) in &adopted {
            volume.wait_erased()?;
            assert_eq!(SHARED_NODE.read(&format!("{}/file", volume.path))?, "bystander");
        }
        Ok(())
    })
}

#[test]
fn a_pv_whose_data_cannot_be_placed_is_left_as_it_is() -> Result<()> {
    Test::with_own_node(|t, other| {
        let (base, outside, blank) = (t.unique_path(), t.unique_path(), t.unique_path());
        let class =
            t.guest_class(json!({"nodePathMap": [{"node": SHARED_NODE.0, "paths": [base, blank]}]}), json!({}))?;
        let elsewhere = json!({"metadata": {"annotations": {"local.path.provisioner/selected-node": other.0}}});
        let mut cases = Vec::new();
        for (name, path, changes, cause) in [
            ("disputed", format!("{base}/a"), elsewhere, "affinity selects"),
            ("outside", format!("{outside}/a"), json!({}), "beneath no path"),
            ("whole", base.clone(), json!({}), "beneath no path"),
        ] {
            SHARED_NODE.write(&format!("{path}/file"), "precious")?;
            let (claim, old) = t.old_volume(name, &class, (Release::V37, SHARED_NODE, &path), changes)?;
            claim.delete()?;
            cases.push((old, path, cause));
        }
        let (_, unmounted) =
            t.old_volume("absent", &class, (Release::V37, SHARED_NODE, &format!("{blank}/a")), json!({}))?;
        unmounted.wait_refused(&["does not exist"])?;
        for (old, path, cause) in cases {
            old.wait_refused(&[cause])?;
            assert_eq!(SHARED_NODE.read(&format!("{path}/file"))?, "precious");
        }
        assert_eq!(SHARED_NODE.existing(&format!("{blank} {base}/.holdfast"))?, NONE);
        Ok(())
    })
}

#[test]
fn a_directory_is_erased_only_with_the_last_pv_that_names_it() -> Result<()> {
    Test::shared(|t| {
        let base = t.unique_path();
        let (class, path) = (t.guest_class(everywhere(&base), json!({}))?, format!("{base}/both"));
        SHARED_NODE.write(&format!("{path}/inner/file"), "precious")?;
        let old = |name, path: &str, changes| t.old_volume(name, &class, (Release::V37, SHARED_NODE, path), changes);
        let ((first, one), (second, other)) = (old("first", &path, json!({}))?, old("second", &path, json!({}))?);
        let (one, other) = (one.adopted()?, other.adopted()?);
        first.delete()?;
        one.wait_gone()?;
        assert_eq!(other.read("inner/file")?, "precious");

        let by_hand = json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "someone-else"}}});
        let (third, inner) = old("third", &format!("{path}/inner"), by_hand)?;
        second.delete()?;
        let inner = inner.0.metadata.name.unwrap_or_default();
        other.events().warning("CleanupWaiting", &[&inner])?;
        assert_eq!(other.read("inner/file")?, "precious");
        third.delete()?;
        kubectl(&["delete", "pv", &inner])?;
        other.wait_erased()
    })
}

#[test]
fn repair_pins_a_match_fields_pv_to_the_copy_that_is_chosen_and_makes_it_local() -> Result<()> {
    Test::with_own_node(|t, strayed| {
        let base = t.unique_path();
        let (class, path) = (t.guest_class(everywhere(&base), json!({}))?, format!("{base}/shop/db"));
        SHARED_NODE.write(&format!("{path}/file"), "older")?;
        let (claim, old) = t.old_volume("data", &class, (Release::V29, SHARED_NODE, &path), json!({}))?;
        let volume = old.adopted()?;
        claim.events().warning("NotPinned", &["repair"])?;
        wait_until("`volumes` shows it", || {
            let text = plugin::run(&["volumes", "-A", "-o", "wide"])?;
            Ok(text.lines().any(|row| row.contains(&volume.name) && row.contains("NotPinned")))
        })?;
        let running = t.pod("running").on(strayed).mount(&claim).run_and_stay("echo newer >/data/file")?;

        let text = wait_for("both copies to be measured", || {
            Ok(Some(plugin::refusal(&["repair", &volume.name, "--yes"])?)
                .filter(|it| it.matches("1 files").count() == 2))
        })?;
        assert!(text.contains(SHARED_NODE.0) && text.contains(strayed.0) && text.contains("--node"), "{text}");
        assert!(!plugin::run(&["orphans", "-A", "-o", "wide"])?.contains(&base));
        plugin::refusal(&["purge", "shop/db", "--node", strayed.0, "--yes"])?;
        assert!(!plugin::run_under(&[], &["repair", "--node", strayed.0, "--dry-run"])?.text.contains(&volume.name));
        plugin::run(&["repair", &volume.name, "--node", strayed.0, "--yes"])?;
        assert_eq!(
            (old.adopted()?.node, old.adopted()?.affinity()),
            (strayed, Volume::affinity_to(HOSTNAME, strayed.0))
        );

        wait_until("the PV is local", || {
            Ok(plugin::run_under(&[], &["repair", &volume.name, "--to-local", "--yes"])?.succeeded)
        })?;
        assert_eq!(Volume::named(&volume.name)?.spec.local.map(|it| it.path), Some(path));
        assert_eq!(running.exec("echo more >>/data/file; cat /data/file")?, "newer\nmore");
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "newer\nmore");
        running.delete()?;
        claim.delete_and_wait_erased()?;
        assert_eq!(volume.read("file")?, "older");
        volume.wait_orphan_on(SHARED_NODE).map(drop)
    })
}
