//! `volumes` and `disks`.

use anyhow::{Context, Result};
use holdfast_integration::{SHARED_NODE, Test, plugin};
use serde_json::{Value, json};

use super::wait_printed;

#[test]
fn a_volume_is_listed_with_its_figures_and_as_what_keeps_its_node() -> Result<()> {
    Test::shared(|t| {
        let (pool, namespace) = (t.pool().only_on(SHARED_NODE).create()?, t.namespace());
        assert_eq!(
            plugin::run(&["volumes", "-n", namespace])?,
            format!("No volumes of namespace {namespace} found.\n")
        );
        let class = t.class().pool(&pool).create()?;
        let (claim, volume) = t.claim("db", &class).size("8Mi").provision(SHARED_NODE)?;
        t.pod("writer").mount(&claim).run("echo precious > /db/file")?;

        let table = wait_printed(&["volumes", "-n", namespace, "--no-headers"], &["Healthy"])?;
        let cells: Vec<_> = table.split_whitespace().collect();
        assert_eq!([&cells[..3], &cells[5..]].concat(), ["db", SHARED_NODE.0, "8Mi", "none", "Healthy", &volume.path]);

        wait_printed(&["disks", "--node", SHARED_NODE.0, "-o", "yaml"], &[&format!("{namespace}/db")])?;
        let disks: Value = serde_json::from_str(&plugin::run(&["disks", "-o", "json"])?)?;
        let disk = disks["items"].as_array().into_iter().flatten().find(|disk| disk["pool"] == pool.name);
        let disk = disk.context("the pool's disk is not listed")?;
        assert_eq!((&disk["state"], &disk["keepsNode"]), (&json!("Ready"), &json!([format!("{namespace}/db")])));
        assert!(disk["freeBytes"].as_u64() < disk["capacityBytes"].as_u64(), "{disk}");
        Ok(())
    })
}
