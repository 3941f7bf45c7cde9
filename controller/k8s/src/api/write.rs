//! Turns each [`Write`] into requests.

use holdfast_core::{
    keys::{self, MANAGER},
    model::{
        Annotations, DiskObject, MoveObject, ObjectKey, Place, RequestObject, Resize, SurveyObject, Taint, Version, pv,
        snapshot::{ContentObject, SnapshotObject},
    },
    runtime::{ApiError, Write},
    settings::quantity,
};
use holdfast_proto::ObjectName;
use k8s_openapi::{
    api::{core::v1 as core, storage::v1::CSIStorageCapacity},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Resource,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::cluster::Cluster;
use crate::{Watchable, apply, create_raw};

impl<A> Cluster<'_, A> {
    pub(super) async fn perform(&self, write: Write) -> Result<(), ApiError> {
        let volumes = || self.all::<core::PersistentVolume>();
        let claims = |key| self.beside::<core::PersistentVolumeClaim>(key);
        match write {
            Write::SelectNode { ref claim, version, node } => {
                let annotations = [(keys::SELECTED_NODE, node.map(|node| node.to_string()))].into();
                self.patch(claims(claim), claim.name.as_str(), annotated(&version, annotations)).await
            }
            Write::NudgeClaim { ref claim, version, volume_uid } => {
                let annotations = [(keys::REBOUND, Some(volume_uid))].into();
                self.patch(claims(claim), claim.name.as_str(), annotated(&version, annotations)).await
            }
            Write::LabelClaim { ref claim, version, metadata } => {
                let mut metadata = json!(metadata);
                metadata["resourceVersion"] = version.resource_version.into();
                self.merge(claims(claim), &claim.name, json!({"metadata": metadata})).await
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
                    Some(capacity) => self.send(async || apply(&api, &key.name, capacity.render(&key)).await).await,
                    None => self.delete(api, &key.name, DeleteParams::default()).await,
                }
            }
            Write::HoldClaim { ref claim, version, hold, present } => {
                self.patch(
                    claims(claim),
                    claim.name.as_str(),
                    with_finalizer(unchanged(&version), hold.finalizer(), present),
                )
                .await
            }
            Write::DeleteVolume { volume, version } => {
                self.delete(volumes(), volume.as_str(), only(&version.uid, Some(&version.resource_version))).await
            }
            Write::FreeVolume { volume, uid } => {
                self.patch(volumes(), volume.as_str(), json!({"metadata": {"uid": uid, "finalizers": null}})).await
            }
            Write::PutVolume(volume) => self.create(volumes(), &*volume).await,
            Write::RehearseReplacement(successor) => {
                self.send(async || rehearse_replacement(&volumes(), &successor).await).await
            }
            Write::StampMove(name, version, stamp) => self.stamp::<MoveObject>(&name, &version, stamp).await,
            Write::StampRequest(name, version, stamp) => self.stamp::<RequestObject>(&name, &version, stamp).await,
            Write::CreateMove(name, spec) => {
                let fields = json!({"spec": spec});
                self.send(async || apply(&self.all::<MoveObject>(), name.as_str(), fields).await).await
            }
            Write::MarkMove { name, version, status } => self.mark::<MoveObject>(&name, &version, status).await,
            Write::AnswerRequest { name, version, answer } => self.mark::<RequestObject>(&name, &version, answer).await,
            Write::RemoveRequest { name, uid } => {
                self.delete(self.all::<RequestObject>(), name.as_str(), only(&uid, None)).await
            }
            Write::HoldMove { name, version, present } => {
                let finalizers = Vec::from_iter(present.then(|| keys::MOVING.to_owned()));
                self.merge(self.all::<MoveObject>(), &name, with_finalizers(&version, finalizers)).await
            }
            Write::RemoveMove { name, uid } => {
                self.delete(self.all::<MoveObject>(), name.as_str(), only(&uid, None)).await
            }
            Write::StartPlaceholder(placeholder, spec) => {
                let pod = Box::new(self.helper.placeholder(&placeholder, *spec));
                self.create(Api::default_namespaced(self.client.clone()), &*pod).await
            }
            Write::CreateVolume(volume) => self.create(volumes(), &*Box::new(pv::render(*volume))).await,
            Write::SetFinalizer { volume, version, present } => {
                self.patch(volumes(), volume.as_str(), with_finalizer(unchanged(&version), keys::FINALIZER, present))
                    .await
            }
            Write::AnnotateVolume { volume, version, annotations, retain } => {
                let mut patch = annotated(&version, annotations);
                if retain {
                    patch["spec"] = json!({"persistentVolumeReclaimPolicy": "Retain"});
                }
                self.patch(volumes(), volume.as_str(), patch).await
            }
            Write::RemoveVolume { volume, version: Version { uid, resource_version } } => {
                let delete =
                    async || match volumes().delete(volume.as_str(), &only(&uid, Some(&resource_version))).await {
                        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
                        other => other.map(|it| Some(it.left().and_then(|it| it.status?.phase))),
                    };
                let Some(phase) = self.send(delete).await? else { return Ok(()) };
                // Kubernetes would take its own off such a PV too, with a write and a read more.
                let protection = (phase.as_deref() == Some("Released")).then_some("kubernetes.io/pv-protection");
                let finalizers = Vec::from_iter(protection.into_iter().chain([keys::FINALIZER]));
                let metadata = json!({"uid": uid, "$deleteFromPrimitiveList/finalizers": finalizers});
                self.patch(volumes(), volume.as_str(), json!({"metadata": metadata})).await
            }
            Write::AnnotateNode { node, version, annotations } => {
                self.patch(self.all::<core::Node>(), node.as_str(), annotated(&version, annotations)).await
            }
            Write::NameNode { node, value } => {
                let patch = json!({"metadata": {"labels": {keys::NODE_NAME: value}}});
                self.patch(self.all::<core::Node>(), node.as_str(), patch).await
            }
            Write::TaintNode { node, present } => {
                let api = self.all::<core::Node>();
                let Some(live) = self.send(async || api.get_opt(node.as_str()).await).await? else { return Ok(()) };
                let patch =
                    json!({"metadata": unchanged(&Version::of(&live.metadata)), "spec": taints(&live, present)});
                self.patch(api, node.as_str(), patch).await
            }
            Write::StartHold(node) => {
                // The release's ConfigMap owns it, so that no hold outlasts Holdfast, and `kubectl drain` accepts it.
                let (maps, own) = (Api::<core::ConfigMap>::default_namespaced(self.client.clone()), keys::CONFIG_MAP);
                let mut owner = None;
                let params = ListParams::default().fields(&format!("metadata.name={own}"));
                self.list(maps, params, |it| owner = it.controller_owner_ref(&())).await?;
                self.create(Api::default_namespaced(self.client.clone()), &*Box::new(self.helper.hold(&node, owner)))
                    .await
            }
            Write::EvictPod { pod, uid, dry_run } => self.send(async || evict(&pod, &uid, dry_run).await).await,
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
            Write::ClassifySnapshot(key, version, class) => {
                let patch = json!({"metadata": unchanged(&version), "spec": {"volumeSnapshotClassName": class}});
                self.merge(self.beside::<SnapshotObject>(&key), &key.name, patch).await
            }
            Write::CreateContent(new) => {
                self.send(async || create_raw::<ContentObject>(self.client, None, ContentObject::render(&new)).await)
                    .await
            }
            Write::AnnotateContent(name, version, annotations) => {
                self.merge(self.all::<ContentObject>(), &name, annotated(&version, annotations)).await
            }
            Write::MarkContent(name, version, outcome) => {
                self.mark::<ContentObject>(&name, &version, ContentObject::status(outcome.as_deref())).await
            }
            Write::HoldContent(name, version, finalizers) => {
                self.merge(self.all::<ContentObject>(), &name, with_finalizers(&version, finalizers)).await
            }
            Write::RemoveContent(name, version) => {
                self.delete(
                    self.all::<ContentObject>(),
                    name.as_str(),
                    only(&version.uid, Some(&version.resource_version)),
                )
                .await
            }
            Write::DiskStatus(place, disk_status) => self.publish::<DiskObject>(&place, disk_status).await,
            Write::Survey(place, survey) => self.publish::<SurveyObject>(&place, survey).await,
        }
    }

    async fn create<K: Watchable + serde::Serialize>(&self, api: Api<K>, object: &K) -> Result<(), ApiError> {
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        self.send(async || api.create(&params, object).await.map(drop)).await
    }

    async fn patch<K: Watchable>(&self, api: Api<K>, name: &str, patch: Value) -> Result<(), ApiError> {
        // Under the name that creates PVs, a patch would make a restored one look as if it had been created here.
        let params = PatchParams { field_manager: Some(format!("{MANAGER}-patch")), ..PatchParams::default() };
        self.send(async || or_gone(api.patch(name, &params, &Patch::Strategic(patch)).await)).await
    }

    async fn stamp<K: Watchable>(&self, name: &ObjectName, version: &Version, stamp: String) -> Result<(), ApiError> {
        self.merge(self.all::<K>(), name, annotated(version, [(keys::CREATED_AS, Some(stamp))].into())).await
    }

    /// A custom resource takes no strategic patch.
    async fn merge<K: Watchable>(&self, api: Api<K>, name: &ObjectName, patch: Value) -> Result<(), ApiError> {
        self.send(async || or_gone(api.patch(name.as_str(), &patch_params(), &Patch::Merge(patch)).await)).await
    }

    /// Writes the status of a custom resource.
    async fn mark<K: Watchable>(
        &self,
        name: &ObjectName,
        version: &Version,
        status: impl serde::Serialize,
    ) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({"metadata": unchanged(version), "status": status}));
        self.send(async || or_gone(self.all::<K>().patch_status(name.as_str(), &patch_params(), &patch).await)).await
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
            Some(status) => self.send(async || apply(&api, &name, DiskObject::render(place, &status)).await).await,
            None => self.delete(api, &name, DeleteParams::default()).await,
        }
    }
}

