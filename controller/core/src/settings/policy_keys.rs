//! The names of each policy, as a class parameter and as an annotation of a PV.

use crate::keys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKey {
    Cleanup,
    KeepDeletedFor,
    OnNodeLoss,
    NodeLossGrace,
    ProtectNode,
    FollowPod,
    FollowAfter,
    FollowMaxSize,
    MaxPause,
    OnNodeRetire,
    StandbyEvery,
    MaxKeepDeletedFor,
    MinStandbyEvery,
}

impl PolicyKey {
    pub const ALL: [Self; 13] = [
        Self::Cleanup,
        Self::KeepDeletedFor,
        Self::OnNodeLoss,
        Self::NodeLossGrace,
        Self::ProtectNode,
        Self::FollowPod,
        Self::FollowAfter,
        Self::FollowMaxSize,
        Self::MaxPause,
        Self::OnNodeRetire,
        Self::StandbyEvery,
        Self::MaxKeepDeletedFor,
        Self::MinStandbyEvery,
    ];

    pub fn named(parameter: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.parameter() == parameter)
    }

    pub fn parameter(self) -> &'static str {
        self.names().0
    }

    pub fn annotation(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Cleanup => ("cleanup", keys::CLEANUP),
            Self::KeepDeletedFor => ("keepDeletedFor", keys::KEEP_DELETED_FOR),
            Self::OnNodeLoss => ("onNodeLoss", keys::ON_NODE_LOSS),
            Self::NodeLossGrace => ("nodeLossGrace", keys::NODE_LOSS_GRACE),
            Self::ProtectNode => ("protectNode", keys::PROTECT_NODE),
            Self::FollowPod => ("followPod", keys::FOLLOW_POD),
            Self::FollowAfter => ("followAfter", keys::FOLLOW_AFTER),
            Self::FollowMaxSize => ("followMaxSize", keys::FOLLOW_MAX_SIZE),
            Self::MaxPause => ("maxPause", keys::MAX_PAUSE),
            Self::OnNodeRetire => ("onNodeRetire", keys::ON_NODE_RETIRE),
            Self::StandbyEvery => ("standbyEvery", keys::STANDBY_EVERY),
            Self::MaxKeepDeletedFor => ("maxKeepDeletedFor", keys::MAX_KEEP_DELETED_FOR),
            Self::MinStandbyEvery => ("minStandbyEvery", keys::MIN_STANDBY_EVERY),
        }
    }
}
