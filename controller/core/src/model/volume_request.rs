//! A VolumeRequest, with which a team asks for a step on its own data, and the rules for what is a team's own.

use holdfast_types::{ObjectName, VolumeName};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cache, Claim, ClaimNote, ObjectKey, TrashEntry, Volume, snapshot::Content};

/// A tenant writes every field of it. None names a node, a path or another namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeRequestSpec {
    /// The claim must name the entry of the trash as its volume.
    #[serde(rename_all = "camelCase")]
    Restore { name: VolumeName, claim: ObjectName, claim_uid: String },
    #[serde(rename_all = "camelCase")]
    RollBack { claim: ObjectName, claim_uid: String, snapshot: ObjectName, snapshot_uid: String, keep_seconds: u32 },
}

/// Spec and status stay raw here, so that one spoilt object cannot stop the watch.
#[derive(Clone, Debug, Deserialize)]
pub struct VolumeRequestObject {
    metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    pub status: Option<Value>,
}

holdfast_types::custom_resource!(VolumeRequestObject, "VolumeRequest", "volumerequests", NamespaceResourceScope);

/// One life of a namespace. What an earlier one of its name has left is not its own.
///
/// A claim lies within one such life, so the time of its creation says which.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub namespace: ObjectName,
    /// In seconds, by the API server's clock.
    pub created: i64,
}

impl Tenant {
    pub fn claim<'a>(&self, cache: &'a Cache, name: &ObjectName) -> Option<&'a Claim> {
        let key = ObjectKey { namespace: self.namespace.clone(), name: name.clone() };
        cache.claims.get(&key).filter(|claim| claim.created >= self.created)
    }

    pub fn owns_volume(&self, cache: &Cache, volume: &Volume) -> bool {
        let created = || cache.claim_of(volume).map(|it| it.created).or_else(|| Some(ClaimNote::on(volume)?.created()));
        volume.claim.as_ref().is_some_and(|key| key.namespace == self.namespace) && created() >= Some(self.created)
    }

    pub fn owns_entry(&self, entry: &TrashEntry) -> bool {
        entry.record.claim_namespace == self.namespace && entry.claim_created >= Some(self.created)
    }

    /// A content that outlives its VolumeSnapshot is for an administrator.
    pub fn owns_content(&self, cache: &Cache, content: &Content) -> bool {
        content.snapshot.namespace == self.namespace && cache.snapshot_of(content).is_some()
    }
}
