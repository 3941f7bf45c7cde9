//! New claims of its classes.

use anyhow::Result;
use holdfast_integration::local_path::{PROVISIONER, everywhere};
use holdfast_integration::{SHARED_NODE, Test};
use kube::ResourceExt;
use serde_json::json;

use crate::NONE;

#[test]
fn a_claim_gets_the_directory_and_the_pv_that_the_old_provisioner_knows() -> Result<()> {
    Test::with_own_node(|t, node| {
        let base = t.unique_path();
        let class =
            t.guest_class(everywhere(&base), json!({"parameters": {"unknown": "x"}, "mountOptions": ["noatime"]}))?;
        let claim = t.claim("data", &class).size("900Ti").create()?;
        t.pod("writer").on(node).user(1000).mount(&claim).run("echo hello >/data/file")?;

        let volume = claim.volume()?;
        assert_eq!(volume.path, format!("{base}/{}_{}_data", volume.name, t.namespace()));
        assert_eq!(node.sh(&format!("stat -c %a:%u {base} {}", volume.path))?, "700:0\n777:0");
        let annotations = volume.object.annotations();
        assert_eq!(annotations["pv.kubernetes.io/provisioned-by"], PROVISIONER);
        assert_eq!(annotations["local.path.provisioner/selected-node"], node.0);
        assert_eq!(volume.spec.host_path.clone().and_then(|it| it.type_).as_deref(), Some("Directory"));
        claim.events().warning("MayNotFit", &["900Ti"])?;
        assert_eq!(volume.annotation("protect-node")?, "never");
        assert!(!node.object()?.annotations().contains_key("holdfast.storage/protected-with"));
        claim.delete_and_wait_erased()
    })
}

#[test]
fn the_node_path_map_the_node_path_and_the_volume_type_are_heeded() -> Result<()> {
    Test::with_own_node(|t, closed| {
        let [first, second, default] = [(); 3].map(|()| t.unique_path());
        let layout = json!({"nodepathmap": [
            {"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [default]},
            {"Node": SHARED_NODE.0, "Paths": [first, format!("{second}/")]},
            {"node": closed.0, "paths": []},
        ]});
        t.label(SHARED_NODE, "e2e.test/stable-name", Some("first"))?;
        let fields = json!({
            "metadata": {"annotations": {"defaultVolumeType": "LOCAL"}},
            "parameters": {"nodePath": second, "nodeAffinityKey": "e2e.test/stable-name"},
        });
        let class = t.guest_class(layout.clone(), fields)?;

        let (_, volume) = t.claim("local", &class).provision(SHARED_NODE)?;
        assert!(volume.path.starts_with(&second) && volume.spec.local.is_some(), "{:?}", volume.spec);
        assert_eq!(volume.affinity(), holdfast_integration::Volume::affinity_to("e2e.test/stable-name", "first"));
        assert!(
            t.claim("host", &class).annotation("volumeType", "hostpath").provision(SHARED_NODE)?.1.spec.local.is_none()
        );
        t.claim("bad", &class).annotation("volumeType", "nfs").on(SHARED_NODE).create()?.wait_refused(&["nfs"])?;
        t.claim("closed", &t.guest_class(layout, json!({}))?)
            .on(closed)
            .create()?
            .wait_handed_back(&["no base path"])?;

        let unlisted = t.class().with(json!({"provisioner": PROVISIONER})).create()?;
        t.claim("unlisted", &unlisted).on(SHARED_NODE).create()?.wait_refused(&["storageClassConfigs"]).map(drop)
    })
}

#[test]
fn a_retained_directory_returns_to_its_own_namespace_alone_and_is_not_erased_unasked() -> Result<()> {
    Test::shared(|t| {
        let base = t.unique_path();
        let parameters = json!({"pathPattern": "{{ .PVC.Annotations.dir }}", "allowUnsafePathPattern": "True"});
        let class = t.guest_class(everywhere(&base), json!({"reclaimPolicy": "Retain", "parameters": parameters}))?;
        let draft = |name, directory| t.claim(name, &class).annotation("dir", directory);
        let (first, retained) = draft("first", "team/db").provision(SHARED_NODE)?;
        retained.write("file", "precious")?;
        retained.settled_record()?;
        let second = draft("second", "team/./db/").on(SHARED_NODE).create()?;
        second.wait_refused(&["collides", &retained.name])?;
        second.delete()?;
        first.delete()?;
        retained.wait_released()?;

        let thief = draft("thief", "team/db").within(&t.second_namespace()?).on(SHARED_NODE).create()?;
        thief.wait_refused(&["collides"])?;
        draft("escape", "team/../../x").on(SHARED_NODE).create()?.wait_refused(&["unsafe"])?;
        SHARED_NODE.write(&format!("{base}/unrecorded/file"), "theirs")?;
        draft("guess", "unrecorded").on(SHARED_NODE).create()?.wait_refused(&["no record gives it"])?;
        thief.delete()?;

        let (heir, volume) = draft("heir", "team/db").provision(SHARED_NODE)?;
        assert_eq!(t.pod("reader").mount(&heir).run("cat /heir/file")?.output, "precious");
        volume.patch(json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
        heir.delete()?;
        volume.events().normal("DirectoryKept", &[])?;
        assert_eq!(retained.read("file")?, "precious");

        retained.patch(json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
        retained.wait_erased()?;
        assert_eq!(SHARED_NODE.existing(&format!("{base}/team/* /mnt/x"))?, NONE);
        Ok(())
    })
}
