//! The commands of a switch, for Holdfast as it is installed now.

use holdfast_k8s::config_map;
use holdfast_proto::ObjectName;
use k8s_openapi::api::{core::v1::ConfigMap, storage::v1::StorageClass};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{discover::Found, workload::Workload};
use crate::{
    connect::DEFAULT_NAMESPACE,
    install::CONTROLLER,
    owner::{Owner, Release},
};

/// Helm 4 changes no field that another tool has set unless it is forced to, and Helm 3 lacks these flags.
const FORCE: &str = "$(helm version --short | grep -q '^v3' || echo --server-side=true --force-conflicts)";

/// Holdfast's own install.
pub struct Target<'a> {
    pub namespace: &'a str,
    /// Absent if it is not installed.
    pub config: Option<&'a ConfigMap>,
}

impl Target<'_> {
    fn owner(&self) -> Option<Owner> {
        self.config.map(|map| Owner::of(&map.metadata))
    }

    /// Helm has no values to reuse from a manifest, and would put the chart's own in place of what is installed.
    pub fn values(&self, workloads: &[Workload]) -> Value {
        let mut values = json!({});
        if self.namespace != DEFAULT_NAMESPACE {
            values["namespace"] = json!({"name": self.namespace});
        }
        if self.owner() != Some(Owner::Nobody) {
            return values;
        }
        let config = self.config.and_then(|map| serde_saphyr::from_str::<Value>(config_map::parse(map).ok()?.0).ok());
        for section in ["pools", "nodeLoss", "moves"] {
            if let Some(value) = config.as_ref().and_then(|config| config.get(section)) {
                values[section] = value.clone();
            }
        }
        let controller = workloads.iter().find(|it| it.name() == CONTROLLER && it.namespace() == self.namespace);
        let image = controller.and_then(|it| it.pod.containers.first()?.image.as_ref()?.rsplit_once(':'));
        if let Some((repository, tag)) = image.filter(|(_, tag)| !tag.contains('/')) {
            values["image"] = json!({"repository": repository, "tag": tag});
        }
        if let Some(secrets) = controller.and_then(|it| it.pod.image_pull_secrets.as_ref()) {
            values["imagePullSecrets"] = json!(secrets);
        }
        values
    }

    pub fn commands(&self, found: &Found, classes: &[StorageClass], named: Option<&ObjectName>) -> Vec<String> {
        let named = named.map(|name| format!(" --namespace {name}")).unwrap_or_default();
        let own = if self.namespace == DEFAULT_NAMESPACE {
            String::new()
        } else {
            format!(" --holdfast-namespace {}", self.namespace)
        };
        let release = self.config.and_then(|map| Release::of(&map.metadata));
        let release = release.map_or("holdfast".to_owned(), |it| it.to_string());
        let (first, no_classes) =
            (format!("helm upgrade --install {release} deploy/chart"), "--set-json 'localPath.classes=[]'");
        let over =
            format!("{first} --reset-then-reuse-values --take-ownership {FORCE} -f local-path.yaml {no_classes}");
        let mut last = format!("helm upgrade {release} deploy/chart --reset-then-reuse-values -f local-path.yaml");
        let mut lines = vec![format!("kubectl holdfast migrate{named}{own} --values >local-path.yaml")];
        lines.extend(found.preparation.iter().cloned());
        lines.extend(match self.owner() {
            None => [
                "# Add your image to this command. Holdfast waits while the old one runs.".to_owned(),
                format!("{first} -f local-path.yaml {no_classes}"),
            ],
            Some(Owner::Keeper(keeper)) => {
                last = format!("# Add localPath.classes to the values of {keeper}.");
                [
                    format!("# Holdfast is kept by {keeper}, which would undo a helm command."),
                    "# Add local-path.yaml to its values, for now without localPath.classes.".to_owned(),
                ]
            }
            Some(Owner::Nobody) => [
                "# Helm takes over from the manifest. The values have its config and image; add any others that you \
                 changed, such as limits.enabled."
                    .to_owned(),
                over,
            ],
            Some(_) => ["# Holdfast waits while the old one runs.".to_owned(), over],
        });
        lines
            .push("# Remove the old install. That deletes its ConfigMap and classes, and no PV, claim or data.".into());
        lines.extend(found.removal.iter().cloned());
        // Helm takes over no object that exists, and an uninstall leaves the classes that were made by hand.
        let names = Vec::from_iter(classes.iter().map(ResourceExt::name_any)).join(" ");
        lines.extend((!names.is_empty()).then(|| format!("kubectl delete storageclass --ignore-not-found {names}")));
        lines.extend(["# Holdfast's chart now owns the classes too. New claims wait until this is done.".into(), last]);
        lines
    }
}
