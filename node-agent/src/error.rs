//! Why a call fails. Each message ends up in an Event, so each names the cause and the fix.

use holdfast_proto::{
    DiskId, InvalidName, InvalidPath, PoolPath, RelativePath, VolumeName,
    text::{quoted, size},
    wire::{Failure, FailureKind},
};

use crate::{disk::Unreadable, fs::FsError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the agent does not know this call; upgrade it to the controller's release")]
    UnknownCall,
    #[error("the controller's call lacks {0}")]
    Incomplete(&'static str),
    #[error("the agent refuses the controller's call: {0}")]
    BadName(#[from] InvalidName),
    #[error("the agent refuses the controller's call: {0}")]
    BadPath(#[from] InvalidPath),

    #[error(transparent)]
    Fs(#[from] FsError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("the disk at {0} does not answer; check the node's kernel log")]
    Stalled(PoolPath),
    #[error("the disk took so long that the request is out of date; check the node's kernel log")]
    Expired,
    #[error("the agent cannot {0}")]
    System(&'static str),

    #[error("{path} shows {}, not disk {expected}; mount that disk again", shown.as_ref().map_or("no disk".into(), |id| format!("disk {id}")))]
    DiskMissing { path: PoolPath, expected: DiskId, shown: Option<DiskId> },
    #[error("{path} was on a disk mounted at {}, which is not mounted now; mount it again", quoted(.mount_point))]
    NotMounted { path: PoolPath, mount_point: String },
    #[error("{0} lies on the root file system, and the pool has requireMount; mount its disk")]
    OnRoot(PoolPath),
    #[error("{0} is on {1}, which may not outlive a restart; use a real disk, or mark the pool ephemeral")]
    Volatile(PoolPath, &'static str),
    #[error("{0} leads through a symlink to nowhere; mount the disk, or make the folder that it points at")]
    Dangling(PoolPath),
    #[error("{0} leads through a symlink, and {1}")]
    LeadsAstray(PoolPath, InvalidPath),
    #[error("{path} lies inside {}, which has been a pool path; choose a path outside it", quoted(.outer))]
    InsidePool { path: PoolPath, outer: String },
    #[error("{path} has room for {}, not {}: {} is free and the pool's reserve is {}; free some space, ask for less, or lower the reserve",
        size(.free.saturating_sub(*.reserve)), size(*.wanted), size(*.free), size(*.reserve))]
    NoRoom { path: PoolPath, wanted: u64, free: u64, reserve: u64 },
    #[error("{path} cannot promise {} more: {} of {} is promised; delete a volume, ask for less, or raise the pool's overcommit",
        size(*.wanted), size(*.promised), size(*.cap))]
    Overcommitted { path: PoolPath, wanted: u64, promised: u64, cap: u64 },
    #[error("{}", .0.iter().map(Error::to_string).collect::<Vec<_>>().join(". "))]
    NoPathFits(Vec<Error>),

    #[error("the directory {} collides or nests with that of volume {other}; give the class a pathPattern that is unique to each volume, such as one with .PVName, or remove that volume", quoted(.directory.as_str()))]
    Overlap { directory: RelativePath, other: VolumeName },
    #[error("{} already exists and is not Holdfast's to use; move it away, or change the class's pathPattern", quoted(.0))]
    Occupied(String),
    #[error(
        "the directory of volume {0} is missing, and Holdfast makes no empty one in its place; put it back, or delete the claim"
    )]
    DirectoryMissing(VolumeName),
    #[error("{} has no record that names this volume, so it is not erased; check the data, then remove it by hand or set the PV to Retain", quoted(.0))]
    NoRecord(String),
    #[error("the PV names the directory {}, but the volume's record names {}, so nothing is erased; set the PV to Retain and check the data", quoted(.named.as_str()), quoted(.recorded.as_str()))]
    WrongDirectory { named: RelativePath, recorded: RelativePath },
}

impl Error {
    fn kind(&self) -> FailureKind {
        match self {
            Self::UnknownCall | Self::Incomplete(_) | Self::BadName(_) | Self::BadPath(_) => FailureKind::Invalid,
            Self::Fs(error) if error.is_unwritable() => FailureKind::DiskUnfit,
            Self::Fs(_) | Self::Stalled(_) | Self::Expired | Self::System(_) => FailureKind::Transient,
            Self::NoPathFits(errors) if errors.iter().any(|error| error.kind() == FailureKind::Transient) => {
                FailureKind::Transient
            }
            Self::Unreadable(_)
            | Self::DiskMissing { .. }
            | Self::NotMounted { .. }
            | Self::OnRoot(_)
            | Self::Volatile(..)
            | Self::Dangling(_)
            | Self::LeadsAstray(..)
            | Self::InsidePool { .. }
            | Self::NoRoom { .. }
            | Self::Overcommitted { .. }
            | Self::NoPathFits(_) => FailureKind::DiskUnfit,
            Self::Overlap { .. }
            | Self::Occupied(_)
            | Self::DirectoryMissing(_)
            | Self::NoRecord(_)
            | Self::WrongDirectory { .. } => FailureKind::Conflict,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind().into(), message: error.to_string() }
    }
}
