//! Why a transfer fails.

use std::{io, net::IpAddr};

use holdfast_fs::FsError;
use holdfast_types::{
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
    #[error("the agent cannot {0}; if this lasts, check the limits of the node's holdfast-agent pod, and restart it")]
    System(&'static str),
    #[error(
        "the node receives a volume on each of the ports {}; this copy waits until one of those has ended",
        ports()
    )]
    NoFreePort,
    /// From a callback, from another thread, or from the other end of a transfer.
    #[error("{}", .0.message)]
    Relayed(Failure),

    #[error("the agent cannot listen on {0}, ports {ports}, to receive the volume: {1}; check that --pod-ip is the address of its pod", ports = ports())]
    CannotListen(IpAddr, io::Error),
    #[error("the volume cannot be sent to {}, which is not an IP address with a port from {ports}; check the receiving agent's --pod-ip", quoted(.0), ports = ports())]
    BadAddress(String),
    #[error("the connection between the two nodes' agents failed: {0}; if this lasts, let the holdfast-agent pods reach each other on TCP ports {ports}", ports = ports())]
    Link(#[from] io::Error),
    #[error(
        "the agent on the other node was silent for {LINK_TIMEOUT:?}; if this lasts, check the network between the nodes"
    )]
    Silent,
    #[error(
        "TLS between the two nodes' agents failed: {0}; if this lasts, check for a proxy or service mesh between the holdfast-agent pods"
    )]
    Tls(#[from] rustls::Error),
    #[error("the agent cannot make a TLS key for the copy: {0}; restart the node's holdfast-agent pod")]
    Key(#[from] rcgen::Error),
    #[error(
        "the copy was cancelled, or the controller has not asked about it for a minute; if it is still wanted, the controller starts it again"
    )]
    Stopped,
    #[error(
        "the last attempt to copy the volume has not stopped yet; if this lasts, check the node's kernel log for a disk that hangs"
    )]
    StillRunning,

    #[error(
        "the stream has {0}, which no agent should send; check that the holdfast-agent pods on both nodes are of the same release"
    )]
    Malformed(&'static str),
    #[error(
        "{0} differs from the source's, so the copy starts again; if this is repeated, check the memory and disks of both nodes"
    )]
    Mismatch(&'static str),
    #[error(
        "the source volume has grown much larger than it was when the copy began; if this lasts, stop what writes to it"
    )]
    TooMuch,
    #[error(
        "the copy has run out of room with files that the source has since removed, so it starts again; if this is repeated, give the claim or the disk more room"
    )]
    Crowded,
    #[error("{} has changed during the move, when nothing should write to the volume; stop the process on the node that writes to it", quoted(.0))]
    Changed(String),
    #[error("the volume was written to while it was copied, so the copy is not of one instant")]
    NotAtRest,
    #[error(
        "the copy would use up the disk's reserve, because the volume or others have grown since it began; free some space"
    )]
    OutOfRoom,
    #[error("{} lies more than {MAX_DEPTH} folders deep, which is too deep to copy; move it further up in the volume", quoted(.0))]
    TooDeep(String),
    #[error("{} has more extended attributes than Holdfast can copy; remove some of them", quoted(.0))]
    TooManyAttributes(String),
    #[error(
        "the new volume cannot hold the source; give its claim the same volumeMode and, for a block volume, at least the source's size"
    )]
    ModeOrSizeMismatch,
    #[error("{0}{remedy}", remedy = remedy(.0.errno()))]
    Uncopyable(FsError),
    #[error(
        "{0}; the disk may be damaged, so check that node's kernel log, and repair the file system or remove the file"
    )]
    Damaged(FsError),
    #[error("the copy does not fit the volume's size limit of {}, which can happen if files of the source share their blocks; the claim must grow, so give it a request of at least {mebibytes}Mi", size(*.limit))]
    Outgrown { limit: u64, mebibytes: u64 },
}

impl CopyError {
    /// How the controller should treat it.
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Fs(error) => error.kind(),
            Self::Relayed(failure) => failure.kind(),
            Self::NoFreePort => FailureKind::Busy,
            Self::BadAddress(_) => FailureKind::Invalid,
            Self::TooDeep(_)
            | Self::TooManyAttributes(_)
            | Self::ModeOrSizeMismatch
            | Self::Uncopyable(_)
            | Self::Outgrown { .. } => FailureKind::Conflict,
            Self::NotAtRest => FailureKind::InUse,
            Self::OutOfRoom => FailureKind::NoRoom,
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
            | Self::Crowded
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

fn ports() -> String {
    format!("{} to {}", PORTS.start(), PORTS.end())
}
