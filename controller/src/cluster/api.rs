//! The reconcilers' [`Ports`] on a real cluster.

use holdfast_proto::{
    NodeName, VolumeName,
    wire::{call::Request, reply::Outcome},
};
use k8s_openapi::{
    api::{core::v1 as core, storage::v1::CSIStorageCapacity},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Events, HelperTemplate, MANAGER, Watchable, pv};
use crate::{
    agents::Sessions,
    keys,
    model::{Annotations, Claim, DiskObject, Node, ObjectKey, Place, Resize, SurveyObject, Version, Volume},
    reconcile::{ApiError, CallError, Notice, Ports, Write},
    settings::quantity,
};

/// Enough to keep an API server busy, and few enough that a burst opens no flood of connections.
const MAX_REQUESTS: usize = 32;

pub struct Cluster<'a> {
    client: &'a Client,
    helper: &'a HelperTemplate,
    sessions: &'a Sessions,
    events: &'a Events,
    turns: Semaphore,
}

impl<'a> Cluster<'a> {
    pub fn new(client: &'a Client, helper: &'a HelperTemplate, sessions: &'a Sessions, events: &'a Events) -> Self {
        Self { client, helper, sessions, events, turns: Semaphore::new(MAX_REQUESTS) }
    }

    fn all<K: Watchable>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn beside<K: Watchable<Scope = k8s_openapi::NamespaceResourceScope>>(&self, key: &ObjectKey) -> Api<K> {
        Api::namespaced(self.client.clone(), key.namespace.as_str())
    }

    /// The request is boxed only once it has its turn, so that a task which waits stays small.
    async fn send<T>(&self, request: impl AsyncFnOnce() -> kube::Result<T>) -> Result<T, ApiError> {
        let _turn = self.turns.acquire().await;
        Box::pin(super::request(request())).await
    }

    async fn create<K: Watchable + serde::Serialize>(&self, api: Api<K>, object: &K) -> Result<(), ApiError> {
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        self.send(async || api.create(&params, object).await.map(drop)).await
    }

    async fn patch<K: Watchable>(&self, api: Api<K>, name: &str, patch: Value) -> Result<(), ApiError> {
        self.send(async || or_gone(api.patch(name, &patch_params(), &Patch::Strategic(patch)).await)).await
    }

    async fn delete<K: Watchable>(&self, api: Api<K>, name: &str, params: DeleteParams) -> Result<(), ApiError> {
        self.send(async || or_gone(api.delete(name, &params).await)).await
    }

    /// Writes or deletes the object of a place.
    async fn publish<K: Watchable>(
        &self,
        place: &Place,
        status: Option<impl serde::Serialize>,
    ) -> Result<(), ApiError> {
        let (api, name) = (self.all::<K>(), DiskObject::name_of(place));
        match status {
            Some(status) => {
                self.send(async || super::apply(&api, &name, DiskObject::render(place, &status)).await).await
            }
            None => self.delete(api, &name, DeleteParams::default()).await,
        }
    }

    async fn set_finalizer(&self, volume: &VolumeName, mut metadata: Value, present: bool) -> Result<(), ApiError> {
        metadata[if present { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" }] = json!([keys::FINALIZER]);
        self.patch(self.all::<core::PersistentVolume>(), volume.as_str(), json!({"metadata": metadata})).await
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() }
}

fn resize_status(state: Resize) -> Value {
    let set = |kind, message| json!({"conditions": [{"type": kind, "status": "True", "message": message, "lastTransitionTime": Time(Timestamp::now())}]});
    match state {
        Resize::Begun => set(Resize::BEGUN, None),
        Resize::Failed(why) => set(Resize::FAILED, Some(why)),
        Resize::Done(bytes) => {
            let size = json!({"storage": quantity::text(bytes)});
            let cleared = [Resize::BEGUN, Resize::FAILED].map(|kind| json!({"type": kind, "$patch": "delete"}));
            json!({"capacity": size, "allocatedResources": size, "conditions": cleared})
        }
    }
}

fn or_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}

/// Resource versions are never reused, so this also fails on another object of the same name.
fn unchanged(version: &Version) -> Value {
    json!({"resourceVersion": version.resource_version})
}

fn annotated(version: &Version, annotations: Annotations) -> Value {
    json!({"metadata": {"resourceVersion": version.resource_version, "annotations": annotations}})
}

/// Deletes this object, and no other of the same name.
pub fn only(uid: &str, resource_version: Option<&str>) -> DeleteParams {
    let preconditions =
        Preconditions { uid: Some(uid.to_owned()), resource_version: resource_version.map(str::to_owned) };
    DeleteParams::default().preconditions(preconditions)
}

impl Ports for Cluster<'_> {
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

