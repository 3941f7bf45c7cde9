//! What local-path-provisioner has left, and what admins do by hand or with the plugin.

use holdfast_core::{
    keys,
    model::{Action, Change, DiskRequest, RequestSpec, Stamp, Version},
};
use holdfast_types::{NodeName, ObjectName, VolumeName};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;

use crate::{
    api::{Api, key, provisioned_by},
    cluster::Cluster,
    node::{disk::Directory, host::place},
    setup::{LOCAL_PATH, LOCAL_PATH_CLASS, OLD_NODE, POOL_PATH},
};

pub fn host_path(name: &str, node: &NodeName, directory: &str) -> PersistentVolume {
    let term = json!({"matchExpressions": [{"key": keys::HOSTNAME, "operator": "In", "values": [node]}]});
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": format!("{POOL_PATH}/{directory}"), "type": "Directory"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

/// A volume of local-path-provisioner's, with its claim and its pod. Someone may have put a symlink in its place.
pub fn inherit(cluster: &mut Cluster, claim: &str, is_behind_symlink: bool) {
    let (key, node, api) = (key(claim), OLD_NODE.parse::<NodeName>().unwrap(), &mut cluster.api);
    if !cluster.hosts.contains_key(&node) || api.claims.contains_key(&key) || api.pods.contains_key(&key) {
        return;
    }
    api.create_claim(&key, LOCAL_PATH_CLASS);
    let uid = api.claims[&key].version.uid.clone();
    let (volume, directory): (VolumeName, _) =
        (format!("pvc-{uid}").parse().unwrap(), format!("pvc-{uid}_{}_{claim}", key.namespace));
    let mut object = provisioned_by("local-path-provisioner", host_path(volume.as_str(), &node, &directory));
    object.metadata.annotations = Some([(keys::PROVISIONED_BY.to_owned(), LOCAL_PATH.to_owned())].into());
    let spec = object.spec.as_mut().unwrap();
    spec.claim_ref = serde_json::from_value(json!({"namespace": key.namespace, "name": key.name, "uid": uid})).ok();
    (spec.storage_class_name, spec.persistent_volume_reclaim_policy) =
        (Some(LOCAL_PATH_CLASS.into()), Some("Delete".into()));
    object.status = serde_json::from_value(json!({"phase": "Bound"})).ok();
    api.edit_claim(&key, |it| (it.volume, it.request) = (Some(volume.to_string()), None));
    api.add_volume(object);
    api.create_pod(&key, vec![key.clone()], false);
    let (disk, real) =
        (cluster.disk_of(&node), if is_behind_symlink { format!("moved-{uid}") } else { directory.clone() });
    disk.symlinks.extend(is_behind_symlink.then(|| (directory, real.clone())));
    disk.directories.insert(real, Directory { volume, writes: 0 });
}

/// A PV written by hand for the directory of another.
pub fn write_twin(cluster: &mut Cluster, original: &VolumeName, through_symlink: bool) {
    let Some((node, mut directory)) = cluster.target_of(&cluster.api.volumes[original]) else { return };
    let name = format!("twin-{}", cluster.api.fresh());
    if through_symlink {
        cluster.disk_of(&node).symlinks.insert(name.clone(), std::mem::replace(&mut directory, name.clone()));
    }
    cluster.api.add_volume(host_path(&name, &node, &directory));
}

/// Asks for anything on a node's disk to be purged, whether or not it is listed.
pub fn purge(cluster: &mut Cluster, node: &NodeName, position: usize) {
    let Some(disk) = cluster.hosts.contains_key(node).then(|| cluster.shown_on(node)) else { return };
    let strays =
        disk.directories.keys().filter(|it| !disk.is_taken(it)).map(|it| Action::PurgeStray(it.parse().unwrap()));
    let recorded = disk.records.keys().cloned().map(Action::PurgeOrphan);
    let all = Vec::from_iter(strays.chain(disk.trash.keys().cloned().map(Action::PurgeTrash)).chain(recorded));
    if let Some(position) = position.checked_rem(all.len()) {
        if let Action::PurgeOrphan(id) | Action::PurgeTrash(id) = &all[position] {
            cluster.ledger.standbys.purges.insert(id.clone());
        }
        ask(cluster, node, all[position].clone());
    }
}

/// The first steps of `restore`. [`finish_restoring`] is the last.
pub fn restore(cluster: &mut Cluster, claim: &str) {
    let on = |node: &NodeName| {
        let mut entries = cluster.shown_on(node).trash.iter();
        Some((node.clone(), entries.find(|(_, it)| it.record.volume.claim_name == claim && it.is_deleted)?.0.clone()))
    };
    let (key, found) = (key(claim), cluster.hosts.keys().find_map(on));
    let Some((node, id)) = found.filter(|_| !cluster.api.claims.contains_key(&key)) else { return };
    cluster.api.create_claim(&key, "trash");
    cluster.api.edit_claim(&key, |it| (it.volume, it.request) = (Some(id.to_string()), None));
    ask(cluster, &node, Action::Restore { name: id, claim: key });
}

pub fn ask(cluster: &mut Cluster, node: &NodeName, action: Action) {
    let Some(disk_id) = cluster.shown_on(node).id.clone() else { return };
    let (uid, spec) =
        (cluster.api.fresh(), RequestSpec { node: node.clone(), pool_path: place(node).path, disk_id, action });
    let (name, stamp): (ObjectName, _) = (format!("request-{uid}").parse().unwrap(), Stamp::Due(uid.clone()));
    let (version, created) = (Version { uid, resource_version: String::new() }, cluster.now());
    cluster
        .api
        .requests
        .insert(name.clone(), DiskRequest { name: name.clone(), version, created, stamp, spec, answer: None });
    cluster.api.edit_request(&name, |_| {});
}

impl Api {
    pub fn edit_request(&mut self, name: &ObjectName, edit: impl FnOnce(&mut DiskRequest)) {
        let resource_version = self.fresh();
        let Some(request) = self.requests.get_mut(name) else { return };
        edit(request);
        request.version.resource_version = resource_version;
        self.changes.push(Change::Request(name.clone(), Some(Box::new(request.clone()))));
    }

    /// What the plugin does with an answer: it writes the PV or, if it was refused, the admin deletes claim and pod.
    pub fn finish_restoring(&mut self, request: &ObjectName) {
        let DiskRequest { spec, answer: Some(answer), .. } = self.requests[request].clone() else { return };
        let Action::Restore { name, claim: key } = &spec.action else { return };
        let Some(claim) = self.claims.get(key).filter(|it| it.volume.as_deref() == Some(name.as_str())) else { return };
        if !answer.done || self.volumes.contains_key(name) {
            if !answer.done {
                self.delete_pod(key, false);
                self.edit_claim(key, |it| it.terminating = true);
            }
            return;
        }
        let mut object = provisioned_by(keys::MANAGER, host_path(name.as_str(), &spec.node, name.as_str()));
        let annotations = json!({
            keys::PROVISIONED_BY: keys::PROVISIONER, keys::FORMAT: "1", keys::NODE: spec.node, keys::DISK_ID: spec.disk_id,
            keys::POOL_PATH: POOL_PATH, keys::MOUNT_POINT: "/mnt/data", keys::KEEP_DELETED_FOR: "200s",
            keys::NODE_LOSS_GRACE: "120s",
        });
        object.metadata.annotations = serde_json::from_value(annotations).ok();
        let terms = object.spec.as_mut().unwrap();
        terms.claim_ref =
            serde_json::from_value(json!({"namespace": key.namespace, "name": key.name, "uid": claim.version.uid}))
                .ok();
        (terms.storage_class_name, terms.persistent_volume_reclaim_policy) =
            (Some("trash".into()), Some("Delete".into()));
        self.add_volume(object);
    }
}
