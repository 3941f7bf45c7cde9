//! Finds the leading controller and holds one stream to it.

use std::{
    convert::Infallible,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use holdfast_proto::{
    LEVEL, Leader, LeaderSpec, MAX_MESSAGE_BYTES, NodeName,
    process::{Readiness, WatchBackoff, backoff, jittered},
    rpc::{self, agent_message::Body, controller_client::ControllerClient},
    text::with_causes,
};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::agent::Agent;

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error("cannot read the service account token from --token-file")]
    Token(#[from] std::io::Error),
    #[error("the file that --token-file names does not hold a token")]
    TokenText,
    #[error("cannot connect to the controller's pod")]
    Transport(#[from] tonic::transport::Error),
    #[error(
        "the controller has not answered in {DIAL_TIMEOUT:?}; check that network policies let agents reach the controller"
    )]
    Timeout,
    #[error("{}: {}", .0.code(), .0.message())]
    Status(#[from] tonic::Status),
    #[error("the controller ended the stream")]
    Ended,
}

/// An agent, and how it introduces itself.
#[derive(Debug)]
pub struct Link {
    /// The node that the agent runs on.
    pub node: NodeName,
    /// Read again for each stream, since the kubelet rotates it.
    pub token_file: PathBuf,
    /// What answers the calls.
    pub agent: Agent,
    /// Ready while the stream is up.
    pub readiness: Readiness,
}

impl Link {
    /// Follows the Leader object in the client's namespace, and serves whoever it names.
    pub async fn hold(&self, client: kube::Client) -> Infallible {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={}", Leader::NAME));
        let leaders = watcher(kube::Api::<Leader>::default_namespaced(client), only_ours)
            .applied_objects()
            // In this order, since the start of each list would count as a success and keep the pauses short.
            .backoff(WatchBackoff::default())
            .inspect_err(|error| {
                tracing::warn!("cannot watch the Leader object, which says where the controller is: {error}")
            })
            // An async closure here crashes rustc 1.95 in an incremental build.
            .filter_map(|leader| std::future::ready(leader.ok().map(|it| it.spec)));
        let mut leaders = std::pin::pin!(leaders.fuse());
        let mut leader = leaders.select_next_some().await;
        loop {
            let successor = async {
                loop {
                    match leaders.select_next_some().await {
                        next if next != leader => return next,
                        _ => {}
                    }
                }
            };
            leader = tokio::select! {
                next = successor => next,
                never = self.serve(&leader) => match never {},
            };
            self.readiness.set(false);
        }
    }

    async fn serve(&self, leader: &LeaderSpec) -> Infallible {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let Err(error) = self.attach(leader).await;
            self.readiness.set(false);
            tracing::warn!(
                address = leader.address,
                "the agent is not connected to the controller, and will try again: {}",
                with_causes(&error)
            );
            failures = if started.elapsed() > DIAL_TIMEOUT { 1 } else { failures + 1 };
            sleep(jittered(backoff(failures, FIRST_RETRY, LONGEST_RETRY))).await;
        }
    }

    async fn attach(&self, leader: &LeaderSpec) -> Result<Infallible, LinkError> {
        let (outbox, outgoing) = mpsc::unbounded_channel();
        // A failed send means that the stream is gone, and the controller asks again on the next.
        let send = move |body| drop(outbox.send(rpc::AgentMessage { body: Some(body) }));
        let version = env!("CARGO_PKG_VERSION").to_owned();
        send(Body::Hello(rpc::Hello { node: self.node.to_string(), version, level: LEVEL }));
        let mut calls = timeout(DIAL_TIMEOUT, self.dial(leader, outgoing)).await.or(Err(LinkError::Timeout))??;
        tracing::info!(address = leader.address, "attached to the controller");
        self.readiness.set(true);
        loop {
            tokio::select! {
                call = calls.message() => {
                    let (call, agent, send) = (call?.ok_or(LinkError::Ended)?, self.agent.clone(), send.clone());
                    tokio::spawn(async move {
                        send(Body::Reply(rpc::Reply::within_limit(call.id, agent.perform(call.request).await)));
                    });
                }
                path = self.agent.next_change() => send(Body::DiskChanged(rpc::DiskChanged { pool_path: path.to_string() })),
            }
        }
    }

    async fn dial(
        &self,
        leader: &LeaderSpec,
        outgoing: mpsc::UnboundedReceiver<rpc::AgentMessage>,
    ) -> Result<tonic::Streaming<rpc::Call>, LinkError> {
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
        let bearer = format!("Bearer {}", std::fs::read_to_string(&self.token_file)?.trim());
        request.metadata_mut().insert("authorization", bearer.parse().or(Err(LinkError::TokenText))?);
        let pinned =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&leader.certificate)).domain_name(Leader::NAME);
        let channel = Endpoint::from_shared(format!("https://{}", leader.address))?
            .tls_config(pinned)?
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .connect()
            .await?;
        Ok(ControllerClient::new(channel)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .attach(request)
            .await?
            .into_inner())
    }
}
