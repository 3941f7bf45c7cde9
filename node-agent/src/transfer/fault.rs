//! Why a transfer fails, where it is no fault of the disk.

use std::{io, net::IpAddr};

use holdfast_proto::{text::quoted, wire::FailureKind};

use super::{MAX_DEPTH, PATIENCE, PORTS};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the agent does not know its own address, so it receives nothing; set --pod-ip or HOLDFAST_POD_IP")]
    NoPodIp,
    #[error("cannot listen on {0}, ports {ports:?}: {1}; check --pod-ip", ports = PORTS)]
    CannotListen(IpAddr, io::Error),
    #[error("{} is not an agent's IP address with a port in {PORTS:?}; check the other agent's --pod-ip", quoted(.0))]
    BadAddress(String),
    #[error("the link between the agents failed: {0}; if this lasts, let them reach each other on TCP ports {PORTS:?}")]
    Link(#[from] io::Error),
    #[error("the other agent was silent for {PATIENCE:?}; if this lasts, check the network between the nodes")]
    Silent,
    #[error("TLS between the agents failed: {0}; if this lasts, check for a proxy between them")]
    Tls(#[from] rustls::Error),
    #[error("cannot make a key for the transfer: {0}; restart the agent")]
    Key(#[from] rcgen::Error),
    #[error("the transfer was stopped, or the controller has not asked for it for a minute; it must be begun again")]
    Stopped,
    #[error("the transfer's last attempt has not ended yet; if this lasts, check the node's kernel log")]
    StillRunning,

    #[error("the stream has {0}; check that both agents are of one release")]
    Malformed(&'static str),
    #[error("{0} differs from the source's; if this happens again, check both nodes' memory and disks")]
    Mismatch(&'static str),
    #[error("the source holds much more than was announced; if this lasts, stop what writes to it")]
    TooMuch,
    #[error("{} has changed while it was sealed; stop what writes to it on the node", quoted(.0))]
    Changed(String),
    #[error("{} lies more than {MAX_DEPTH} folders deep; move it further up", quoted(.0))]
    TooDeep(String),
    #[error("{} has more extended attributes than can be copied; remove some", quoted(.0))]
    TooManyAttributes(String),
    #[error("the copy cannot hold the source; give it the same volumeMode, and for a block volume at least its size")]
    Unlike,
}

impl Fault {
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::BadAddress(_) => FailureKind::Invalid,
            Self::TooDeep(_) | Self::TooManyAttributes(_) | Self::Unlike => FailureKind::Conflict,
            _ => FailureKind::Transient,
        }
    }
}
