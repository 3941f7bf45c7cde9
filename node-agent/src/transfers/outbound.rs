//! The sending end of a transfer.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

use holdfast_copy::{CopyError, Job, Lease, LeaseGuard, Source, Throttle, TlsIdentity, fingerprint};
use holdfast_fs::VolumeData;
use holdfast_proto::rpc::Totals;

use super::{inbound::Inbound, location::VolumeLocation, slots::Slot};

pub struct Outbound {
    pub location: VolumeLocation,
    pub read: Read,
    pub identity: TlsIdentity,
    pub measuring: Mutex<Option<Job<Totals>>>,
    pub attempt: Mutex<Option<Attempt>>,
    pub progress: AtomicU64,
    /// How many volumes the node may send at once.
    pub most: AtomicU32,
}

/// What the source is.
#[derive(Clone, Copy, PartialEq)]
pub enum Read {
    /// A volume that a move has taken out of its place.
    Sealed,
    /// A whole snapshot, whose ID is the location's volume.
    Snapshot,
    /// A volume in its place that must not change.
    AtRest,
    /// One that may.
    Live,
}

impl Read {
    /// Whether nothing can write to it, so that an attempt may resume an earlier one.
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Sealed | Self::Snapshot)
    }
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
        if self.read == Read::Snapshot {
            return self.location.on_disk(|disk| disk.open_snapshot(volume).map(|(_, data)| data));
        }
        let data =
            self.location.on_disk(|disk| disk.open_source(volume, (self.read == Read::Sealed).then_some(ticket)))?;
        if self.read != Read::Sealed
            && let Some(device) = self.location.on_disk(|disk| disk.open_device(volume))?
        {
            device.sync_data().map_err(data.dir().failed("sync the loop device of", ""))?;
        }
        Ok(data)
    }

    pub fn copy(&self, destination: Destination, throttle: &Throttle, watch: &LeaseGuard) -> Result<(), CopyError> {
        let (Self { location, read, progress, .. }, content) = (self, &self.open()?);
        let before = (*read == Read::AtRest).then(|| fingerprint(content, watch)).transpose()?;
        let confirm = || match read {
            // A pod that had resolved the path before the seal may have got its mount since.
            Read::Sealed => location.on_disk(|disk| disk.check_unused(&location.volume, &location.ticket)),
            Read::AtRest if before != Some(fingerprint(&self.open()?, watch)?) => Err(CopyError::NotAtRest),
            Read::Snapshot => self.open().map(drop),
            // One that was sealed on a read-only disk may be released once that is mended.
            Read::AtRest | Read::Live => location.on_disk(|disk| disk.check_source(&location.volume, None).map(drop)),
        };
        let source = Source { content, is_sealed: read.is_fixed(), watch, throttle, progress, confirm: &confirm };
        match destination {
            Destination::Remote(address, certificate) => source.send_to(address, &self.identity, &certificate),
            Destination::Local(inbound) => {
                source.copy_into(inbound.state.open()?).inspect(|()| inbound.is_done.store(true, Ordering::Relaxed))
            }
        }
    }
}
