//! The chart values with which Holdfast owns all that the old install had.

use std::collections::BTreeMap;

use holdfast_core::{local_path::Setup, model::Stage};
use holdfast_proto::text::printable;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::discover::Found;

/// How the labels and annotations begin with which a tool marks what it has applied. On the chart's class, they
/// would have that tool prune it.
const MARKS: [&str; 18] = [
    "addonmanager.kubernetes.io/",
    "app.kubernetes.io/component",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/name",
    "app.kubernetes.io/version",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "config.k8s.io/",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "k0s.k0sproject.io/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    "pulumi.com/",
];

/// `values` are those that Holdfast's own install needs beside them.
pub fn render(mut values: Value, found: &Found, setup: Option<&Setup>, classes: &[StorageClass]) -> String {
    let has_scripts = setup.is_none_or(|it| it.scripts.has(Stage::Setup) || it.scripts.has(Stage::Teardown));
    values["localPath"] = json!({
        "enabled": true,
        "provisioners": found.settings.provisioners,
        "scripts": has_scripts,
        "allowUnsafeHelperPodTemplate": found.settings.allow_unsafe_helper_pod_template,
        "namespace": found.settings.namespace,
        // The old name is the old install's to delete.
        "configMap": "holdfast-local-path",
        "data": found.data,
        "classes": classes.iter().map(class).collect::<Value>(),
    });
    let notes = classes.iter().filter_map(|class| {
        let marks = class.labels().keys().chain(class.annotations().keys()).filter(|key| is_mark(key));
        let marks = Vec::from_iter(marks.map(String::as_str)).join(", ");
        (!marks.is_empty()).then(|| format!("# Class {} loses the marks of its old tool: {marks}\n", class.name_any()))
    });
    notes.chain([yaml(&values)]).collect()
}

/// It reads the same after it is printed, which escapes tabs and trims lines.
pub fn yaml(value: &Value) -> String {
    let survives = |text: &String| {
        let is_kept = text.lines().all(|line| printable(line, usize::MAX - 1) == line.trim_start_matches(' '));
        is_kept && serde_saphyr::from_str::<Value>(text).is_ok_and(|read| read == *value)
    };
    let escaped = |letter: char| match letter {
        '\n' | ' '..='~' => letter.to_string(),
        _ => format!("\\U{:08X}", u32::from(letter)),
    };
    let as_json = || format!("{value:#}").chars().map(escaped).collect();
    serde_saphyr::to_string(value).ok().filter(survives).unwrap_or_else(as_json)
}

fn is_mark(key: &str) -> bool {
    MARKS.iter().any(|mark| key.starts_with(mark))
}

fn class(class: &StorageClass) -> Value {
    let kept = |map: &BTreeMap<String, String>| {
        map.iter().filter(|(key, _)| !is_mark(key)).map(|(key, value)| (key.clone(), json!(value))).collect::<Value>()
    };
    let mut entry = json!({
        "name": class.name_any(),
        "provisioner": class.provisioner,
        "reclaimPolicy": class.reclaim_policy,
        "volumeBindingMode": class.volume_binding_mode,
        "allowVolumeExpansion": class.allow_volume_expansion,
        "parameters": class.parameters,
        "mountOptions": class.mount_options,
        "allowedTopologies": class.allowed_topologies,
        "labels": kept(class.labels()),
        "annotations": kept(class.annotations()),
    });
    entry.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null() && *it != json!({})));
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_the_same_after_it_is_printed() {
        for script in
            ["plain\n  lines\n", "if x; then\n\techo\nfi", "space \nat the end", "\u{1b}[0m \u{200b} é 🙂\r\n"]
        {
            let value = json!({"data": {"setup": script}});
            let print =
                |line: &str| format!("{}{}\n", &line[..line.len() - line.trim_start().len()], printable(line, 999));
            let printed: String = yaml(&value).lines().map(print).collect();
            assert_eq!(serde_saphyr::from_str::<Value>(&printed).unwrap(), value, "{printed}");
        }
    }
}
