//! The objects in `fixtures/d24b753`, as the API server has held them for that commit.

use std::collections::BTreeMap;

use holdfast_core::{
    keys,
    model::{DiskObject, MoveObject, MovePhase, ObjectKey, Phase, RequestObject, SurveyObject, Volume},
    testing::fixtures::{assert_whole, read},
};
use holdfast_proto::{Backend, Leader};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::config_map;

fn volume(name: &str) -> Volume {
    Volume::digest(read(&format!("pv-{name}"))).unwrap()
}

#[test]
fn each_pv_is_digested_with_every_annotation() {
    for (name, limit, provisioner) in [
        ("plain", None, keys::PROVISIONER),
        ("tuned", None, keys::PROVISIONER),
        ("moved", None, keys::PROVISIONER),
        ("recreating", None, keys::PROVISIONER),
        ("image", Some(Backend::Image), keys::PROVISIONER),
        ("block", Some(Backend::Block), keys::PROVISIONER),
        ("guest", None, "rancher.io/local-path"),
        ("adopted", None, "rancher.io/local-path"),
    ] {
        let (Value::Object(stored), volume) = (read(&format!("pv-{name}")), volume(name)) else { panic!("{name}") };
        let (spec, attrs) = (&stored["spec"], volume.attrs().unwrap());
        assert_eq!((attrs.limit, attrs.provisioner(), &attrs.slip), (limit, provisioner, &None), "{name}");

        let mut annotations = stored["metadata"]["annotations"].as_object().unwrap().clone();
        annotations.retain(|key, _| key.starts_with("holdfast.storage/"));
        if let Some(Value::String(journal)) = annotations.remove(keys::REPLACEMENT) {
            assert_whole(&serde_json::from_str(&journal).unwrap(), &attrs.replacement);
        }
        let others =
            [(keys::POOL, attrs.pool.clone().unwrap_or_default()), (keys::FORGOTTEN, attrs.forgotten.to_string())];
        assert_whole(&annotations.into(), &attrs.annotations().chain(others).collect::<BTreeMap<_, _>>());

        let (claim, source) = (&spec["claimRef"], if volume.is_host_path { "hostPath" } else { "local" });
        assert_eq!(volume.claim, ObjectKey::new("shop", claim["name"].as_str().unwrap()));
        assert_eq!(
            json!([attrs.path(), volume.claim_uid, volume.class, volume.bytes]),
            json!([spec[source]["path"], claim["uid"], spec["storageClassName"], 1 << 20])
        );
        let pin = volume.pin.as_ref().unwrap();
        assert_eq!((&*pin.key, &*pin.value), (keys::HOSTNAME, attrs.place.node.as_str()));
        let is_live = name != "recreating";
        assert_eq!([volume.deletes, volume.has_finalizer, volume.phase == Phase::Bound], [is_live, true, is_live]);
        assert_eq!((volume.makes_stand_in, attrs.is_in_flux()), (name == "adopted", !is_live), "{name}");
    }
}

#[test]
fn each_move_is_digested_with_its_whole_journal() {
    let phases =
        [("copying", MovePhase::Copying), ("switching", MovePhase::Switching), ("succeeded", MovePhase::Succeeded)];
    let [copying, switching, _] = phases.map(|(name, phase)| {
        let name = format!("move-{name}");
        let (stored, it) = (read::<Value>(&name), read::<MoveObject>(&name).digest().unwrap());
        assert_whole(&stored["spec"], &it.spec);
        assert_whole(&stored["status"], it.status.stored());
        assert_eq!((it.status.phase, it.has_finalizer), (phase, !phase.has_ended()));
        it
    });
    // The disks in the agent's fixtures have this ticket.
    assert_eq!(copying.ticket(), "move-4898aaa0-32cc-4d89-bc21-ceea96e40f8e");
    let successor = Volume::digest(switching.status.switch.clone().unwrap().successor).unwrap();
    assert!(switching.status.target.as_ref().unwrap().is(successor.attrs().unwrap()));
}

#[test]
fn the_other_custom_resources_are_digested_whole() {
    let stored = read::<Value>;
    assert_whole(&stored("disk")["status"], &read::<DiskObject>("disk").digest());
    assert_whole(&stored("survey")["status"], &read::<SurveyObject>("survey").digest());
    for (name, path) in [("disk", "/data/pool"), ("survey", "/data/base")] {
        let place = DiskObject::place_of(&serde_json::from_value(stored(name)["metadata"].take()).unwrap()).unwrap();
        assert_eq!((place.node.as_str(), place.path.as_str()), ("node-1", path));
    }
    assert_whole(&stored("leader")["spec"], &read::<Leader>("leader").spec);

    let [restore, purge] = ["request-restore", "request-purge"].map(|name| {
        let request = read::<RequestObject>(name).digest().unwrap();
        assert_whole(&read::<Value>(name)["spec"], &request.spec);
        request
    });
    assert_whole(&stored("request-restore")["status"], &restore.answer);
    assert_eq!(purge.answer, None);
}

#[test]
fn the_last_good_config_is_accepted() {
    let config = config_map::parse(&read::<ConfigMap>("config-applied")).unwrap().1;
    assert_eq!(Vec::from_iter(config.pools.iter().map(|pool| pool.name.as_str())), ["default", "images"]);
    assert_eq!(config.local_path.unwrap().provisioners, ["rancher.io/local-path"]);
}
