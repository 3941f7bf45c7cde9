//! Waits for the one sender. Handshakes go on side by side, so a stranger who stalls holds up no one.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    time::Instant,
};

use holdfast_types::rpc::{Failure, FailureKind};
use rustix::event::{PollFd, PollFlags};
use rustls::{ServerConfig, ServerConnection};

use crate::{
    channel::{Channel, pause, unless_blocked},
    classify::classify,
    constants::{LINK_TIMEOUT, PORTS},
    error::CopyError,
    frame::Reply,
    lease::{LeaseGuard, TICK},
    link::Link,
    receiver::Receiver,
    tls::TlsIdentity,
};

const MAX_HANDSHAKES: usize = 64;

/// The socket on which one transfer is received.
pub struct Listener {
    socket: TcpListener,
    /// What the sender must dial.
    pub address: SocketAddr,
    config: Arc<ServerConfig>,
    callers: Vec<Caller>,
}

struct Caller {
    socket: TcpStream,
    tls: ServerConnection,
    since: Instant,
    has_spoken: bool,
}

impl Caller {
    /// Takes the handshake a step further, and says whether it is over.
    fn advance(&mut self) -> Result<bool, CopyError> {
        match unless_blocked(self.tls.read_tls(&mut self.socket))? {
            Some(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Some(_) => self.has_spoken = true,
            None if self.since.elapsed() > LINK_TIMEOUT => return Err(CopyError::Silent),
            None => {}
        }
        let processed = self.tls.process_new_packets();
        // Also the alert that tells a caller why it is refused.
        while self.tls.wants_write() && unless_blocked(self.tls.write_tls(&mut self.socket))?.is_some() {}
        Ok(processed.map(|_| !self.tls.is_handshaking())?)
    }
}

impl Listener {
    /// Listens on the first free port for the holder of the certificate `sender`.
    pub fn bind(ip: IpAddr, identity: &TlsIdentity, sender: &[u8]) -> Result<Self, CopyError> {
        let config = identity.server(sender)?;
        for address in PORTS.map(|port| SocketAddr::new(ip, port)) {
            match TcpListener::bind(address).and_then(|socket| socket.set_nonblocking(true).map(|()| socket)) {
                Ok(socket) => return Ok(Self { socket, address, config, callers: Vec::new() }),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(CopyError::CannotListen(ip, error)),
            }
        }
        Err(CopyError::NoFreePort)
    }

    /// Serves one attempt after another, until the copy is whole, cannot be made, or is stopped.
    pub fn serve(
        mut self,
        watch: &LeaseGuard,
        open: impl Fn() -> Result<Receiver, CopyError>,
    ) -> Result<(), CopyError> {
        loop {
            let Caller { socket, tls, .. } = self.accept(watch)?;
            let mut channel = Channel::new(socket, tls.into(), watch)?;
            match open().and_then(|receiver| receive(&mut channel, receiver, watch)) {
                Ok(false) => {
                    watch.mark_idle();
                    let _then_the_next_round_compares_all = channel.reply(Reply::Done);
                    channel.close();
                }
                Ok(true) => {
                    drop(self);
                    let _the_controller_asks_this_end_too = channel.reply(Reply::Done);
                    channel.close();
                    return Ok(());
                }
                Err(error) => {
                    tracing::warn!("an attempt to receive a volume from another node has failed: {error}");
                    watch.mark_idle();
                    let failure = refuse(channel, error);
                    if failure.kind() != FailureKind::Transient {
                        return Err(CopyError::Relayed(failure));
                    }
                }
            }
        }
    }

    /// Waits for the sender, and listens no more.
    pub fn into_link(mut self, watch: &LeaseGuard) -> Result<Link<'_>, CopyError> {
        let Caller { socket, tls, .. } = self.accept(watch)?;
        Channel::new(socket, tls.into(), watch).map(Link)
    }

    fn accept(&mut self, watch: &LeaseGuard) -> Result<Caller, CopyError> {
        loop {
            watch.check()?;
            match unless_blocked(self.socket.accept()) {
                Ok(Some((socket, _))) => self.greet(socket)?,
                Ok(None) => {}
                // Out of descriptors, or the caller has gone.
                Err(_) => std::thread::sleep(TICK),
            }
            for at in (0..self.callers.len()).rev() {
                match self.callers[at].advance() {
                    Ok(true) => return Ok(self.callers.remove(at)),
                    Ok(false) => {}
                    Err(_) => drop(self.callers.remove(at)),
                }
            }
            let callers = self.callers.iter().map(|caller| PollFd::new(&caller.socket, PollFlags::IN));
            pause(&mut callers.chain([PollFd::new(&self.socket, PollFlags::IN)]).collect::<Vec<_>>());
        }
    }

    fn greet(&mut self, socket: TcpStream) -> Result<(), CopyError> {
        if self.callers.len() == MAX_HANDSHAKES {
            // The sender speaks at once, and is done within a round trip.
            let oldest = &self.callers[..MAX_HANDSHAKES / 2];
            self.callers.remove(oldest.iter().position(|caller| !caller.has_spoken).unwrap_or(0));
        }
        if socket.set_nonblocking(true).is_ok() {
            let tls = ServerConnection::new(Arc::clone(&self.config))?;
            self.callers.push(Caller { socket, tls, since: Instant::now(), has_spoken: false });
        }
        Ok(())
    }
}

/// Tells the sender why its attempt ends, if it can still hear that.
pub fn refuse(mut channel: Channel<'_>, error: CopyError) -> Failure {
    let is_cut = matches!(error, CopyError::Link(_) | CopyError::Silent | CopyError::Stopped);
    let failure = Failure::from(classify(error));
    if !is_cut && channel.reply(Reply::Refusal(failure.clone())).is_ok() {
        channel.close();
    }
    failure
}

/// Says whether the copy is whole, which it is not after a round before the last.
pub fn receive(channel: &mut Channel<'_>, mut receiver: Receiver, watch: &LeaseGuard) -> Result<bool, CopyError> {
    loop {
        watch.advance()?;
        match receiver.take(channel.receive()?)? {
            Some(Reply::Done) => return Ok(receiver.ends_whole()),
            Some(reply) => channel.reply(reply)?,
            None => {}
        }
    }
}
