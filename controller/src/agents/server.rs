//! The TLS listener of one term.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use holdfast_proto::{
    Leader, LeaderSpec, MAX_MESSAGE_BYTES,
    text::{printable, quoted},
    wire::{
        self,
        agent_message::Body,
        controller_server::{Controller, ControllerServer},
    },
};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Identity, ServerTlsConfig, server::TcpIncoming},
};

use super::{Reviewer, Sessions};

/// For the TLS handshake, and again for the token's review and the Hello.
const GREETING_DEADLINE: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// An agent needs one, and a second while the first ends.
const MAX_STREAMS_PER_CONNECTION: u32 = 2;

/// Why agents cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// No key pair or certificate could be made.
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
    /// The address is in use, or is not this pod's.
    #[error("cannot listen for agents on {0}; check --pod-ip and --agent-port")]
    Listen(SocketAddr, #[source] std::io::Error),
    /// The server failed.
    #[error("cannot serve agents")]
    Transport(#[from] tonic::transport::Error),
}

pub struct Server {
    /// What agents need to reach and to trust this server.
    pub spec: LeaderSpec,
    identity: Identity,
    incoming: TcpIncoming,
}

impl Server {
    /// Listens, with a new key pair that is never stored.
    pub fn bind(address: SocketAddr) -> Result<Self, ServeError> {
        let keys = rcgen::generate_simple_self_signed([Leader::NAME.to_owned()])?;
        let incoming = TcpIncoming::bind(address).map_err(|error| ServeError::Listen(address, error))?;
        Ok(Self {
            spec: LeaderSpec { address: address.to_string(), certificate: keys.cert.pem() },
            identity: Identity::from_pem(keys.cert.pem(), keys.signing_key.serialize_pem()),
            incoming: incoming.with_nodelay(Some(true)),
        })
    }

    /// Dropping the future ends every stream.
    pub async fn serve(self, reviewer: Reviewer, sessions: Arc<Sessions>) -> Result<(), ServeError> {
        struct CloseOnDrop(Arc<Sessions>);
        impl Drop for CloseOnDrop {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let _close = CloseOnDrop(Arc::clone(&sessions));
        let service = ControllerServer::new(Door { reviewer, sessions }).max_decoding_message_size(MAX_MESSAGE_BYTES);
        tonic::transport::Server::builder()
            .tls_config(ServerTlsConfig::new().identity(self.identity).timeout(GREETING_DEADLINE))?
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE))
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .serve_with_incoming(service, self.incoming)
            .await?;
        Ok(())
    }
}

struct Door {
    reviewer: Reviewer,
    sessions: Arc<Sessions>,
}

#[tonic::async_trait]
impl Controller for Door {
    type AttachStream = ReceiverStream<Result<wire::Call, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<wire::AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let peer = request.remote_addr().map(tracing::field::display);
        let outcome = timeout(GREETING_DEADLINE, self.admit(request)).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Status::deadline_exceeded("no Hello, or no review of the token, in time")));
        outcome.map(Response::new).inspect_err(|status| tracing::warn!(peer, "refused a stream: {}", status.message()))
    }
}

impl Door {
    async fn admit(
        &self,
        request: Request<Streaming<wire::AgentMessage>>,
    ) -> Result<<Self as Controller>::AttachStream, Status> {
        let peer = request.remote_addr().map(|address| address.ip());
        let (metadata, _, mut messages) = request.into_parts();
        let node = self.reviewer.node_of(peer, &metadata).await?;
        let Some(wire::AgentMessage { body: Some(Body::Hello(hello)) }) = messages.message().await? else {
            return Err(Status::invalid_argument("the first message must be a Hello"));
        };
        if hello.node != node.as_str() {
            return Err(Status::permission_denied(format!(
                "the token is for node {node}, not {}",
                quoted(&hello.node)
            )));
        }
        tracing::info!(%node, version = printable(&hello.version, 40), "an agent attached");
        self.sessions.attach(node, hello.level, messages).map(ReceiverStream::new)
    }
}
