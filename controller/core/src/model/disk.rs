//! The Disk object: what was last seen at one pool path of one node.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::{DiskId, VolumeName};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Orphan, Place, TrashEntry, annotation, snapshot::SnapshotRecord};
use crate::keys;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskStatus {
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
    pub trash: Vec<TrashEntry>,
    /// The volumes that a move or a clone has sealed here, or has a copy of, each with its ticket.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub transits: BTreeMap<VolumeName, String>,
    /// The volumes that have been given to a claim which no PV of theirs names, each with that claim.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rebound: BTreeMap<VolumeName, String>,
    /// All that are whole, whether or not a content names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<SnapshotRecord>,
    /// By ID, the standbys here, each with its volume's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub standbys: BTreeMap<VolumeName, VolumeName>,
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

    pub fn digest(self) -> Option<DiskStatus> {
        serde_json::from_value(self.status).ok()
    }

    pub fn render(place: &Place, status: &impl Serialize) -> Value {
        json!({
            "metadata": {"annotations": {keys::NODE: place.node, keys::POOL_PATH: place.path}},
            "status": status,
        })
    }
}

holdfast_types::custom_resource!(DiskObject, "Disk", "disks", ClusterResourceScope);
