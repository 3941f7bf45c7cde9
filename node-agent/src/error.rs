//! Why a call fails. Each message ends up in an Event, so each names the cause and the fix.

use holdfast_copy::{CopyError, classify};
use holdfast_fs::FsError;
use holdfast_proto::{
    InvalidName, InvalidPath, PoolPath, VolumeName,
    rpc::{Failure, FailureKind},
    text::quoted,
};
use holdfast_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Copy(#[from] CopyError),
    #[error(
        "the disk at {0} does not answer; if it is frozen, run `fsfreeze --unfreeze` on its mount point, and otherwise check the node's kernel log"
    )]
    Stalled(PoolPath),
    #[error("the agent cannot {0}; if this lasts, check the limits of the node's holdfast-agent pod, and restart it")]
    System(&'static str),
    #[error("the pod's {0} new volumes are made together or not at all, and that of claim {name} cannot be made: {2}", name = quoted(.1))]
    InPodGroup(usize, String, Box<Error>),
    #[error("{}", .0.iter().map(Error::to_string).collect::<Vec<_>>().join(". "))]
    NoPathFits(Vec<Error>),
    #[error(
        "the path of PV {0} does not answer on the node, so Holdfast cannot tell whether it leads to the same files; repair the mount on that path, or delete that PV"
    )]
    PathHangs(String),
    #[error(
        "the name {0} is already in use for the move or clone of another volume; give each move and clone a name of its own"
    )]
    TicketReused(VolumeName),
    #[error(
        "the agent does not know its pod's IP address, so it cannot receive a volume from another node; set --pod-ip or HOLDFAST_POD_IP in DaemonSet holdfast-agent"
    )]
    NoPodIp,
    #[error("the agent is stopping; the move goes on once the node has a new one")]
    Stopping,
    #[error("the node is taking as many snapshots at once as it can; this one waits for one of those to end")]
    TooManySnapshotsAtOnce,
    #[error("the node is bringing as many standbys up to date at once as it can; this one waits for one of those")]
    TooManyStandbysAtOnce,
}

impl Error {
    pub fn kind(&self) -> FailureKind {
        let any = |errors: &[Self], kind| errors.iter().any(|error| error.kind() == kind);
        match self {
            Self::Store(error) => error.kind(),
            Self::Copy(error) => error.kind(),
            Self::Stalled(_) | Self::System(_) | Self::PathHangs(_) | Self::Stopping => FailureKind::Transient,
            Self::TooManySnapshotsAtOnce | Self::TooManyStandbysAtOnce => FailureKind::Busy,
            Self::TicketReused(_) | Self::NoPodIp => FailureKind::Invalid,
            Self::InPodGroup(_, _, error) => error.kind(),
            Self::NoPathFits(errors) if any(errors, FailureKind::Transient) => FailureKind::Transient,
            Self::NoPathFits(errors) if any(errors, FailureKind::NoRoom) => FailureKind::NoRoom,
            Self::NoPathFits(_) => FailureKind::DiskUnfit,
        }
    }

    /// In a move or a clone, a failed system call is final unless it is known to pass.
    pub fn in_transfer(self) -> Self {
        match self {
            Self::Store(StoreError::Fs(error)) => classify(error.into()).into(),
            other => other,
        }
    }
}

impl From<FsError> for Error {
    fn from(error: FsError) -> Self {
        Self::Store(error.into())
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Self::Store(error.into())
    }
}

impl From<InvalidPath> for Error {
    fn from(error: InvalidPath) -> Self {
        Self::Store(error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind().into(), message: error.to_string() }
    }
}
