//! Carries frames over TLS.
//!
//! An end that waits gives up once the other has been silent for too long. An end that is busy with its disk is not
//! silent, for a second thread sends pings.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use holdfast_types::{
    rpc::{Failure, FailureKind},
    util::lock,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{ClientConnection, Connection};

use crate::{
    codec,
    constants::{LINK_TIMEOUT, PORTS},
    error::CopyError,
    frame::{CHUNK_BYTES, Frame, Reply},
    lease::{LeaseGuard, TICK},
    sink::{Sink, Work},
};

const PING_EVERY: Duration = Duration::from_secs(2);
/// A connection attempt cannot be stopped, so it is shorter than an abort's wait.
const DIAL_PATIENCE: Duration = Duration::from_secs(5);
const LINGER: Duration = Duration::from_secs(2);

/// Waits a moment for any of `sockets`.
pub fn pause(sockets: &mut [PollFd<'_>]) {
    let _the_next_call_on_it_tells = poll(sockets, Timespec::try_from(TICK).ok().as_ref());
}

/// Gives nothing where the socket is not ready.
pub fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

/// A connection on which nothing blocks.
struct Wire {
    tls: Connection,
    /// Buffered, since TLS asks for a few kilobytes at a time.
    socket: BufReader<TcpStream>,
}

impl Wire {
    /// Says whether anything went out.
    fn push(&mut self) -> Result<bool, CopyError> {
        Ok(self.tls.wants_write() && unless_blocked(self.tls.write_tls(self.socket.get_mut()))?.is_some())
    }

    /// Says whether anything came in.
    fn pull(&mut self, inbox: &mut Vec<u8>) -> Result<bool, CopyError> {
        let before = inbox.len();
        loop {
            let mut reader = self.tls.reader();
            match unless_blocked(reader.fill_buf()) {
                Ok(Some([])) | Err(_) if inbox.len() > before => return Ok(true),
                Ok(Some([])) | Err(_) => {
                    return Err(io::Error::other("the other agent has closed the connection").into());
                }
                Ok(Some(bytes)) => {
                    let length = bytes.len();
                    inbox.extend_from_slice(bytes);
                    reader.consume(length);
                }
                Ok(None) if inbox.len() > before => return Ok(true),
                Ok(None) => match unless_blocked(self.tls.read_tls(&mut self.socket))? {
                    Some(_) => _ = self.tls.process_new_packets()?,
                    None => return Ok(false),
                },
            }
        }
    }

    fn wait(&self, since: Instant, watch: &LeaseGuard) -> Result<(), CopyError> {
        watch.check()?;
        if since.elapsed() > LINK_TIMEOUT {
            return Err(CopyError::Silent);
        }
        let out = if self.tls.wants_write() { PollFlags::OUT } else { PollFlags::empty() };
        pause(&mut [PollFd::new(self.socket.get_ref(), PollFlags::IN | out)]);
        Ok(())
    }
}

pub struct Channel<'a> {
    /// Whoever holds it writes only whole frames.
    wire: Arc<Mutex<Wire>>,
    watch: &'a LeaseGuard,
    inbox: Vec<u8>,
    /// How much of the inbox has been read.
    taken: usize,
    outbox: Vec<u8>,
    /// The pings end with this.
    _pinging: mpsc::Sender<()>,
}

impl<'a> Channel<'a> {
    pub fn dial(address: SocketAddr, tls: ClientConnection, watch: &'a LeaseGuard) -> Result<Self, CopyError> {
        Self::new(TcpStream::connect_timeout(&address, DIAL_PATIENCE).map_err(CopyError::Link)?, tls.into(), watch)
    }

