//! The sending end of a transfer.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    },
};

use holdfast_copy::{CopyError, Job, Lease, LeaseGuard, Source, Throttle, TlsIdentity, fingerprint};
use holdfast_fs::VolumeData;
use holdfast_proto::rpc::Totals;

use super::{inbound::Inbound, location::VolumeLocation, rounds::RoundLog, slots::Slot};

pub struct Outbound {
    pub location: VolumeLocation,
    pub read: Read,
    /// The volume is sealed, and has been found unused since. A round is then the last.
    pub is_sealed: AtomicBool,
    pub rounds: RoundLog,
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
    /// One that a move copies in rounds, first in its place and then sealed.
    InRounds,
}

#[derive(Clone)]
pub struct Attempt {
    /// The receiver's certificate, which is new whenever its listener is.
    pub receiver: Vec<u8>,
    pub lease: Arc<Lease>,
    /// Says whether the copy is whole, which it is not after a round before the last.
    pub job: Job<bool>,
}

pub enum Destination {
    Remote(SocketAddr, Vec<u8>),
    Local(Arc<Slot<Inbound>>),
}

impl Destination {
    /// It is new whenever the receiver's listener is.
    pub fn certificate(&self) -> &[u8] {
        match self {
            Self::Remote(_, certificate) => certificate,
            Self::Local(inbound) => &inbound.state.identity.certificate,
        }
    }
}

impl Outbound {
    /// Whether nothing can write to the source.
    pub fn is_fixed(&self) -> bool {
        self.read == Read::Snapshot || self.is_sealed.load(Ordering::SeqCst)
    }

    /// Also says whether it is fixed.
    pub fn open(&self) -> Result<(VolumeData, bool), CopyError> {
        let (VolumeLocation { volume, ticket, .. }, is_fixed) = (&self.location, self.is_fixed());
        if self.read == Read::Snapshot {
            return self.location.on_disk(|disk| disk.open_snapshot(volume).map(|(_, data)| (data, is_fixed)));
        }
        let data = self.location.on_disk(|disk| disk.open_source(volume, is_fixed.then_some(ticket)))?;
        if !is_fixed && let Some(device) = self.location.on_disk(|disk| disk.open_device(volume))? {
            device.sync_data().map_err(data.dir().failed("sync the loop device of", ""))?;
        }
        Ok((data, is_fixed))
    }

    /// Makes one attempt, and says whether the copy is whole.
    pub fn copy(&self, destination: Destination, throttle: &Throttle, watch: &LeaseGuard) -> Result<bool, CopyError> {
        let (Self { location, read, progress, identity, .. }, (content, is_fixed)) = (self, &self.open()?);
        let before = (*read == Read::AtRest).then(|| fingerprint(content, watch)).transpose()?;
        let confirm = || match read {
            // The volume may have been sealed meanwhile, and the last round is yet to come.
            Read::InRounds if !is_fixed => Ok(()),
            // A pod that had resolved the path before the seal may have got its mount since.
            Read::Sealed | Read::InRounds => {
                location.on_disk(|disk| disk.check_unused(&location.volume, &location.ticket))
            }
            Read::AtRest if before != Some(fingerprint(&self.open()?.0, watch)?) => Err(CopyError::NotAtRest),
            Read::Snapshot => self.open().map(drop),
            // One that was sealed on a read-only disk may be released once that is mended.
            Read::AtRest | Read::Live => location.on_disk(|disk| disk.check_source(&location.volume, None).map(drop)),
        };
        let source = Source { content, is_sealed: *is_fixed, watch, throttle, progress, confirm: &confirm };
        if *read == Read::InRounds {
            let room = location.on_disk(|disk| disk.reflink_room(&location.volume))?;
            let room = room.filter(|_| !self.rounds.was_short_of_space.load(Ordering::Relaxed));
            self.rounds.run(destination.certificate(), |rounds| match &destination {
                Destination::Remote(address, to) => rounds.send_to(&source, room.as_ref(), *address, identity, to),
                Destination::Local(inbound) => rounds.copy_into(&source, room.as_ref(), inbound.state.open()?),
            })?;
        } else {
            match &destination {
                Destination::Remote(address, certificate) => source.send_to(*address, identity, certificate)?,
                Destination::Local(inbound) => source.copy_into(inbound.state.open()?)?,
            }
        }
        let is_whole = *is_fixed || *read != Read::InRounds;
        if let Destination::Local(inbound) = destination {
            inbound.is_done.store(is_whole, Ordering::Relaxed);
        }
        Ok(is_whole)
    }
}
