//! A copy of a volume that one agent sends to another. Moves and clones both make one.

use std::fmt;

use holdfast_types::{Backend, DiskId, NodeName, PoolPath, RelativePath, VolumeName, rpc};
use serde::{Deserialize, Serialize};

use super::{Place, VolumeAttributes, snapshot::Handle};

/// What is copied, from where to where, and for whom.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeCopy {
    pub id: CopyId,
    /// The volume that is read, or the ID of the snapshot.
    pub volume: VolumeName,
    pub source: CopyLocation,
    /// The node that receives the copy. Its agent chooses the disk.
    pub to: NodeName,
    pub read: Read,
}

/// The object that a copy is made for, by its UID. It prints as the ticket by which the agents know the copy.
///
/// The owner decides for how long a seal or a copy stays on a disk, so the gate matches on every variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyId {
    /// A VolumeMove.
    Move(String),
    /// The claim that is being filled from another, or from a snapshot.
    Clone(String),
    /// The DiskRequest that rolls a volume back to a snapshot.
    RollBack(String),
}

/// How the source is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// It is first taken away from its path, so that no pod can write to it. The copy is exact.
    Sealed,
    /// Pods go on using it, and each round sends what has changed.
    Rounds,
    /// As `Sealed`, after such rounds.
    LastRound,
    /// It is a whole snapshot.
    Snapshot,
    /// No pod uses it, and the attempt fails if it changes all the same.
    AtRest,
    /// Pods go on using it, so the copy may mix files from different instants.
    Live,
}

/// One of the two nodes of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

/// Where the source or the finished copy is. A VolumeMove's status stores it.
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

impl Read {
    pub fn seals(self) -> bool {
        matches!(self, Self::Sealed | Self::LastRound)
    }

    pub fn is_in_rounds(self) -> bool {
        matches!(self, Self::Rounds | Self::LastRound)
    }
}

impl VolumeCopy {
    pub fn node(&self, side: Side) -> &NodeName {
        match side {
            Side::Source => &self.source.node,
            Side::Target => &self.to,
        }
    }
}

impl CopyId {
    /// Returns `None` for a ticket that this release does not issue.
    pub fn from_ticket(ticket: &str) -> Option<Self> {
        match ticket.split_once('-')? {
            ("move", uid) => Some(Self::Move(uid.to_owned())),
            ("clone", uid) => Some(Self::Clone(uid.to_owned())),
            ("rollback", uid) => Some(Self::RollBack(uid.to_owned())),
            _ => None,
        }
    }
}

impl fmt::Display for CopyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Move(uid) => write!(f, "move-{uid}"),
            Self::Clone(uid) => write!(f, "clone-{uid}"),
            Self::RollBack(uid) => write!(f, "rollback-{uid}"),
        }
    }
}

impl CopyLocation {
    pub fn of(attrs: &VolumeAttributes) -> Self {
        Self {
            node: attrs.place.node.clone(),
            pool_path: attrs.place.path.clone(),
            disk_id: attrs.disk.clone(),
            mount_point: attrs.mount_point.clone(),
            directory: attrs.directory.clone(),
            limit: attrs.limit,
        }
    }

    /// Of a snapshot, which has no directory that a pod could see.
    pub fn of_snapshot(place: &Place, handle: &Handle) -> Option<Self> {
        Some(Self {
            node: place.node.clone(),
            pool_path: place.path.clone(),
            disk_id: handle.disk.clone(),
            mount_point: String::new(),
            directory: handle.id.as_str().parse().ok()?,
            limit: None,
        })
    }

    pub fn place(&self) -> Place {
        Place { node: self.node.clone(), path: self.pool_path.clone() }
    }

    pub fn is(&self, attrs: &VolumeAttributes) -> bool {
        attrs.is_at(&self.place(), &self.disk_id) && attrs.directory == self.directory
    }

    pub fn disk_ref(&self) -> Option<rpc::DiskRef> {
        Some(rpc::DiskRef { pool_path: self.pool_path.to_string(), id: self.disk_id.to_string() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_prints_as_the_ticket_that_agents_have_stored() {
        for (id, ticket) in [(CopyId::Move("a-1".into()), "move-a-1"), (CopyId::Clone("a-1".into()), "clone-a-1")] {
            assert_eq!(id.to_string(), ticket);
            assert_eq!(CopyId::from_ticket(ticket), Some(id));
        }
        for ticket in ["", "move", "moved-1", "snapshot-1", "pre-move-1"] {
            assert_eq!(CopyId::from_ticket(ticket), None, "{ticket}");
        }
    }
}
