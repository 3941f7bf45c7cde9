//! Accepts the connections for which `preauth` has room, and closes the others before any handshake.

use std::{convert::Infallible, io, net::SocketAddr, time::Duration};

use futures::Stream;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{Instant, sleep},
};

use super::{connection::Connection, preauth::Preauth};

/// All agents dial a new leader at once. The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: u32 = 8192;
/// While descriptors are short, each attempt fails at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    // Each agent takes a descriptor, and some container runtimes start a process with 1,024.
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(limit = limit.current, "cannot raise the limit of open files, which bounds the agents: {error}");
    }
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Each has `patience` to attach as an agent.
pub fn connections(listener: TcpListener, patience: Duration) -> impl Stream<Item = Result<Connection, Infallible>> {
    let acceptor = Acceptor { listener, patience, preauth: Preauth::default(), next_warning: Instant::now() };
    futures::stream::unfold(acceptor, async |mut acceptor| Some((Ok(acceptor.next().await), acceptor)))
}

struct Acceptor {
    listener: TcpListener,
    patience: Duration,
    preauth: Preauth,
    next_warning: Instant,
}

impl Acceptor {
    async fn next(&mut self) -> Connection {
        loop {
            match self.listener.accept().await {
                Ok((socket, peer)) => match self.preauth.enter(peer.ip()) {
                    Ok(visitor) => {
                        let _only_slower_without = socket.set_nodelay(true);
                        return Connection::new(socket, visitor, self.patience);
                    }
                    Err(full) => self.warn(&format!(
                        "refused a connection from {}: {full}; agents dial again, and a NetworkPolicy keeps others out",
                        peer.ip()
                    )),
                },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.warn(&format!("cannot accept a connection: {error}; each agent needs one open file"));
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    fn warn(&mut self, message: &str) {
        if Instant::now() >= self.next_warning {
            self.next_warning = Instant::now() + WARN_EVERY;
            tracing::warn!("{message}");
        }
    }
}
