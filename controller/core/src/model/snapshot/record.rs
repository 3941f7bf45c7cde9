//! A snapshot that a disk has. It is a node's word, and the Disk object stores it.

use holdfast_types::{ObjectName, VolumeName, rpc};
use serde::{Deserialize, Serialize};

use crate::model::{CopyId, ObjectKey, figure};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotRecord {
    pub id: VolumeName,
    /// The VolumeSnapshot that it was taken for, or the claim that is a clone of it.
    pub owner: ObjectKey,
    pub claim: ObjectName,
    /// The size of its volume.
    pub size: u64,
    /// Its data, without the holes.
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_block: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_blocks: bool,
    #[serde(default)]
    pub protects_node: bool,
    /// Nothing until it is whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken: Option<Taken>,
}

/// The instant that a snapshot or a standby holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taken {
    /// The same for all snapshots of a group.
    pub cut: u64,
    /// In nanoseconds since 1970.
    pub at: i64,
    pub pause_micros: u64,
}

impl Taken {
    pub fn seconds(self) -> i64 {
        self.at.div_euclid(1_000_000_000)
    }
}

impl From<rpc::Cut> for Taken {
    fn from(cut: rpc::Cut) -> Self {
        Self { cut: figure(cut.id), at: cut.at, pause_micros: figure(cut.pause_micros) }
    }
}

impl SnapshotRecord {
    pub fn checked(snapshot: rpc::Snapshot) -> Option<Self> {
        let volume = snapshot.volume?;
        Some(Self {
            id: snapshot.id.parse().ok()?,
            owner: ObjectKey::new(&snapshot.namespace, &snapshot.name)?,
            // An adopted volume's record may name none, and the snapshot must be listed all the same.
            claim: volume.claim_name.parse().or_else(|_| "unknown".parse()).ok()?,
            size: figure(volume.bytes),
            bytes: figure(snapshot.bytes),
            is_block: volume.limit() == rpc::Limit::Block,
            shares_blocks: snapshot.shares_blocks,
            protects_node: snapshot.protects_node,
            taken: snapshot.cut.map(Into::into),
        })
    }

    /// The UID of the claim that is a clone of it, if it was taken only for that.
    pub fn clone_uid(&self) -> Option<String> {
        if let CopyId::Clone(uid) = CopyId::from_ticket(self.id.as_str())? { Some(uid) } else { None }
    }

    /// Whether it is whole, and meant to last.
    pub fn is_kept(&self) -> bool {
        self.taken.is_some() && self.clone_uid().is_none()
    }
}
