//! The status of a VolumeMove, as the API server stores it. Other releases read it, so its form is fixed.

use holdfast_types::{NodeName, VolumeName};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde::{Deserialize, Serialize};

use crate::model::{CopyLocation, Version};

/// A field stays once it is set, except for `switch`, so that a move that has ended shows where it went.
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
    /// The copy is in its place, and deleting the VolumeMove does not cancel it.
    pub admitted: bool,
    /// While it is Cancelling: it will end as Failed.
    pub failed: bool,
}

/// The phase that users see. Some stand for more than one `MoveState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        matches!(self, Self::Waiting | Self::Copying | Self::Copied)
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
        self.is_before_switch() || matches!(self, Self::Switching | Self::Unreadable)
    }
}
