//! Says how a user's script fares, and removes its pod in the end.

use std::time::Duration;

use holdfast_types::text::printable;

use super::plan::Plan;
use crate::{
    model::{Cache, HelperState, Pod, ScriptRun, Stage},
    runtime::{Event, InvolvedObject, REMINDER, Reason, script::removal},
};

/// A pod that has failed stays this long from its start, which paces the attempts.
const RETRY_AFTER: Duration = Duration::from_secs(20);

pub fn decide(cache: &Cache, pod: &Pod, run: &ScriptRun, state: &HelperState, waited: Duration) -> Plan {
    let volume = cache.volumes.get(&run.volume);
    let (awaited_by, reason) = match run.stage {
        Stage::Setup => {
            let claim = run.claim.as_ref().and_then(|key| cache.claims.get(key)).filter(|_| volume.is_none());
            let claim = claim.filter(|it| it.request.is_some() && it.own_volume().as_ref() == Some(&run.volume));
            (claim.map(InvolvedObject::from), Reason::ProvisioningFailed)
        }
        Stage::Teardown => (volume.filter(|it| it.is_due()).map(InvolvedObject::from), Reason::VolumeFailedDelete),
    };
    let timeout = cache.scripts().map_or(REMINDER, |scripts| scripts.timeout);
    let (trouble, deadline) = match state {
        HelperState::Succeeded if awaited_by.is_some() => return Plan::default(),
        HelperState::Succeeded => (None, Duration::ZERO),
        // The PV has been set to Retain, or bound again.
        _ if run.stage == Stage::Teardown && awaited_by.is_none() => (None, Duration::ZERO),
        HelperState::Failed { exit_code, log } => {
            (Some(format!("exited with code {exit_code}: {}", printable(log, 600))), timeout.min(RETRY_AFTER))
        }
        HelperState::CannotStart(why) => (Some(format!("cannot start: {why}")), timeout),
        _ => ((waited >= timeout).then(|| format!("did not finish within cmdTimeoutSeconds ({timeout:?})")), timeout),
    };
    let event = awaited_by.zip(trouble).map(|(subject, trouble)| {
        Event::warning(
            subject,
            reason,
            format!("Helper pod {} on node {} {trouble}. It is tried again", pod.key, run.node),
        )
    });
    let is_over = waited >= deadline;
    Plan {
        event,
        writes: Vec::from_iter(is_over.then(|| removal(pod))),
        recheck: (!is_over).then(|| deadline - waited),
        ..Plan::default()
    }
}
