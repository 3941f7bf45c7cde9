//! The chart values with which Holdfast owns all that the old install had.

use holdfast_core::{local_path::Setup, model::Stage};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::discover::Found;

/// Those of a class that mean something to the provisioner or to Kubernetes, and not to the tool that made it.
const ANNOTATIONS: [&str; 6] = [
    "storageclass.kubernetes.io/is-default-class",
    "defaultVolumeType",
    "allowUnsafePathPattern",
    "userPattern",
    "groupPattern",
    "permPattern",
];

pub fn render(found: &Found, setup: Option<&Setup>, classes: &[StorageClass]) -> String {
    let has_scripts = setup.is_none_or(|it| it.scripts.has(Stage::Setup) || it.scripts.has(Stage::Teardown));
    let values = json!({"localPath": {
        "enabled": true,
        "provisioners": found.settings.provisioners,
        "scripts": has_scripts,
        "allowUnsafeHelperPodTemplate": found.settings.allow_unsafe_helper_pod_template,
        "namespace": found.settings.namespace,
        // The old name is the old install's to delete.
        "configMap": "holdfast-local-path",
        "data": found.data,
        "classes": classes.iter().map(class).collect::<Value>(),
    }});
    serde_saphyr::to_string(&values).unwrap_or_else(|_| values.to_string())
}

fn class(class: &StorageClass) -> Value {
    let annotations = class.annotations().iter().filter(|(key, _)| ANNOTATIONS.contains(&key.as_str()));
    let mut entry = json!({
        "name": class.name_any(),
        "provisioner": class.provisioner,
        "reclaimPolicy": class.reclaim_policy,
        "volumeBindingMode": class.volume_binding_mode,
        "parameters": class.parameters,
        "mountOptions": class.mount_options,
        "allowedTopologies": class.allowed_topologies,
        "annotations": annotations.map(|(key, value)| (key.clone(), json!(value))).collect::<serde_json::Map<_, _>>(),
    });
    entry.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    entry
}
