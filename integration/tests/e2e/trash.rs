//! `keepDeletedFor`, and what the plugin does with data that has no PV.

use anyhow::{Context, Result};
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::plugin::{self, wait_listed};
use holdfast_integration::{Class, Objects, Pool, SHARED_NODE, Test, wait_until};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::moves::{fill, list};
use crate::{NONE, volume_with_data};

fn keeping(t: &Test, pool: &Pool, time: &str) -> Result<Class> {
    t.class().pool(pool).parameter("keepDeletedFor", time).create()
}

fn name_of(row: &Value) -> Result<&str> {
    row["name"].as_str().context("a row has no name")
}

#[test]
fn a_deleted_claim_comes_back_whole_after_a_restart_and_keeps_its_node_meanwhile() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let (claim, volume) = t.claim("db", &keeping(t, &pool, "1h")?).provision(node)?;
        let listing = fill(node, &volume.path)?;
        claim.delete()?;
        volume.wait_gone()?;
        volume.events().normal("Trashed", &["1h", &format!("restore db -n {ns}")])?;
        let is_protected = || Ok(node.object()?.annotations().contains_key("karpenter.sh/do-not-disrupt"));
        wait_until("the trash protects its node", is_protected)?;

        let (agent, _) = t.stop_agent(node)?;
        assert_eq!(wait_listed("trash", ns, 1)?[0]["claim"], "db");
        agent.undo()?;
        assert!(plugin::refusal(&["restore", "db", "-n", ns])?.contains("--yes"));
        assert!(Objects::<PersistentVolumeClaim>::within(ns).find("db")?.is_none());
        plugin::run(&["restore", "db", "-n", ns, "--yes"])?;
        let (claim, restored) = (t.claim_named("db")?, t.claim_named("db")?.volume()?);
        assert_eq!((restored.node, list(&restored)?), (node, listing));
        assert_eq!(t.pod("reader").mount(&claim).run("cat /db/file")?.output, "precious");

        claim.delete()?;
        restored.wait_gone()?;
        let again = wait_listed("trash", ns, 1)?;
        plugin::refusal(&["purge", name_of(&again[0])?])?;
        assert!(plugin::refusal(&["purge", "db", "-n", ns, "--yes"])?.contains("nothing named db"));
        plugin::run(&["purge", name_of(&again[0])?, "--yes"])?;
        wait_until("nothing is left", || Ok(pool.traces(node)? == NONE && !is_protected()?))
    })
}

#[test]
fn restore_displaces_no_volume_and_does_not_guess_between_two() -> Result<()> {
    Test::shared(|t| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let class = keeping(t, &pool, "1h")?;
        let (claim, volume) = t.claim("db", &class).provision(SHARED_NODE)?;
        volume.write("file", "precious")?;
        claim.delete()?;
        claim.wait_gone()?;
        let real = wait_listed("trash", ns, 1)?;
        let (empty, _) = t.claim("db", &class).provision(SHARED_NODE)?;
        assert!(plugin::refusal(&["restore", "db", "-n", ns, "--yes"])?.contains("has another volume now"));
        empty.delete()?;
        empty.wait_gone()?;
        wait_listed("trash", ns, 2)?;
        assert!(plugin::refusal(&["restore", "db", "-n", ns, "--yes"])?.contains(name_of(&real[0])?));

        t.claim("larger", &class).size("1Gi").create()?;
        let too_large = ["restore", name_of(&real[0])?, "--to", "larger", "-n", ns, "--yes"];
        assert!(plugin::refusal(&too_large)?.contains("another class, mode or size"));
        let other = t.second_namespace()?;
        let waiting = t.claim("heir", &class).within(&other).create()?;
        plugin::run(&["restore", name_of(&real[0])?, "--to", "heir", "-n", &other, "--yes"])?;
        let restored = waiting.volume()?;
        assert_eq!((&*restored.read("file")?, &*restored.reclaim_policy()?), ("precious", "Delete"));
        assert!(restored.settled_record()?.contains("heir"));
        restored.patch(json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted-for": "0s"}}}))?;
        waiting.delete_and_wait_erased()?;
        plugin::run(&["purge", name_of(&wait_listed("trash", ns, 1)?[0])?, "--yes"]).map(drop)
    })
}

