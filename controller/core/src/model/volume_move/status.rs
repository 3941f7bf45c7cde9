//! The status of a VolumeMove, as the API server stores it. Other releases read it, so its form is fixed.

use holdfast_types::{NodeName, VolumeName};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde::{Deserialize, Serialize};

use crate::model::{CopyLocation, Generation, Version};

/// A field stays once it is set, so that a move that has ended shows where it went. Those that can be cleared are always
/// written, since a merge patch would otherwise keep their last value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveStatus {
    pub phase: MovePhase,
    pub reason: String,
    pub bytes: u64,
    pub total_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<CopyLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<CopyLocation>,
    /// The UIDs of the holders that were evicted for a pod that it follows. Those that are made in their place are left alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<String>,
    /// Set if the volume was in use when the copy began.
    pub rounds: Option<Rounds>,
    /// Set once this move has decided to evict the pods of its group.
    pub eviction: Option<Eviction>,
    /// Of a failover: what the volume goes on with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<Box<Generation>>,
    pub switch: Option<Box<Switch>>,
    /// The copy is in its place, and deleting the VolumeMove does not cancel it.
    pub admitted: bool,
    /// While it is Cancelling: it will end as Failed.
    pub failed: bool,
}

/// How the copy of a volume in use stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rounds {
    /// Those that found nothing to send do not count.
    pub current: u32,
    /// What the first round has yet to send, or else what the latest one has sent.
    pub left_bytes: u64,
    /// How long the latest round took, rounded up. The last one is expected to take as long.
    pub downtime_seconds: Option<u64>,
    /// Further rounds would be no quicker.
    pub steady: bool,
    /// The UIDs of the controllers of the volume's pods.
    pub workloads: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    /// Their UIDs, which are written before any is evicted.
    pub pods: Vec<String>,
    /// These two are in seconds since 1970.
    pub decided: i64,
    pub stopped: Option<i64>,
}

/// The phase that users see. Some stand for more than one `MoveState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MovePhase {
    #[default]
    Waiting,
    PreCopying,
    Evicting,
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

    /// Whether the move is under way, and has not begun to switch the PV to the new node.
    pub fn is_before_switch(self) -> bool {
        self.leaves_volume_in_service() || matches!(self, Self::Evicting | Self::Copying | Self::Copied)
    }

    /// Whether the move is under way, and has yet to put a PV in place that names the copy.
    pub fn is_before_new_pv(self) -> bool {
        self.is_before_switch() || self == Self::Switching
    }

    /// Whether the move is under way, and keeps nothing from the volume. That can last for days.
    pub fn leaves_volume_in_service(self) -> bool {
        matches!(self, Self::Waiting | Self::PreCopying)
    }

    /// Whether only a failure of the target could still end it.
    pub fn is_committed(self) -> bool {
        matches!(self, Self::Switching | Self::Cleaning | Self::Succeeded)
    }

    /// Whether the volume stays on its old node.
    pub fn is_given_up(self) -> bool {
        matches!(self, Self::Cancelling | Self::Cancelled | Self::Failed)
    }

    /// Whether the new node must stay for the move's sake, since no PV says yet that it has the data.
    pub fn needs_target_node(self) -> bool {
        self.is_before_new_pv() || self == Self::Unreadable
    }
}
