//! Why the store refuses or fails. Each message ends up in an Event, so each names the cause and the fix.

use holdfast_fs::FsError;
use holdfast_types::{
    InvalidName, InvalidPath, MAX_SNAPSHOTS, MAX_STANDBYS, PoolPath, RelativePath, VolumeName,
    eligibility::{Misfit, WrongMount},
    rpc::FailureKind,
    text::{printable, quoted, size},
};

/// Why the store cannot do what it is asked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum StoreError {
    #[error(
        "the agent on this node is older than the controller, and does not know this request; upgrade DaemonSet holdfast-agent to the controller's release"
    )]
    UnknownCall,
    #[error("the controller's request to the agent lacks {0}; check that controller and agent are of the same release")]
    MissingField(&'static str),
    #[error("the agent refuses the controller's request, because a name or path in it is not valid: {0}")]
    BadName(#[from] InvalidName),
    #[error("the agent refuses the controller's request, because a name or path in it is not valid: {0}")]
    BadPath(#[from] InvalidPath),

    #[error(transparent)]
    Fs(#[from] FsError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(
        "the disk was so slow that the request to erase expired, and the data was left in place; if this lasts, check the node's kernel log"
    )]
    Expired,
    #[error("the agent cannot {0}; if this lasts, check the limits of the node's holdfast-agent pod, and restart it")]
    System(&'static str),

    #[error("the command {0} failed in the node's holdfast-agent pod: {1}")]
    Tool(String, String),
    #[error("the volume's size limit is not in force, because {0}")]
    NotEnforced(&'static str),
    #[error("{} is in use on the node, so it cannot be taken out of service; find the process that has it open with `fuser -vm`, and stop it", quoted(.0))]
    InUse(String),

    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error(transparent)]
    WrongMount(#[from] WrongMount),
    #[error("the file system of {} cannot preallocate files, which block volumes and volumes with `limit: image` need; use a pool on another file system, such as XFS or ext4", quoted(.0))]
    CannotPreallocate(String),
    #[error(
        "the file system of pool path {0} has no free inode; remove files there, or move a volume to another node with `kubectl holdfast move`"
    )]
    NoInodes(PoolPath),
    #[error(
        "pool path {0} goes through a symlink whose target is absent; mount the disk on the node, or make the directory that the symlink points at"
    )]
    DanglingSymlink(PoolPath),
    #[error("pool path {0} goes through a symlink to a place that Holdfast may not use: {1}")]
    BadSymlinkTarget(PoolPath, InvalidPath),
    #[error("pool path {path} lies inside {}, which is or has been a pool path too, and pool paths cannot be nested; choose a path outside it in ConfigMap holdfast-config", quoted(.outer))]
    InsidePool { path: PoolPath, outer: String },

    #[error("the directory {} collides with that of volume {other}, because they are the same or one is inside the other; give the StorageClass a pathPattern that is unique to each volume, such as one with .PVName, or remove that volume", quoted(.directory.as_str()))]
    Overlap { directory: RelativePath, other: VolumeName },
    #[error("{} already exists on the node, and no record gives it to this claim, so Holdfast leaves it alone; move it away, write a PV for it, or change the StorageClass's pathPattern", quoted(.0))]
    Occupied(String),
    #[error(
        "the directory of volume {0} is missing on the node, and Holdfast does not replace it with an empty one; put the directory back or, if the data is gone, delete the claim"
    )]
    DirectoryMissing(VolumeName),
    #[error("{} is not erased, because the disk has no record that it belongs to this volume; check the data, and then remove it by hand or set the PV's reclaim policy to Retain", quoted(.0))]
    NoRecord(String),
    #[error("{} does not exist on the node; mount its disk or, if the data is gone, delete the claim and the PV", quoted(.0))]
    NotFound(String),
    #[error(
        "the directory of volume {0} lies inside this volume's directory, so nothing is erased until that volume is gone"
    )]
    HoldsAnother(VolumeName),
    #[error("the disk has no record of volume {0} in .holdfast/records; restore that record from a backup")]
    Unrecorded(VolumeName),
    #[error("the PV names the directory {}, but the volume's record on the disk names {}, so nothing is erased; set the PV's reclaim policy to Retain, and check the data", quoted(.named.as_str()), quoted(.recorded.as_str()))]
    WrongDirectory { named: RelativePath, recorded: RelativePath },

    #[error("the path of PV {0} leads to the same files, so they are kept; delete that PV if it does not need them")]
    SharedWithPv(String),
    #[error(
        "the PV is older than the disk, whose record says that the volume has been given to claim {0} since; bind the PV to that claim, or delete the PV and erase the data with `kubectl holdfast purge`"
    )]
    Rebound(String),
    #[error(
        "the volume's record on the disk says that this move has ended already, so the copy that it made may be out of date; start a new move with `kubectl holdfast move`"
    )]
    MoveEnded,

    #[error(
        "volume {volume} is part of the move or clone {ticket}; wait for that to end, or cancel it by deleting the VolumeMove or the clone's claim"
    )]
    InTransit { volume: VolumeName, ticket: VolumeName },
    #[error(
        "volume {0} is being cloned, or a snapshot of it is being taken; wait until that has ended, or delete the clone's claim or the VolumeSnapshot"
    )]
    BeingCloned(VolumeName),
    #[error("volume {0} is still being provisioned; wait for that to end")]
    StillProvisioning(VolumeName),
    #[error("process {process} on the node has volume {volume} mounted; stop the pod or program that uses it")]
    Mounted { volume: VolumeName, process: u32 },
    #[error(
        "the node already {0} as many volumes at once as moves.maxPerNode allows; wait for one of those copies to end, or raise that setting"
    )]
    Busy(&'static str),
    #[error(
        "the volume cannot be copied, because its directory is shared or nested with that of volume {0}; remove that volume first"
    )]
    Shared(VolumeName),
    #[error("{} is in the volume's way on the node, and Holdfast overwrites nothing; check what it holds, and move it away", quoted(.0))]
    Obstructed(String),
    #[error("the disk already has another volume named {0}; remove that volume, or choose another name or node")]
    NameTaken(VolumeName),
    #[error(
        "the agent is not at this step of the move or clone {0}, which was cancelled or has timed out; if it is still wanted, the controller starts it again"
    )]
    UnknownTicket(VolumeName),
    #[error("the copy of volume {0} is not complete yet; wait for the move or clone to finish copying")]
    NotWhole(VolumeName),
    #[error("earlier data of volume {0} is still being erased on this disk; wait for that to end")]
    StillErasing(VolumeName),
    #[error(
        "{0}. A move must write to the disk that it leaves, but a clone only reads it. To get the data off this disk, create a claim with this one as its dataSource, and use that on another node"
    )]
    CannotSeal(FsError),

    #[error(transparent)]
    TooFullToMove(FsError),
    #[error(
        "the disk at {0} is too full to put the volume into the trash, so it stays where it is; free some space or, to erase the data instead, set the volume's keepDeletedFor to 0s"
    )]
    TooFullToKeep(PoolPath),
    #[error(
        "the trash has no entry {0}, which may have been purged or restored; list the entries with `kubectl holdfast trash`"
    )]
    NotInTrash(VolumeName),
    #[error("the trash entry {id} is already being restored as volume {volume}; use that volume")]
    BeingRestored { id: VolumeName, volume: VolumeName },

    #[error("the disk has no whole snapshot {0}; list those that are left with `kubectl holdfast snapshots`")]
    NoSnapshot(VolumeName),
    #[error("snapshot {0} does not hold the instant that the rest of its group does; take the snapshots again")]
    OtherCut(VolumeName),
    #[error(
        "pool path {0} has as many snapshots as one can hold, which is {MAX_SNAPSHOTS}, and half of that for one namespace; delete some of them"
    )]
    TooManySnapshots(PoolPath),
    #[error("snapshot {0} is being restored; wait until the new claim is Bound, or delete that claim")]
    SnapshotInUse(VolumeName),
    #[error(
        "the disk has no standby or mirror {0}, or not the instant that is asked for; if it is still wanted, the controller makes it again"
    )]
    NoStandby(VolumeName),
    #[error("pool path {0} has as many standbys as one can hold, which is {MAX_STANDBYS}; add a node or a pool path")]
    TooManyStandbys(PoolPath),
    #[error("the disk at {path} has {} free, and needs {} so that the copy for the standby leaves room for its volumes; free some space", size(*.free), size(*.needed))]
    TooFullForStandby { path: PoolPath, free: u64, needed: u64 },
    #[error(
        "the disk's record says that this is an old copy of volume {0}, so no standby is made from it; see `kubectl holdfast explain`"
    )]
    OldCopy(VolumeName),
}