/// A disruption budget refuses with 429, which the usual client would try again until the deadline hides the reason.
async fn evict(pod: &ObjectKey, uid: &str, dry_run: bool) -> kube::Result<()> {
    let mut config = kube::Config::incluster().map_err(|error| kube::Error::Service(error.into()))?;
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;
    let params = EvictParams {
        delete_options: Some(only(uid, None)),
        post_options: PostParams { dry_run, ..PostParams::default() },
    };
    let mut evicted =
        Api::<core::Pod>::namespaced(client, pod.namespace.as_str()).evict(pod.name.as_str(), &params).await;
    // Only the cause names the budget.
    if let Err(kube::Error::Api(status)) = &mut evicted {
        let causes = status.details.iter().flat_map(|it| &it.causes).map(|cause| format!(" {}", cause.message));
        let causes: String = causes.collect();
        status.message += &causes;
    }
    or_gone(evicted)
}

/// The part of a Node's spec with which it has Holdfast's taint, or does not. The list is replaced whole.
pub fn taints(node: &core::Node, present: bool) -> Value {
    let Taint { key, effect, .. } = Taint::evicting();
    let others = node.spec.iter().flat_map(|it| it.taints.iter().flatten()).filter(|it| it.key != key).cloned();
    let own = present.then(|| core::Taint { key: key.clone(), effect, ..core::Taint::default() });
    json!({"taints": Vec::from_iter(others.chain(own))})
}

/// Has admission judge each step of replacing a PV by `successor`, and changes nothing.
pub async fn rehearse_replacement(
    api: &Api<core::PersistentVolume>,
    successor: &core::PersistentVolume,
) -> kube::Result<()> {
    let (name, free) =
        (successor.metadata.name.as_deref().unwrap_or_default(), json!({"metadata": {"finalizers": null}}));
    or_gone(api.delete(name, &DeleteParams::default().dry_run()).await)?;
    or_gone(api.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(free)).await)?;
    match api.create(&PostParams { dry_run: true, field_manager: None }, successor).await {
        // The name is checked after admission.
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        other => other.map(drop),
    }
}

fn with_finalizer(mut metadata: Value, finalizer: &str, present: bool) -> Value {
    metadata[if present { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" }] = json!([finalizer]);
    json!({"metadata": metadata})
}

fn with_finalizers(version: &Version, finalizers: Vec<String>) -> Value {
    json!({"metadata": {"resourceVersion": version.resource_version, "finalizers": finalizers}})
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
