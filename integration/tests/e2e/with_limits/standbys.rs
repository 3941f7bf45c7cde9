//! Limited and block volumes have standbys, and fail over.

use anyhow::Result;
use holdfast_integration::{SHARED_NODE, Test, plugin, wait_until};

use super::{block_claim, switch_on};
use crate::standby::{Standby, every_second, pool_of};

#[test]
fn an_image_and_a_block_volume_fail_over_with_their_data_and_their_limit() -> Result<()> {
    switch_on()?;
    Test::exclusive(|t| {
        let node = t.add_node("limited", "limited")?;
        let pool = pool_of(t, [node, SHARED_NODE], &t.unique_path())?;
        let image = every_second(t, &pool).parameter("limit", "image").create()?;
        let (data, _) = t.claim("data", &image).size("32Mi").provision(node)?;
        let disk = block_claim(t, "disk", &every_second(t, &pool).create()?, node)?;
        let pod = || t.pod("db").mount(&data).device(&disk);
        let writer = pod().run_and_stay("echo first >/data/file; echo first >/dev/disk")?;
        Standby::of(&data)?.wait("cat file", "first")?;
        let write = "dd if=/dev/urandom of=/dev/disk bs=64k seek=7 count=20 2>/dev/null";
        let sum = writer.exec(&format!("echo precious >/data/file; {write}; sha256sum </dev/disk"))?;
        Standby::of(&disk)?.wait("sha256sum <data", &sum)?;
        writer.delete()?;

        node.vanish()?;
        let failover = ["failover", "data", "-n", t.namespace(), "--yes"];
        wait_until("the plan is shown", || Ok(plugin::refusal(&failover[..4])?.contains("--yes")))?;
        t.run_with_listed_rights(&failover)?;
        assert_eq!(data.volume()?.annotation("limit")?, "image");
        let read = "cat /data/file; sha256sum </dev/disk; ! head -c 400M /dev/zero 2>/dev/null >/data/more";
        assert_eq!(pod().run(read)?.output, format!("precious\n{sum}"));
        Ok(())
    })
}
