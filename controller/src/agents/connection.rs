//! A connection that ends when it has carried no agent's stream for too long.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::Connected;

use super::preauth::Unauthenticated;

pub struct Connection {
    socket: TcpStream,
    visitor: Arc<Unauthenticated>,
    patience: Duration,
    next_check: Pin<Box<Sleep>>,
}

impl Connection {
    pub fn new(socket: TcpStream, visitor: Arc<Unauthenticated>, patience: Duration) -> Self {
        Self { socket, visitor, patience, next_check: Box::pin(sleep(patience)) }
    }

    /// Also has the task woken for the next check, so that a silent peer is cut too.
    fn socket(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        while self.next_check.as_mut().poll(context).is_ready() {
            if !self.visitor.is_admitted() {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the connection carries no agent's stream"));
            }
            self.next_check.as_mut().reset(Instant::now() + self.patience);
        }
        Ok(Pin::new(&mut self.socket))
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Unauthenticated>;

    fn connect_info(&self) -> Arc<Unauthenticated> {
        Arc::clone(&self.visitor)
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().socket(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().socket(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().socket(context)?.poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