#[test]
fn the_trash_counts_against_capacity_until_its_time_runs_out() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk_of(SHARED_NODE, &t.unique_path(), "100M", "mkfs.ext4 -q -m 0")?;
        let pool = t.pool().at(&format!("{}/pool", disk.path)).only_on(SHARED_NODE);
        let pool = pool.with(json!({"overcommit": 1})).create()?;
        let class = keeping(t, &pool, "12s")?;
        let (claim, volume) = t.claim("old", &class).size("50Mi").provision(SHARED_NODE)?;
        claim.delete()?;
        volume.wait_gone()?;
        let next = t.claim("new", &t.class().pool(&pool).create()?).size("50Mi").on(SHARED_NODE).create()?;
        next.wait_handed_back(&["50Mi"])?;
        wait_until("the entry has expired", || Ok(pool.traces(SHARED_NODE)? == NONE))?;
        next.insist_on(SHARED_NODE).map(drop)
    })
}

#[test]
fn an_orphan_is_restored_or_purged_but_not_while_a_claim_has_no_other_copy() -> Result<()> {
    Test::shared(|t| {
        let (pool, ns) = (t.pool().create()?, t.namespace());
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        volume.settled_record()?;
        volume.discard()?;
        assert_eq!(wait_listed("orphans", ns, 1)?[0]["name"], volume.name);
        assert!(plugin::refusal(&["purge", &volume.name, "--yes"])?.contains("has no other copy"));
        plugin::run(&["restore", "data", "-n", ns, "--yes"])?;
        assert_eq!((&*claim.volume()?.read("file")?, &*volume.reclaim_policy()?), ("precious", "Retain"));

        wait_listed("orphans", ns, 0)?;
        claim.delete()?;
        claim.wait_gone()?;
        volume.discard()?;
        wait_listed("orphans", ns, 1)?;
        plugin::run(&["purge", &volume.name, "--yes"])?;
        wait_until("nothing is left", || Ok(pool.traces(SHARED_NODE)? == NONE))
    })
}

#[test]
fn a_request_for_a_live_volume_is_refused_whoever_wrote_it() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let (_, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        volume.settled_record()?;
        let directory = volume.path.rsplit('/').next();
        for (action, why) in [
            (json!({"purgeOrphan": volume.name}), "may name it"),
            (json!({"purgeTrash": volume.name}), "no longer in the trash"),
            (json!({"purgeStray": directory}), "not Holdfast's to look after"),
            (json!({"restore": {"name": volume.name, "claim": {"namespace": "a", "name": "b"}}}), "may name it"),
        ] {
            let reason = volume.refusal_of(&t.unique_name(), action)?;
            assert!(reason.contains(why), "{reason}");
        }
        assert_eq!(volume.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn what_the_old_provisioner_has_leaked_is_listed_and_purged_by_name() -> Result<()> {
    Test::shared(|t| {
        let (base, leaked) = (t.unique_path(), t.unique_name());
        [&*leaked, "used"].iter().try_for_each(|name| SHARED_NODE.write(&format!("{base}/{name}/file"), "data"))?;
        let class = t.guest_class(everywhere(&base), json!({}))?;
        let shape = (Release::V37, SHARED_NODE, &*format!("{base}/used"));
        let volume = t.old_volume("used", &class, shape, json!({}))?.1.adopted()?;
        wait_until("the directory is listed", || Ok(plugin::run(&["orphans", "-A"])?.contains(&leaked)))?;
        assert!(volume.refusal_of(&t.unique_name(), json!({"purgeStray": "used"}))?.contains("names its files"));
        plugin::run(&["purge", &leaked, "--yes"])?;
        assert_eq!(SHARED_NODE.existing(&format!("{base}/*"))?, [volume.path]);
        Ok(())
    })
}
