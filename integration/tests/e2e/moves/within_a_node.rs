//! Moves to another disk or pool of the same node.

use anyhow::Result;
use holdfast_integration::{Test, plugin};

use super::{fill, in_use::wait_untainted, list};
use crate::NONE;

#[test]
fn a_disk_is_emptied_onto_another_of_its_node_while_a_pod_writes() -> Result<()> {
    Test::with_own_node(|t, node| {
        let [old, new] = [(); 2].map(|()| t.disk_of(node, &t.unique_path(), "512M", "mkfs.ext4 -q -m 0"));
        let (old, new) = (old?, new?);
        let pool = t.pool().at(&format!("{}/pool", old.path)).only_on(node).create()?;
        let class = t.class().pool(&pool).create()?;
        let (idle, volume) = t.claim("idle", &class).provision(node)?;
        let listing = fill(node, &volume.path)?;
        let (db, claims) = t.scribes(&class, &[node], t.pod("db"))?;
        let spare = t.pool().at(&format!("{}/pool", new.path)).only_on(node).create()?;

        plugin::run(&["drain", node.0, "--from-path", &pool.path, "--to-pool", &spare.name, "--evict", "--yes"])?;
        db.verify(0, node, &[])?;
        assert_eq!(list(&idle.volume()?)?, listing);
        assert!(new.holds(&claims[0].volume()?.path)? && new.holds(&idle.volume()?.path)?);
        assert_eq!(pool.traces(node)?, NONE);
        wait_untainted(node)?;

        let to = |flag, place| ["move", "idle", "-n", t.namespace(), flag, place];
        assert!(plugin::refusal(&to("--to-pool", "absent"))?.contains("absent"));
        assert!(plugin::refusal(&to("--to-path", "/mnt/absent"))?.contains("/mnt/absent"));
        assert!(plugin::run(&to("--to-path", &spare.path))?.contains("already on"));
        plugin::run(&to("--to-path", &pool.path))?;
        assert!(old.holds(&idle.volume()?.path)?);
        assert_eq!(list(&idle.volume()?)?, listing);
        idle.delete_and_wait_erased()
    })
}
