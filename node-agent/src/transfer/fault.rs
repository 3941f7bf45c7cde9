//! Why a transfer fails.

use std::{io, net::IpAddr};

use holdfast_proto::{
    rpc::FailureKind,
    text::{quoted, size},
};

use super::{MAX_DEPTH, PATIENCE, PORTS, verdict::remedy};
use crate::{error::Error, fs::FsError};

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
    #[error("{0}{remedy}", remedy = remedy(.0.errno()))]
    Uncopyable(FsError),
    #[error("{0}; check that node's kernel log, and mend the disk or remove the file")]
    Damaged(FsError),
    #[error("the copy does not fit the volume's limit of {}, as when files of the source share their blocks; the claim must grow, so give it a request of at least {mebibytes}Mi", size(*.limit))]
    Outgrown { limit: u64, mebibytes: u64 },
    #[error(
        "{0}. A move must write to the disk that it leaves, and a clone need not: to get the data off as it is, create a claim with this one as its dataSource, and use that on another node"
    )]
    CannotSeal(FsError),
}

impl Fault {
    /// Names the way out, where a seal cannot be made or lifted because its disk takes no writes.
    pub fn of_seal(error: Error) -> Error {
        match error {
            Error::Fs(error) if error.is_unwritable() => Self::CannotSeal(error).into(),
            other => other,
        }
    }

    pub fn kind(&self) -> FailureKind {
        match self {
            Self::BadAddress(_) | Self::NoPodIp => FailureKind::Invalid,
            Self::TooDeep(_)
            | Self::TooManyAttributes(_)
            | Self::Unlike
            | Self::Uncopyable(_)
            | Self::Outgrown { .. } => FailureKind::Conflict,
            Self::Damaged(_) | Self::CannotSeal(_) => FailureKind::DiskUnfit,
            Self::CannotListen(..)
            | Self::Link(_)
            | Self::Silent
            | Self::Tls(_)
            | Self::Key(_)
            | Self::Stopped
            | Self::StillRunning
            | Self::Malformed(_)
            | Self::Mismatch(_)
            | Self::TooMuch
            | Self::Changed(_) => FailureKind::Transient,
        }
    }
}
