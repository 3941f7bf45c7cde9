//! How the old install is removed, so that it stays away and takes nothing else along.

use holdfast_core::model::takeover::{self, Install};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use super::{discover::Found, workload::Workload};
use crate::owner::{Owner, Release};

pub fn plan(found: &mut Found, workload: &Workload, all: &[Workload]) {
    let (namespace, map) = (&found.settings.namespace, &found.settings.config_map);
    let mut stop_keeping = None;
    found.removal = match Owner::of(&workload.meta) {
        Owner::K3s => vec!["# On each k3s server, add --disable=local-storage to the service, and restart it.".into()],
        Owner::Helm(release) => match all.iter().find(|it| is_sibling(it, &release)) {
            Some(other) => {
                found.caveats.push(format!("Helm release {} also has {other}, so do not uninstall it", release.name));
                vec![format!("# Upgrade Helm release {} with local-path-provisioner turned off.", release.name)]
            }
            None => vec![format!("helm uninstall {release}")],
        },
        owner => {
            if let Owner::Keeper(keeper) = owner {
                found.caveats.push(format!(
                    "It is kept by {keeper}, which would bring it back. Remove it there, but keep namespace \
                     {namespace}, which will hold Holdfast's ConfigMap"
                ));
                stop_keeping = Some(format!("# First have {keeper} stop applying it. Keep namespace {namespace}."));
            }
            let map = format!("kubectl --namespace {namespace} delete --ignore-not-found configmap/{map}");
            stop_keeping.iter().cloned().chain([workload.kubectl("delete --ignore-not-found"), map]).collect()
        }
    };

    // The controller knows a pod by its spec alone, and only in these namespaces.
    let is_noticed = [namespace.as_str(), takeover::NAMESPACE, "kube-system"].contains(&workload.namespace())
        && Install::served_by(&workload.pod).is_some_and(|name| found.settings.provisioners.contains(&name));
    if !is_noticed && !workload.is_stopped {
        found.caveats.push(format!(
            "Holdfast would not notice that {workload} runs, and both would act on its claims; stop it first, as below"
        ));
        let stop = match workload.kind {
            "DaemonSet" => {
                workload.kubectl("patch")
                    + r#" -p '{"spec":{"template":{"spec":{"nodeSelector":{"stopped":"true"}}}}}'"#
            }
            _ => workload.kubectl("scale --replicas=0"),
        };
        found.preparation = stop_keeping.into_iter().chain([stop]).collect();
    }
}

fn is_sibling(workload: &Workload, release: &Release) -> bool {
    Release::of(&workload.meta).as_ref() == Some(release) && workload.install().is_none()
}

/// For a class that something would put back, or take away again, after the chart has made it.
pub fn class_caveat(class: &StorageClass, removal: &[String]) -> Option<String> {
    let keeper = match Owner::of(&class.metadata) {
        _ if class.labels().get(holdfast_core::keys::APP_NAME).is_some_and(|name| name == "holdfast") => return None,
        Owner::Keeper(keeper) => keeper,
        Owner::Helm(release) if !removal.contains(&format!("helm uninstall {release}")) => {
            format!("Helm release {}", release.name)
        }
        _ => return None,
    };
    Some(format!(
        "StorageClass {} is kept by {keeper}. Remove it there before the last helm command, or it will come back",
        class.name_any()
    ))
}
