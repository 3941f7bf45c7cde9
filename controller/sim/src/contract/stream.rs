//! The controller's end of a real agent's stream, on loopback.
//!
//! `Agent::answer` takes only the types of the first release, which lack the gate's calls and parts of the report.

use std::{future::pending, path::Path, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use holdfast_agent::{Agent, link::Link};
use holdfast_proto::{
    Leader, LeaderSpec,
    rpc::{
        AgentMessage, Call,
        agent_message::Body,
        call::Request,
        controller_server::{Controller, ControllerServer},
        reply::Outcome,
    },
};
use serde_json::json;
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    task::JoinSet,
    time::timeout,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Response, Status, Streaming,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

const PATIENCE: Duration = Duration::from_mins(1);

pub struct Stream {
    calls: UnboundedSender<Call>,
    messages: Streaming<AgentMessage>,
    /// Both ends. They stop when this is dropped.
    _tasks: JoinSet<()>,
}

/// Hands on the two directions of each stream that is opened.
struct Door(UnboundedSender<(UnboundedSender<Call>, Streaming<AgentMessage>)>);

#[tonic::async_trait]
impl Controller for Door {
    type AttachStream = BoxStream<'static, Result<Call, Status>>;

    async fn attach(
        &self,
        request: tonic::Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (calls, outgoing) = mpsc::unbounded_channel();
        self.0.send((calls, request.into_inner())).map_err(|_| Status::unavailable("one stream is enough"))?;
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }
}

/// An API server in this process that lists one Leader, and whose watches tell nothing.
fn api_server(spec: LeaderSpec) -> kube::Client {
    let leader = Leader { metadata: Default::default(), spec };
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [leader]}).to_string();
    let serve = move |uri: axum::http::Uri| {
        let (list, is_watch) = (list.clone(), uri.query().is_some_and(|it| it.contains("watch=true")));
        async move { if is_watch { pending().await } else { list } }
    };
    kube::Client::new(axum::Router::new().fallback(serve), "default")
}

impl Stream {
    /// The agent's token is written into `folder`.
    pub async fn open(agent: Agent, folder: &Path) -> Self {
        let keys = rcgen::generate_simple_self_signed([Leader::NAME.to_owned()]).unwrap();
        let listener = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let spec = LeaderSpec { address: listener.local_addr().unwrap().to_string(), certificate: keys.cert.pem() };
        let tls =
            ServerTlsConfig::new().identity(Identity::from_pem(keys.cert.pem(), keys.signing_key.serialize_pem()));
        let ((door, mut opened), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
        let server = Server::builder().tls_config(tls).unwrap();
        tasks.spawn(
            async move { server.serve_with_incoming(ControllerServer::new(Door(door)), listener).await.unwrap() },
        );

        let token_file = folder.join("token");
        std::fs::write(&token_file, "any").unwrap();
        let link = Link { node: "any".parse().unwrap(), token_file, agent, readiness: Default::default() };
        tasks.spawn(async move { match link.hold(api_server(spec)).await {} });
        let (calls, messages) = timeout(PATIENCE, opened.recv()).await.expect("the agent does not dial").unwrap();
        Self { calls, messages, _tasks: tasks }
    }

    pub async fn call(&mut self, request: Request) -> Outcome {
        self.calls.send(Call { id: 0, request: Some(request) }).unwrap();
        loop {
            let message = timeout(PATIENCE, self.messages.message()).await.expect("the agent does not answer");
            if let Some(Body::Reply(reply)) = message.unwrap().unwrap().body {
                return reply.outcome.unwrap();
            }
        }
    }
}
