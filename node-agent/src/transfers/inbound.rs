//! The receiving end of a transfer.

use std::{
    net::SocketAddr,
    sync::{Mutex, OnceLock},
};

use holdfast_copy::{CopyError, Receiver, TlsIdentity};
use holdfast_proto::{
    process::lock,
    rpc::{Failure, Totals},
};
use holdfast_store::PartialCopy;

use super::location::VolumeLocation;

pub struct Inbound {
    /// Its certificate. Empty if it is on this node.
    pub sender: Vec<u8>,
    pub identity: TlsIdentity,
    pub totals: Mutex<Totals>,
    pub location: OnceLock<VolumeLocation>,
    pub address: OnceLock<SocketAddr>,
    /// Why the copy cannot be made. The link may break before the sender has heard it.
    pub final_failure: OnceLock<Failure>,
}

impl Inbound {
    pub fn is_local(&self) -> bool {
        self.sender.is_empty()
    }

    /// Begins an attempt.
    pub fn open(&self) -> Result<Receiver, CopyError> {
        let location = self.location.get().ok_or(CopyError::Stopped)?;
        let own = location.clone();
        let save = Box::new(move |stage| own.on_disk(|disk| disk.note_stage(&own.volume, &own.ticket, stage)));
        let totals = *lock(&self.totals);
        // In one step, so that no earlier attempt can record another checkpoint before this one has the copy locked.
        location.on_disk(|disk| {
            let PartialCopy { data, checkpoint, limit } = disk.open_copy(&location.volume, &location.ticket)?;
            Ok(Receiver::open(data, &location.ticket, totals, limit, checkpoint, save))
        })?
    }
}
