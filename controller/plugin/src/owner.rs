//! Tells from an object's metadata which tool keeps it, and so where a change must be made to last.

use std::fmt;

use holdfast_proto::{ObjectName, text::quoted};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// It was applied, and stays as it is left.
    Nobody,
    Helm(Release),
    /// The copy of local-path-provisioner that comes with k3s.
    K3s,
    /// This undoes what is done by hand.
    Keeper(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub name: ObjectName,
    pub namespace: ObjectName,
}

impl fmt::Display for Release {
    /// As the arguments of `helm`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--namespace {} {}", self.namespace, self.name)
    }
}

impl Release {
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        let name = mark(meta, "meta.helm.sh/release-name")?.parse().ok()?;
        let namespace = mark(meta, "meta.helm.sh/release-namespace").or(meta.namespace.as_deref())?.parse().ok()?;
        Some(Self { name, namespace })
    }
}

impl Owner {
    pub fn of(meta: &ObjectMeta) -> Self {
        let addon = mark(meta, "objectset.rio.cattle.io/owner-name");
        if addon == Some("local-storage") {
            return Self::K3s;
        }
        let argo = mark(meta, "argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
        // Before its release 3, Argo CD marks objects with a label that Helm charts set too.
        let is_argos =
            meta.managed_fields.iter().flatten().any(|it| it.manager.as_deref() == Some("argocd-controller"));
        let old_argo = is_argos.then(|| mark(meta, "app.kubernetes.io/instance").unwrap_or_default());
        let controller = meta.owner_references.iter().flatten().find(|it| it.controller == Some(true));
        let keepers = [
            ("Flux's HelmRelease", mark(meta, "helm.toolkit.fluxcd.io/name")),
            ("Flux's Kustomization", mark(meta, "kustomize.toolkit.fluxcd.io/name")),
            ("Argo CD's Application", argo.or(mark(meta, "argocd.argoproj.io/instance")).or(old_argo)),
            ("the k3s or RKE2 manifest", addon),
            ("Fleet's bundle", mark(meta, "objectset.rio.cattle.io/id").filter(|id| !id.is_empty())),
            ("the k0s stack", mark(meta, "k0s.k0sproject.io/stack")),
            ("the add-on manager, in mode", mark(meta, "addonmanager.kubernetes.io/mode")),
            ("the controller of", controller.map(|it| it.name.as_str())),
        ];
        let keeper = keepers.into_iter().find_map(|(what, name)| Some(format!("{what} {}", quoted(name?))));
        keeper.map(Self::Keeper).or_else(|| Release::of(meta).map(Self::Helm)).unwrap_or(Self::Nobody)
    }
}

fn mark<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    [&meta.annotations, &meta.labels].into_iter().find_map(|map| map.as_ref()?.get(key)).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tool_that_would_undo_a_change_comes_before_helm() {
        let helm = json!({"meta.helm.sh/release-name": "r", "meta.helm.sh/release-namespace": "n"});
        for (meta, expected) in [
            (json!({"labels": {"app.kubernetes.io/instance": "r"}}), "Nobody"),
            (json!({"annotations": helm}), "Helm"),
            (json!({"annotations": helm, "labels": {"helm.toolkit.fluxcd.io/name": "r"}}), "HelmRelease"),
            (json!({"annotations": {"argocd.argoproj.io/tracking-id": "app:apps/Deployment:n/d"}}), "Application"),
            (json!({"managedFields": [{"manager": "argocd-controller"}]}), "Application"),
            (json!({"annotations": {"objectset.rio.cattle.io/owner-name": "local-storage"}}), "K3s"),
            (json!({"annotations": {"objectset.rio.cattle.io/owner-name": "mine"}}), "manifest"),
        ] {
            let owner = format!("{:?}", Owner::of(&serde_json::from_value(meta).unwrap()));
            assert!(owner.contains(expected), "{owner}");
        }
    }
}
