//! All the I/O that a reconciler can do.

use holdfast_types::{
    DiskId, NodeName, ObjectName, VolumeName,
    rpc::{Amend, FailureKind, Inspect, amend, call::Request, reply::Outcome},
};
use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};

use super::{Event, Message};
use crate::model::{
    Annotations, Answer, Capacity, CapacityKey, Change, Claim, ClaimMetadata, DiskRequest, DiskStatus, Hold, Move,
    MoveSpec, MoveStatus, NewVolume, Node, ObjectKey, Place, Placeholder, Pod, Report, Resize, Survey, Version, Volume,
    snapshot::{Content, Handle, NewContent, Snapshot, SnapshotRecord},
};

/// The API server and the agents. Every method has a deadline, and after an error the effect is unknown.
#[allow(async_fn_in_trait, reason = "the controller runs on one thread")]
pub trait Ports {
    /// Reads past every cache, as do the other `live_` methods.
    async fn live_claim(&self, key: &ObjectKey) -> Result<Option<Claim>, ApiError>;
    async fn live_volume(&self, name: &VolumeName) -> Result<Option<Volume>, ApiError>;
    async fn live_node(&self, name: &NodeName) -> Result<Option<(Node, Version)>, ApiError>;
    /// The whole PV, for making its successor.
    async fn live_object(&self, name: &VolumeName) -> Result<Option<core::PersistentVolume>, ApiError>;
    /// The pods that name a claim.
    async fn live_users(&self, claim: &ObjectKey) -> Result<Vec<Pod>, ApiError>;
    async fn live_move(&self, name: &ObjectName) -> Result<Option<Move>, ApiError>;
    async fn live_moves(&self) -> Result<Vec<Move>, ApiError>;
    async fn live_requests(&self) -> Result<Vec<DiskRequest>, ApiError>;
    /// These three find nothing while the snapshot API is switched off or not installed.
    async fn live_snapshot(&self, key: &ObjectKey) -> Result<Option<Snapshot>, ApiError>;
    async fn live_content(&self, name: &ObjectName) -> Result<Option<Content>, ApiError>;
    async fn live_contents_naming(&self, handle: &Handle) -> Result<Vec<Content>, ApiError>;
    /// Whether the CRD of snapshots or of contents is being deleted, or is gone.
    async fn is_snapshot_api_going(&self) -> Result<bool, ApiError>;
    /// Every claim, and then every PV. That is costly.
    async fn live_claims_and_volumes(&self, each: impl FnMut(Change)) -> Result<(), ApiError>;
    async fn write(&self, write: Write) -> Result<(), ApiError>;
    /// A reply of failure comes back as an error.
    async fn send(&self, node: &NodeName, message: Message) -> Result<Outcome, CallError>;
    /// Best effort: it neither waits nor fails.
    fn notify(&self, event: Event);
    /// Ends a run. What was told in the one before, and not in this, has passed.
    fn close(&self, _reporter: &super::Reporter) {}

    /// In seconds since 1970.
    fn now(&self) -> i64 {
        Timestamp::now().as_second()
    }

    /// For a call that removes no data. Any other needs a permit of the gate's.
    async fn call(&self, node: &NodeName, request: Request) -> Result<Outcome, CallError> {
        let message = "the controller has tried to remove data without its checks; report this as a bug";
        let refusal = || CallError::Failed { kind: FailureKind::Invalid, message: message.to_owned() };
        self.send(node, Message::harmless(request).ok_or_else(refusal)?).await
    }

    /// Changes the record of a volume, or of an entry of the trash.
    async fn amend(
        &self,
        (place, disk): (&Place, &DiskId),
        name: &VolumeName,
        change: amend::Change,
    ) -> Result<(), CallError> {
        let call = Amend { disk: place.disk_ref(disk), name: name.to_string(), change: Some(change) };
        self.call(&place.node, Request::Amend(call)).await.map(drop)
    }

    /// What a place shows now.
    async fn look(&self, place: &Place) -> Result<Report, CallError> {
        match self.call(&place.node, Request::Inspect(Inspect { pool_path: place.path.to_string() })).await? {
            Outcome::DiskReport(report) => Ok(report.into()),
            _ => Err(CallError::Nonsense),
        }
    }
}

