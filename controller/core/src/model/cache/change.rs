//! What the cache is told.

use holdfast_types::{NodeName, ObjectName, VolumeName};
use tokio::time::Instant;

use crate::{
    model::{
        Capacity, CapacityKey, Claim, Class, DiskRequest, DiskStatus, Move, Node, ObjectKey, Place, Pod, Report,
        StandbyFigures, StatefulSet, Survey, Version, Volume,
        snapshot::{Content, Snapshot, SnapshotApi, SnapshotClass},
        takeover::Takeover,
    },
    settings::Config,
};

/// A new state of one thing. `None` means that it is gone.
#[derive(Clone, Debug)]
pub enum Change {
    Claim(ObjectKey, Option<Claim>),
    Volume(VolumeName, Option<Volume>),
    Node(NodeName, Option<Node>),
    Pod(ObjectKey, Option<Pod>),
    Class(String, Option<Class>),
    StatefulSet(ObjectKey, Option<StatefulSet>),
    DiskStatus(Place, Option<DiskStatus>),
    Survey(Place, Option<Survey>),
    Move(ObjectName, Option<Box<Move>>),
    Request(ObjectName, Option<Box<DiskRequest>>),
    Snapshot(ObjectKey, Option<Box<Snapshot>>),
    Content(ObjectName, Option<Box<Content>>),
    SnapshotClass(ObjectName, Option<SnapshotClass>),
    SnapshotApi(SnapshotApi),
    /// One of Karpenter's NodeClaims, with its node if that has drifted.
    Drift(ObjectName, Option<NodeName>),
    /// The NodeClaims have been listed, or there is no such kind.
    DriftsKnown,
    Config(Config),
    Takeover(Option<Box<Takeover>>),
    /// The node's agent has a new stream.
    Attached(NodeName, Instant),
    Detached(NodeName, Instant),
    Report(Place, Option<Box<Report>>),
    /// Since when this leader has seen a volume's node or disk to be gone.
    Absence(VolumeName, Option<Instant>),
    StandbyFigures(VolumeName, Option<StandbyFigures>),
    /// This leader has removed the PV with this UID, which the cache may show for a moment yet.
    Reclaimed(VolumeName, String),
    /// An agent has begun to erase the data of the PV of this version. With none, it has turned out not to be so.
    Condemned(VolumeName, Option<Version>),
    /// The volume's record names the claim of this binding.
    Compared(VolumeName, Option<String>),
    Capacity(CapacityKey, Option<Capacity>),
    /// Whether the CSIDriver object has the scheduler heed capacity.
    PublishesCapacity(bool),
    /// Drops a node's crowdings that have ended by this time, and may add one for a class.
    Crowding(NodeName, Instant, Option<(String, Crowding)>),
}

/// A node has had no room for all of a pod's claims. The scheduler checks each alone and would choose it again, so
/// for a while it is told that the largest does not fit.
#[derive(Clone, Copy, Debug)]
pub struct Crowding {
    pub refused: u64,
    pub until: Instant,
}
