//! The closed sets of label values. Alerts and docs depend on these words.

use holdfast_proto::rpc::FailureKind;

use crate::{
    model::MovePhase,
    reconcile::{ApiError, CallError, Error},
};

macro_rules! label_values {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub const ALL: &[(Self, &str)] = &[$((Self::$variant, $word)),+];
        }
    };
}

label_values!(Operation {
    Provision = "provision",
    Reclaim = "reclaim",
    Expand = "expand",
    Adopt = "adopt",
    Move = "move",
    Clone = "clone",
    Restore = "restore",
    Purge = "purge",
});

label_values!(
    /// Why an attempt has failed.
    Cause {
        Api = "api",
        AgentDetached = "agent_detached",
        AgentTimeout = "agent_timeout",
        NoRoom = "no_room",
        DiskUnfit = "disk_unfit",
        Conflict = "conflict",
        Invalid = "invalid",
        Other = "other",
    }
);

label_values!(DiskState {
    Ready = "ready",
    Missing = "missing",
    Faulty = "faulty",
    Unwritable = "unwritable",
    Unknown = "unknown",
});

pub const MOVE_PHASES: [MovePhase; 9] = {
    use MovePhase::*;
    [Waiting, Copying, Copied, Switching, Cleaning, Cancelling, Succeeded, Cancelled, Failed]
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
