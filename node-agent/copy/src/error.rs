//! Why a transfer fails.

use std::{io, net::IpAddr};

use holdfast_fs::FsError;
use holdfast_proto::{
    rpc::{Failure, FailureKind},
    text::{quoted, size},
};
use nix::errno::Errno;

use crate::constants::{LINK_TIMEOUT, MAX_DEPTH, PORTS};

/// Why a copy cannot be made.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum CopyError {
    #[error(transparent)]
    Fs(#[from] FsError),
    #[error("the agent cannot {0}")]
    System(&'static str),
    #[error("the node {0} as many volumes at once as it may; wait, or raise the limit on transfers")]
    Busy(&'static str),
    /// From a callback, from another thread, or from the other end of a transfer.
    #[error("{}", .0.message)]
    Relayed(Failure),

    #[error("cannot listen on {0}, ports {ports:?}: {1}; check --pod-ip", ports = PORTS)]
    CannotListen(IpAddr, io::Error),
    #[error("{} is not an agent's IP address with a port in {PORTS:?}; check the other agent's --pod-ip", quoted(.0))]
    BadAddress(String),
    #[error("the link between the agents failed: {0}; if this lasts, let them reach each other on TCP ports {PORTS:?}")]
    Link(#[from] io::Error),
    #[error("the other agent was silent for {LINK_TIMEOUT:?}; if this lasts, check the network between the nodes")]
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
    ModeOrSizeMismatch,
    #[error("{0}{remedy}", remedy = remedy(.0.errno()))]
    Uncopyable(FsError),
    #[error("{0}; check that node's kernel log, and mend the disk or remove the file")]
    Damaged(FsError),
    #[error("the copy does not fit the volume's limit of {}, as when files of the source share their blocks; the claim must grow, so give it a request of at least {mebibytes}Mi", size(*.limit))]
    Outgrown { limit: u64, mebibytes: u64 },
}

impl CopyError {
    /// How the controller should treat it.
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Fs(error) => error.kind(),
            Self::Relayed(failure) => failure.kind(),
            Self::Busy(_) => FailureKind::Busy,
            Self::BadAddress(_) => FailureKind::Invalid,
            Self::TooDeep(_)
            | Self::TooManyAttributes(_)
            | Self::ModeOrSizeMismatch
            | Self::Uncopyable(_)
            | Self::Outgrown { .. } => FailureKind::Conflict,
            Self::Damaged(_) => FailureKind::DiskUnfit,
            Self::System(_)
            | Self::CannotListen(..)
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

impl From<CopyError> for Failure {
    fn from(error: CopyError) -> Self {
        Self { kind: error.kind().into(), message: error.to_string() }
    }
}

/// What to do about a file that cannot be copied. It follows the error.
fn remedy(errno: Errno) -> &'static str {
    match errno {
        Errno::EFBIG => "; shorten or remove the file, or choose a node whose file system takes larger ones",
        Errno::ENAMETOOLONG => "; shorten its name or its link's target, or choose a node with another file system",
        Errno::EMLINK => "; remove some of its links, or choose a node whose file system allows more",
        Errno::E2BIG | Errno::ERANGE => "; remove some, or choose a node whose file system takes more of them",
        Errno::EXDEV | Errno::ELOOP => "",
        _ => "; remove or change it, or choose a node with the same kind of file system as the source's",
    }
}
