//! One connection over which several volumes each have a round, one after the other.

use std::net::SocketAddr;

use crate::{
    channel::Channel,
    error::CopyError,
    frame::Reply,
    lease::LeaseGuard,
    listener::{receive, refuse},
    receiver::Receiver,
    tls::TlsIdentity,
};

/// Either end. After an error it is of no more use, so the two ends never disagree about whose turn it is.
pub struct Link<'a>(pub(crate) Channel<'a>);

impl<'a> Link<'a> {
    /// Connects to the listener at `address`, which must hold `certificate`.
    pub fn dial(
        address: SocketAddr,
        identity: &TlsIdentity,
        certificate: &[u8],
        watch: &'a LeaseGuard,
    ) -> Result<Self, CopyError> {
        Channel::dial(address, identity.client(certificate)?, watch).map(Self)
    }

    /// Takes one round into the copy that `open` gives, and runs `record` before the sender hears that it is done.
    pub fn receive_round(
        mut self,
        watch: &LeaseGuard,
        open: impl FnOnce() -> Result<Receiver, CopyError>,
        record: impl FnOnce() -> Result<(), CopyError>,
    ) -> Result<Self, CopyError> {
        match open().and_then(|receiver| receive(&mut self.0, receiver, watch)).and_then(|_| record()) {
            Ok(()) => self.0.reply(Reply::Done).map(|()| self),
            Err(error) => Err(CopyError::Relayed(refuse(self.0, error))),
        }
    }

    /// Lets the last reply arrive.
    pub fn close(self) {
        self.0.close();
    }
}
