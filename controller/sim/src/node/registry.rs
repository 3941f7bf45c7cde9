//! The transfers that an agent has in mind, which count against its limit. A restart forgets them.

use std::{collections::BTreeMap, time::Duration};

use holdfast_types::{VolumeName, rpc};
use tokio::time::Instant;

use super::standby::{Reception, Source};

/// A transfer is forgotten once no call has named it for this long.
const LEASE: Duration = Duration::from_mins(1);
/// One that has come no further for this long leaves its turn to others.
const IDLE_AFTER: Duration = Duration::from_secs(20);
/// For one that was idle to come further.
const TRIAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Transfers {
    pub outbound: Registry<Outbound>,
    pub inbound: Registry<Inbound>,
    /// By the ID of their first snapshot.
    pub cuts: Registry<rpc::TakeSnapshots>,
    pub sources: Vec<Source>,
    /// By the ID of their first standby.
    pub receptions: Registry<Reception>,
    /// By ticket, the last departure of each move that has not asked for a firm seal.
    pub revocable: BTreeMap<String, rpc::Depart>,
}

#[derive(Clone)]
pub struct Outbound {
    /// The first departure.
    pub call: rpc::Depart,
    pub certificate: Vec<u8>,
    pub totals: Option<rpc::Totals>,
    /// The certificate of the receiver that has all of it, and the bytes that it got.
    pub sent: Option<(Vec<u8>, u64)>,
    pub rounds: Rounds,
}

#[derive(Clone, Default)]
pub struct Rounds {
    /// Of those that found a change.
    pub count: u32,
    /// The certificate of its receiver, the writes that it found, and when it ended.
    pub latest: Option<(Vec<u8>, u32, Instant)>,
}

#[derive(Clone)]
pub struct Inbound {
    /// Its certificate. Empty if it is on this node.
    pub sender: Vec<u8>,
    pub certificate: Vec<u8>,
}

struct Slot<T> {
    named_at: Instant,
    idle_from: Instant,
    is_done: bool,
    end: T,
}

/// By ticket.
pub struct Registry<T>(BTreeMap<String, Slot<T>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl Transfers {
    pub fn forget_expired(&mut self) {
        self.outbound.0.retain(|_, slot| slot.named_at.elapsed() < LEASE);
        self.cuts.0.retain(|_, slot| slot.named_at.elapsed() < LEASE);
        self.receptions.0.retain(|_, slot| slot.named_at.elapsed() < LEASE);
        self.inbound.0.retain(|_, slot| slot.named_at.elapsed() < LEASE);
    }

    pub fn is_cloning(&self, volume: &VolumeName) -> bool {
        self.outbound
            .0
            .values()
            .any(|slot| !slot.end.call.seal && !slot.end.call.in_rounds && slot.end.call.volume == volume.as_str())
            || self.cuts.0.values().flat_map(|slot| &slot.end.snapshots).any(|it| it.volume == volume.as_str())
    }

    /// Ends the work of the group that has this standby or mirror.
    pub fn end_standby(&mut self, id: &str) {
        self.receptions.0.retain(|_, slot| slot.end.ids.iter().all(|it| it.as_str() != id));
        self.sources.retain(|source| source.mirrors.iter().all(|it| it.id != id));
    }

    pub fn end_cut_of(&mut self, id: &str) {
        self.cuts.0.retain(|_, slot| slot.end.snapshots.iter().all(|it| it.id != id));
    }
}

impl<T> Registry<T> {
    pub fn get(&self, ticket: &str) -> Option<&T> {
        Some(&self.0.get(ticket)?.end)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|slot| &slot.end)
    }

    pub fn renew(&mut self, ticket: &str) -> Option<&mut T> {
        let slot = self.0.get_mut(ticket)?;
        slot.named_at = Instant::now();
        Some(&mut slot.end)
    }

    /// Zero is no limit.
    fn has_free_turn(&self, most: u32) -> bool {
        let active = self.0.values().filter(|slot| !slot.is_done && slot.idle_from > Instant::now());
        most == 0 || active.count() < most as usize
    }

    /// Ends the ticket's transfer, and begins another unless `most` are under way.
    pub fn begin(&mut self, ticket: &str, most: u32, end: T) {
        self.end(ticket);
        if self.has_free_turn(most) {
            let now = Instant::now();
            self.0.insert(ticket.to_owned(), Slot { named_at: now, idle_from: now + IDLE_AFTER, is_done: false, end });
        }
    }

    /// Says whether a transfer may go on. One that was idle needs a free turn again.
    pub fn resume(&mut self, ticket: &str, most: u32) -> bool {
        let (has_free_turn, now) = (self.has_free_turn(most), Instant::now());
        let Some(slot) = self.0.get_mut(ticket) else { return false };
        if slot.idle_from <= now && has_free_turn {
            slot.idle_from = now + TRIAL;
        }
        slot.idle_from > now
    }

    pub fn advance(&mut self, ticket: &str, is_done: bool) {
        if let Some(slot) = self.0.get_mut(ticket) {
            (slot.idle_from, slot.is_done) = (Instant::now() + IDLE_AFTER, is_done);
        }
    }

    /// After an attempt that has failed, and after a round.
    pub fn yield_turn(&mut self, ticket: &str) {
        if let Some(slot) = self.0.get_mut(ticket) {
            slot.idle_from = Instant::now();
        }
    }

    pub fn end(&mut self, ticket: &str) {
        self.0.remove(ticket);
    }
}
