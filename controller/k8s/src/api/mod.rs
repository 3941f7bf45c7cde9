//! The reconcilers' [`Ports`] on a real cluster.

mod cluster;
mod write;

use holdfast_core::{
    model::{
        Change, Claim, DiskRequest, Move, MoveObject, Node, ObjectKey, Pod, RequestObject, Version, Volume,
        snapshot::{Content, ContentObject, Handle, Snapshot, SnapshotObject},
    },
    runtime::{ApiError, CallError, Event, Message, Ports, Write},
};
use holdfast_proto::{
    NodeName, ObjectName, VolumeName,
    rpc::{call::Request, reply::Outcome},
};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;

pub use self::cluster::Cluster;
pub use write::{only, rehearse_replacement, taints};

/// The way to the agents, which the controller holds the streams of.
#[allow(async_fn_in_trait, reason = "the controller runs on one thread")]
pub trait Agents {
    async fn call(&self, node: &NodeName, request: Request) -> Result<Outcome, CallError>;
}

impl<A: Agents> Ports for Cluster<'_, A> {
    async fn live_claim(&self, key: &ObjectKey) -> Result<Option<Claim>, ApiError> {
        self.send(async || Ok(self.beside(key).get_opt(key.name.as_str()).await?.and_then(Claim::digest))).await
    }

    async fn live_volume(&self, name: &VolumeName) -> Result<Option<Volume>, ApiError> {
        self.send(async || Ok(self.all().get_opt(name.as_str()).await?.and_then(Volume::digest))).await
    }

    async fn live_node(&self, name: &NodeName) -> Result<Option<(Node, Version)>, ApiError> {
        let digest = |node: core::Node| {
            let version = Version::of(&node.metadata);
            Some((Node::digest(node)?, version))
        };
        self.send(async || Ok(self.all().get_opt(name.as_str()).await?.and_then(digest))).await
    }

    async fn live_object(&self, name: &VolumeName) -> Result<Option<core::PersistentVolume>, ApiError> {
        self.send(async || self.all().get_opt(name.as_str()).await).await
    }

    async fn live_users(&self, claim: &ObjectKey) -> Result<Vec<Pod>, ApiError> {
        let (params, mut users) =
            (ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed"), Vec::new());
        let note = |pod| {
            users.extend(Pod::digest(pod, self.client.default_namespace()).filter(|it| it.claims.contains(claim)))
        };
        self.list(self.beside(claim), params, note).await.map(|()| users)
    }

    async fn live_claims_and_volumes(&self, mut each: impl FnMut(Change)) -> Result<(), ApiError> {
        let claim = |it| Claim::digest(it).into_iter().for_each(|it| each(Change::Claim(it.key.clone(), Some(it))));
        self.list(self.all(), ListParams::default(), claim).await?;
        let volume = |it| Volume::digest(it).into_iter().for_each(|it| each(Change::Volume(it.name.clone(), Some(it))));
        self.list(self.all(), ListParams::default(), volume).await
    }

    async fn live_move(&self, name: &ObjectName) -> Result<Option<Move>, ApiError> {
        self.send(async || Ok(self.all().get_opt(name.as_str()).await?.and_then(MoveObject::digest))).await
    }

    async fn live_moves(&self) -> Result<Vec<Move>, ApiError> {
        self.send(async || match self.all().list(&ListParams::default()).await {
            Err(error) if crate::crd::is_missing::<MoveObject>(&error) => Ok(Vec::new()),
            moves => Ok(moves?.items.into_iter().filter_map(MoveObject::digest).collect()),
        })
        .await
    }

    async fn live_requests(&self) -> Result<Vec<DiskRequest>, ApiError> {
        let mut requests = Vec::new();
        self.list(self.all(), ListParams::default(), |it: RequestObject| requests.extend(it.digest()))
            .await
            .map(|()| requests)
    }

    async fn live_snapshot(&self, key: &ObjectKey) -> Result<Option<Snapshot>, ApiError> {
        let get = async || Ok(self.beside(key).get_opt(key.name.as_str()).await?.and_then(SnapshotObject::digest));
        if self.has_snapshots { self.send(get).await } else { Ok(None) }
    }

    async fn live_content(&self, name: &ObjectName) -> Result<Option<Content>, ApiError> {
        let get = async || Ok(self.all().get_opt(name.as_str()).await?.and_then(ContentObject::digest));
        if self.has_snapshots { self.send(get).await } else { Ok(None) }
    }

    async fn live_contents_naming(&self, handle: &Handle) -> Result<Vec<Content>, ApiError> {
        let mut naming = Vec::new();
        if self.has_snapshots && self.send(async || crate::snapshots::is_served(self.client).await).await? {
            let note = |it: ContentObject| naming.extend(it.digest().filter(|it| it.handle.as_ref() == Some(handle)));
            self.list(self.all(), ListParams::default(), note).await?;
        }
        Ok(naming)
    }

    async fn is_snapshot_api_going(&self) -> Result<bool, ApiError> {
        self.send(async || crate::snapshots::is_going(self.client).await).await
    }

    async fn write(&self, write: Write) -> Result<(), ApiError> {
        self.perform(write).await
    }

    async fn send(&self, node: &NodeName, message: Message) -> Result<Outcome, CallError> {
        self.agents.call(node, message.into_request()).await
    }

    fn notify(&self, event: Event) {
        self.events.notify(event);
    }

    fn close(&self, reporter: &holdfast_core::runtime::Reporter) {
        self.events.close(reporter);
    }
}
