//! What users are told, as Events.

use k8s_openapi::{Metadata, Resource, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use crate::model::{
    Claim, MoveObject, Node, Pod, Task, Volume,
    snapshot::{Content, Snapshot, SnapshotObject},
};

/// Who says, in each of its runs, all that is wrong with something. So what a run leaves out has passed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reporter {
    Task(Task),
    /// The watch of a kind, or of one object.
    Watch(String),
}

tokio::task_local! {
    /// Whose run an Event is part of.
    pub static REPORTER: Reporter;
}

/// An Event's reason. Alerts and docs depend on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::VariantArray)]
pub enum Reason {
    ProvisioningSucceeded,
    ProvisioningFailed,
    WaitingForAgent,
    LeftToPopulator,
    Erasing,
    Trashed,
    TrashExpired,
    TrashKept,
    VolumeInTrash,
    RestoredFromTrash,
    NeverBound,
    DataElsewhere,
    VolumeRebound,
    DiskCopied,
    HelperUnavailable,
    VolumeFailedDelete,
    CleanupWaiting,
    InvalidAnnotation,
    UnknownKey,
    KeptInDoubt,
    PolicyRaised,
    PolicyRefused,
    MetadataNotRestored,
    ObjectUnreadable,
    CrdMissing,
    WatchFailing,
    WatchRestored,
    NodeMayVanish,
    NodeDown,
    NodeGone,
    NodeReturned,
    MachineReplaced,
    DiskMissing,
    DiskFaulty,
    DiskMoved,
    DirectoryMissing,
    AffinityLabelChanged,
    VolumeAbandoned,
    Recreating,
    Recreated,
    RecreateWaiting,
    RecreateHalted,
    RecreateCancelled,
    Resizing,
    VolumeResizeSuccessful,
    VolumeResizeFailed,
    VolumeOverRequest,
    VolumeFaulty,
    DiskNearlyFull,
    OrphansFound,
    PoolPathUnusable,
    PoolPathAtRisk,
    AgentStuck,
    RecordUnreadable,
    ConfigApplied,
    ConfigRejected,
    PoolMatchesNoNode,
    ConfigKeyIgnored,
    OldProvisionerRunning,
    Adopted,
    NotAdopted,
    NotPinned,
    MayStartEmpty,
    MayNotFit,
    DirectoryKept,
    Cloning,
    CloneNotConsistent,
    Snapshotted,
    SnapshotWaiting,
    SnapshotFailed,
    SnapshotUnavailable,
    SnapshotKept,
    RolledBack,
    Moving,
    Moved,
    MoveWaiting,
    MoveCancelled,
    MoveFailed,
    VolumeStranded,
    FollowWaiting,
    HolderEvicted,
    VolumeMovedAway,
    EvictedForMove,
    NodeRetiring,
    NodeRetired,
    RetirementBlocked,
    StandbyPlaced,
    StandbyReady,
    StandbyBehind,
    StandbyKept,
    FailoverWaiting,
    FailedOver,
    OldPrimaryKept,
}

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InvolvedObject {
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

impl InvolvedObject {
    pub fn of<K: Metadata<Ty = ObjectMeta>>(object: &K) -> Self {
        let ObjectMeta { namespace, name, uid, .. } = object.metadata();
        let (name, uid) = (name.clone().unwrap_or_default(), uid.clone().unwrap_or_default());
        Self { kind: K::KIND, namespace: namespace.clone(), name, uid }
    }

    pub fn api_version(&self) -> &'static str {
        match self.kind {
            "StatefulSet" => "apps/v1",
            "StorageClass" | "CSIDriver" | "CSIStorageCapacity" => "storage.k8s.io/v1",
            "Disk" | "Survey" | "VolumeMove" | "DiskRequest" => MoveObject::API_VERSION,
            "VolumeSnapshot" | "VolumeSnapshotContent" | "VolumeSnapshotClass" => SnapshotObject::API_VERSION,
            _ => "v1",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub subject: InvolvedObject,
    pub reason: Reason,
    pub warning: bool,
    pub message: String,
}

impl Event {
    pub fn normal(subject: impl Into<InvolvedObject>, reason: Reason, message: String) -> Self {
        Self { subject: subject.into(), reason, warning: false, message }
    }

    pub fn warning(subject: impl Into<InvolvedObject>, reason: Reason, message: String) -> Self {
        Self { warning: true, ..Self::normal(subject, reason, message) }
    }
}

impl From<&Claim> for InvolvedObject {
    fn from(claim: &Claim) -> Self {
        let (namespace, name) = (Some(claim.key.namespace.to_string()), claim.key.name.to_string());
        Self { kind: "PersistentVolumeClaim", namespace, name, uid: claim.version.uid.clone() }
    }
}

impl From<&Volume> for InvolvedObject {
    fn from(volume: &Volume) -> Self {
        Self {
            kind: "PersistentVolume",
            namespace: None,
            name: volume.name.to_string(),
            uid: volume.version.uid.clone(),
        }
    }
}

impl From<&Snapshot> for InvolvedObject {
    fn from(snapshot: &Snapshot) -> Self {
        let (namespace, name) = (Some(snapshot.key.namespace.to_string()), snapshot.key.name.to_string());
        Self { kind: "VolumeSnapshot", namespace, name, uid: snapshot.version.uid.clone() }
    }
}

impl From<&Content> for InvolvedObject {
    fn from(content: &Content) -> Self {
        Self {
            kind: "VolumeSnapshotContent",
            namespace: None,
            name: content.name.to_string(),
            uid: content.version.uid.clone(),
        }
    }
}

impl From<&Node> for InvolvedObject {
    fn from(node: &Node) -> Self {
        Self { kind: "Node", namespace: None, name: node.name.to_string(), uid: node.uid.clone() }
    }
}

impl From<&Pod> for InvolvedObject {
    fn from(pod: &Pod) -> Self {
        let (namespace, name) = (Some(pod.key.namespace.to_string()), pod.key.name.to_string());
        Self { kind: "Pod", namespace, name, uid: pod.uid.clone() }
    }
}
