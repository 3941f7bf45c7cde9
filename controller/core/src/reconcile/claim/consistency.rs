//! Chooses how a clone reads its source, so that it is of one instant if it can be.
//!
//! A source with no pod is read directly. Any other is read through a snapshot that is made for the clone, and goes with
//! it. If that cannot be made, the source is read while it changes, unless the clone's claim forbids that.

use std::time::Duration;

use holdfast_types::{VolumeName, rpc::FailureKind, text::quoted};
use tokio::time::Instant;

use crate::{
    keys,
    model::{Claim, ObjectKey, Pod, Read, Request, Volume, VolumeAttributes, VolumeCopy, snapshot::Handle},
    reconcile::{
        cut::{self, MAX_ATTEMPTS, Member, Progress},
        transfer::NodeError,
    },
    runtime::{
        ApiError, CallError, Error, Event, Ports, Reason, State,
        gate::{self, Cause},
    },
};

/// A clone that requires consistency tries again after this long, or once its source has no pod.
const REST: Duration = Duration::from_mins(5);
const RECHECK: Duration = Duration::from_secs(15);

pub enum Choice {
    /// With the volume or snapshot to read.
    Read(VolumeName, Read),
    Wait(Duration),
}

/// The error completes "because".
pub fn is_required(request: &Request) -> Result<bool, String> {
    match request.annotations.get(keys::CONSISTENCY).map(|it| it.trim()) {
        None | Some("preferred") => Ok(false),
        Some("required") => Ok(true),
        Some(other) => Err(format!(
            "this claim's annotation {} is {}; set it to required or preferred",
            keys::CONSISTENCY,
            quoted(other)
        )),
    }
}

async fn is_idle(ports: &impl Ports, claim: &ObjectKey) -> Result<bool, ApiError> {
    Ok(!ports.live_users(claim).await?.iter().any(Pod::holds_volumes))
}

/// Whether a source that was read directly has got a pod meanwhile. Its writes may not show in any file's times.
pub async fn was_disturbed(ports: &impl Ports, claim: &Claim, copy: &VolumeCopy) -> Result<bool, ApiError> {
    let Some(original) = claim.original().filter(|_| copy.read == Read::AtRest) else { return Ok(false) };
    Ok(!is_idle(ports, &original).await?)
}

pub async fn choose(
    state: &State,
    ports: &impl Ports,
    claim: &Claim,
    original: &ObjectKey,
    bound @ (volume, attrs): (&Volume, &VolumeAttributes),
) -> Result<Choice, Error> {
    let id: VolumeName = claim.clone_id().to_string().parse().or(Err(ApiError::Stale))?;
    let is_required = claim.request.as_deref().is_some_and(|it| is_required(it) != Ok(false));
    let earlier = state.cut_attempts.get(&id);
    let given_up = earlier.as_ref().filter(|it| it.failures >= MAX_ATTEMPTS).and_then(|it| it.rest.as_ref());
    if let Some((_, since)) = given_up.filter(|_| is_required)
        && (since.elapsed() > REST || (since.elapsed() > RECHECK && is_idle(ports, original).await?))
    {
        state.cut_attempts.forget(&id);
        return Ok(Choice::Wait(Duration::ZERO));
    }
    if earlier.is_none() && is_idle(ports, original).await? {
        return Ok(Choice::Read(volume.name.clone(), Read::AtRest));
    }
    let member = Member::new(&state.cache(), id.clone(), &claim.key, original.clone(), bound);
    let why = match cut::advance(state, ports, &[member]).await {
        Ok(Progress::Whole) => return Ok(Choice::Read(id, Read::Snapshot)),
        Ok(Progress::Working) => return Ok(Choice::Wait(Duration::ZERO)),
        Ok(Progress::Resting(why, rest)) => {
            let message =
                format!("Claim {} is not copied at one instant yet, because {why}. It is tried again", original.name);
            ports.notify(Event::normal(claim, Reason::Cloning, message));
            return Ok(Choice::Wait(rest));
        }
        Ok(Progress::Failed(why)) => why,
        Err(Error::Call(error @ CallError::Outdated)) => {
            let why = error.to_string();
            state
                .cut_attempts
                .change(&id, |it| (it.failures, it.rest) = (MAX_ATTEMPTS, Some((why.clone(), Instant::now()))));
            why
        }
        Err(error) => return Err(error),
    };
    let handle = Handle { disk: attrs.disk.clone(), id };
    if given_up.is_none()
        && let Ok(permit) = gate::authorize(state, ports, Cause::SnapshotGivenUp(&attrs.place, &handle)).await
    {
        let _goes_with_the_clone_anyway = permit.carry_out(ports).await;
    }
    let outcome = if is_required {
        "This claim requires that, and waits"
    } else {
        "The clone may mix files from different instants"
    };
    let message = format!("Claim {} cannot be copied at one instant, because {why}. {outcome}", original.name);
    ports.notify(Event::warning(claim, Reason::CloneNotConsistent, message));
    Ok(if is_required { Choice::Wait(RECHECK) } else { Choice::Read(volume.name.clone(), Read::Live) })
}

/// Whether this error means that the source must be read in another way, which the next run then chooses.
pub fn reconsiders(state: &State, copy: &VolumeCopy, error: &NodeError) -> bool {
    let Some(id) = copy.id.to_string().parse::<VolumeName>().ok().filter(|_| error.node == copy.source.node) else {
        return false;
    };
    match copy.read {
        Read::AtRest if error.kind() == Some(FailureKind::InUse) || error.error == CallError::Outdated => {
            state.cut_attempts.change(&id, |_| ());
            true
        }
        // The volume may have moved, and left the snapshot behind.
        Read::Snapshot if copy.volume == id && error.kind() == Some(FailureKind::Conflict) => {
            state.cut_attempts.forget(&id);
            false
        }
        _ => false,
    }
}
