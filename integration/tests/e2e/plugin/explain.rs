//! `explain`.

use anyhow::Result;
use holdfast_integration::{SHARED_NODE, Test, plugin};
use serde_json::json;

use super::wait_printed;

#[test]
fn differently_broken_claims_get_different_answers() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().only_on(SHARED_NODE).create()?;
        let class = t.class().pool(&pool).create()?;
        let cases = [
            (t.claim("idle", &class), "No pod uses it yet"),
            (t.claim("huge", &class).size("1Pi"), "has room for"),
            (t.claim("many", &class).spec(json!({"accessModes": ["ReadWriteMany"]})), "cannot be ReadWriteMany"),
            (t.claim("typo", &class).spec(json!({"storageClassName": "absent"})), "no StorageClass \"absent\""),
            (t.claim("pool", &t.class().parameter("pool", "absent").create()?), "names the pool \"absent\""),
        ];
        for (claim, words) in cases {
            wait_printed(
                &["explain", &claim.create()?.name(), "-n", t.namespace()],
                &["is Pending", words, "kubectl "],
            )?;
        }
        assert!(plugin::refusal(&["explain", "absent", "-n", t.namespace()])?.contains("there is no claim"));
        Ok(())
    })
}

#[test]
fn a_pod_that_a_cordon_keeps_from_its_volume_is_told_to_move_it() -> Result<()> {
    Test::with_own_node(|t, node| {
        let class = t.class().pool(&t.pool().create()?).create()?;
        let (claim, _) = t.claim("db", &class).provision(node)?;
        let explain = ["explain", "db", "-n", t.namespace()];
        wait_printed(&explain, &["is Bound", "Nothing is waiting"])?;

        t.cordon(node)?;
        t.pod("app").mount(&claim).start("true")?;
        wait_printed(&explain, &["is cordoned", &format!("\n    kubectl holdfast move db -n {}", t.namespace())])
            .map(drop)
    })
}

#[test]
fn a_path_that_only_the_agent_sees_is_blamed_on_the_kubelets_container() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().only_on(node).create()?;
        let (claim, _) = t.claim("db", &t.class().pool(&pool).create()?).provision(node)?;
        // What is mounted on a private mount does not reach the agent.
        let (path, unmount) = (&pool.path, format!("umount -l {0}; umount -l {0}", pool.path));
        t.restore_later(move || node.sh(&unmount).map(drop));
        node.sh(&format!("mount --bind {path} {path}; mount --make-private {path}; mount -t tmpfs hidden {path}"))?;

        t.pod("app").mount(&claim).start("true")?;
        wait_printed(&["explain", "db", "-n", t.namespace()], &[&format!("in a container that lacks {path}")]).map(drop)
    })
}
