//! A disk that was copied by hand, without `.holdfast`.

use anyhow::Result;
use holdfast_integration::{Events, SHARED_NODE, Test, Volume};

use super::wait_health;

#[test]
fn a_copy_of_every_directory_is_taken_into_use_and_a_part_is_not() -> Result<()> {
    Test::shared(|t| {
        let (node, aside) = (SHARED_NODE, t.unique_path());
        let old = t.disk(node, &t.unique_path())?;
        let class = t.class().pool(&t.pool().at(&old.path).only_on(node).create()?).create()?;
        let (claim, volume) = t.claim("data", &class).provision(node)?;
        let (idle, empty) = t.claim("empty", &class).provision(node)?;
        volume.write("file", "precious")?;
        [&volume, &empty].into_iter().try_for_each(|it| it.settled_record().map(drop))?;
        node.sh(&format!("mkdir {aside}; cp -a {}/pvc-* {aside}/", old.path))?;
        old.unmount()?;

        let new = t.disk_of(node, &old.path, "32M", "mkfs.ext4 -q -m 0")?;
        let (events, leaf) = (Events::of(&node.object()?), |it: &Volume| it.path.replace(&new.path, &aside));
        node.sh(&format!("mkdir {0}; sleep 1; chmod 777 {0}; cp -a {1} {2}/", empty.path, leaf(&volume), new.path))?;
        events.warning("PoolPathUnusable", &[&new.path, &empty.name])?;
        claim.events().warning("DiskMissing", &[])?;

        node.sh(&format!("rmdir {}; cp -a {} {}/", empty.path, leaf(&empty), new.path))?;
        events.normal("DiskCopied", &[&new.path])?;
        wait_health(&volume.name, "Healthy")?;
        assert_ne!(Volume::named(&volume.name)?.annotation("disk-id")?, volume.annotation("disk-id")?);
        assert_eq!(t.pod("reader").mount(&claim).run("cat /data/file")?.output, "precious");
        let (later, _) = t.claim("later", &class).provision(node)?;
        [claim, idle, later].iter().try_for_each(|claim| claim.delete_and_wait_erased())
    })
}
