//! Has a released volume's data removed, and then its PV.

use std::time::Duration;

use holdfast_types::rpc;

use crate::{
    model::{Change, Volume, VolumeAttributes},
    reconcile::{standby, wishes},
    runtime::{
        ApiError, CallError, Error, Event, Next, Ports, QUIET_WAIT, REMINDER, Reason, State, Write,
        gate::{self, Cause, Denial},
        metric_labels::Operation,
    },
    settings::{Cleanup, duration_text},
};

/// Nothing tells when a mount goes. That of a pod which was deleted by force goes within seconds.
const FIRST_RECHECK: Duration = Duration::from_millis(250);
const LONGEST_RECHECK: Duration = Duration::from_secs(30);

pub async fn perform(
    state: &State,
    ports: &impl Ports,
    volume: &Volume,
    attrs: &VolumeAttributes,
    by_script: bool,
    waited: Duration,
) -> Result<Next, Error> {
    let remove_data = async {
        if state.cache().condemned.contains(&volume.name) {
            match gate::authorize(state, ports, Cause::Condemned(volume)).await?.carry_out(ports).await {
                Ok(released) => return Ok(released),
                Err(_) => state.observe(Change::Condemned(volume.name.clone(), None)),
            }
        }
        let permit = gate::authorize(state, ports, Cause::Released(volume, waited)).await?;
        if wishes::are_pending(state, &volume.name) {
            return Err(ApiError::Stale.into());
        }
        Ok(if by_script {
            permit.tear_down(state, ports, (volume, attrs)).await?
        } else {
            permit.carry_out(ports).await?
        })
    };
    let kept = match remove_data.await {
        Ok(rpc::Released { gone: true, kept }) => kept,
        // The disk's task, or the script's pod, wakes this task when the data is gone.
        Ok(_) => {
            state.observe(Change::Condemned(volume.name.clone(), (!by_script).then(|| volume.version.clone())));
            return Ok(Next::After(REMINDER));
        }
        Err(Denial::Kept(why) | Denial::NotYet(why)) => {
            if waited >= QUIET_WAIT {
                let message = format!("Nothing is erased on node {}, because {why}", attrs.place.node);
                ports.notify(Event::warning(volume, Reason::CleanupWaiting, message));
            }
            return Ok(Next::After((waited / 4).clamp(FIRST_RECHECK, LONGEST_RECHECK)));
        }
        Err(Denial::Failed(error)) => {
            if !matches!(error, Error::Call(CallError::Detached) | Error::Api(ApiError::Stale)) {
                let message = format!("Cannot remove the volume on node {}: {error}", attrs.place.node);
                ports.notify(Event::warning(volume, Reason::VolumeFailedDelete, message));
            }
            return Err(error);
        }
    };
    if !kept {
        standby::end_with_volume(state, ports, &volume.name, attrs).await;
    }
    ports.write(Write::RemoveVolume { volume: volume.name.clone(), version: volume.version.clone() }).await?;
    state.observe(Change::Reclaimed(volume.name.clone(), volume.version.uid.clone()));
    state.counters.success(Operation::Reclaim, &volume.version.uid);
    if kept {
        let message = format!(
            "The PV is removed and {} stays: it is another volume's too, or the teardown script has left it. If no PV \
             names it, it is listed as an orphan",
            attrs.path()
        );
        ports.notify(Event::normal(volume, Reason::DirectoryKept, message));
    } else if let Some(claim) = volume.claim.as_ref().filter(|_| !attrs.policy.keep_deleted_for.is_zero()) {
        let message = format!(
            "The data is kept for {} on node {}. `kubectl holdfast restore {} -n {}` brings it back",
            duration_text(attrs.policy.keep_deleted_for),
            attrs.place.node,
            claim.name,
            claim.namespace
        );
        ports.notify(Event::normal(volume, Reason::Trashed, message));
    } else if attrs.policy.cleanup == Cleanup::Agent && !by_script {
        // In the words of the disk's task, so that the two are one Event.
        let message = format!("The agent on node {} is erasing the data", attrs.place.node);
        ports.notify(Event::normal(volume, Reason::Erasing, message));
    }
    let claim = volume.claim.as_ref().map(ToString::to_string);
    tracing::info!(volume = %volume.name, claim, node = %attrs.place.node, kept, "reclaimed a volume");
    Ok(Next::Never)
}
