//! A small cluster for unit tests: node `a`, its disk at `/data`, the class `holdfast` and the namespace `shop`.

use std::collections::BTreeMap;

use holdfast_types::{DiskId, VolumeName};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    keys,
    model::{Binding, Cache, Change, Claim, Class, Node, ObjectKey, Place, Pod, Survey, Usage, Volume},
    settings::Config,
};

pub fn merged<K: DeserializeOwned>(mut object: Value, fields: Value) -> K {
    fn merge(target: &mut Value, patch: Value) {
        match patch {
            Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut target[key], value)),
            other => *target = other,
        }
    }
    merge(&mut object, fields);
    serde_json::from_value(object).unwrap()
}

pub fn place() -> Place {
    Place { node: "a".parse().unwrap(), path: "/data".parse().unwrap() }
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("shop", name).unwrap()
}

pub fn cache() -> Cache {
    let mut cache = Cache::default();
    cache.apply(Change::Config(Config::parse("pools: [{name: default, paths: [/data]}]").unwrap()));
    node(&mut cache, json!({}));
    class(&mut cache, json!({}));
    survey(&mut cache, |_| {});
    cache
}

pub fn node(cache: &mut Cache, fields: Value) {
    let node = json!({"metadata": {"name": "a", "labels": {keys::HOSTNAME: "a"}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    cache.apply(Change::Node(place().node, Node::digest(merged(node, fields))));
}

pub fn class(cache: &mut Cache, fields: Value) {
    let class = json!({"metadata": {}, "provisioner": keys::PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer"});
    cache.apply(Change::Class("holdfast".to_owned(), Class::digest(merged(class, fields))));
}

/// Unless changed, 60Gi of 100Gi are free, and 40Gi are offered.
pub fn survey(cache: &mut Cache, change: impl FnOnce(&mut Survey)) {
    let (disk_id, mount_point) = (Some(DiskId::from_bits(1)), "/".to_owned());
    let (size, free, reserved) = (100 << 30, 60 << 30, 20 << 30);
    let mut survey = Survey { current: true, disk_id, mount_point, size, free, reserved, ..Survey::default() };
    change(&mut survey);
    let link = if survey.current { Change::Attached } else { Change::Detached };
    cache.apply(link(place().node, Instant::now()));
    // A snapshot does not know since when an agent is away.
    cache.detached_at.clear();
    cache.apply(Change::Report(place(), survey.report().map(Box::new)));
    cache.apply(Change::Survey(place(), Some(survey)));
}

/// The disk's trash holds only the entry `pv-1` of the claim `db`, which is kept for a minute.
pub fn trash(cache: &mut Cache, fields: Value) {
    let record = json!({"name": "pv", "directory": "pv", "bytes": 1 << 30, "claimNamespace": "shop", "claimName": "db",
        "class": "holdfast", "parameters": {}, "accessModes": ["ReadWriteOnce"], "mountOptions": []});
    let entry: Value = merged(json!({"id": "pv-1", "record": record, "since": 500, "until": 560}), fields);
    let status = json!({"diskId": DiskId::from_bits(1), "mountPoint": "/", "present": true, "orphanCount": 0,
        "orphans": [], "missing": [], "trash": [entry], "trashCount": 1});
    cache.apply(Change::DiskStatus(place(), serde_json::from_value(status).unwrap()));
}

pub fn usage(claims: &[(&str, u64)]) -> BTreeMap<VolumeName, Usage> {
    claims.iter().map(|&(name, bytes)| (format!("pvc-{name}").parse().unwrap(), Usage { bytes, inodes: 1 })).collect()
}

pub fn claim(cache: &mut Cache, name: &str, fields: Value) {
    let claim = json!({"metadata": {"namespace": "shop", "name": name, "uid": name,
            "annotations": {keys::CLAIM_PROVISIONER: keys::PROVISIONER}},
        "spec": {"storageClassName": "holdfast", "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}}}});
    cache.apply(Change::Claim(key(name), Claim::digest(merged(claim, fields))));
}

/// The PV `pvc-<name>` at `/data/<name>`.
pub fn volume(cache: &mut Cache, name: &str, fields: Value) {
    let need = json!({"key": keys::HOSTNAME, "operator": "In", "values": ["a"]});
    let volume = json!({
        "metadata": {"name": format!("pvc-{name}"), "uid": name, "finalizers": [keys::FINALIZER], "annotations": {
            keys::PROVISIONED_BY: keys::PROVISIONER, keys::FORMAT: "1", keys::NODE: "a", keys::POOL_PATH: "/data",
            keys::DISK_ID: DiskId::from_bits(1), keys::BOUND: Binding::mark(name, name)}},
        "spec": {"local": {"path": format!("/data/{name}")}, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": "shop", "name": name, "uid": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [need]}]}}},
        "status": {"phase": "Bound"}});
    let volume = Volume::digest(merged(volume, fields)).unwrap();
    cache.apply(Change::Volume(volume.name.clone(), Some(volume)));
}

pub fn bind(cache: &mut Cache, name: &str, size: &str) {
    claim(cache, name, json!({"spec": {"volumeName": format!("pvc-{name}")}}));
    volume(cache, name, json!({"spec": {"capacity": {"storage": size}}}));
}

/// The pod `app`, which is Pending and has the UID `app`.
pub fn pod(cache: &mut Cache, claim: &str, fields: Value) {
    let pod = json!({
        "metadata": {"namespace": "shop", "name": "app", "uid": "app", "creationTimestamp": "2025-01-01T00:00:00Z"},
        "spec": {"containers": [], "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]},
        "status": {"phase": "Pending"}});
    cache.apply(Change::Pod(key("app"), Pod::digest(merged(pod, fields), "holdfast-system")));
}