/// A change to an API object. A change to an object that is gone succeeds.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Sets or clears a claim's `selected-node`.
    SelectNode {
        claim: ObjectKey,
        version: Version,
        node: Option<NodeName>,
    },
    /// Any change of a Lost claim has Kubernetes find its new PV, of this UID, at once and not at its next round.
    NudgeClaim {
        claim: ObjectKey,
        version: Version,
        volume_uid: String,
    },
    /// Adds labels and annotations to a claim.
    LabelClaim {
        claim: ObjectKey,
        version: Version,
        metadata: ClaimMetadata,
    },
    RemoveClaim {
        claim: ObjectKey,
        uid: String,
    },
    /// Says in a claim's status how its expansion stands.
    MarkClaim {
        claim: ObjectKey,
        version: Version,
        state: Resize,
    },
    /// Sets or clears a finalizer of a claim that is copied.
    HoldClaim {
        claim: ObjectKey,
        version: Version,
        hold: Hold,
        present: bool,
    },
    CreateVolume(Box<NewVolume>),
    /// The three steps of a replacement. The second takes every finalizer off a PV that is being deleted.
    DeleteVolume {
        volume: VolumeName,
        version: Version,
    },
    FreeVolume {
        volume: VolumeName,
        uid: String,
    },
    PutVolume(Box<core::PersistentVolume>),
    /// Those three steps as dry runs, for the PV that this one is to replace.
    RehearseReplacement(Box<core::PersistentVolume>),
    /// These two write the annotation that tells a request from a later copy of it.
    StampMove(ObjectName, Version, String),
    StampRequest(ObjectName, Version, String),
    CreateMove(ObjectName, MoveSpec),
    MarkMove {
        name: ObjectName,
        version: Version,
        status: Box<MoveStatus>,
    },
    /// Sets or clears a move's finalizer.
    HoldMove {
        name: ObjectName,
        version: Version,
        present: bool,
    },
    RemoveMove {
        name: ObjectName,
        uid: String,
    },
    AnswerRequest {
        name: ObjectName,
        version: Version,
        answer: Box<Answer>,
    },
    RemoveRequest {
        name: ObjectName,
        uid: String,
    },
    /// The spec lacks only what the install decides, such as the image.
    StartPlaceholder(Placeholder, Box<core::PodSpec>),
    /// Raises a PV's capacity.
    GrowVolume {
        volume: VolumeName,
        version: Version,
        bytes: u64,
    },
    /// With `retain`, also sets the reclaim policy to Retain.
    AnnotateVolume {
        volume: VolumeName,
        version: Version,
        annotations: Annotations,
        retain: bool,
    },
    SetFinalizer {
        volume: VolumeName,
        version: Version,
        present: bool,
    },
    /// Deletes a PV, then takes the finalizer off it.
    RemoveVolume {
        volume: VolumeName,
        version: Version,
    },
    AnnotateNode {
        node: NodeName,
        version: Version,
        annotations: Annotations,
    },
    /// Sets or clears the label by which placeholders tell a node apart.
    NameNode {
        node: NodeName,
        value: Option<String>,
    },
    /// Sets or clears the taint that keeps an evicted pod's successor off a node.
    TaintNode {
        node: NodeName,
        present: bool,
    },
    /// The pod that keeps Karpenter from ending the node's machine.
    StartHold(NodeName),
    /// Through the Eviction API, which heeds disruption budgets. With `dry_run`, the pod stays.
    EvictPod {
        pod: ObjectKey,
        uid: String,
        dry_run: bool,
    },
    StartHelper(Place),
    StartPod(Box<core::Pod>),
    /// With `at_once`, the pod goes without waiting for its kubelet.
    RemovePod {
        pod: ObjectKey,
        uid: String,
        at_once: bool,
    },
    /// Names the class of a VolumeSnapshot that has none.
    ClassifySnapshot(ObjectKey, Version, ObjectName),
    CreateContent(Box<NewContent>),
    AnnotateContent(ObjectName, Version, Annotations),
    /// Says in a content's status that it is ready, or why it never will be. With neither, that it is not ready yet.
    MarkContent(ObjectName, Version, Option<Box<Result<(Handle, SnapshotRecord), String>>>),
    /// Replaces a content's finalizers.
    HoldContent(ObjectName, Version, Vec<String>),
    RemoveContent(ObjectName, Version),
    /// Writes or deletes a Disk object.
    DiskStatus(Place, Option<Box<DiskStatus>>),
    /// Writes or deletes a Survey object.
    Survey(Place, Option<Box<Survey>>),
    /// Writes or deletes a CSIStorageCapacity object.
    Capacity(CapacityKey, Option<Capacity>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("the object has changed since it was read")]
    Stale,
    #[error("the object exists already")]
    Exists,
    #[error("the API server refuses: {0}")]
    Refused(String),
    #[error("the API server is unavailable: {0}")]
    Unavailable(String),
    #[error("no answer came in time")]
    Timeout,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the node's agent is not attached")]
    Detached,
    #[error("the node's agent does not answer; check the node and its holdfast-agent pod")]
    Timeout,
    #[error("the node's agent gave an unexpected answer; check that it runs the controller's release")]
    Nonsense,
    #[error("the node's agent is of an earlier release, which cannot do this; finish the upgrade")]
    Outdated,
    #[error("{message}")]
    Failed { kind: FailureKind, message: String },
}
