//! Dials the leading controller as an agent would.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use holdfast_proto::wire::controller_client::ControllerClient;
use holdfast_proto::wire::{AgentMessage, Hello, agent_message};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::json;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Request};

use crate::api::{Objects, call};
use crate::product;

/// A stream that has been open for this long was not refused.
const ACCEPTED_AFTER: Duration = Duration::from_secs(5);

/// A token of a pod's service account. Only a `bound` one names the pod and its node.
pub fn token(pod: &Pod, audience: &str, bound: bool) -> Result<String> {
    let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_ref()).context("no account")?;
    let reference = bound.then(|| json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name_any(), "uid": pod.uid()}));
    let request = serde_json::from_value(json!({"spec": {"audiences": [audience], "boundObjectRef": reference}}))?;
    let accounts = Objects::<ServiceAccount>::within(&pod.namespace().unwrap_or_default()).api()?;
    let answer = call(accounts.create_token_request(account, &PostParams::default(), &request))??;
    json!(answer.status)["token"].as_str().map(str::to_owned).context("the API server gave no token")
}

/// Opens a stream, says hello as `node`, and returns the controller's verdict. An accepted stream displaces that
/// node's agent until it dials again.
pub fn attach(token: Option<&str>, node: &str) -> Result<Code> {
    let leader = product::leader()?;
    let pinned = Certificate::from_pem(leader.certificate);
    let tls = ClientTlsConfig::new().ca_certificate(pinned).domain_name("holdfast-controller");
    let endpoint = Endpoint::from_shared(format!("https://{}", leader.address))?.tls_config(tls)?;
    let hello = agent_message::Body::Hello(Hello {
        node: node.to_owned(),
        version: "e2e".to_owned(),
        level: holdfast_proto::LEVEL,
    });
    let mut request = Request::new(stream::iter([AgentMessage { body: Some(hello) }]).chain(stream::pending()));
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse()?);
    }
    call(async {
        let mut calls = match ControllerClient::new(endpoint.connect().await?).attach(request).await {
            Ok(response) => response.into_inner(),
            Err(status) => return Ok(status.code()),
        };
        Ok(match tokio::time::timeout(ACCEPTED_AFTER, calls.message()).await {
            Ok(Err(status)) => status.code(),
            _ => Code::Ok,
        })
    })?
}
