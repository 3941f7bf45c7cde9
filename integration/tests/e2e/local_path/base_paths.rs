//! The places that its users have their base paths in.

use anyhow::Result;
use holdfast_integration::lab::lab;
use holdfast_integration::local_path::{Release, everywhere};
use holdfast_integration::{Events, SHARED_NODE, Test, plugin, wait_until};
use serde_json::{Value, json};

use crate::NONE;

fn wait_verdict(words: &str) -> Result<()> {
    wait_until(&format!("`migrate` says {words}"), || Ok(plugin::run(&["migrate"])?.contains(words)))
}

#[test]
fn a_kubelet_that_cannot_see_the_base_path_starts_pods_whose_data_is_on_the_node() -> Result<()> {
    Test::with_own_node(|t, node| {
        let base = t.unique_path();
        t.restore_later(move || lab(&["hide-from-kubelet", node.0, "off"]).map(drop));
        lab(&["hide-from-kubelet", node.0, &base])?;
        let claim = t.claim("data", &t.guest_class(everywhere(&base), json!({}))?).create()?;
        t.pod("writer").on(node).mount(&claim).run("echo hello >/data/file")?;
        assert_eq!(claim.volume()?.read("file")?, "hello");
        Events::of(&node.object()?).warning("PoolPathAtRisk", &[&base, "runs in a container"])?;
        wait_verdict(&format!("kubelet cannot see {base}"))?;
        let refusal = plugin::refusal(&["move", "data", "-n", t.namespace(), "--to", SHARED_NODE.0])?;
        assert!(refusal.contains("kubelet"), "{refusal}");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_shared_path_may_lie_in_a_base_path_and_be_a_plain_folder_on_each_node() -> Result<()> {
    Test::with_own_node(|t, other| {
        let base = t.unique_path();
        let outer = t.guest_class(everywhere(&base), json!({}))?;
        let inner = t.guest_class(json!({"sharedFileSystemPath": format!("{base}/all/shared")}), json!({}))?;
        wait_verdict(&format!("StorageClass {}: if its sharedFileSystemPath is a plain folder", inner.name))?;
        SHARED_NODE.write(&format!("{base}/all/leaked/file"), "forgotten")?;
        let mut pods = Vec::new();
        for (name, node) in [("a", SHARED_NODE), ("b", other)] {
            t.claim(&format!("outer-{name}"), &outer).spec(json!({"selector": {}})).provision(node)?;
            let claim = t.claim(name, &inner).spec(json!({"accessModes": ["ReadWriteMany"]})).create()?;
            let pod = t.pod(name).on(node).mount(&claim).start(&format!("echo {node} >/{name}/file"))?;
            pods.push((node, claim.volume()?, pod));
        }
        for (node, volume, pod) in pods {
            pod.finish()?;
            assert_eq!((volume.node, volume.affinity(), volume.read("file")?), (node, Value::Null, node.to_string()));
        }
        let steerable = json!({"parameters": {"pathPattern": "{{ .PVC.Name }}", "allowUnsafePathPattern": "true"}});
        let above = t.claim("all", &t.guest_class(everywhere(&base), steerable)?).on(SHARED_NODE).create()?;
        above.wait_refused(&["nests with the pool path"])?;
        let listed = || plugin::run(&["orphans", "-A", "-o", "wide"]);
        wait_until("the leak is listed", || Ok(listed()?.contains("all/leaked")))?;
        assert_eq!(listed()?.lines().filter(|row| row.contains(&base)).count(), 1);
        Ok(())
    })
}

#[test]
fn after_a_tmpfs_is_emptied_deletions_finish_and_new_claims_bind() -> Result<()> {
    Test::shared(|t| {
        let memory = t.mount(SHARED_NODE, "-t tmpfs tmpfs", &t.unique_path())?;
        let base = format!("{}/base", memory.path);
        let class = t.guest_class(everywhere(&base), json!({}))?;
        let [(kept, _), (deleted, volume)] =
            [t.claim("kept", &class).provision(SHARED_NODE)?, t.claim("deleted", &class).provision(SHARED_NODE)?];
        SHARED_NODE.write(&format!("{base}/old/file"), "scratch")?;
        let (older, old) =
            t.old_volume("old", &class, (Release::V37, SHARED_NODE, &format!("{base}/old")), json!({}))?;
        let first_disk = old.adopted()?.annotation("disk-id")?.to_owned();
        wait_verdict(&format!("{base} on node {SHARED_NODE} is on tmpfs"))?;
        memory.unmount()?;
        memory.mount()?;

        deleted.delete()?;
        volume.wait_gone()?;
        kept.events().warning("DiskMissing", &["restart has emptied", "Delete the claim"])?;
        let new = t.claim("new", &class).create()?;
        t.pod("writer")
            .on(SHARED_NODE)
            .mount(&new)
            .mount(&older)
            .run("echo hello >/new/file; echo again >/old/file")?;
        assert!(memory.holds(&new.volume()?.path)? && kept.stands()?);
        wait_until("the old PV is adopted again", || Ok(old.adopted()?.annotation("disk-id")? != first_disk))?;
        older.delete_and_wait_erased()
    })
}

#[test]
fn a_released_pv_ends_wherever_its_base_path_was_unless_its_disk_may_be_unmounted() -> Result<()> {
    Test::shared(|t| {
        let [base, former, unmounted] = [(); 3].map(|()| t.unique_path());
        let class = t.guest_class(everywhere(&base), json!({}))?;
        let released = |base: &str, has_data| {
            let name = t.unique_name();
            let path = format!("{base}/{name}_{}_deleted", t.namespace());
            if has_data {
                SHARED_NODE.write(&format!("{path}/file"), "unwanted")?;
            }
            t.released_volume(&name, &class, SHARED_NODE, &path).map(|volume| (volume, path))
        };
        SHARED_NODE.write(&format!("{former}/bystander/file"), "precious")?;
        SHARED_NODE.sh(&format!("mkdir {base}"))?;
        let [(moved_on, path), (emptied, _), (waiting, _)] =
            [released(&former, true)?, released(&base, false)?, released(&unmounted, false)?];
        moved_on.wait_gone()?;
        assert_eq!(SHARED_NODE.existing(&format!("{path} {former}/.holdfast/erasing/*"))?, NONE);
        assert_eq!(SHARED_NODE.read(&format!("{former}/bystander/file"))?, "precious");
        emptied.wait_gone()?;
        Events::of(&emptied.0).warning("VolumeAbandoned", &["directory does not exist"])?;
        waiting.wait_refused(&["mount its disk"])
    })
}

#[test]
fn where_nodes_have_one_folder_none_lists_or_purges_the_volumes_of_another() -> Result<()> {
    Test::with_own_node(|t, other| {
        let disk = t.disk(SHARED_NODE, &t.unique_path())?;
        t.mount(other, &SHARED_NODE.sh(&format!("findmnt -no SOURCE {}", disk.path))?, &disk.path)?;
        let class = t.guest_class(everywhere(&disk.path), json!({}))?;
        let old = |name, changes| {
            SHARED_NODE.write(&format!("{}/{name}/file", disk.path), "precious")?;
            t.old_volume(name, &class, (Release::V37, SHARED_NODE, &format!("{}/{name}", disk.path)), changes)
        };
        old("adopted", json!({}))?.1.adopted()?;
        let by_hand = json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "someone-else"}}});
        let (foreign_claim, foreign) = old("foreign", by_hand)?;
        SHARED_NODE.write(&format!("{}/leaked/file", disk.path), "forgotten")?;
        let (here, _) = t.claim("here", &class).provision(SHARED_NODE)?;
        let (there, volume) = t.claim("there", &class).provision(other)?;

        wait_until("each node lists the leak and nothing else", || {
            let text = plugin::run(&["orphans", "-A", "-o", "wide"])?;
            let rows: Vec<_> = text.lines().filter(|row| row.contains(&disk.path)).collect();
            Ok(rows.len() == 2 && rows.iter().all(|row| row.contains("leaked")))
        })?;
        let fixed = json!({"parameters": {"pathPattern": "common", "allowUnsafePathPattern": "true"}});
        let fixed = t.guest_class(everywhere(&disk.path), fixed)?;
        let (_, common) = t.claim("first", &fixed).provision(SHARED_NODE)?;
        t.claim("second", &fixed).on(other).create()?.wait_refused(&["collides", &common.name])?;
        assert!(volume.refusal_of("stray", json!({"purgeStray": "foreign"}))?.contains("names its files"));
        assert_eq!(
            Events::of(&other.object()?).messages("OrphansFound")?.iter().find(|it| it.contains(&disk.path)),
            None
        );
        foreign_claim.delete()?;
        holdfast_integration::lab::kubectl(&["delete", "pv", &foreign.0.metadata.name.unwrap_or_default()])?;
        here.delete_and_wait_erased()?;
        there.delete_and_wait_erased()
    })
}

#[test]
fn a_pod_that_prefers_a_node_with_no_paths_ends_up_on_one_that_has_a_path() -> Result<()> {
    Test::with_own_node(|t, closed| {
        let paths = json!([{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [t.unique_path()]}, {"node": closed.0, "paths": []}]);
        let old = t.claim("old", &t.guest_class(json!({"nodePathMap": paths}), json!({}))?).create()?;
        let class = t.class().create()?;
        // Until then, the scheduler would pass the node over for this class's sake.
        wait_until("the node offers room", || Ok(class.offer_on(Some(closed))?.is_some_and(|it| it != "0")))?;
        let own = t.claim("own", &class).create()?;
        let liked = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [closed.0]}]});
        let preferred =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": liked}]});
        let pod = t.pod("writer").on(closed).on(SHARED_NODE).spec(json!({"affinity": {"nodeAffinity": preferred}}));
        pod.mount(&old).mount(&own).run("echo hello >/old/file")?;
        old.wait_refused(&[closed.0, "no base path", "looks for another node"])?;
        assert_eq!((old.volume()?.node, own.volume()?.node), (SHARED_NODE, SHARED_NODE));
        Ok(())
    })
}
