//! The closed sets of label values. Alerts and docs depend on these words.

use holdfast_types::rpc::FailureKind;
use strum::{IntoStaticStr, VariantArray};

use crate::{
    model::MovePhase,
    runtime::{ApiError, CallError, Error},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Provision,
    Reclaim,
    Expand,
    Adopt,
    Move,
    Clone,
    Restore,
    Purge,
    Snapshot,
    RollBack,
}

/// Why an attempt has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Api,
    AgentDetached,
    AgentTimeout,
    NoRoom,
    DiskUnfit,
    Conflict,
    Invalid,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DiskState {
    Ready,
    Missing,
    Faulty,
    Unwritable,
    Unknown,
}

pub const MOVE_PHASES: [MovePhase; 11] = {
    use MovePhase::*;
    [Waiting, PreCopying, Evicting, Copying, Copied, Switching, Cleaning, Cancelling, Succeeded, Cancelled, Failed]
};

impl Cause {
    /// Nothing for a lost race with another writer, which is usual and is tried again at once.
    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::Api(ApiError::Stale | ApiError::Exists) => None,
            Error::Api(_) => Some(Self::Api),
            Error::Call(error) => Some(error.into()),
        }
    }
}

impl From<&CallError> for Cause {
    fn from(error: &CallError) -> Self {
        match error {
            CallError::Detached => Self::AgentDetached,
            CallError::Timeout => Self::AgentTimeout,
            CallError::Nonsense | CallError::Outdated => Self::Other,
            CallError::Failed { kind, .. } => match kind {
                FailureKind::NoRoom => Self::NoRoom,
                FailureKind::DiskUnfit => Self::DiskUnfit,
                FailureKind::Conflict | FailureKind::InUse => Self::Conflict,
                FailureKind::Invalid => Self::Invalid,
                FailureKind::Transient | FailureKind::Busy => Self::Other,
            },
        }
    }
}
