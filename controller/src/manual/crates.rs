//! The picture of the crates on the architecture page is true of the Cargo files.

use std::process::Command;

use serde_json::Value;

use super::tables::{Names, assert_in_step};

/// These only test the others, and the picture leaves them out.
const NOT_DRAWN: [&str; 2] = ["fuzz", "integration"];

fn cargo(arguments: &str) -> String {
    let output =
        Command::new(env!("CARGO")).args(arguments.split(' ')).args(["--locked", "--offline"]).output().unwrap();
    assert!(output.status.success(), "cargo {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn drawn_name(package: &Value) -> Option<&str> {
    package["name"].as_str()?.strip_prefix("holdfast-").filter(|name| !NOT_DRAWN.contains(name))
}

#[test]
fn the_picture_has_an_arrow_for_each_dependency() {
    let metadata: Value = serde_json::from_str(&cargo("metadata --no-deps --format-version=1")).unwrap();
    let mut in_code = Names::new();
    for package in metadata["packages"].as_array().unwrap() {
        let Some(from) = drawn_name(package) else { continue };
        let dependencies = package["dependencies"].as_array().unwrap();
        in_code.extend(dependencies.iter().filter_map(drawn_name).map(|to| format!("{from} --> {to}")));
    }

    let page = std::fs::read_to_string("../docs/internals/architecture.md").unwrap();
    let picture = page.split("```").find(|block| block.starts_with("mermaid")).unwrap();
    let arrows = picture.lines().filter_map(|line| line.trim().split_once(" --> "));
    let in_docs = arrows.flat_map(|(from, all)| all.split(" & ").map(move |to| format!("{from} --> {to}"))).collect();
    assert_in_step("dependencies between the crates", &in_code, &in_docs);
}

#[test]
fn decisions_and_disks_know_no_client_and_no_transport() {
    for name in ["core", "store", "copy"] {
        let tree = cargo(&format!("tree --package=holdfast-{name} --edges=normal --prefix=none"));
        let crates = Names::from_iter(tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned));
        assert!(crates.contains("holdfast-types"), "{tree}");
        for banned in ["kube", "kube-client", "tonic", "hyper"] {
            assert!(!crates.contains(banned), "holdfast-{name} depends on {banned}");
        }
    }
}
