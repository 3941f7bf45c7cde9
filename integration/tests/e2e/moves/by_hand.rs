//! `kubectl holdfast move` and `drain`.

use anyhow::Result;
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::{HOSTNAME, SHARED_NODE, Test, Volume, plugin};
use serde_json::json;

use super::{fill, list};
use crate::{NONE, volume_with_data};

#[test]
fn a_volume_moves_with_every_attribute_and_back_again() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().create()?;
        let (claim, before) = t.claim("data", &t.class().pool(&pool).create()?).provision(node)?;
        before.patch(json!({"metadata": {"labels": {"backup": "daily"}}}))?;
        let listing = fill(node, &before.path)?;

        let text = plugin::run(&["move", "data", "-n", t.namespace(), "--to", SHARED_NODE.0])?;
        assert!(text.contains(&format!("Moved from node {node} to node {SHARED_NODE}")), "{text}");
        let after = claim.volume()?;
        assert_eq!((&after.name, after.affinity()), (&before.name, Volume::affinity_to(HOSTNAME, SHARED_NODE.0)));
        assert_eq!((list(&after)?, after.reclaim_policy()?), (listing.clone(), "Delete".to_owned()));
        assert_eq!(json!(after.object.metadata.labels)["backup"], "daily");
        assert_eq!(pool.traces(node)?, NONE);

        t.start_move(&claim, node)?.wait("Succeeded", &[])?;
        assert_eq!((list(&claim.volume()?)?, pool.traces(SHARED_NODE)?.len()), (listing, 0));
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_move_waits_for_its_pod_and_one_that_cannot_be_made_says_why() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        let writer = t.pod("writer").mount(&claim).run_and_stay("")?;
        let waiting = t.start_move(&claim, node)?;
        waiting.wait("PreCopying", &["writer", "evicts no pods"])?;
        writer.exec("echo last >/data/file")?;
        writer.delete()?;
        waiting.wait("Succeeded", &[])?;
        assert_eq!(claim.volume()?.read("file")?, "last");

        let in_ours = ["-n", t.namespace()];
        assert!(plugin::refusal(&[&["move", "absent"][..], &in_ours].concat())?.contains("no claim"));
        assert!(
            plugin::refusal(&[&["move", "data", "--to", "nowhere"][..], &in_ours].concat())?
                .contains("no node nowhere")
        );
        let thief = t
            .claim("thief", &holdfast_integration::Class::shipped())
            .spec(json!({"volumeName": volume.name}))
            .create()?;
        t.start_move(&thief, SHARED_NODE)?.wait("Failed", &["not bound"])
    })
}

#[test]
fn a_target_without_room_leaves_the_volume_in_service_where_it_was() -> Result<()> {
    Test::with_own_node(|t, node| {
        let disk = t.disk(node, &t.unique_path())?;
        let pool = t.pool().at(&format!("{}/pool", disk.path)).create()?;
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        SHARED_NODE.sh(&format!("head -c 20M /dev/urandom >{}/large", volume.path))?;
        t.start_move(&claim, node)?.wait("Failed", &["has room for"])?;
        assert_eq!(
            (&*t.pod("reader").mount(&claim).run("cat /data/file")?.output, pool.traces(node)?.len()),
            ("precious", 0)
        );
        Ok(())
    })
}

#[test]
fn an_adopted_pv_loses_its_stand_in_and_moves() -> Result<()> {
    Test::with_own_node(|t, node| {
        let base = t.unique_path();
        let (class, path) = (t.guest_class(everywhere(&base), json!({}))?, format!("{base}/shop/db"));
        node.write(&format!("{path}/file"), "precious")?;
        let huge = json!({"spec": {"capacity": {"storage": "900Ti"}}});
        let (claim, old) = t.old_volume("data", &class, (Release::V37, node, &path), huge)?;
        old.adopted()?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;

        let moved = claim.volume()?;
        assert_eq!(json!(moved.spec.host_path), json!({"path": path, "type": "Directory"}));
        assert_eq!(json!(moved.object.metadata.annotations)["local.path.provisioner/selected-node"], SHARED_NODE.0);
        assert_eq!((&*moved.read("file")?, node.existing(&path)?.len()), ("precious", 0));
        claim.delete_and_wait_erased()
    })
}

#[test]
fn drain_moves_what_is_idle_keeps_a_pods_volumes_together_and_names_the_rest() -> Result<()> {
    Test::with_own_node(|t, node| {
        let pool = t.pool().only_on(node).create()?;
        t.pool().extending(&pool).only_on(SHARED_NODE).create()?;
        let class = t.class().pool(&pool).create()?;
        let mut claims = Vec::new();
        for name in ["data", "log", "busy"] {
            let (claim, volume) = t.claim(name, &class).provision(node)?;
            volume.write("file", name)?;
            claims.push(claim);
        }
        let _user = t.pod("user").mount(&claims[2]).run_and_stay("")?;
        t.cordon(node)?;
        let waiting = t.pod("waiting").mount(&claims[0]).mount(&claims[1]).start("cat /data/file /log/file")?;
        let command = format!("kubectl holdfast move data -n {}", t.namespace());
        waiting.events().warning("VolumeStranded", &[node.0, "cordoned", &command])?;

        let text = plugin::refusal(&["drain", node.0, "--yes"])?;
        assert!(text.contains(&format!("busy: stays, because pod {}/user", t.namespace())), "{text}");
        let finished = waiting.finish()?;
        assert_eq!((&*finished.node, &*finished.output), (SHARED_NODE.0, "data\nlog"));
        assert!(t.moves()?.iter().all(|it| it.spec["together"] == json!(["data", "log"])));
        Ok(())
    })
}

#[test]
fn a_pod_that_is_left_on_the_old_node_never_starts_and_is_told() -> Result<()> {
    Test::with_own_node(|t, source| {
        let target = SHARED_NODE;
        let (claim, _) = volume_with_data(t, &t.pool().create()?, source)?;
        t.start_move(&claim, target)?.wait("Succeeded", &[])?;
        let late = t.pod("late").spec(json!({"nodeName": source.0})).mount(&claim).start("true")?;
        late.events().warning("VolumeMovedAway", &[target.0, "create it again"])?;
        late.events().warning("FailedMount", &["NodeAffinity"]).map(drop)
    })
}
