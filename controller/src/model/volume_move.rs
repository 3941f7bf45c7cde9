//! A VolumeMove: the request to move a volume to another node, and the journal of that.

use holdfast_proto::{Backend, DiskId, NodeName, ObjectName, PoolPath, RelativePath, VolumeName, rpc};
use k8s_openapi::{
    ClusterResourceScope, api::core::v1::PersistentVolume, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Home, ObjectKey, Place, Stamp, Version, provenance};
use crate::keys;

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub name: ObjectName,
    pub version: Version,
    /// In seconds, by the API server's clock.
    pub created: i64,
    /// It is being deleted, which cancels it.
    pub terminating: bool,
    pub has_finalizer: bool,
    pub stamp: Stamp,
    pub spec: MoveSpec,
    pub status: MoveStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveSpec {
    pub claim: ObjectKey,
    /// Without it, the scheduler chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<NodeName>,
    /// All the claims of that namespace which must end on one node. None is switched until each is copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub together: Vec<ObjectName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<Follows>,
}

/// Of a move that `followPod` has made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Follows {
    pub pod: ObjectName,
    pub max_bytes: u64,
    /// It evicts the holders that `moves.evictableHolders` selects, and is not stopped by such pods.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveStatus {
    pub phase: MovePhase,
    pub reason: String,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<CopyLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<CopyLocation>,
    /// The UIDs of the pods that were evicted for it. Those that are made in their place are left alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<String>,
    /// Always written, since a merge patch would otherwise keep the last one.
    pub switch: Option<Box<Switch>>,
    /// The copy is in its place, and there is no way back.
    pub admitted: bool,
    /// While it is Cancelling: it will end as Failed.
    pub failed: bool,
}

/// Cancelling and [`MoveStatus::admitted`] exclude each other, since each is written by a compare-and-swap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MovePhase {
    #[default]
    Waiting,
    Copying,
    Copied,
    Switching,
    Cleaning,
    Succeeded,
    Cancelling,
    Cancelled,
    Failed,
    /// Its status is a later release's, or is damaged. It is left alone, and so are its copies.
    Unreadable,
}

/// Where one of the two copies is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyLocation {
    pub node: NodeName,
    pub pool_path: PoolPath,
    pub disk_id: DiskId,
    pub mount_point: String,
    pub directory: RelativePath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Backend>,
}

/// A replacement of the PV that is under way. The successor is stored before the old one is deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub old: Version,
    #[serde(with = "as_text")]
    pub successor: PersistentVolume,
}

/// As JSON in a string, so that a merge patch replaces it whole.
mod as_text {
    use k8s_openapi::api::core::v1::PersistentVolume;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(volume: &PersistentVolume, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::json!(volume).to_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PersistentVolume, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl MovePhase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Cancelled | Self::Failed)
    }

    /// Whether only a failure of the target could still end it.
    pub fn is_committed(self) -> bool {
        matches!(self, Self::Switching | Self::Cleaning | Self::Succeeded)
    }
}

impl Move {
    /// How every move's ticket starts.
    pub const TICKET: &str = "move-";

    pub fn fingerprint(&self) -> String {
        provenance::fingerprint(self.name.as_str(), &self.spec)
    }

    /// What the agents know it by.
    pub fn ticket(&self) -> String {
        format!("{}{}", Self::TICKET, self.version.uid)
    }
}

impl MoveSpec {
    pub fn evicts(&self) -> bool {
        self.follows.as_ref().is_some_and(|it| it.evicts)
    }

    /// Its own claim, and those that go with it.
    pub fn claims(&self) -> impl Iterator<Item = ObjectKey> {
        let others = self.together.iter().filter(|name| **name != self.claim.name);
        let names = [&self.claim.name].into_iter().chain(others);
        names.map(|name| ObjectKey { namespace: self.claim.namespace.clone(), name: name.clone() })
    }
}

impl CopyLocation {
    pub fn of(home: &Home) -> Self {
        Self {
            node: home.place.node.clone(),
            pool_path: home.place.path.clone(),
            disk_id: home.disk.clone(),
            mount_point: home.mount_point.clone(),
            directory: home.directory.clone(),
            limit: home.limit,
        }
    }

    pub fn place(&self) -> Place {
        Place { node: self.node.clone(), path: self.pool_path.clone() }
    }

    pub fn is(&self, home: &Home) -> bool {
        home.is_at(&self.place(), &self.disk_id) && home.directory == self.directory
    }

    pub fn disk_ref(&self) -> Option<rpc::DiskRef> {
        Some(rpc::DiskRef { pool_path: self.pool_path.to_string(), id: self.disk_id.to_string() })
    }
}

/// Spec and status stay raw here, so that one spoilt object cannot stop the watch.
#[derive(Clone, Debug, Deserialize)]
pub struct MoveObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    status: Option<Value>,
}

impl MoveObject {
    pub fn digest(self) -> Option<Move> {
        let (meta, unreadable) = (self.metadata, MoveStatus { phase: MovePhase::Unreadable, ..MoveStatus::default() });
        let spec: MoveSpec = serde_json::from_value(self.spec).ok()?;
        Some(Move {
            name: meta.name.as_ref()?.parse().ok()?,
            version: Version::of(&meta),
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            terminating: meta.deletion_timestamp.is_some(),
            has_finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer == keys::MOVING),
            stamp: Stamp::of(&meta, &spec),
            spec,
            status: self.status.map(|status| serde_json::from_value(status).unwrap_or(unreadable)).unwrap_or_default(),
        })
    }
}

holdfast_proto::custom_resource!(MoveObject, "VolumeMove", "volumemoves", ClusterResourceScope);
