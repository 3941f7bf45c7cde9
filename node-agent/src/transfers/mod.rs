//! The moves and clones that the agent has in memory. What must outlast the process is in the records.

mod inbound;
mod location;
mod outbound;
mod slots;

use std::fmt;

use holdfast_copy::{CopyError, Throttle};
use holdfast_proto::{PoolPath, VolumeName};

use self::slots::Registry;
pub use self::{
    inbound::Inbound,
    location::Place,
    outbound::{Attempt, Destination, Outbound},
    slots::Slot,
};
use crate::name_locks::{Turn, Turns};

#[derive(Default)]
pub struct Transfers {
    pub outbound: Registry<Outbound>,
    pub inbound: Registry<Inbound>,
    pub throttle: Throttle,
    turns: Turns,
}

impl fmt::Debug for Transfers {
    /// They hold keys.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfers").finish_non_exhaustive()
    }
}

impl Transfers {
    /// The calls of one ticket take turns, so that none starts a thread while another counts on there being none.
    pub async fn turn(&self, ticket: &VolumeName) -> Turn<'_> {
        self.turns.take([ticket.clone()].into()).await
    }

    /// No other departure begins under this ticket while the result lasts.
    pub async fn end_departure(&self, ticket: &VolumeName) -> Result<Turn<'_>, CopyError> {
        let turn = self.turn(ticket).await;
        self.outbound.end(ticket).await.map(|()| turn)
    }

    pub fn is_cloning(&self, path: &PoolPath, volume: &VolumeName) -> bool {
        self.outbound
            .any(|Outbound { place, is_sealed, .. }| !is_sealed && place.lane.path == *path && place.volume == *volume)
    }
}
