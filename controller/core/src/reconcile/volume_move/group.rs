//! The moves of claims that must end on one node.

use std::collections::BTreeMap;

use holdfast_types::NodeName;

use crate::model::{Cache, Move, MovePhase, MoveState, ObjectKey, Pod};

/// The other moves that were made together with this one.
pub fn others<'a>(cache: &'a Cache, it: &'a Move) -> impl Iterator<Item = &'a Move> {
    let is_member = |other: &&Move| {
        // A leader that has died between two of them leaves the second to the next.
        let is_late = (it.spec.retires.is_some() || it.spec.failover.is_some())
            && other.spec.retires == it.spec.retires
            && !other.status.phase.has_ended();
        (&other.spec.together, other.spec.failover) == (&it.spec.together, it.spec.failover)
            && (other.created.abs_diff(it.created) <= 60 || is_late)
    };
    it.spec
        .claims()
        .skip(1)
        .filter_map(move |claim| cache.moves_of(&claim).filter(is_member).max_by_key(|it| it.created))
}

/// Whether it is the first of its group that has a volume to move, and so evicts for all of them.
pub fn leads(cache: &Cache, it: &Move) -> bool {
    let mut earlier = it.spec.together.iter().take_while(|name| **name != it.spec.claim.name);
    earlier.all(|name| others(cache, it).any(|other| other.spec.claim.name == *name && other.status.phase.has_ended()))
}

/// The pods that have one of the group's volumes, each once.
pub fn holders<'a>(cache: &'a Cache, it: &Move) -> Vec<&'a Pod> {
    let users = it.spec.claims().flat_map(|claim| cache.users(&claim)).filter(|pod| cache.stops(it, pod));
    users.map(|pod| (&pod.key, pod)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Whether this move, or one that goes with it, has evicted their pods or is about to.
pub fn has_evicted(cache: &Cache, it: &Move) -> bool {
    others(cache, it).chain([it]).any(|it| it.status.eviction.is_some())
}

/// Whether the others of its group cannot count on this move.
pub fn has_dropped_out(it: &Move) -> bool {
    it.status.phase.is_given_up() || it.status.phase == MovePhase::Unreadable
}

/// Whether the claim's volume, or a whole copy of it, is on that node.
pub fn is_ready_to_switch(cache: &Cache, it: &Move, claim: &ObjectKey, to: &NodeName) -> bool {
    let attrs = cache.claims.get(claim).and_then(|claim| cache.bound_volume(claim)).map(|(_, attrs)| attrs);
    // Within one node, it is there before it has moved.
    let is_behind =
        || others(cache, it).any(|other| other.spec.claim == *claim && other.status.phase.is_before_switch());
    attrs.is_some_and(|attrs| attrs.place.node == *to && !is_behind())
        || cache.moves_of(claim).filter_map(|other| other.status.state().target()).any(|target| target.node == *to)
}

/// The claim of another move of the group that has data left to send.
pub fn still_copying(cache: &Cache, it: &Move) -> Option<ObjectKey> {
    let is_behind = |other: &&Move| match other.status.state() {
        MoveState::Copying { bytes, total_bytes, .. } => bytes < total_bytes,
        _ => other.status.phase.is_before_switch() && other.status.phase != MovePhase::Copied,
    };
    others(cache, it).find(is_behind).map(|other| other.spec.claim.clone())
}

pub fn waiting_for(claim: &ObjectKey) -> String {
    format!("Waiting for the volume of claim {claim} to be copied too, since both must move together")
}
