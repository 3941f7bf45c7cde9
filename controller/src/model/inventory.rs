//! The Disk object: what was last seen at one pool path of one node.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_proto::{Backend, DiskId, ObjectName, RelativePath, VolumeName, rpc};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ObjectKey, Place, Trashed, annotation};
use crate::keys;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub disk_id: DiskId,
    pub mount_point: String,
    /// False once the path shows this disk no more, or the Node is gone. The rest is then as it was last seen.
    pub present: bool,
    pub orphan_count: usize,
    /// The first of them, by name.
    pub orphans: Vec<Orphan>,
    /// The listed orphans that have a record and no directory.
    pub missing: BTreeSet<VolumeName>,
    #[serde(default)]
    pub trash_count: usize,
    /// The latest of those.
    #[serde(default)]
    pub trash: Vec<Trashed>,
    /// The volumes that a move or a clone has sealed here, or has a copy of, each with its ticket.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub transits: BTreeMap<VolumeName, String>,
    /// The volumes that have been given to a claim which no PV of theirs names, each with that claim.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rebound: BTreeMap<VolumeName, String>,
}

/// The record of a volume that no PV names at this place. It is a node's word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    pub name: VolumeName,
    pub directory: RelativePath,
    pub bytes: u64,
    pub claim_namespace: ObjectName,
    pub claim_name: ObjectName,
    pub class: ObjectName,
    pub parameters: BTreeMap<String, String>,
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Backend>,
    /// The other provisioner under whose name its PV stood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioner: Option<String>,
    /// When it was first listed, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    /// Its PV has gone on with another copy, as after a move.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub old_copy: bool,
}

impl Orphan {
    pub fn claim(&self) -> ObjectKey {
        ObjectKey { namespace: self.claim_namespace.clone(), name: self.claim_name.clone() }
    }

    pub fn from_record(record: rpc::Volume) -> Option<Self> {
        Some(Self {
            limit: Backend::named(record.limit.try_into().ok()?),
            name: record.name.parse().ok()?,
            directory: record.directory.parse().ok()?,
            bytes: super::figure(record.bytes),
            provisioner: Some(record.provisioner).filter(|name| !name.is_empty()),
            claim_namespace: record.claim_namespace.parse().ok()?,
            claim_name: record.claim_name.parse().ok()?,
            class: record.class.parse().ok()?,
            parameters: record.parameters,
            access_modes: record.access_modes,
            mount_options: record.mount_options,
            since: None,
            old_copy: false,
        })
    }

    pub fn into_record(self) -> rpc::Volume {
        rpc::Volume {
            name: self.name.to_string(),
            directory: self.directory.to_string(),
            bytes: self.bytes,
            claim_namespace: self.claim_namespace.to_string(),
            claim_name: self.claim_name.to_string(),
            class: self.class.to_string(),
            parameters: self.parameters,
            access_modes: self.access_modes,
            mount_options: self.mount_options,
            limit: Backend::code(self.limit),
            provisioner: self.provisioner.unwrap_or_default(),
            ..rpc::Volume::default()
        }
    }
}

/// The status stays raw here, so that one object which someone has spoilt cannot stop the watch.
#[derive(Clone, Debug, Deserialize)]
pub struct DiskObject {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl DiskObject {
    pub fn name_of(place: &Place) -> String {
        let host = place.node.as_str().split('.').next().unwrap_or_default();
        format!("{}-{}", &host[..host.len().min(63)], place.hash())
    }

    pub fn place_of(meta: &ObjectMeta) -> Option<Place> {
        let (node, path) = (annotation(meta, keys::NODE)?, annotation(meta, keys::POOL_PATH)?);
        Some(Place { node: node.parse().ok()?, path: path.parse().ok()? })
            .filter(|it| meta.name == Some(Self::name_of(it)))
    }

    pub fn digest(self) -> Option<Inventory> {
        serde_json::from_value(self.status).ok()
    }

    pub fn render(place: &Place, status: &impl Serialize) -> Value {
        json!({
            "metadata": {"annotations": {keys::NODE: place.node, keys::POOL_PATH: place.path}},
            "status": status,
        })
    }
}

holdfast_proto::custom_resource!(DiskObject, "Disk", "disks", ClusterResourceScope);
