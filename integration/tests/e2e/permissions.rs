//! Who can use a volume, in a pod and on the node.

use anyhow::Result;
use holdfast_integration::{Class, SHARED_NODE, Test};
use serde_json::json;

use crate::volume_with_data;

#[test]
fn any_user_can_write_to_a_default_volume_and_to_a_sub_path() -> Result<()> {
    Test::shared(|t| {
        let claim = t.claim("data", &Class::shipped()).create()?;

        let pod = t.pod("database").on(SHARED_NODE).user(1000).mount(&claim);
        let pod = pod.mount_point("data", json!({"mountPath": "/tables", "subPath": "db/tables"}));
        let finished = pod.run("touch /data/file; echo precious >/tables/file; stat -c '%u:%g %a' /data")?;

        assert_eq!(finished.output, "0:0 777");
        assert_eq!(claim.volume()?.read("db/tables/file")?, "precious");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_class_sets_owner_group_and_mode() -> Result<()> {
    Test::shared(|t| {
        let class =
            t.class().parameter("owner", "1000").parameter("group", "2000").parameter("mode", "0770").create()?;
        let claim = t.claim("data", &class).create()?;

        let owner = t.pod("owner").on(SHARED_NODE).user(1000).mount(&claim);
        assert_eq!(owner.run("touch /data/file; stat -c '%u:%g %a' /data")?.output, "1000:2000 770");
        let stranger = t.pod("stranger").user(3000).mount(&claim).run("ls /data || true")?;
        assert!(stranger.output.contains("Permission denied"), "{}", stranger.output);
        Ok(())
    })
}

#[test]
fn fs_group_opens_a_closed_volume_to_the_pod() -> Result<()> {
    Test::shared(|t| {
        let claim = t.claim("data", &t.class().parameter("mode", "0700").create()?).create()?;

        let pod = t.pod("writer").on(SHARED_NODE).user(1000).spec(json!({"securityContext": {"fsGroup": 2000}}));

        assert_eq!(pod.mount(&claim).run("touch /data/file; stat -c %u:%g /data/file")?.output, "1000:2000");
        Ok(())
    })
}

#[test]
fn the_pool_path_is_closed_to_other_users_of_the_node() -> Result<()> {
    Test::shared(|t| {
        let (fresh, prepared) = (t.pool().create()?, t.pool().create()?);
        SHARED_NODE.sh(&format!("mkdir -m 755 {}", prepared.path))?;
        let as_nobody = |command: &str| {
            SHARED_NODE.sh(&format!("setpriv --reuid 65534 --regid 65534 --clear-groups {command} 2>&1 || true"))
        };

        for pool in [fresh, prepared] {
            let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
            assert_eq!(SHARED_NODE.sh(&format!("stat -c '%u %a' {}", pool.path))?, "0 700");
            assert_eq!(as_nobody(&format!("ls -d {}", pool.path))?, pool.path, "the way there is open");
            assert!(as_nobody(&format!("cat {}/file", volume.path))?.contains("Permission denied"));
            claim.delete_and_wait_erased()?;
        }
        Ok(())
    })
}
