//! The listener and the server, on loopback ports of their own.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use holdfast_k8s::Agents;
use holdfast_proto::{
    LEVEL, Leader, TOKEN_AUDIENCE,
    rpc::{self, agent_message::Body, call::Request, controller_client::ControllerClient, reply::Outcome},
};
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpSocket, TcpStream},
    sync::mpsc,
    time::timeout,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, server::Connected};

use super::{Reviewer, Server, Sessions, listener};

const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

/// An API server by which every token is that of the agent on node `a`.
async fn trusting_reviewer() -> Reviewer {
    let listener = TcpListener::bind(SocketAddr::from(ANY_PORT)).await.unwrap();
    let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let user = json!({
        "username": "system:serviceaccount:default:holdfast-agent",
        "extra": {"authentication.kubernetes.io/node-name": ["a"]},
    });
    let review = json!({"spec": {}, "status": {"authenticated": true, "audiences": [TOKEN_AUDIENCE], "user": user}});
    let api = axum::Router::new().fallback(move |_request: String| std::future::ready(review.to_string()));
    tokio::spawn(axum::serve(listener, api).into_future());
    Reviewer::new(&config.try_into().unwrap())
}

#[tokio::test]
async fn an_agent_attaches_during_a_flood_and_reports_ten_thousand_volumes() {
    let (server, sessions) = (Server::bind(ANY_PORT.into()).unwrap(), Arc::new(Sessions::new(Arc::default())));
    let spec = server.spec.clone();
    tokio::spawn(server.serve(trusting_reviewer().await, Arc::clone(&sessions)));

    let mut flood = Vec::new();
    for _ in 0..257 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
        flood.push(socket.connect(spec.address.parse().unwrap()).await.unwrap());
    }
    assert_eq!(flood[256].read(&mut [0]).await.unwrap(), 0);
    assert!(flood[0].try_read(&mut [0]).is_err(), "the first is still open");

    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&spec.certificate)).domain_name(Leader::NAME);
    let endpoint = Endpoint::from_shared(format!("https://{}", spec.address)).unwrap().tls_config(tls).unwrap();
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let send = |body| outbox.send(rpc::AgentMessage { body: Some(body) }).unwrap();
    send(Body::Hello(rpc::Hello { node: "a".into(), version: String::new(), level: LEVEL }));
    let mut request = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
    request.metadata_mut().insert("authorization", "Bearer any".parse().unwrap());
    let mut client = ControllerClient::new(endpoint.connect().await.unwrap());
    let mut calls = client.attach(request).await.unwrap().into_inner();

    let names = vec!["v".repeat(240); 10_000];
    let report = Outcome::DiskReport(rpc::DiskReport { volumes: names.clone(), missing: names, ..Default::default() });
    let answer = async {
        let call = calls.message().await.unwrap().unwrap();
        send(Body::Reply(rpc::Reply::within_limit(call.id, report.clone())));
    };
    let node = "a".parse().unwrap();
    let (outcome, ()) = tokio::join!(sessions.call(&node, Request::Inspect(rpc::Inspect::default())), answer);
    assert!(outcome.is_ok_and(|outcome| outcome == report));
}

#[tokio::test]
async fn a_connection_stays_open_only_while_it_is_admitted() {
    let (listener, patience) = (listener::bind(ANY_PORT.into()).unwrap(), Duration::from_secs(30));
    let address = listener.local_addr().unwrap();
    let _peers = (TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap());
    let mut connections = pin!(listener::connections(listener, patience).map(Result::unwrap));
    let (mut stranger, mut agent) = (connections.next().await.unwrap(), connections.next().await.unwrap());
    let admission = agent.connect_info().admit();
    tokio::time::pause();
    assert!(timeout(2 * patience, stranger.read_u8()).await.unwrap().is_err());
    assert!(timeout(100 * patience, agent.read_u8()).await.is_err());
    drop(admission);
    assert!(timeout(2 * patience, agent.read_u8()).await.unwrap().is_err());
}
