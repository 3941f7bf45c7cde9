//! Ends a Released PV of local-path-provisioner that cannot be adopted, because its data is gone. Nothing is erased, and
//! data that turns up later in a base path is listed as an orphan.

use std::time::Duration;

use holdfast_types::{RelativePath, rpc::FailureKind};

use crate::{
    model::{Cache, Place, Volume},
    runtime::{CallError, Error, Event, Next, Ports, Reason, State, Write, gate},
};

/// A PV that was never seen Bound may be from a backup, and its claim may follow in a moment.
const CLAIM_MAY_FOLLOW_FOR: Duration = Duration::from_secs(30);

/// Whether the PV asks to go, and nothing else has a use for it.
pub fn is_unwanted(cache: &Cache, volume: &Volume, waited: Duration) -> bool {
    let is_released = volume.deletes && volume.is_released_unproven() && waited >= CLAIM_MAY_FOLLOW_FOR;
    (volume.is_due() || is_released)
        && cache.claim_of(volume).is_none()
        && cache.claims_naming(&volume.name).next().is_none()
        && cache.orphan_of(&volume.name).is_none()
}

/// Whether the PV is unwanted, and each place that has refused to adopt it has nothing under the directory's name.
pub async fn has_no_data(
    state: &State,
    ports: &impl Ports,
    volume: &Volume,
    (directory, refusals): (&RelativePath, &[(Place, CallError)]),
    waited: Duration,
) -> bool {
    if refusals.is_empty() || !is_unwanted(&state.cache(), volume, waited) {
        return false;
    }
    for (place, refusal) in refusals {
        // Any other refusal, such as for a disk that is not mounted, says nothing of the directory.
        if !matches!(refusal, CallError::Failed { kind: FailureKind::Conflict, .. }) {
            return false;
        }
        let Ok(findings) = gate::examine(ports, place, [directory], Vec::new(), false).await else { return false };
        // A base path that is absent itself is most likely on a disk that is not mounted, unless it is on a tmpfs.
        let is_wiped =
            async || ports.look(place).await.is_ok_and(|it| !it.volatile_type.is_empty() && it.disk.is_none());
        if findings.iter().any(|it| it.exists) || !(findings.iter().all(|it| it.is_absent) || is_wiped().await) {
            return false;
        }
    }
    true
}

/// `why` completes "because".
pub async fn remove(ports: &impl Ports, volume: &Volume, why: &str) -> Result<Next, Error> {
    ports.write(Write::RemoveVolume { volume: volume.name.clone(), version: volume.version.clone() }).await?;
    let message = format!("The PV is removed and nothing is erased, because {why}");
    ports.notify(Event::warning(volume, Reason::VolumeAbandoned, message));
    Ok(Next::Never)
}
