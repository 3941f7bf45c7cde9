//! The files of deploy/examples. The controller's own tests parse the settings that the values give.

use std::path::Path;

use anyhow::{Context, Result};
use holdfast_integration::chart::Rendered;
use holdfast_integration::lab::kubectl;
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::product::deploy_path;
use holdfast_integration::{Class, SHARED_NODE, Test, wait_until};
use serde_json::{Value, json};

#[test]
fn the_database_keeps_its_data_through_a_deleted_claim() -> Result<()> {
    Test::shared(|t| {
        let ns = t.namespace();
        let run = |args: &[&str]| kubectl(&[&["-n", ns], args].concat());
        let wait_starts = |count| {
            wait_until(&format!("the database has noted {count} starts"), || {
                Ok(run(&["logs", "database-0"]).is_ok_and(|log| log.lines().count() == count))
            })
        };
        let delete_claim = || {
            run(&["scale", "statefulset/database", "--replicas=0"])?;
            t.claim_named("data-database-0")?.delete()?;
            Ok::<_, anyhow::Error>(wait_listed("trash", ns, 1)?.remove(0))
        };
        apply(t, "database.yaml")?;
        wait_starts(1)?;

        delete_claim()?;
        plugin::run(&["restore", "data-database-0", "-n", ns, "--yes"])?;
        wait_listed("trash", ns, 0)?;
        run(&["scale", "statefulset/database", "--replicas=1"])?;
        wait_starts(2)?;

        plugin::run(&["purge", delete_claim()?["name"].as_str().context("a row has no name")?, "--yes"]).map(drop)
    })
}

#[test]
fn the_build_gets_scratch_space_that_goes_with_its_job() -> Result<()> {
    Test::shared(|t| {
        let run = |args: &[&str]| kubectl(&[&["-n", t.namespace()], args].concat());
        apply(t, "ci-scratch.yaml")?;
        run(&["wait", "job/build", "--for=condition=Complete", "--timeout=120s"])?;
        let volume = t.claim_named(&run(&["get", "pvc", "-o=jsonpath={.items[0].metadata.name}"])?)?.volume()?;
        assert_eq!(volume.read("result")?, "built");

        run(&["delete", "job/build"])?;
        volume.wait_erased()
    })
}

#[test]
fn the_api_server_accepts_the_chart_with_each_file_of_values() -> Result<()> {
    Test::shared(|t| {
        let mut checked = 0;
        for entry in std::fs::read_dir(deploy_path("examples"))? {
            let entry = entry?;
            if !entry.file_name().to_string_lossy().starts_with("values-") {
                continue;
            }
            let Rendered(mut objects) = Rendered::with(&read(&entry.path())?.remove(0))?;
            // Under new names they are judged as a first install, and not as changes to what is installed.
            let is_free_to_rename =
                |it: &&mut Value| it["kind"] != "Namespace" && it["kind"] != "CustomResourceDefinition";
            for object in objects.iter_mut().filter(is_free_to_rename) {
                object["metadata"]["name"] = json!(t.unique_name());
            }
            let dry_run = ["--dry-run=server", "--validate=strict"];
            let accepted = submit(&objects, &dry_run).with_context(|| entry.path().display().to_string())?;
            assert_eq!(accepted.lines().count(), objects.len(), "{accepted}");
            checked += 1;
        }
        assert!(checked >= 3);
        Ok(())
    })
}

/// Applies an example as it is, but that its pods keep to the node which no test disturbs.
fn apply(t: &Test, example: &str) -> Result<()> {
    let mut objects = read(&deploy_path("examples").join(example))?;
    for object in &mut objects {
        if object["kind"] == "StorageClass" {
            let class = Class { name: object["metadata"]["name"].as_str().context("a class has no name")?.to_owned() };
            t.remove_later(move || class.delete());
        } else {
            object["spec"]["template"]["spec"]["affinity"] = t.pod("").on(SHARED_NODE).into_spec("")["affinity"].take();
        }
    }
    submit(&objects, &["-n", t.namespace()]).map(drop)
}

fn read(file: &Path) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&std::fs::read_to_string(file)?)?)
}

fn submit(objects: &[Value], options: &[&str]) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    kubectl(&[&["apply", "-f", &file.path().to_string_lossy()], options].concat())
}
