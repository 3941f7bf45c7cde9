//! The moves of claims that must end on one node.

use holdfast_types::NodeName;

use crate::model::{Cache, Move, MovePhase, MoveState, ObjectKey};

/// The other moves that were made together with this one.
pub fn others<'a>(cache: &'a Cache, it: &'a Move) -> impl Iterator<Item = &'a Move> {
    let is_member = |other: &&Move| other.spec.together == it.spec.together && other.created.abs_diff(it.created) <= 60;
    it.spec
        .claims()
        .skip(1)
        .filter_map(move |claim| cache.moves_of(&claim).filter(is_member).max_by_key(|it| it.created))
}

/// Whether the others of its group cannot count on this move.
pub fn has_dropped_out(it: &Move) -> bool {
    it.status.phase.is_given_up() || it.status.phase == MovePhase::Unreadable
}

/// Whether the claim's volume, or a whole copy of it, is on that node.
pub fn is_ready_to_switch(cache: &Cache, claim: &ObjectKey, to: &NodeName) -> bool {
    let attrs = cache.claims.get(claim).and_then(|claim| cache.bound_volume(claim)).map(|(_, attrs)| attrs);
    attrs.is_some_and(|attrs| attrs.place.node == *to)
        || cache.moves_of(claim).filter_map(|other| other.status.state().target()).any(|target| target.node == *to)
}

/// The claim of another move of the group that has data left to send.
pub fn still_copying(cache: &Cache, it: &Move) -> Option<ObjectKey> {
    let is_behind = |other: &&Move| match other.status.state() {
        MoveState::Copying { bytes, total_bytes, .. } => bytes < total_bytes,
        _ => matches!(other.status.phase, MovePhase::Waiting | MovePhase::Copying),
    };
    others(cache, it).find(is_behind).map(|other| other.spec.claim.clone())
}

pub fn waiting_for(claim: &ObjectKey) -> String {
    format!("Waiting for the volume of claim {claim} to be copied too, since both must move together")
}
