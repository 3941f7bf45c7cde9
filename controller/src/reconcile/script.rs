//! A user's own setup and teardown. A pod that has succeeded stays until its PV is written or removed, since it is
//! the only proof that the script has run.

use std::time::Duration;

use holdfast_proto::text::printable;

use super::{ApiError, Error, Next, Notice, Ports, REMINDER, Reason, State, Subject, Write};
use crate::{
    local_path::Invocation,
    model::{HelperState, ObjectKey, Pod, Stage, Stance, World},
};

/// A pod that has failed stays this long from its start, which paces the attempts.
const RETRY_AFTER: Duration = Duration::from_secs(20);

/// Has the script run, and says whether it has succeeded. Its pod's progress wakes the caller's task.
pub async fn has_run(state: &State, ports: &impl Ports, invocation: &Invocation) -> Result<bool, Error> {
    let write = {
        let world = state.world();
        let scripts = world.scripts().ok_or(ApiError::Stale)?;
        match scripts.pod_key(&invocation.run).and_then(|key| world.pods.get(&key)) {
            None => Write::StartPod(Box::new(scripts.pod(invocation).ok_or(ApiError::Stale)?)),
            Some(pod) => match pod.script() {
                Some((run, state)) if *run == invocation.run => return Ok(*state == HelperState::Succeeded),
                // It is for another node, or the other provisioner has left it.
                _ => removal(pod),
            },
        }
    };
    let is_removal = matches!(write, Write::RemovePod { .. });
    match ports.write(write).await {
        Ok(()) if is_removal => Err(ApiError::Stale.into()),
        Ok(()) | Err(ApiError::Exists) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The pod stays until its kubelet has ended it, so that no script runs twice at once.
fn removal(pod: &Pod) -> Write {
    Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: false }
}

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let (notice, outcome) = {
        let world = state.world();
        world.pods.get(key).map_or((None, Err(Next::Never)), |pod| decide(&world, pod, waited))
    };
    notice.into_iter().for_each(|notice| ports.notify(notice));
    match outcome {
        Ok(write) => Ok(ports.write(write).await.map(|()| Next::Never)?),
        Err(next) => Ok(next),
    }
}

/// What to say, and either what to do or when to look again.
fn decide(world: &World, pod: &Pod, waited: Duration) -> (Option<Notice>, Result<Write, Next>) {
    if let Some(name) = pod.provisioner().filter(|name| world.stance(name) == Stance::Yielded(&pod.key)) {
        let message = format!("Holdfast leaves the claims and PVs of {name} alone while this pod runs");
        return (Some(Notice::normal(pod, Reason::OldProvisionerRunning, message)), Err(Next::After(REMINDER)));
    }
    let Some((run, state)) = pod.script().filter(|_| world.is_for_scripts(&pod.key) && !pod.terminating) else {
        return (None, Err(Next::Never));
    };
    let volume = world.volumes.get(&run.volume);
    let (awaited_by, reason) = match run.stage {
        Stage::Setup => {
            let claim = run.claim.as_ref().and_then(|key| world.claims.get(key)).filter(|_| volume.is_none());
            let claim = claim.filter(|it| it.request.is_some() && it.own_volume().as_ref() == Some(&run.volume));
            (claim.map(Subject::from), Reason::ProvisioningFailed)
        }
        Stage::Teardown => (volume.filter(|it| it.is_due()).map(Subject::from), Reason::VolumeFailedDelete),
    };
    let timeout = world.scripts().map_or(REMINDER, |scripts| scripts.timeout);
    let (trouble, deadline) = match state {
        HelperState::Succeeded if awaited_by.is_some() => return (None, Err(Next::Never)),
        HelperState::Succeeded => (None, Duration::ZERO),
        HelperState::Failed { exit_code, log } => {
            (Some(format!("exited with code {exit_code}: {}", printable(log, 600))), timeout.min(RETRY_AFTER))
        }
        HelperState::CannotStart(why) => (Some(format!("cannot start: {why}")), timeout),
        _ => ((waited >= timeout).then(|| format!("did not finish within cmdTimeoutSeconds ({timeout:?})")), timeout),
    };
    let notice = awaited_by.zip(trouble).map(|(subject, trouble)| {
        Notice::warning(
            subject,
            reason,
            format!("Helper pod {} on node {} {trouble}. It is tried again", pod.key, run.node),
        )
    });
    (notice, if waited >= deadline { Ok(removal(pod)) } else { Err(Next::After(deadline - waited)) })
}
