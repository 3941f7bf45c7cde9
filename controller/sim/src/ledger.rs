//! What the checks remember of a history.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    model::{ObjectKey, Place, Survey},
    runtime::Reason,
};
use holdfast_types::{NodeName, VolumeName};
use tokio::time::Instant;

use crate::standby_checks;

/// What some history must lead to, and no Event tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Reclaimed,
    Purged,
    ErasedOldCopy,
    ErasedFromTrash,
    Restored,
    Cloned,
    Followed,
    Revoked,
    Snapshotted,
    ErasedSnapshot,
    ClonedInUse,
    RolledBack,
    MovedInRounds,
    MovedAfterEviction,
    Retired,
    GaveUpAfterEviction,
    SentUnderTwoLeaders,
    RefusedByFullStandby,
    SwitchedOn,
    SwitchedOff,
    MovedToStandby,
    FailedOverByItself,
    FailedOverByHand,
    FailedOverTogether,
    FailedOverFromPartition,
    FailedOverUnderTwoLeaders,
    LostWritesInFailover,
    LostBothNodes,
    KeptOldPrimary,
    ErasedSpareStandby,
    ErasedStandbyWithVolume,
}

impl Milestone {
    pub const OF_STANDBYS: [Self; 15] = [
        Self::SentUnderTwoLeaders,
        Self::RefusedByFullStandby,
        Self::SwitchedOn,
        Self::SwitchedOff,
        Self::MovedToStandby,
        Self::FailedOverByItself,
        Self::FailedOverByHand,
        Self::FailedOverTogether,
        Self::FailedOverFromPartition,
        Self::FailedOverUnderTwoLeaders,
        Self::LostWritesInFailover,
        Self::LostBothNodes,
        Self::KeptOldPrimary,
        Self::ErasedSpareStandby,
        Self::ErasedStandbyWithVolume,
    ];

    pub const OTHERS: [Self; 16] = [
        Self::Reclaimed,
        Self::Purged,
        Self::ErasedOldCopy,
        Self::ErasedFromTrash,
        Self::Restored,
        Self::Cloned,
        Self::Followed,
        Self::Revoked,
        Self::Snapshotted,
        Self::ErasedSnapshot,
        Self::ClonedInUse,
        Self::RolledBack,
        Self::MovedInRounds,
        Self::MovedAfterEviction,
        Self::Retired,
        Self::GaveUpAfterEviction,
    ];
}

/// What the checks remember.
#[derive(Default)]
pub struct Ledger {
    /// The first promise that was broken.
    pub broken: Option<String>,
    pub reasons: BTreeSet<Reason>,
    /// The last Event of each object, by its UID.
    pub told_at: BTreeMap<String, Instant>,
    /// The UIDs of claims.
    pub handed_back: BTreeSet<String>,
    pub forgotten: BTreeSet<VolumeName>,
    pub deleted_nodes: BTreeSet<NodeName>,
    /// When each PV was last Released with the policy Delete.
    pub due_at: BTreeMap<VolumeName, Instant>,
    /// When each PV's node or disk was first gone, and when last.
    pub absent: BTreeMap<VolumeName, (Instant, Instant)>,
    /// How often pods have written to each volume.
    pub writes: BTreeMap<VolumeName, u32>,
    /// Those whose claim Holdfast has deleted.
    pub recreated: BTreeSet<VolumeName>,
    /// By the UID of each snapshot, its volume and the writes that this had when the snapshot was asked for.
    pub written_before: BTreeMap<String, (VolumeName, u32)>,
    /// By UID.
    pub deleted_snapshots: BTreeSet<String>,
    /// The evicted pods in whose place none has started yet, each with the UIDs of the moves that it was evicted for.
    pub down: BTreeMap<ObjectKey, Vec<String>>,
    /// The volumes that were erased or put into the trash because their claim was deleted.
    pub reclaimed: BTreeSet<VolumeName>,
    /// When each PV last named data on a node that was on, in a history with standbys.
    pub seen_at: BTreeMap<VolumeName, Instant>,
    /// The latest of each, without the instants of its standbys.
    pub surveys: BTreeMap<Place, Survey>,
    pub standbys: standby_checks::Notes,
    pub milestones: BTreeSet<Milestone>,
    pub rolled_back_at: Option<Instant>,
    /// Some objects are older than the disks. Nothing can give each pod its latest data then, and none may be erased.
    pub is_out_of_date: bool,
    pub last_write: Option<Instant>,
}
