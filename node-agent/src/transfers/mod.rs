//! The moves and clones that the agent has in memory. What must outlast the process is in the records.

mod inbound;
mod location;
mod outbound;
mod revocable;
mod slots;

use std::fmt;

use holdfast_copy::{CopyError, Throttle};
use holdfast_proto::{PoolPath, VolumeName};

pub use self::{
    inbound::Inbound,
    location::VolumeLocation,
    outbound::{Attempt, Destination, Outbound},
    slots::Slot,
};
use self::{revocable::RevocableSeals, slots::Slots};
use crate::name_locks::{NameGuard, NameLocks};

#[derive(Default)]
pub struct Transfers {
    pub outbound: Slots<Outbound>,
    pub inbound: Slots<Inbound>,
    pub throttle: Throttle,
    pub revocable: RevocableSeals,
    ticket_locks: NameLocks,
}

impl fmt::Debug for Transfers {
    /// They hold keys.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfers").finish_non_exhaustive()
    }
}

impl Transfers {
    /// The calls of one ticket take turns, so that none starts a thread while another counts on there being none.
    pub async fn lock_ticket(&self, ticket: &VolumeName) -> NameGuard<'_> {
        self.ticket_locks.take([ticket.clone()].into()).await
    }

    /// Stops sending under this ticket. Nothing else begins under it while the result lasts.
    pub async fn end_sending(&self, ticket: &VolumeName) -> Result<NameGuard<'_>, CopyError> {
        let guard = self.lock_ticket(ticket).await;
        self.outbound.end(ticket).await.map(|()| guard)
    }

    pub fn is_cloning(&self, path: &PoolPath, volume: &VolumeName) -> bool {
        self.outbound.any(|Outbound { location, is_sealed, .. }| {
            !is_sealed && location.queue.path == *path && location.volume == *volume
        })
    }
}
