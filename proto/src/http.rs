//! The plain HTTP port, which any pod may reach.

use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, task::AbortHandle};

/// One more closes the oldest. To refuse it would let idle clients fail the kubelet's probes.
const MAX_CONNECTIONS: usize = 64;
/// For one request and its answer: twice as long as Prometheus waits by default.
const LIFETIME: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 32 << 10;

/// Listens on IPv6 and IPv4, or on IPv4 alone where the kernel has no IPv6.
pub async fn listen(port: u16) -> io::Result<TcpListener> {
    let addresses = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()].map(|ip| (ip, port).into());
    TcpListener::bind(&addresses[..]).await
}

/// Answers one request on each connection, for ever.
pub async fn serve(mut listener: TcpListener, routes: Router) -> std::convert::Infallible {
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        // This `accept` waits out errors, such as a lack of descriptors.
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        open.retain(|task| !task.is_finished());
        if let Some(oldest) = (open.len() == MAX_CONNECTIONS).then(|| open.pop_front()).flatten() {
            oldest.abort();
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        open.push_back(tokio::spawn(tokio::time::timeout(LIFETIME, connection)).abort_handle());
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    #[tokio::test]
    async fn idle_clients_are_closed_and_keep_no_probe_out() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new().route("/", axum::routing::get(async || "fine"))));
        let mut idle = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }

        let (mut probe, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        probe.write_all(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n").await.unwrap();
        probe.read_to_string(&mut answer).await.unwrap();
        assert!(answer.ends_with("fine"), "{answer}");
        assert_eq!(tokio::time::timeout(LIFETIME / 2, idle[0].read(&mut [0])).await.unwrap().unwrap(), 0);

        tokio::time::pause();
        assert_eq!(idle[1].read(&mut [0]).await.unwrap(), 0);
    }
}