    pub fn new(socket: TcpStream, mut tls: Connection, watch: &'a LeaseGuard) -> Result<Self, CopyError> {
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).map_err(CopyError::Link)?;
        // Each flush waits until all is out, and that is the bound.
        tls.set_buffer_limit(None);
        let wire = Arc::new(Mutex::new(Wire { tls, socket: BufReader::with_capacity(CHUNK_BYTES, socket) }));
        let ((pinging, ended), shared) = (mpsc::channel(), Arc::downgrade(&wire));
        let pings = move || {
            let mut ping = Vec::new();
            codec::encode(&Frame::Ping, &mut ping);
            while ended.recv_timeout(PING_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                if let Some(Ok(mut wire)) = shared.upgrade().as_deref().map(Mutex::try_lock) {
                    let ping = if wire.tls.wants_write() { &[] } else { ping.as_slice() };
                    let _the_main_thread_notices = (wire.tls.writer().write_all(ping), wire.push());
                }
            }
        };
        std::thread::Builder::new().spawn(pings).or(Err(CopyError::System("start a thread")))?;
        Ok(Self { wire, watch, inbox: Vec::new(), taken: 0, outbox: Vec::new(), _pinging: pinging })
    }

    /// Reads on until a frame that is no ping is there, and gives its length. With `waits`, it is always there.
    fn peek(&mut self, wire: &mut Wire, heard: &mut Instant, waits: bool) -> Result<Option<usize>, CopyError> {
        loop {
            match codec::measure(&self.inbox[self.taken..])? {
                Some(length) if codec::is_ping(&self.inbox[self.taken..][..length]) => {
                    self.taken += length;
                    self.watch.check()?;
                }
                Some(length) => return Ok(Some(length)),
                None => {
                    self.inbox.drain(..std::mem::take(&mut self.taken));
                    if wire.pull(&mut self.inbox)? {
                        *heard = Instant::now();
                    } else if !waits {
                        return Ok(None);
                    } else if !wire.push()? {
                        wire.wait(*heard, self.watch)?;
                    }
                }
            }
        }
    }

    fn take(&mut self, length: usize) -> Result<Frame<'_>, CopyError> {
        self.taken += length;
        codec::decode(&self.inbox[self.taken - length..self.taken])
    }

    pub fn receive(&mut self) -> Result<Frame<'_>, CopyError> {
        let wire = Arc::clone(&self.wire);
        let length = self.peek(&mut lock(&wire), &mut Instant::now(), true)?;
        self.take(length.unwrap_or_default())
    }

    /// Sends the outbox. If `listens`, it stops once the other end has something to say, and says so.
    fn flush(&mut self, listens: bool) -> Result<bool, CopyError> {
        let wire = Arc::clone(&self.wire);
        let (mut wire, mut heard) = (lock(&wire), Instant::now());
        wire.tls.writer().write_all(&self.outbox)?;
        self.outbox.clear();
        while wire.tls.wants_write() {
            if listens && self.peek(&mut wire, &mut heard, false)?.is_some() {
                return Ok(true);
            }
            if wire.push()? {
                heard = Instant::now();
            } else {
                wire.wait(heard, self.watch)?;
            }
        }
        Ok(false)
    }

    pub fn reply(&mut self, reply: Reply) -> Result<(), CopyError> {
        codec::encode(&Frame::Reply(reply), &mut self.outbox);
        self.flush(false).map(drop)
    }

    /// Lets the last reply arrive: closing a socket with unread data would reset the connection.
    pub fn close(self) {
        let (mut wire, began, mut unread) = (lock(&self.wire), Instant::now(), vec![0; CHUNK_BYTES]);
        let _it_may_be_closed = wire.socket.get_ref().shutdown(Shutdown::Write);
        while began.elapsed() < LINGER {
            match unless_blocked(wire.socket.read(&mut unread)) {
                Ok(Some(0)) | Err(_) => break,
                Ok(Some(_)) => {}
                Ok(None) => pause(&mut [PollFd::new(wire.socket.get_ref(), PollFlags::IN)]),
            }
        }
    }

    fn answer(&mut self) -> Result<Reply, CopyError> {
        match self.receive()? {
            Frame::Reply(Reply::Refusal(failure)) => {
                // The other node has no say about the state of this one.
                let kind = match failure.kind() {
                    kind @ (FailureKind::Conflict | FailureKind::DiskUnfit | FailureKind::NoRoom) => kind,
                    _ => FailureKind::Transient,
                };
                let message = format!("on the receiving node, {}", failure.message);
                Err(CopyError::Relayed(Failure { kind: kind.into(), message }))
            }
            Frame::Reply(reply) => Ok(reply),
            _ => Err(CopyError::Malformed("a frame out of turn")),
        }
    }
}

impl Sink for Channel<'_> {
    fn put(&mut self, frame: Frame<'_>) -> Result<(), CopyError> {
        codec::encode(&frame, &mut self.outbox);
        if self.outbox.len() >= CHUNK_BYTES / 2 && self.flush(true)? {
            return self.answer().and(Err(CopyError::Malformed("an answer out of turn")));
        }
        Ok(())
    }

    fn ask(&mut self, frame: Frame<'_>) -> Result<Reply, CopyError> {
        self.ask_during(frame, &mut || Ok(()))
    }

    fn ask_during(&mut self, frame: Frame<'_>, work: Work<'_>) -> Result<Reply, CopyError> {
        codec::encode(&frame, &mut self.outbox);
        self.flush(true)?;
        work()?;
        self.answer()
    }
}

/// Accepts only an address on which an agent could be listening.
pub fn parse_address(text: &str) -> Result<SocketAddr, CopyError> {
    let is_an_agents = |address: &SocketAddr| {
        let ip = address.ip().to_canonical();
        PORTS.contains(&address.port()) && !ip.is_unspecified() && !ip.is_multicast()
    };
    text.parse().ok().filter(is_an_agents).ok_or_else(|| CopyError::BadAddress(text.to_owned()))
}
