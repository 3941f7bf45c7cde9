//! A VolumeMove: the request to move a volume to another node or disk, and the journal of that.

mod state;
mod status;
#[cfg(test)]
mod tests;

use holdfast_types::{NodeName, ObjectName, PoolPath};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CopyId, ObjectKey, Stamp, Version, provenance};
use crate::keys;

pub use self::{
    state::{Ending, MoveState, ParsedStatus},
    status::{Eviction, MovePhase, MoveStatus, Rounds, Switch},
};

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
    pub status: ParsedStatus,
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
    /// These two need `to`, which may then be the volume's own node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_pool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_path: Option<PoolPath>,
    /// The pods that use the volume are evicted once little is left to copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evict: bool,
    /// In place of `moves.maxDowntime`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_downtime_seconds: Option<u64>,
    /// Of a move that `onNodeRetire` has made: the node that the volume is to leave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retires: Option<NodeName>,
    /// The volume is lost, and its standby takes its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failover {
    /// `onNodeLoss` has made the move, which therefore keeps to the grace and to `nodeLoss.maxShare`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub automatic: bool,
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

impl Move {
    pub fn fingerprint(&self) -> String {
        provenance::fingerprint(self.name.as_str(), &self.spec)
    }

    pub fn copy_id(&self) -> CopyId {
        CopyId::Move(self.version.uid.clone())
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn set_status(&mut self, status: MoveStatus) {
        self.status = ParsedStatus::new(self.copy_id(), status);
    }

    /// What the agents know it by.
    pub fn ticket(&self) -> String {
        self.copy_id().to_string()
    }
}

impl MoveSpec {
    /// To a node that the scheduler chooses, once the volume is idle.
    pub fn of(claim: ObjectKey) -> Self {
        let (to, together, follows, to_pool, to_path, evict, max_downtime_seconds, retires, failover) =
            Default::default();
        Self { claim, to, together, follows, to_pool, to_path, evict, max_downtime_seconds, retires, failover }
    }

    /// Whether Holdfast has made the move, which then ends by itself when it is not needed.
    pub fn is_automatic(&self) -> bool {
        self.follows.is_some() || self.retires.is_some() || self.failover.is_some_and(|it| it.automatic)
    }

    pub fn names_a_disk(&self) -> bool {
        self.to_pool.is_some() || self.to_path.is_some()
    }

    pub fn evicts_holders(&self) -> bool {
        self.follows.as_ref().is_some_and(|it| it.evicts)
    }

    /// Its own claim, and those that go with it.
    pub fn claims(&self) -> impl Iterator<Item = ObjectKey> {
        let others = self.together.iter().filter(|name| **name != self.claim.name);
        let names = [&self.claim.name].into_iter().chain(others);
        names.map(|name| ObjectKey { namespace: self.claim.namespace.clone(), name: name.clone() })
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
        let (version, meta) = (Version::of(&self.metadata), self.metadata);
        let id = CopyId::Move(version.uid.clone());
        let spec: MoveSpec = serde_json::from_value(self.spec).ok()?;
        Some(Move {
            name: meta.name.as_ref()?.parse().ok()?,
            version,
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            terminating: meta.deletion_timestamp.is_some(),
            has_finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer == keys::MOVING),
            stamp: Stamp::of(&meta, &spec),
            spec,
            status: self.status.map(|status| ParsedStatus::from_json(id, status)).unwrap_or_default(),
        })
    }
}

holdfast_types::custom_resource!(MoveObject, "VolumeMove", "volumemoves", ClusterResourceScope);
