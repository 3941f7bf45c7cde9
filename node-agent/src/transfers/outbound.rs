//! The sending end of a transfer.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

use holdfast_copy::{CopyError, Job, Lease, LeaseGuard, Source, Throttle, TlsIdentity};
use holdfast_fs::VolumeData;
use holdfast_proto::rpc::Totals;

use super::{inbound::Inbound, location::VolumeLocation, slots::Slot};

pub struct Outbound {
    pub location: VolumeLocation,
    pub is_sealed: bool,
    pub identity: TlsIdentity,
    pub measuring: Mutex<Option<Job<Totals>>>,
    pub attempt: Mutex<Option<Attempt>>,
    pub progress: AtomicU64,
    /// How many volumes the node may send at once.
    pub most: AtomicU32,
}

#[derive(Clone)]
pub struct Attempt {
    /// The receiver's certificate, which is new whenever its listener is.
    pub receiver: Vec<u8>,
    pub lease: Arc<Lease>,
    pub job: Job<()>,
}

pub enum Destination {
    Remote(SocketAddr, Vec<u8>),
    Local(Arc<Slot<Inbound>>),
}

impl Outbound {
    pub fn open(&self) -> Result<VolumeData, CopyError> {
        let VolumeLocation { volume, ticket, .. } = &self.location;
        self.location.on_disk(|disk| disk.open_source(volume, self.is_sealed.then_some(ticket)))
    }

    pub fn copy(&self, destination: Destination, throttle: &Throttle, watch: &LeaseGuard) -> Result<(), CopyError> {
        let (Self { location, is_sealed, progress, .. }, content) = (self, &self.open()?);
        // A pod that had resolved the path before the seal may have got its mount since.
        let confirm = || match is_sealed {
            true => location.on_disk(|disk| disk.check_unused(&location.volume, &location.ticket)),
            // One that was sealed on a read-only disk may be released once that is mended.
            false => location.on_disk(|disk| disk.check_source(&location.volume, None).map(drop)),
        };
        let source = Source { content, is_sealed: *is_sealed, watch, throttle, progress, confirm: &confirm };
        match destination {
            Destination::Remote(address, certificate) => source.send_to(address, &self.identity, &certificate),
            Destination::Local(inbound) => {
                source.copy_into(inbound.state.open()?).inspect(|()| inbound.is_done.store(true, Ordering::Relaxed))
            }
        }
    }
}
