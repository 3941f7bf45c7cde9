//! Runs the commands of `docs/guides/restore-a-cluster.md`, each section after the loss that it is for.

use std::path::Path;

use anyhow::{Context, Result};
use holdfast_integration::lab::lab;
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::product::{deploy_path, wait_for_controllers};
use holdfast_integration::{NODES, Test, Volume};

use crate::restored::{lose_volume, wait_bound, wait_health};
use crate::volume_with_data;

/// Runs the nth block of commands under a heading of the guide.
fn follow_guide(folder: &Path, heading: &str, nth: usize) -> Result<String> {
    let guide = std::fs::read_to_string(deploy_path("../docs/guides/restore-a-cluster.md"))?;
    let section = guide.split("\n## ").find(|it| it.starts_with(heading)).context("no such heading")?;
    let block =
        section.split("```sh\n").skip(1).nth(nth).and_then(|it| it.split("```").next()).context("no such block")?;
    let plugin = plugin::folder().canonicalize()?;
    let script = format!("PATH=$0:$PATH; cd \"$1\"\n{block}");
    lab(&["run", "bash", "-ec", &script, &plugin.to_string_lossy(), &folder.to_string_lossy()])
}

#[test]
fn after_a_restore_of_etcd_a_deleted_claim_and_a_moved_one_get_their_data() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, folder, [node, other, _]) = (t.pool().create()?, tempfile::tempdir()?, NODES);
        let (mover, moved) = volume_with_data(t, &pool, node)?;
        let class = t.class().pool(&pool).parameter("keepDeletedFor", "1h").create()?;
        let (claim, deleted) = t.claim("deleted", &class).provision(node)?;
        deleted.write("file", "the only copy")?;
        ["data", "deleted"].into_iter().try_for_each(|name| wait_bound(t, name))?;
        lab(&["save-etcd"])?;

        t.start_move(&mover, other)?.wait("Succeeded", &[])?;
        claim.delete()?;
        deleted.wait_gone()?;
        lab(&["restore-etcd"])?;
        follow_guide(folder.path(), "From a snapshot of etcd", 0)?;
        wait_for_controllers()?;
        claim.events().normal("RestoredFromTrash", &[])?;
        wait_health(&moved.name, "DataElsewhere")?;
        follow_guide(folder.path(), "From a snapshot of etcd", 1)?;

        let output = t.pod("first").mount(&claim).run("cat /deleted/file")?.output;
        assert_eq!(
            (&*output, &*t.pod("second").mount(&mover).run("cat /data/file")?.output),
            ("the only copy", "precious")
        );
        assert_eq!(Volume::named(&moved.name)?.node, other);
        deleted.patch(serde_json::json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted-for": "0s"}}}))
    })
}

#[test]
fn saved_objects_and_claims_as_velero_restores_them_get_their_data() -> Result<()> {
    Test::exclusive(|t| {
        let (folder, class) = (tempfile::tempdir()?, t.class().pool(&t.pool().create()?).create()?);
        let (_, volume) = t.claim("data", &class).provision(NODES[0])?;
        volume.write("file", "precious")?;
        wait_bound(t, "data")?;
        let lose_both = || {
            let claim = t.claim_named("data")?;
            lose_volume(&volume.name)?;
            claim.delete()?;
            claim.wait_gone()
        };
        let read = |pod| anyhow::Ok(t.pod(pod).mount(&t.claim_named("data")?).run("cat /data/file")?.output);

        follow_guide(folder.path(), "From saved YAML", 0)?;
        lose_both()?;
        follow_guide(folder.path(), "From saved YAML", 1)?;
        assert_eq!(read("first")?, "precious");

        lose_both()?;
        wait_listed("orphans", t.namespace(), 1)?;
        assert!(follow_guide(folder.path(), "With Velero", 0)?.contains(&volume.name));
        // Velero takes off the volume's name and the annotations of the binding.
        t.claim("data", &class).create()?;
        assert_eq!(read("second")?, "precious");
        Ok(())
    })
}