    async fn write(&self, write: Write) -> Result<(), ApiError> {
        let volumes = || self.all::<core::PersistentVolume>();
        let claims = |key| self.beside::<core::PersistentVolumeClaim>(key);
        match write {
            Write::SelectNode { ref claim, version, node } => {
                let annotations = [(keys::SELECTED_NODE, node.map(|node| node.to_string()))].into();
                self.patch(claims(claim), claim.name.as_str(), annotated(&version, annotations)).await
            }
            Write::RemoveClaim { ref claim, uid } => {
                self.delete(claims(claim), claim.name.as_str(), only(&uid, None)).await
            }
            Write::MarkClaim { ref claim, version, state } => {
                let patch = Patch::Strategic(json!({"metadata": unchanged(&version), "status": resize_status(state)}));
                let (api, params) = (claims(claim), patch_params());
                self.send(async || or_gone(api.patch_status(claim.name.as_str(), &params, &patch).await)).await
            }
            Write::GrowVolume { volume, version, bytes } => {
                let patch =
                    json!({"metadata": unchanged(&version), "spec": {"capacity": {"storage": quantity::text(bytes)}}});
                self.patch(volumes(), volume.as_str(), patch).await
            }
            Write::Capacity(key, capacity) => {
                let api = Api::<CSIStorageCapacity>::default_namespaced(self.client.clone());
                match capacity {
                    Some(capacity) => {
                        self.send(async || super::apply(&api, &key.name, capacity.render(&key)).await).await
                    }
                    None => self.delete(api, &key.name, DeleteParams::default()).await,
                }
            }
            Write::CreateVolume(volume) => self.create(volumes(), &*Box::new(pv::render(*volume))).await,
            Write::SetFinalizer { volume, version, present } => {
                self.set_finalizer(&volume, unchanged(&version), present).await
            }
            Write::AnnotateVolume { volume, version, annotations, retain } => {
                let mut patch = annotated(&version, annotations);
                if retain {
                    patch["spec"] = json!({"persistentVolumeReclaimPolicy": "Retain"});
                }
                self.patch(volumes(), volume.as_str(), patch).await
            }
            Write::RemoveVolume { volume, version: Version { uid, resource_version } } => {
                self.delete(volumes(), volume.as_str(), only(&uid, Some(&resource_version))).await?;
                self.set_finalizer(&volume, json!({"uid": uid}), false).await
            }
            Write::AnnotateNode { node, version, annotations } => {
                self.patch(self.all::<core::Node>(), node.as_str(), annotated(&version, annotations)).await
            }
            Write::StartHelper(place) => {
                self.create(Api::default_namespaced(self.client.clone()), &*Box::new(self.helper.render(&place))).await
            }
            Write::StartPod(pod) => {
                let namespace = pod.metadata.namespace.as_deref().unwrap_or(self.client.default_namespace());
                self.create(Api::namespaced(self.client.clone(), namespace), &*pod).await
            }
            Write::RemovePod { pod, uid, at_once } => {
                let params = DeleteParams { grace_period_seconds: at_once.then_some(0), ..only(&uid, None) };
                self.delete(self.beside::<core::Pod>(&pod), pod.name.as_str(), params).await
            }
            Write::Inventory(place, inventory) => self.publish::<DiskObject>(&place, inventory).await,
            Write::Survey(place, survey) => self.publish::<SurveyObject>(&place, survey).await,
        }
    }

    async fn call(&self, node: &NodeName, request: Request) -> Result<Outcome, CallError> {
        self.sessions.call(node, request).await
    }

    fn notify(&self, notice: Notice) {
        self.events.notify(notice);
    }
}
