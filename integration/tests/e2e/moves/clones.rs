//! Claims with another claim as their data source.

use anyhow::Result;
use holdfast_integration::{ClaimDraft, Class, SHARED_NODE, Test};
use serde_json::json;

use super::{fill, list};
use crate::volume_with_data;

pub fn clone_of(t: &Test, name: &str, class: &Class, original: &str) -> ClaimDraft {
    t.claim(name, class).spec(json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": original}}))
}

#[test]
fn a_clone_is_whole_and_its_own_on_the_same_node_and_on_another() -> Result<()> {
    Test::with_own_node(|t, node| {
        let class = t.class().create()?;
        let (original, source) = t.claim("original", &class).provision(SHARED_NODE)?;
        let listing = fill(SHARED_NODE, &source.path)?;
        let user = t.pod("user").mount(&original).run_and_stay("")?;
        for (name, node) in [("near", SHARED_NODE), ("far", node)] {
            let (claim, copy) = clone_of(t, name, &class, "original").provision(node)?;
            assert_eq!((copy.node, list(&copy)?), (node, listing.clone()));
            copy.write("file", "changed")?;
            claim.delete_and_wait_erased()?;
        }
        assert_eq!(list(&source)?, listing);
        user.delete()?;
        original.delete_and_wait_erased()
    })
}

#[test]
fn a_clone_shares_its_blocks_where_the_disk_can() -> Result<()> {
    Test::shared(|t| {
        let disk = t.disk_of(SHARED_NODE, &t.unique_path(), "400M", "mkfs.xfs -q")?;
        let class =
            t.class().pool(&t.pool().at(&format!("{}/pool", disk.path)).only_on(SHARED_NODE).create()?).create()?;
        let (_, source) = t.claim("original", &class).provision(SHARED_NODE)?;
        SHARED_NODE.sh(&format!("head -c 50M /dev/urandom >{}/file", source.path))?;
        let free = disk.free_bytes()?;
        let (_, copy) = clone_of(t, "copy", &class, "original").provision(SHARED_NODE)?;
        SHARED_NODE.sh(&format!("cmp {}/file {}/file", source.path, copy.path))?;
        assert!(free.saturating_sub(disk.free_bytes()?) < 5 << 20);
        Ok(())
    })
}

#[test]
fn only_a_claim_that_really_has_its_pv_is_cloned() -> Result<()> {
    Test::shared(|t| {
        let (class, (_, volume)) = (Class::shipped(), volume_with_data(t, &t.pool().create()?, SHARED_NODE)?);
        let other = t.second_namespace()?;
        t.claim("pretender", &class).within(&other).spec(json!({"volumeName": volume.name})).create()?;
        for (draft, cause) in [
            (clone_of(t, "stolen", &class, "pretender").within(&other), "not bound"),
            (clone_of(t, "foreign", &class, "data").within(&other), "does not exist"),
            (clone_of(t, "small", &class, "data").size("1Ki"), "at least 1Mi"),
            (clone_of(t, "block", &class, "data").spec(json!({"volumeMode": "Block"})), "volumeMode"),
        ] {
            draft.on(SHARED_NODE).create()?.wait_refused(&["cannot be cloned", cause])?;
        }
        assert_eq!(t.volume_names()?.len(), 1);
        Ok(())
    })
}
