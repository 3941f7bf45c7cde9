//! Has the controller act on a disk.

use std::time::Duration;

use holdfast_core::model::{Action, Answer, RequestObject, RequestSpec, short_hash};
use holdfast_k8s::apply;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, api::DeleteParams};
use serde_json::json;

use super::Leftover;
use crate::{PluginError, api::attempt};

const POLL: Duration = Duration::from_millis(100);
/// The controller answers sooner, even if the agent does not.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn spec(leftover: &Leftover<'_>, action: Action) -> Result<RequestSpec, PluginError> {
    let place = leftover.place;
    let Some(disk_status) = leftover.disk_status.filter(|it| it.present) else {
        return Err(PluginError::Refused(format!("{place} has no disk of Holdfast's; see `kubectl holdfast disks`")));
    };
    Ok(RequestSpec {
        node: place.node.clone(),
        pool_path: place.path.clone(),
        disk_id: disk_status.disk_id.clone(),
        action,
    })
}

/// The request stands until `then` has ended, so that what is being restored is not reported as an orphan.
pub async fn ask<T>(
    client: &Client,
    spec: &RequestSpec,
    then: impl AsyncFnOnce(Answer) -> Result<T, PluginError>,
) -> Result<T, PluginError> {
    ask_within(PATIENCE, client, spec, then).await
}

pub async fn ask_within<T>(
    patience: Duration,
    client: &Client,
    spec: &RequestSpec,
    then: impl AsyncFnOnce(Answer) -> Result<T, PluginError>,
) -> Result<T, PluginError> {
    let api = Api::<RequestObject>::all(client.clone());
    let name = format!("request-{}", short_hash(&format!("{spec:?} {}", Timestamp::now())));
    attempt("create a DiskRequest", apply(&api, &name, json!({"spec": spec}))).await?;
    let outcome = match tokio::time::timeout(patience, answer(&api, &name)).await {
        Ok(Ok(answer)) if answer.done => then(answer).await,
        Ok(Ok(answer)) => Err(PluginError::Refused(format!("node {}: {}", spec.node, answer.reason))),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(PluginError::Refused("the controller does not answer; run `kubectl holdfast doctor`".to_owned())),
    };
    // The entry may have left the trash, and then only this request makes its PV. The controller removes it in the end.
    if outcome.is_err() && matches!(spec.action, Action::BringBack { .. }) {
        return outcome;
    }
    let removed = attempt(format!("delete DiskRequest {name}"), api.delete(&name, &DeleteParams::default())).await;
    // The controller removes one that it has answered. Any other could still be carried out.
    outcome.or_else(|error| removed.and(Err(error)))
}

async fn answer(api: &Api<RequestObject>, name: &str) -> Result<Answer, PluginError> {
    loop {
        if let Some(answer) = attempt("read the DiskRequest", api.get(name)).await?.digest().and_then(|it| it.answer) {
            return Ok(answer);
        }
        tokio::time::sleep(POLL).await;
    }
}
