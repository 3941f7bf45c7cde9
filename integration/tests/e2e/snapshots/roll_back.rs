//! `kubectl holdfast rollback`.

use anyhow::{Context, Result};
use holdfast_integration::{SHARED_NODE, Test, plugin, snapshot};

use super::patient;
use crate::moves::{fill, list};

#[test]
fn an_idle_claim_is_rolled_back_from_another_node_and_the_trash_has_what_it_had() -> Result<()> {
    Test::with_own_node(|t, node| {
        let ns = t.namespace();
        let (claim, volume) = t.claim("data", &patient(t, &t.pool().create()?).create()?).provision(node)?;
        let listing = fill(node, &volume.path)?;
        snapshot::install()?;
        plugin::run(&["snapshot", "data", "--name", "before", "-n", ns])?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        let pod = t.pod("migration").mount(&claim).run_and_stay("echo spoilt >/data/file; touch /data/new")?;

        let roll_back = ["rollback", "data", "before", "-n", ns, "--yes"];
        assert!(plugin::refusal(&roll_back)?.contains("pod migration uses it"));
        pod.delete()?;
        assert!(plugin::refusal(&roll_back[..5])?.contains("--yes"));
        assert!(plugin::refusal(&["rollback", "data", "absent", "-n", ns, "--yes"])?.contains("does not exist"));
        plugin::run(&roll_back)?;

        claim.events().normal("RolledBack", &["snapshot before", "trash"])?;
        let now = claim.volume()?;
        assert_eq!((&now.name, now.node, list(&now)?), (&volume.name, SHARED_NODE, listing));
        let trash = plugin::wait_listed("trash", ns, 1)?;
        let entry = trash[0]["name"].as_str().context("the entry has no name")?;
        plugin::run(&["restore", entry, "--to", "replaced", "-n", ns, "--yes"])?;
        let reader = t.pod("reader").mount(&claim).mount(&t.claim_named("replaced")?);
        assert_eq!(reader.run("cat /data/file /replaced/file /replaced/new")?.output, "precious\nspoilt");
        Ok(())
    })
}
