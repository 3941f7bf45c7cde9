//! The receiving end of a transfer.

use std::{
    net::SocketAddr,
    sync::{Mutex, OnceLock},
};

use holdfast_copy::{CopyError, Identity, Receiver};
use holdfast_proto::{
    process::lock,
    rpc::{Failure, Totals},
};
use holdfast_store::PartialCopy;

use super::location::Place;

pub struct Inbound {
    /// Its certificate. Empty if it is on this node.
    pub sender: Vec<u8>,
    pub identity: Identity,
    pub totals: Mutex<Totals>,
    pub place: OnceLock<Place>,
    pub address: OnceLock<SocketAddr>,
    /// Why the copy cannot be made. The link may break before the sender has heard it.
    pub verdict: OnceLock<Failure>,
}

impl Inbound {
    pub fn is_local(&self) -> bool {
        self.sender.is_empty()
    }

    /// Begins an attempt.
    pub fn open(&self) -> Result<Receiver, CopyError> {
        let place = self.place.get().ok_or(CopyError::Stopped)?;
        let own = place.clone();
        let save = Box::new(move |stage| own.on_disk(|disk| disk.note_stage(&own.volume, &own.ticket, stage)));
        let totals = *lock(&self.totals);
        // In one step, so that no earlier attempt can record another checkpoint before this one has the copy locked.
        place.on_disk(|disk| {
            let PartialCopy { data, checkpoint, limit } = disk.open_copy(&place.volume, &place.ticket)?;
            Ok(Receiver::open(data, &place.ticket, totals, limit, checkpoint, save))
        })?
    }
}
