//! Why a call fails. Each message ends up in an Event, so each names the cause and the fix.

use holdfast_fs::FsError;
use holdfast_proto::{
    InvalidName, InvalidPath, PoolPath, RelativePath, VolumeName,
    fitness::Misfit,
    rpc::FailureKind,
    text::{printable, quoted},
};

/// Why the store cannot do what it is asked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum StoreError {
    #[error("the agent does not know this call; upgrade it to the controller's release")]
    UnknownCall,
    #[error("the controller's call lacks {0}")]
    MissingField(&'static str),
    #[error("the agent refuses the controller's call: {0}")]
    BadName(#[from] InvalidName),
    #[error("the agent refuses the controller's call: {0}")]
    BadPath(#[from] InvalidPath),

    #[error(transparent)]
    Fs(#[from] FsError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("the disk took so long that the request is out of date; check the node's kernel log")]
    Expired,
    #[error("the agent cannot {0}")]
    System(&'static str),

    #[error("{0} failed: {1}")]
    Tool(String, String),
    #[error("the volume's limit is not in force, because {0}")]
    NotEnforced(&'static str),
    #[error("{} is in use on the node; end what has it open", quoted(.0))]
    InUse(String),

    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error("the file system of {} cannot preallocate files, which image and block volumes need; use another pool", quoted(.0))]
    CannotPreallocate(String),
    #[error("the file system of {0} has no free inode; remove files there, or move a volume away")]
    NoInodes(PoolPath),
    #[error("{0} leads through a symlink to nowhere; mount the disk, or make the folder that it points at")]
    DanglingSymlink(PoolPath),
    #[error("{0} leads through a symlink, and {1}")]
    BadSymlinkTarget(PoolPath, InvalidPath),
    #[error("{path} lies inside {}, which has been a pool path; choose a path outside it", quoted(.outer))]
    InsidePool { path: PoolPath, outer: String },

    #[error("the directory {} collides or nests with that of volume {other}; give the class a pathPattern that is unique to each volume, such as one with .PVName, or remove that volume", quoted(.directory.as_str()))]
    Overlap { directory: RelativePath, other: VolumeName },
    #[error("{} already exists, and no record gives it to this claim; move it away, or change the class's pathPattern", quoted(.0))]
    Occupied(String),
    #[error(
        "the directory of volume {0} is missing, and Holdfast makes no empty one in its place; put it back, or delete the claim"
    )]
    DirectoryMissing(VolumeName),
    #[error("{} has no record that names this volume, so it is not erased; check the data, then remove it by hand or set the PV to Retain", quoted(.0))]
    NoRecord(String),
    #[error("{} does not exist; mount its disk or, if the data is gone, delete the claim and the PV", quoted(.0))]
    NotFound(String),
    #[error("the directory of volume {0} lies inside it, so nothing is erased until that volume is gone")]
    HoldsAnother(VolumeName),
    #[error("the disk has no record of volume {0}; restore it from a backup")]
    Unrecorded(VolumeName),
    #[error("the PV names the directory {}, but the volume's record names {}, so nothing is erased; set the PV to Retain and check the data", quoted(.named.as_str()), quoted(.recorded.as_str()))]
    WrongDirectory { named: RelativePath, recorded: RelativePath },

    #[error("PV {0} leads to the same files; delete that PV if it does not need them")]
    SharedWithPv(String),
    #[error(
        "the PV is older than the disk, which says that the volume has been given to claim {0} since; bind the PV to that claim, or delete the PV and purge the orphan"
    )]
    Rebound(String),
    #[error("the disk says that this move has ended already, so its copy may be out of date; start a new move")]
    MoveEnded,

    #[error("volume {volume} is part of the move or clone {ticket}; wait for that to end, or cancel it")]
    InTransit { volume: VolumeName, ticket: VolumeName },
    #[error("volume {0} is being cloned; wait for the clone to be bound, or delete its claim")]
    BeingCloned(VolumeName),
    #[error("volume {0} is still being provisioned; wait for that to end")]
    StillProvisioning(VolumeName),
    #[error("process {process} on the node has volume {volume} mounted; stop the pod that uses it")]
    Mounted { volume: VolumeName, process: u32 },
    #[error("the node {0} as many volumes at once as it may; wait, or raise the limit on transfers")]
    Busy(&'static str),
    #[error("the directory is shared or nested with that of volume {0}; remove that volume first")]
    Shared(VolumeName),
    #[error("{} is in the volume's way, and Holdfast overwrites nothing; check what it holds, and move it away", quoted(.0))]
    Obstructed(String),
    #[error("the disk has another volume named {0}; remove that one, or choose another name or node")]
    NameTaken(VolumeName),
    #[error("the agent has no transfer {0} at this stage; it was aborted or has lapsed, and must be begun again")]
    UnknownTicket(VolumeName),
    #[error("the copy of volume {0} is not whole; wait for its transfer to end")]
    NotWhole(VolumeName),
    #[error("earlier data of volume {0} is still being erased; wait for that to end")]
    StillErasing(VolumeName),
    #[error(
        "{0}. A move must write to the disk that it leaves, and a clone need not: to get the data off as it is, create a claim with this one as its dataSource, and use that on another node"
    )]
    CannotSeal(FsError),

    #[error(transparent)]
    TooFullToMove(FsError),
    #[error(
        "the disk at {0} is too full to put the volume into the trash, so it stays; free some space, or set its keepDeletedFor to 0s"
    )]
    TooFullToKeep(PoolPath),
    #[error("the trash has no entry {0}; it was purged or restored, so list the trash again")]
    NotInTrash(VolumeName),
    #[error("the trash's entry {id} is being restored as volume {volume}; use that volume")]
    BeingRestored { id: VolumeName, volume: VolumeName },
}

/// A file that is left exactly as it is.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Unreadable {
    #[error("{} has format {version}, which is newer than this agent's; upgrade Holdfast", quoted(.path))]
    Newer { path: String, version: u32 },
    #[error("{} is damaged ({}); restore it from a backup, or check its data and remove both by hand", quoted(.path), printable(.cause, 200))]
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
            Self::Mounted { .. } | Self::SharedWithPv(_) | Self::Rebound(_) => FailureKind::InUse,
            Self::Busy(_) => FailureKind::Busy,
            Self::Misfit(misfit) if misfit.is_lack_of_room() => FailureKind::NoRoom,
            Self::Unreadable(_)
            | Self::Misfit(_)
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
            | Self::BeingRestored { .. }
            | Self::WrongDirectory { .. } => FailureKind::Conflict,
        }
    }
}
