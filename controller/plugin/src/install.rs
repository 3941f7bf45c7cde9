//! Looks at the installed controller and agents.

use std::time::Duration;

use holdfast_core::{keys, model::Pod};
use holdfast_proto::{Leader, text::printable};
pub use holdfast_view::words::look_at;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1 as core},
    jiff::Timestamp,
};
use kube::{Api, Client};

use crate::{PluginError, api::attempt, console::warn, load, owner::Owner};

pub const CONTROLLER: &str = "holdfast-controller";
pub const AGENT: &str = "holdfast-agent";
/// The leader renews its Lease at least once in this time.
const RENEWAL: Duration = Duration::from_secs(5);

/// Who holds the Lease and keeps renewing it.
pub async fn leader(client: &Client) -> Result<Option<String>, PluginError> {
    let api: Api<Lease> = Api::default_namespaced(client.clone());
    let read = async || {
        let spec = attempt("read the Lease", api.get_opt(Leader::NAME)).await?.and_then(|lease| lease.spec);
        Ok(spec.and_then(|it| it.holder_identity.filter(|name| !name.is_empty()).zip(it.renew_time)))
    };
    let Some((holder, renewed)) = read().await? else { return Ok(None) };
    if Timestamp::now().as_second().abs_diff(renewed.0.as_second()) <= RENEWAL.as_secs() {
        return Ok(Some(holder));
    }
    // It may be this machine's clock that is off.
    tokio::time::sleep(RENEWAL).await;
    Ok(read().await?.filter(|(_, again)| *again != renewed).map(|(holder, _)| holder))
}

/// Says so if nothing keeps the Survey objects current. Whoever may not read the Lease still gets the figures.
pub async fn warn_if_stale(client: &Client) {
    if let Ok(None) = leader(client).await {
        warn("no controller is running, so usage and health are as last seen; run `kubectl holdfast doctor`");
    }
}

pub fn selector(component: &str) -> String {
    format!("{}=holdfast,{}={component}", keys::APP_NAME, keys::APP_COMPONENT)
}

/// Those of `controller` or `agent`.
pub async fn pods(client: &Client, component: &str) -> Result<Vec<Pod>, PluginError> {
    let pods = load::list(Api::<core::Pod>::default_namespaced(client.clone()), &selector(component)).await?;
    Ok(pods.into_iter().filter_map(|pod| Pod::digest(pod, client.default_namespace())).collect())
}

pub async fn config_map(client: &Client) -> Result<Option<core::ConfigMap>, PluginError> {
    let api = Api::default_namespaced(client.clone());
    attempt(format!("read ConfigMap {}", keys::CONFIG_MAP), api.get_opt(keys::CONFIG_MAP)).await
}

/// How to change the config so that it lasts, as a line for a shell. Helm 4 refuses to upgrade over an edit by hand.
pub fn edit_config(namespace: &str, map: Option<&core::ConfigMap>) -> String {
    match map.map(|it| Owner::of(&it.metadata)) {
        Some(Owner::Helm(release)) => {
            format!("helm upgrade {release} CHART --reset-then-reuse-values -f CHANGED-VALUES.yaml")
        }
        Some(Owner::Keeper(keeper)) => format!("# Change the values in the source of {keeper}, not the ConfigMap"),
        _ => format!("kubectl -n {namespace} edit configmap {}", keys::CONFIG_MAP),
    }
}

/// Why a pod's container does not run, in the words of the kubelet or the scheduler.
pub fn why_waiting(pod: &core::Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waiting = containers.filter_map(|it| Some((it.state.as_ref()?.waiting.as_ref()?, it))).map(|(waiting, it)| {
        // After a failed start, the container waits only for its next try.
        let failure = it.last_state.as_ref().and_then(|it| it.terminated.as_ref()?.message.as_ref());
        [waiting.reason.as_ref(), failure.or(waiting.message.as_ref())]
    });
    let unscheduled =
        status.conditions.iter().flatten().filter(|it| it.type_ == "PodScheduled" && it.status == "False");
    let words = waiting.chain(unscheduled.map(|it| [it.reason.as_ref(), it.message.as_ref()])).next()?;
    Some(printable(&Vec::from_iter(words.into_iter().flatten().map(String::as_str)).join(": "), 600))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_helm_user_is_told_to_change_values() {
        let annotations = json!({"meta.helm.sh/release-name": "storage", "meta.helm.sh/release-namespace": "infra"});
        let map = from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        assert!(edit_config("own", Some(&map)).starts_with("helm upgrade --namespace infra storage "));
        assert!(edit_config("own", Some(&core::ConfigMap::default())).starts_with("kubectl -n own edit"));
    }
}
