//! The PVs that it has left.

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::{HOSTNAME, Objects, SHARED_NODE, Test, Volume, plugin, wait_for, wait_until};
use k8s_openapi::api::core::v1::PersistentVolume;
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

#[test]
fn repair_converts_a_directory_or_create_pv_under_its_pod_unless_its_directory_is_absent() -> Result<()> {
    Test::shared(|t| {
        let base = t.unique_path();
        let (class, path) = (t.guest_class(everywhere(&base), json!({}))?, format!("{base}/data"));
        SHARED_NODE.write(&format!("{path}/file"), "precious")?;
        let (claim, old) = t.old_volume("data", &class, (Release::V37, SHARED_NODE, &path), json!({}))?;
        let name = old.adopted()?.name;
        let running = t.pod("running").mount(&claim).run_and_stay("true")?;
        claim.events().warning("MayStartEmpty", &[&format!("repair {name}")])?;

        let repair = |more| plugin::run_under(&[], &["repair", &name, more]);
        SHARED_NODE.sh(&format!("mv {path} {base}/away"))?;
        wait_until("repair sees that it is absent", || Ok(repair("--dry-run")?.text.contains("is missing")))?;
        assert!(!repair("--yes")?.succeeded);
        SHARED_NODE.sh(&format!("mv {base}/away {path}"))?;
        wait_until("it is converted", || Ok(repair("--yes")?.succeeded))?;
        assert_eq!(json!(Volume::named(&name)?.spec.host_path), json!({"path": path, "type": "Directory"}));
        assert!(repair("--yes")?.text.contains("Nothing to change"));
        assert_eq!(running.exec("cat /data/file")?, "precious");

        let with_group = json!({"securityContext": {"fsGroup": 4321}});
        assert_eq!(t.pod("reader").mount(&claim).spec(with_group).run("stat -c %g /data/file")?.output, "0");
        SHARED_NODE.sh(&format!("mv {path} {base}/away"))?;
        let late = t.pod("late").mount(&claim).start("true")?;
        late.events().warning("FailedMount", &["type check failed"])?;
        assert_eq!(SHARED_NODE.existing(&path)?, NONE);
        SHARED_NODE.sh(&format!("mv {base}/away {path}"))?;
        late.delete()?;
        running.delete()?;
        claim.delete_and_wait_erased()
    })
}

#[test]
fn restore_gives_a_leaked_directory_to_a_claim() -> Result<()> {
    Test::shared(|t| {
        let (base, folder, namespace) = (t.unique_path(), t.unique_name(), t.namespace());
        let leaked = format!("pvc-1234_{namespace}_data");
        SHARED_NODE.write(&format!("{base}/{leaked}/file"), "forgotten")?;
        SHARED_NODE.write(&format!("{base}/{folder}/db/file"), "nested")?;
        let class = t.guest_class(everywhere(&base), json!({}))?;
        wait_until("both are listed", || Ok(plugin::run(&["orphans", "-A"])?.contains(&folder)))?;
        let restore = |args: &[&str]| plugin::run_under(&[], &[&["restore", "-n", namespace, "--yes"], args].concat());

        let run = restore(&["data"])?;
        assert!(run.succeeded, "{}", run.text);
        let claim = t.claim_named("data")?;
        let volume = claim.volume()?;
        assert_eq!((volume.reclaim_policy()?, &volume.path), ("Retain".to_owned(), &format!("{base}/{leaked}")));
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "forgotten");
        assert!(!restore(&[&leaked, "--to", "second"])?.succeeded);

        assert!(restore(&[&folder])?.text.contains("--to"));
        let inner = format!("{folder}/db");
        assert!(restore(&[&inner, "--to", "data"])?.text.contains("another volume"));
        let waiting = t.claim("waiting", &class).size("5Mi").create()?;
        let run = restore(&[&inner, "--to", "waiting"])?;
        assert!(run.succeeded, "{}", run.text);
        assert_eq!(waiting.volume()?.read("file")?, "nested");

        // From here on it is a volume like any other.
        Objects::<PersistentVolume>::all()
            .patch(&volume.name, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
        claim.delete_and_wait_erased()
    })
}
