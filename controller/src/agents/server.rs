//! The TLS listener of one term.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use holdfast_proto::{
    Leader, LeaderSpec, MAX_MESSAGE_BYTES,
    rpc::{
        self,
        agent_message::Body,
        controller_server::{Controller, ControllerServer},
    },
    text::{printable, quoted},
};
use tokio::{net::TcpListener, time::timeout};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    Request, Response, Status, Streaming,
    codegen::BoxStream,
    transport::{Identity, ServerTlsConfig, server::TlsConnectInfo},
};

use super::{Reviewer, Sessions, listener, preauth::Unauthenticated};

/// For the TLS handshake, and again for the token's review and the Hello.
const GREETING_DEADLINE: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// An agent needs one, and a second while the first ends.
const MAX_STREAMS_PER_CONNECTION: u32 = 2;
/// What a caller can have the controller hold unread, as it does while the token is reviewed.
const MAX_UNREAD_BYTES: u32 = 128 << 10;
/// A token has about 1 KiB.
const MAX_HEADER_BYTES: u32 = 16 << 10;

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
    listener: TcpListener,
}

impl Server {
    /// Listens, with a new key pair that is never stored.
    pub fn bind(address: SocketAddr) -> Result<Self, ServeError> {
        let keys = rcgen::generate_simple_self_signed([Leader::NAME.to_owned()])?;
        let bound = listener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|error| ServeError::Listen(address, error))?;
        Ok(Self {
            spec: LeaderSpec { address: address.to_string(), certificate: keys.cert.pem() },
            identity: Identity::from_pem(keys.cert.pem(), keys.signing_key.serialize_pem()),
            listener,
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
            .initial_connection_window_size(MAX_UNREAD_BYTES)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .serve_with_incoming(service, listener::connections(self.listener, 2 * GREETING_DEADLINE))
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
    type AttachStream = BoxStream<rpc::Call>;

    async fn attach(
        &self,
        request: Request<Streaming<rpc::AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let visitor =
            request.extensions().get::<TlsConnectInfo<Arc<Unauthenticated>>>().map(|it| Arc::clone(it.get_ref()));
        let visitor = visitor.ok_or_else(|| Status::internal("the connection has no TLS"))?;
        let peer = tracing::field::display(visitor.address);
        let outcome = timeout(GREETING_DEADLINE, self.admit(&visitor, request)).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Status::deadline_exceeded("no Hello, or no review of the token, in time")));
        outcome.map(Response::new).inspect_err(|status| tracing::warn!(peer, "refused a stream: {}", status.message()))
    }
}

impl Door {
    async fn admit(
        &self,
        visitor: &Arc<Unauthenticated>,
        request: Request<Streaming<rpc::AgentMessage>>,
    ) -> Result<<Self as Controller>::AttachStream, Status> {
        let (metadata, _, mut messages) = request.into_parts();
        let node = self.reviewer.node_of(visitor.address, &metadata).await?;
        let Some(rpc::AgentMessage { body: Some(Body::Hello(hello)) }) = messages.message().await? else {
            return Err(Status::invalid_argument("the first message must be a Hello"));
        };
        if hello.node != node.as_str() {
            return Err(Status::permission_denied(format!(
                "the token is for node {node}, not {}",
                quoted(&hello.node)
            )));
        }
        tracing::info!(%node, version = printable(&hello.version, 40), "an agent attached");
        let calls = self.sessions.attach(node, hello.level, visitor.admit(), messages)?;
        Ok(Box::pin(ReceiverStream::new(calls).map(|call| Ok(*call))))
    }
}
