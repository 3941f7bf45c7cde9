//! Takes one mark off, and nothing that anyone else has put beside it.

use holdfast_core::{
    keys,
    model::{MoveObject, Node, snapshot::ContentObject},
    reconcile::preview::protection_changes,
};
use holdfast_k8s::{Watchable, taints};
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::plan::Mark;
use crate::{PluginError, api::attempt};

/// A Node's status changes all the time.
const MAX_CONFLICTS: usize = 5;

pub async fn remove(client: &Client, mark: &Mark) -> Result<(), PluginError> {
    let (client, purpose) = (client.clone(), format!("remove {mark}"));
    match mark {
        Mark::Volume(name) => {
            let api = Api::<PersistentVolume>::all(client);
            attempt(purpose, edit(api, name.as_str(), |it| without(&it, &[keys::FINALIZER]))).await
        }
        Mark::Claim(key) => {
            let api = Api::<PersistentVolumeClaim>::namespaced(client, key.namespace.as_str());
            attempt(purpose, edit(api, key.name.as_str(), |it| without(&it, &[keys::CLONING, keys::SNAPSHOTTING])))
                .await
        }
        Mark::Move(name) => {
            attempt(purpose, edit(Api::<MoveObject>::all(client), name.as_str(), |it| without(&it, &[keys::MOVING])))
                .await
        }
        Mark::Content(name) => {
            attempt(
                purpose,
                edit(Api::<ContentObject>::all(client), name.as_str(), |it| without(&it, &[keys::CONTENT_FINALIZER])),
            )
            .await
        }
        Mark::Node(name) => {
            let changes = |node| Node::digest(node).map(|node| protection_changes(&node, &[])).unwrap_or_default();
            attempt(
                purpose,
                edit(Api::<core::Node>::all(client), name.as_str(), |it| {
                    let spec = taints(&it, false);
                    json!({"metadata": {"annotations": changes(it), "labels": {keys::NODE_NAME: null}}, "spec": spec})
                }),
            )
            .await
        }
    }
}

fn without(object: &impl ResourceExt, finalizers: &[&str]) -> Value {
    let kept = Vec::from_iter(object.finalizers().iter().filter(|it| !finalizers.contains(&it.as_str())));
    json!({"metadata": {"finalizers": kept}})
}

/// Patches the very version that `change` has seen. An object that is gone needs nothing.
async fn edit<K: Watchable>(api: Api<K>, name: &str, change: impl Fn(K) -> Value) -> kube::Result<()> {
    let mut conflicts = 0;
    while let Some(object) = api.get_opt(name).await? {
        let version = object.resource_version();
        let mut patch = change(object);
        patch["metadata"]["resourceVersion"] = version.into();
        match api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(it)) if (it.is_conflict() || it.is_not_found()) && conflicts < MAX_CONFLICTS => {
                conflicts += 1
            }
            outcome => return outcome.map(drop),
        }
    }
    Ok(())
}
