//! What deleting a VolumeMove does.
//!
//! A finalizer outlasts Holdfast, and would then hang the removal of the CRD. So a move has one only while it cannot do
//! without its journal. At any other time it just goes, and the tasks of the disks lift its seal and erase its copy.

use holdfast_types::{ObjectName, util::lock};

use super::{decide::Step, group};
use crate::{
    model::{Cache, Move, MoveState},
    runtime::{ApiError, Event, Ports, Reason, State, Write},
};

pub const REASON: &str = "The VolumeMove was deleted";

/// Whether the finalizer must be put on or taken off before this step.
pub fn finalizer_change(cache: &Cache, it: &Move, step: &Step<'_>) -> Option<bool> {
    let is_needed = match it.status.state() {
        MoveState::Waiting | MoveState::Rebinding { .. } => matches!(step, Step::PlanConversion(_)),
        MoveState::PreCopying { .. }
        | MoveState::Evicting { .. }
        | MoveState::Sealing { .. }
        | MoveState::Copying { .. } => false,
        MoveState::Converting { .. }
        | MoveState::Copied { .. }
        | MoveState::Admitting { .. }
        | MoveState::Switching { .. } => true,
        // Erasing the old copy may take long, and goes on without the move.
        MoveState::Cleaning { copy, .. } => {
            let report = cache.reports.get(&copy.source.place());
            it.has_finalizer
                && !report
                    .is_some_and(|report| report.erasures.contains_key(&copy.volume) && !report.holds(&copy.volume))
        }
        MoveState::Cancelling { .. } | MoveState::Ended(_) | MoveState::Unreadable => it.has_finalizer,
    };
    (is_needed != it.has_finalizer && !it.terminating).then_some(is_needed)
}

/// Notices that the move of this name has gone unfinished, tells its claim, and cancels the moves that go with it.
pub async fn notice(state: &State, ports: &impl Ports, name: &ObjectName, now: Option<&Move>) -> Result<(), ApiError> {
    let before = lock(&state.unheld_moves).get(name).cloned();
    if let Some(gone) = before.filter(|before| now.is_none_or(|now| now.version.uid != before.version.uid)) {
        cancel_group(state, ports, &gone).await?;
        if let Some(claim) = state.cache().claims.get(&gone.spec.claim) {
            ports.notify(Event::normal(claim, Reason::MoveCancelled, format!("VolumeMove {name}: {REASON}")));
        }
    }
    let is_unheld = |it: &&Move| !it.has_finalizer && !it.status.phase.has_ended() && !it.status.phase.is_committed();
    match now.filter(is_unheld) {
        Some(it) => lock(&state.unheld_moves).insert(name.clone(), it.clone()),
        None => lock(&state.unheld_moves).remove(name),
    };
    Ok(())
}

async fn cancel_group(state: &State, ports: &impl Ports, gone: &Move) -> Result<(), ApiError> {
    let others: Vec<Move> = group::others(&state.cache(), gone).cloned().collect();
    // Once one has gone, the others must follow, or the pod could run nowhere.
    if others.iter().any(|it| it.status.phase.is_committed()) {
        return Ok(());
    }
    for other in others {
        let Some(it) = ports.live_move(&other.name).await?.filter(|it| it.version.uid == other.version.uid) else {
            continue;
        };
        // A PV that is being converted must be made again first.
        if matches!(it.status.state(), MoveState::Converting { .. }) {
            return Err(ApiError::Stale);
        } else if it.status.phase.is_before_switch() {
            let why = format!("The volume must move together with that of VolumeMove {}, which was deleted", gone.name);
            let status = it.status.cancel(why);
            let (name, version) = (it.name.clone(), it.version.clone());
            ports.write(Write::MarkMove { name, version, status: Box::new(status.clone()) }).await?;
            super::announce(state, ports, &it, &status);
        }
    }
    Ok(())
}
