//! The moves, clones, snapshots and standbys that the agent has in memory. What must outlast the process is in the records.

mod inbound;
mod location;
mod outbound;
mod revocable;
mod rounds;
mod slots;

use std::{collections::BTreeSet, fmt, sync::Arc};

use holdfast_copy::{CopyError, Throttle};
use holdfast_proto::{PoolPath, VolumeName};

use self::revocable::RevocableSeals;
pub use self::{
    inbound::{FromStandby, Inbound},
    location::{VolumeLocation, in_thread},
    outbound::{Attempt, Destination, Outbound, Read},
    slots::{Slot, Slots},
};
use crate::{
    name_locks::{NameGuard, NameLocks},
    snapshots::Group,
    standbys::Standbys,
};

#[derive(Default)]
pub struct Transfers {
    pub outbound: Slots<Outbound>,
    pub inbound: Slots<Inbound>,
    /// By the ID of their first snapshot.
    pub snapshots: Slots<Group>,
    pub standbys: Standbys,
    pub throttle: Arc<Throttle>,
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
        self.lock_tickets([ticket.clone()].into()).await
    }

    pub async fn lock_tickets(&self, tickets: BTreeSet<VolumeName>) -> NameGuard<'_> {
        self.ticket_locks.take(tickets).await
    }

    /// Stops the rounds of the group that has this snapshot.
    pub async fn end_snapshot(&self, id: &VolumeName) -> Result<(), CopyError> {
        for ticket in self.snapshots.tickets(|group| group.members.iter().any(|it| it.new.id == *id)) {
            self.snapshots.end(&ticket).await?;
        }
        Ok(())
    }

    /// Stops sending under this ticket. Nothing else begins under it while the result lasts.
    pub async fn end_sending(&self, ticket: &VolumeName) -> Result<NameGuard<'_>, CopyError> {
        let guard = self.lock_ticket(ticket).await;
        self.outbound.end(ticket).await.map(|()| guard)
    }

    /// Whether a clone, a restore or a new snapshot needs this volume or snapshot to stay in its place.
    pub fn is_read(&self, path: &PoolPath, name: &VolumeName) -> bool {
        let is_it = |location: &VolumeLocation| location.queue.path == *path && location.volume == *name;
        self.outbound.any(|it| !matches!(it.read, Read::Sealed | Read::InRounds) && is_it(&it.location))
            || self.snapshots.any(|group| group.members.iter().any(|it| is_it(&it.location)))
    }
}
