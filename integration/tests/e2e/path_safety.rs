//! No operation leaves its volume, whatever the names, symlinks and mounts in its way.

use anyhow::Result;
use holdfast_integration::{Claim, Class, Objects, Pool, SHARED_NODE, Test, Volume};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;

use crate::{NONE, volume_with_data};

/// A class that lets a claim's author name the directory, as a careless administrator might.
fn class_named_by_tenants(t: &Test, pool: &Pool) -> Result<Class> {
    t.class().pool(pool).parameter("pathPattern", r#"{{ index .PVC.Annotations "directory" }}"#).create()
}

fn claim_at(t: &Test, class: &Class, directory: &str) -> Result<Claim> {
    t.claim(&t.unique_name(), class).annotation("directory", directory).on(SHARED_NODE).create()
}

/// A folder outside every pool, whose `file` holds the word `bystander`.
fn bystander(t: &Test) -> Result<String> {
    let path = t.unique_path();
    SHARED_NODE.write(&format!("{path}/file"), "bystander")?;
    Ok(path)
}

/// Makes a PV like `model` with another name and path, whose claim is gone.
fn forge_released(model: &Volume, name: &str, path: &str) -> Result<Volume> {
    let (annotations, finalizers) = (&model.object.metadata.annotations, &model.object.metadata.finalizers);
    let mut spec = json!(model.spec);
    spec["local"]["path"] = json!(path);
    spec["claimRef"]["name"] = json!("gone");
    let metadata = json!({"name": name, "annotations": annotations, "finalizers": finalizers});
    let forged = Objects::<PersistentVolume>::all().create(json!({"metadata": metadata, "spec": spec}))?;
    let volume = Volume::named(name)?;
    // With the mark of a PV that was seen Bound, only the record stands between it and the data.
    let claim_uid = spec["claimRef"]["uid"].as_str().unwrap_or_default();
    let mark = format!("{}/{claim_uid}", forged.metadata.uid.unwrap_or_default());
    volume.patch(json!({"metadata": {"annotations": {"holdfast.storage/bound": mark}}}))?;
    Ok(volume)
}

#[test]
fn claims_of_one_name_in_two_namespaces_get_two_directories() -> Result<()> {
    Test::shared(|t| {
        let (first_claim, first) = t.claim("data", &Class::shipped()).provision(SHARED_NODE)?;
        let (_, second) = t.claim("data", &Class::shipped()).within(&t.second_namespace()?).provision(SHARED_NODE)?;
        assert_ne!(first.path, second.path);
        second.write("file", "precious")?;

        first_claim.delete_and_wait_erased()?;

        assert_eq!(second.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_pattern_that_leaves_the_pool_or_enters_its_records_is_refused() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let class = class_named_by_tenants(t, &pool)?;
        let outside = t.unique_path();
        let upwards = format!("../..{outside}");

        for directory in [&outside, &upwards, &format!("a/../{upwards}"), ".", "", ".holdfast", ".holdfast/erasing/a"] {
            claim_at(t, &class, directory)?.wait_refused(&["pathPattern"])?;
        }

        assert_eq!(t.volume_names()?, NONE);
        assert_eq!(pool.traces(SHARED_NODE)?, NONE);
        assert_eq!(SHARED_NODE.existing(&outside)?, NONE);
        Ok(())
    })
}

#[test]
fn a_pattern_that_collides_or_nests_is_refused_and_a_freed_path_comes_back_empty() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let class = class_named_by_tenants(t, &pool)?;
        let owner = claim_at(t, &class, "orchard/apple")?;
        let volume = owner.volume()?;
        volume.write("file", "precious")?;
        volume.settled_record()?;
        let before = pool.traces(SHARED_NODE)?;

        for directory in ["orchard/apple", "orchard/apple/core", "orchard"] {
            let intruder = claim_at(t, &class, directory)?;
            intruder.wait_refused(&["orchard"])?;
            intruder.delete()?;
        }
        assert_eq!(pool.traces(SHARED_NODE)?, before);
        assert_eq!(SHARED_NODE.sh(&format!("ls -A {}", volume.path))?, "file");

        let sibling = claim_at(t, &class, "orchard/pear")?.volume()?;
        sibling.write("file", "precious")?;
        owner.delete_and_wait_erased()?;
        assert_eq!(claim_at(t, &class, "orchard/apple")?.volume()?.path, volume.path);
        assert_eq!(SHARED_NODE.sh(&format!("ls -A {}", volume.path))?, "");
        assert_eq!(sibling.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_symlink_or_a_strangers_directory_in_the_pool_is_never_handed_out() -> Result<()> {
    Test::shared(|t| {
        let (pool, outside) = (t.pool().create()?, bystander(t)?);
        let class = class_named_by_tenants(t, &pool)?;
        SHARED_NODE.write(&format!("{}/stranger/file", pool.path), "bystander")?;
        SHARED_NODE.sh(&format!("ln -s {outside} {}/shortcut", pool.path))?;
        let before = pool.traces(SHARED_NODE)?;

        for (directory, culprit) in [("shortcut", "shortcut"), ("shortcut/below", "shortcut"), ("stranger", "stranger")]
        {
            claim_at(t, &class, directory)?.wait_refused(&[culprit])?;
        }

        assert_eq!(pool.traces(SHARED_NODE)?, before);
        assert_eq!(SHARED_NODE.sh(&format!("ls -A {outside}"))?, "file");
        Ok(())
    })
}

#[test]
fn a_pv_cannot_have_data_erased_that_no_record_gives_it() -> Result<()> {
    Test::shared(|t| {
        let (pool, outside) = (t.pool().create()?, bystander(t)?);
        let (_, neighbour) = t.claim("neighbour", &t.class().pool(&pool).create()?).provision(SHARED_NODE)?;
        neighbour.write("file", "bystander")?;
        let (claim, erased) = volume_with_data(t, &pool, SHARED_NODE)?;
        claim.delete_and_wait_erased()?;
        erased.write("file", "bystander")?;

        // The first reuses the name and path of a finished cleanup, which must count neither as done nor as consent.
        for (name, path) in [(erased.name.clone(), &erased.path), (t.unique_name(), &outside)] {
            let forged = forge_released(&erased, &name, path)?;
            forged.events().warning("VolumeFailedDelete", &[])?;
            assert_eq!(forged.read("file")?, "bystander", "{path}");
            assert!(forged.exists()?);
            forged.discard()?;
        }

        // A path that is on another's record has been used again, so nothing of this PV's is left there.
        let forged = forge_released(&erased, &t.unique_name(), &neighbour.path)?;
        forged.wait_gone()?;
        assert_eq!(neighbour.read("file")?, "bystander");
        Ok(())
    })
}

#[test]
fn a_volume_whose_path_became_a_symlink_is_not_erased() -> Result<()> {
    Test::shared(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let moved = t.unique_path();
        SHARED_NODE.sh(&format!("mv {0} {moved}; ln -s {moved} {0}", volume.path))?;

        claim.delete()?;

        volume.events().warning("VolumeFailedDelete", &[])?;
        assert_eq!(volume.read("file")?, "precious");
        volume.discard()
    })
}

#[test]
fn a_mount_inside_a_volume_is_not_entered_and_cleanup_ends_once_it_is_gone() -> Result<()> {
    Test::shared(|t| {
        let (pool, outside) = (t.pool().create()?, bystander(t)?);
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        // A bind mount has the volume's own device number, and it moves along when the volume is set aside.
        let script = format!("findmnt -rno TARGET | grep '^{}/' | xargs -r umount", pool.path);
        let mount = t.restore_later(move || SHARED_NODE.sh(&script).map(drop));
        SHARED_NODE.sh(&format!("mkdir {0}/inner; mount --bind {outside} {0}/inner", volume.path))?;

        claim.delete()?;
        volume.events().warning("VolumeFailedDelete", &["mount"])?;
        assert!(volume.exists()?);

        mount.undo()?;
        volume.wait_erased()?;
        assert_eq!(SHARED_NODE.read(&format!("{outside}/file"))?, "bystander");
        Ok(())
    })
}

/// Deeper than any path or descriptor limit, wide, closed to everyone, oddly named, and full of ways out.
const HOSTILE_TREE: &str = r#"
    ln -s "$outside" absolute; ln -s "../../../../../../..$outside" relative; ln -s .. up; ln -s loop loop
    mkfifo pipe; touch "$(printf 'new\nline\377')" ./-rf; ln ./-rf hardlink
    mkdir wide; (cd wide; seq 3000 | xargs touch)
    mkdir -p closed/inner sticky; touch closed/inner/file sticky/file; chown -R 1234:1234 closed sticky
    chmod 0 closed/inner/file closed/inner closed; chmod 1777 sticky
    chain=$(yes d/ | head -n 500 | tr -d '\n'); mkdir deep
    for _ in 1 2 3 4 5 6 7 8 9 10; do mkdir -p next/$chain; mv deep next/$chain; mv next deep; done
"#;

#[test]
fn helper_and_agent_erase_any_tree_and_follow_no_symlink() -> Result<()> {
    Test::shared(|t| {
        let (pool, outside) = (t.pool().create()?, bystander(t)?);
        let claim =
            |name, cleanup| t.claim(name, &t.class().pool(&pool).parameter("cleanup", cleanup).create()?).create();
        let (by_helper, by_agent) = (claim("one", "helperPod")?, claim("two", "agent")?);
        let script = format!("outside={outside}; for volume in /one /two; do cd $volume; {HOSTILE_TREE} done");
        t.pod("vandal").on(SHARED_NODE).mount(&by_helper).mount(&by_agent).run(&script)?;

        for claim in [by_helper, by_agent] {
            let volume = claim.volume()?;
            claim.delete_and_wait_erased()?;
            assert_eq!(volume.events().messages("VolumeFailedDelete")?, NONE);
        }

        assert_eq!(pool.traces(SHARED_NODE)?, NONE);
        assert_eq!(SHARED_NODE.read(&format!("{outside}/file"))?, "bystander");
        Ok(())
    })
}
