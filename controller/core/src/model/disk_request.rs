//! A DiskRequest: the plugin asks for something that only an agent can do.

use holdfast_types::{DiskId, NodeName, ObjectName, PoolPath, RelativePath, VolumeName, rpc};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ObjectKey, Orphan, Place, Stamp, Version};

#[derive(Clone, Debug, PartialEq)]
pub struct DiskRequest {
    pub name: ObjectName,
    pub version: Version,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub stamp: Stamp,
    pub spec: RequestSpec,
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestSpec {
    pub node: NodeName,
    pub pool_path: PoolPath,
    pub disk_id: DiskId,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Readies an orphan, or an entry of the trash, for a PV of that name.
    Restore {
        name: VolumeName,
        claim: ObjectKey,
    },
    /// The same for an entry of the trash, whose PV the controller then makes. The claim must name that already.
    #[serde(rename_all = "camelCase")]
    BringBack {
        name: VolumeName,
        claim: ObjectKey,
        claim_uid: String,
        /// The new PV's `keepDeletedFor`.
        keep_seconds: u64,
    },
    PurgeTrash(VolumeName),
    PurgeOrphan(VolumeName),
    PurgeStray(RelativePath),
    /// One that no content names.
    PurgeSnapshot(VolumeName),
    /// Gives a claim's volume the data of a VolumeSnapshot of its namespace, and puts what it had into the trash.
    #[serde(rename_all = "camelCase")]
    RollBack {
        volume: VolumeName,
        snapshot: ObjectKey,
        snapshot_uid: String,
        keep_seconds: u32,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub done: bool,
    /// Why it is not done.
    pub reason: String,
    /// Of the volume that was restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Orphan>,
}

impl RequestSpec {
    pub fn place(&self) -> Place {
        Place { node: self.node.clone(), path: self.pool_path.clone() }
    }

    pub fn disk_ref(&self) -> Option<rpc::DiskRef> {
        Some(rpc::DiskRef { pool_path: self.pool_path.to_string(), id: self.disk_id.to_string() })
    }
}

/// Spec and status stay raw here, so that one spoilt object cannot stop the watch.
#[derive(Clone, Debug, Deserialize)]
pub struct RequestObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    status: Option<Value>,
}

impl RequestObject {
    pub fn digest(self) -> Option<DiskRequest> {
        let spec: RequestSpec = serde_json::from_value(self.spec).ok()?;
        Some(DiskRequest {
            name: self.metadata.name.as_ref()?.parse().ok()?,
            version: Version::of(&self.metadata),
            created: self.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            stamp: Stamp::of(&self.metadata, &spec),
            spec,
            answer: self.status.map(|status| serde_json::from_value(status).unwrap_or_default()),
        })
    }
}

holdfast_types::custom_resource!(RequestObject, "DiskRequest", "diskrequests", ClusterResourceScope);