/// A file that is left exactly as it is.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Unreadable {
    #[error("{} has format {version}, which is newer than this agent can read, so it is left alone; upgrade Holdfast", quoted(.path))]
    Newer { path: String, version: u32 },
    #[error("{} is damaged ({}), so it is left alone; restore it from a backup, or check the data that it describes and remove both by hand", quoted(.path), printable(.cause, 200))]
    Damaged { path: String, cause: String },
}

impl StoreError {
    /// Names the way out, where a seal cannot be made or lifted because its disk takes no writes.
    pub(crate) fn of_seal(self) -> Self {
        match self {
            Self::Fs(error) if error.is_unwritable() => Self::CannotSeal(error),
            other => other,
        }
    }

    /// How the controller should treat it.
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::UnknownCall | Self::MissingField(_) | Self::BadName(_) | Self::BadPath(_) => FailureKind::Invalid,
            Self::Fs(error) => error.kind(),
            Self::Expired
            | Self::System(_)
            | Self::Tool(..)
            | Self::InUse(_)
            | Self::InTransit { .. }
            | Self::BeingCloned(_)
            | Self::StillProvisioning(_)
            | Self::UnknownTicket(_)
            | Self::NotWhole(_)
            | Self::StillErasing(_)
            | Self::TooFullToMove(_)
            | Self::TooFullToKeep(_) => FailureKind::Transient,
            Self::Mounted { .. } | Self::SharedWithPv(_) | Self::Rebound(_) | Self::SnapshotInUse(_) => {
                FailureKind::InUse
            }
            Self::Busy(_) => FailureKind::Busy,
            Self::TooManyStandbys(_) | Self::TooFullForStandby { .. } => FailureKind::NoRoom,
            Self::Misfit(misfit) if misfit.is_lack_of_room() => FailureKind::NoRoom,
            Self::Unreadable(_)
            | Self::Misfit(_)
            | Self::WrongMount(_)
            | Self::NotEnforced(_)
            | Self::CannotPreallocate(_)
            | Self::NoInodes(_)
            | Self::DanglingSymlink(_)
            | Self::BadSymlinkTarget(..)
            | Self::InsidePool { .. }
            | Self::CannotSeal(_) => FailureKind::DiskUnfit,
            Self::Overlap { .. }
            | Self::Occupied(_)
            | Self::DirectoryMissing(_)
            | Self::NoRecord(_)
            | Self::NotFound(_)
            | Self::HoldsAnother(_)
            | Self::Unrecorded(_)
            | Self::MoveEnded
            | Self::Shared(_)
            | Self::Obstructed(_)
            | Self::NameTaken(_)
            | Self::NotInTrash(_)
            | Self::NoSnapshot(_)
            | Self::OtherCut(_)
            | Self::NoStandby(_)
            | Self::OldCopy(_)
            | Self::TooManySnapshots(_)
            | Self::BeingRestored { .. }
            | Self::WrongDirectory { .. } => FailureKind::Conflict,
        }
    }
}
