//! Has the moves that evict take one replica of a workload at a time.
//!
//! A replica's turn lasts from the choice of its node until it is Ready there. Two that chose at once could both get the
//! one node that suits either.

use std::collections::BTreeSet;

use holdfast_types::ObjectName;

use super::group;
use crate::model::{Cache, Move, MovePhase, ObjectKey, Pod};

/// Of two moves, the lesser goes first.
pub fn rank(it: &Move) -> (bool, i64, &ObjectName) {
    (it.status.state().is_waiting(), it.created, &it.name)
}

/// The UIDs of the controllers of the pods that have these claims' volumes.
pub fn workloads(cache: &Cache, claims: impl Iterator<Item = ObjectKey>) -> BTreeSet<String> {
    let holders = claims.flat_map(|claim| cache.users(&claim)).filter(|pod| pod.holds_volumes());
    holders.filter_map(|pod| pod.controller.clone()).collect()
}

/// Whether `other` is for another replica of one of these workloads.
fn is_sibling(cache: &Cache, other: &Move, claims: &BTreeSet<ObjectKey>, own: &BTreeSet<String>) -> bool {
    let is_near = |claim: &ObjectKey| claim.namespace == other.spec.claim.namespace;
    let is_of_own = || match &other.status.rounds {
        Some(rounds) => rounds.workloads.iter().any(|it| own.contains(it)),
        // Its pod may be waiting for it.
        None => cache.users(&other.spec.claim).any(|pod| pod.controller.as_ref().is_some_and(|it| own.contains(it))),
    };
    other.spec.evict && claims.first().is_some_and(is_near) && !claims.contains(&other.spec.claim) && is_of_own()
}

/// Whether the move's pod has been stopped, and no other has taken its place yet.
fn keeps_down(cache: &Cache, it: &Move) -> bool {
    let mut users = cache.users(&it.spec.claim).filter(|pod| !pod.finished).peekable();
    let Some(eviction) = &it.status.eviction else {
        let is_up = |pod: &Pod| pod.ready || (pod.holds_volumes() && it.status.phase.leaves_volume_in_service());
        return !it.status.phase.is_given_up() && users.peek().is_some() && !users.any(is_up);
    };
    let is_over = it.status.phase.has_ended() || it.status.phase == MovePhase::Cleaning;
    let is_expected =
        users.peek().is_some() || cache.stateful_sets.values().any(|set| set.ordinal_of(&it.spec.claim).is_some());
    !is_over || (is_expected && !users.any(|pod| pod.ready && !eviction.pods.contains(&pod.uid)))
}

/// The move of another replica that the volumes of these claims must wait for. `own` is their move, if they have one.
pub fn earlier_replica<'a>(cache: &'a Cache, claims: &BTreeSet<ObjectKey>, own: Option<&Move>) -> Option<&'a Move> {
    let workloads = workloads(cache, claims.iter().cloned());
    let has_begun = own.is_some_and(|it| it.status.phase != MovePhase::Waiting);
    let goes_first = |other: &Move| match other.status.phase {
        MovePhase::Waiting => group::leads(cache, other) && own.is_none_or(|it| rank(other) < rank(it)),
        phase => phase.is_before_new_pv(),
    };
    let siblings = cache.moves.values().map(AsRef::as_ref).filter(|other| is_sibling(cache, other, claims, &workloads));
    siblings
        .take_while(|_| !workloads.is_empty())
        .find(|other| keeps_down(cache, other) || (!has_begun && goes_first(other)))
}

/// Why a move may not choose a node or copy yet.
pub fn wait_to_begin(cache: &Cache, it: &Move) -> Option<String> {
    if !it.spec.evict
        || group::holders(cache, it).is_empty()
        || group::others(cache, it).any(|it| it.status.source.is_some())
    {
        return None;
    }
    match it.spec.together.first().filter(|_| !group::leads(cache, it)) {
        Some(first) => Some(format!("Waiting for the move of claim {first} to begin, since both must move together")),
        None => wait_to_evict(cache, it),
    }
}

/// Why a move may not evict yet.
pub fn wait_to_evict(cache: &Cache, it: &Move) -> Option<String> {
    earlier_replica(cache, &it.spec.claims().collect(), Some(it)).map(waiting_for)
}

/// As [`wait_to_evict`], by moves that were read after this one's decision was written. Of two that decide at once, at
/// least one so sees the other.
pub fn wait_among(cache: &Cache, it: &Move, live: &[Move]) -> Option<String> {
    let (claims, own) = (it.spec.claims().collect(), it.status.rounds.as_ref()?.workloads.iter().cloned().collect());
    live.iter().find(|other| is_sibling(cache, other, &claims, &own) && keeps_down(cache, other)).map(waiting_for)
}

fn waiting_for(other: &Move) -> String {
    format!(
        "Waiting until the pod of claim {} has moved and is Ready, since one replica moves at a time. To go on without \
         it, delete VolumeMove {}",
        other.spec.claim.name, other.name
    )
}
