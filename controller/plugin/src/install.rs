//! Looks at the installed controller and agents.

use std::time::Duration;

use holdfast_core::{keys, model::Pod};
use holdfast_proto::Leader;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1 as core},
    jiff::Timestamp,
};
use kube::{Api, Client};

use crate::{PluginError, api::attempt, console::warn, load};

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

/// The command that shows why a component's pods do not run, on one node or on any.
pub fn look_at(namespace: &str, component: &str, node: Option<&holdfast_proto::NodeName>) -> String {
    let only_there = node.map(|node| format!(" --field-selector spec.nodeName={node}")).unwrap_or_default();
    format!("kubectl -n {namespace} get pods -l {}={component}{only_there}", keys::APP_COMPONENT)
}

pub fn edit_config(namespace: &str) -> String {
    format!("kubectl -n {namespace} edit configmap {}", keys::CONFIG_MAP)
}
