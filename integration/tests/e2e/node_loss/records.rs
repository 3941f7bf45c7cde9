//! Records that cannot be read.

use anyhow::Result;
use holdfast_integration::{Events, SHARED_NODE, Test};

use super::filled;

#[test]
fn a_torn_or_newer_record_is_reported_and_neither_it_nor_its_data_is_touched() -> Result<()> {
    Test::shared(|t| {
        let (node, pool) = (SHARED_NODE, t.pool().create()?);
        let class = t.class().pool(&pool).parameter("cleanup", "agent").create()?;
        for (name, text, words) in
            [("torn", r#"{"version": 1, "na"#, "is damaged"), ("newer", r#"{"version": 99}"#, "upgrade")]
        {
            let (claim, volume) = filled(t, name, &class, node)?;
            let (whole, path) =
                (volume.settled_record()?, format!("{}/.holdfast/records/{}.json", pool.path, volume.name));

            node.write(&path, text)?;
            claim.delete()?;
            volume.events().warning("VolumeFailedDelete", &[words])?;
            Events::of(&node.object()?).warning("RecordUnreadable", &[&volume.name, words])?;
            filled(t, &format!("beside-{name}"), &class, node)?;
            assert_eq!((&*node.read(&path)?, &*volume.read("file")?), (text, "precious"));

            node.write(&path, &whole)?;
            volume.wait_erased()?;
        }
        Ok(())
    })
}
