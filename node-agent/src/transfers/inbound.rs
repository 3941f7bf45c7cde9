//! The receiving end of a transfer.

use std::{
    net::SocketAddr,
    sync::{Mutex, OnceLock, atomic::AtomicU64},
};

use holdfast_copy::{CopyError, Job, LeaseGuard, Receiver, Source, Throttle, TlsIdentity};
use holdfast_fs::{CopyStage, VolumeData};
use holdfast_proto::{
    process::lock,
    rpc::{Failure, Totals},
};
use holdfast_store::{Generation, PartialCopy};

use super::location::{VolumeLocation, in_thread};

pub struct Inbound {
    /// Its certificate. Empty if it is on this node.
    pub sender: Vec<u8>,
    pub identity: TlsIdentity,
    pub totals: Mutex<Totals>,
    pub location: OnceLock<VolumeLocation>,
    pub address: OnceLock<SocketAddr>,
    /// Why the copy cannot be made. The link may break before the sender has heard it.
    pub final_failure: OnceLock<Failure>,
    pub from_standby: Mutex<FromStandby>,
}

/// What the volume's standby on this node does for the copy. Its location has its ID for a ticket.
#[derive(Default)]
pub enum FromStandby {
    #[default]
    Nothing,
    /// The first round will start from its files.
    Seed(VolumeLocation),
    /// It is becoming the copy.
    Failover(Job<()>),
}

impl Inbound {
    pub fn is_local(&self) -> bool {
        self.sender.is_empty()
    }

    /// Begins an attempt.
    pub fn open(&self) -> Result<Receiver, CopyError> {
        self.open_noting(|stage| stage)
    }

    /// `noted` gives what the record says of each stage that the attempt reaches.
    fn open_noting(
        &self,
        noted: impl Fn(CopyStage) -> CopyStage + Send + Sync + 'static,
    ) -> Result<Receiver, CopyError> {
        let location = self.location.get().ok_or(CopyError::Stopped)?;
        let own = location.clone();
        let save = Box::new(move |stage| own.on_disk(|disk| disk.note_stage(&own.volume, &own.ticket, noted(stage))));
        let totals = *lock(&self.totals);
        // In one step, so that no earlier attempt can record another checkpoint before this one has the copy locked.
        location.on_disk(|disk| {
            let PartialCopy { data, checkpoint, limit, .. } = disk.open_copy(&location.volume, &location.ticket)?;
            Ok(Receiver::open(data, &location.ticket, totals, limit, checkpoint, save))
        })?
    }

    /// Fills a copy that has had no round with the files of the standby. The first round compares all of them, so it
    /// does not matter if they change meanwhile, or if this fails.
    pub fn seed(&self, watch: &LeaseGuard) {
        let (FromStandby::Seed(standby), Some(copy)) =
            (std::mem::take(&mut *lock(&self.from_standby)), self.location.get())
        else {
            return;
        };
        let seed = || {
            if !copy.on_disk(|disk| disk.open_copy(&copy.volume, &copy.ticket))?.is_fresh {
                return Ok(());
            }
            let generation = standby.on_disk(|disk| disk.open_generation(&standby.ticket, &standby.volume, None))?;
            let bytes = lock(&self.totals).bytes;
            let noted = move |stage| if stage == CopyStage::Whole { CopyStage::Levelled { bytes } } else { stage };
            copy_locally(&generation.data, false, self.open_noting(noted)?, watch)
        };
        match seed() {
            Ok(()) => tracing::info!(volume = %copy.volume, "a move starts from the volume's standby"),
            Err(error) => {
                tracing::warn!(volume = %copy.volume, "a move cannot start from the volume's standby: {error}")
            }
        }
    }

    /// Makes one generation of the standby, which is on the copy's disk, the whole copy.
    pub fn fail_over(&self, standby: &VolumeLocation, cut: u64, watch: &LeaseGuard) -> Result<(), CopyError> {
        let (copy, id) = (self.location.get().ok_or(CopyError::Stopped)?, &standby.ticket);
        let _no_round_meanwhile = standby.on_disk(|disk| disk.standby_home(id))?.lock()?;
        let generation: Generation = standby.on_disk(|disk| disk.open_generation(id, &copy.volume, Some(cut)))?;
        if copy.on_disk(|disk| disk.open_copy(&copy.volume, &copy.ticket))?.limit.is_some() {
            return copy_locally(&generation.data, true, self.open()?, watch);
        }
        generation.detach().map_err(in_thread)?;
        watch.advance()?;
        copy.on_disk(|disk| disk.take_generation(id, cut, (&copy.volume, &copy.ticket)))
    }
}

fn copy_locally(content: &VolumeData, is_sealed: bool, to: Receiver, watch: &LeaseGuard) -> Result<(), CopyError> {
    let (throttle, progress) = (&Throttle::default(), &AtomicU64::default());
    Source { content, is_sealed, watch, throttle, progress, confirm: &|| Ok(()) }.copy_into(to)
}
