//! The next step for a PV.

use std::time::Duration;

use crate::{
    model::{Home, Origin, Phase, Volume, World},
    reconcile::{Notice, QUIET_WAIT, REMINDER, Reason},
};

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Wait {
        notice: Option<Notice>,
        recheck: Duration,
    },
    SetFinalizer(bool),
    /// Has the agent condemn the data. Only the decision on a live read of the PV may be acted on.
    Release(Home),
}

pub fn decide(world: &World, volume: &Volume, waited: Duration) -> Step {
    let warn =
        |reason, message| Step::Wait { notice: Some(Notice::warning(volume, reason, message)), recheck: REMINDER };
    let home = match &volume.origin {
        Origin::Foreign => return Step::Nothing,
        Origin::Ours(home) => Ok(home),
        Origin::Unreadable(why) => Err(why),
    };
    if !volume.is_due() {
        return match (finalizer_change(volume), home) {
            (Some(present), _) => Step::SetFinalizer(present),
            (None, Err(why)) => warn(Reason::InvalidAnnotation, format!("Holdfast cannot manage this volume: {why}")),
            (None, Ok(Home { cleanup: Err(slip), .. })) => warn(Reason::InvalidAnnotation, slip.clone()),
            (None, Ok(_)) => Step::Nothing,
        };
    }
    let home = match home {
        Ok(home) => home,
        Err(why) => return warn(Reason::VolumeFailedDelete, format!("Nothing is erased, because {why}")),
    };
    // The phase lags when someone points a released PV at another claim.
    let claim = volume.claim.as_ref().and_then(|key| world.claims.get(key));
    if claim.is_some_and(|claim| Some(&claim.version.uid) == volume.claim_uid.as_ref()) {
        return Step::Wait { notice: None, recheck: QUIET_WAIT };
    }
    let node = &home.place.node;
    if world.agents.contains(node) {
        Step::Release(home.clone())
    } else if waited < QUIET_WAIT {
        Step::Wait { notice: None, recheck: QUIET_WAIT - waited }
    } else {
        let message = format!(
            "The data is on node {node}, whose agent is not attached. Check the node and its holdfast-agent pod, or set \
             the PV's reclaim policy to Retain to leave the data there"
        );
        warn(Reason::CleanupWaiting, message)
    }
}

/// The finalizer is there so that a PV which is deleted before its claim is still cleaned up.
fn finalizer_change(volume: &Volume) -> Option<bool> {
    // Kubernetes binds no PV that is being deleted, so one that has no claim will never be released.
    let can_be_released = !volume.terminating || (volume.phase == Phase::Bound && volume.claim_uid.is_some());
    match (volume.has_finalizer, volume.deletes && can_be_released) {
        (true, false) => Some(false),
        (false, true) if !volume.terminating => Some(true),
        _ => None,
    }
}
