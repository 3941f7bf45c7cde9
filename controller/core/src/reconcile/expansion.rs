//! Grows a volume when its claim asks for more: first on the disk, then the PV, then the claim's status.
//!
//! In any other order, the kubelet would report a size that is not there yet.

use std::time::Duration;

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{self, call::Request},
    text::size,
};

use crate::{
    model::{Cache, Claim, Phase, ProvisionerStatus, Resize, Volume},
    runtime::{CallError, Error, Event, Next, Ports, Reason, State, Write, metric_labels::Operation},
    settings::Pool,
};

/// Free space wakes no expansion.
const RETRY: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
enum Step {
    Mark(Resize, Option<Event>),
    Grow(NodeName, rpc::Expand),
}

/// The PV must be Bound to this very claim, since a tenant can name any.
fn decide(cache: &Cache, volume: &Volume, claim: &Claim) -> Option<Step> {
    let is_bound = volume.phase == Phase::Bound && claim.volume.as_deref() == Some(volume.name.as_str());
    let (attrs, growth) = (volume.attrs()?, claim.growth.as_ref().filter(|_| is_bound && !claim.terminating)?);
    if cache.provisioner_status(attrs.provisioner()) != ProvisionerStatus::Served
        || cache.move_holding(&volume.name).is_some()
    {
        return None;
    }
    if volume.bytes >= growth.wanted {
        let event = (growth.has < volume.bytes).then(|| success(claim, &volume.name, volume.bytes));
        return Some(Step::Mark(Resize::Done(volume.bytes), event));
    }
    if !growth.is_marked {
        let message = format!("Growing volume {} to {}", volume.name, size(growth.wanted));
        return Some(Step::Mark(Resize::Begun, Some(Event::normal(claim, Reason::Resizing, message))));
    }
    let call = rpc::Expand {
        disk: Some(attrs.disk_ref()),
        volume: volume.name.to_string(),
        bytes: growth.wanted,
        rules: Some(cache.pool_at(&attrs.place).map_or(Pool::DEFAULT_RULES, |pool| pool.rules)),
        neighbours: cache.paths_on(&attrs.place.node),
    };
    Some(Step::Grow(attrs.place.node.clone(), call))
}

fn success(claim: &Claim, volume: &VolumeName, bytes: u64) -> Event {
    Event::normal(claim, Reason::VolumeResizeSuccessful, format!("Volume {volume} has {} now", size(bytes)))
}

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName) -> Result<Next, Error> {
    let observed = {
        let cache = state.cache();
        let pair = cache.volumes.get(name).and_then(|volume| Some((volume, cache.claim_of(volume)?)));
        pair.and_then(|(volume, claim)| Some((decide(&cache, volume, claim)?, volume.version.clone(), claim.clone())))
    };
    let Some((step, version, claim)) = observed else { return Ok(Next::Never) };
    let mark =
        |state| ports.write(Write::MarkClaim { claim: claim.key.clone(), version: claim.version.clone(), state });
    let (node, call) = match step {
        Step::Grow(node, call) => (node, call),
        Step::Mark(resize, event) => {
            mark(resize).await?;
            event.into_iter().for_each(|event| ports.notify(event));
            return Ok(Next::Never);
        }
    };
    let bytes = call.bytes;
    state.counters.attempt(Operation::Expand, &claim.version.uid);
    match ports.call(&node, Request::Expand(call)).await {
        Ok(_) => {
            let grown = ports.write(Write::GrowVolume { volume: name.clone(), version, bytes }).await;
            grown.map_err(Error::Api).inspect_err(|error| state.counters.error(Operation::Expand, error))?;
            state.counters.success(Operation::Expand, &claim.version.uid);
            // The kubelet may finish the claim's status before this task does.
            ports.notify(success(&claim, name, bytes));
            Ok(Next::Never)
        }
        Err(error) => {
            state.counters.failure(Operation::Expand, (&error).into());
            let message = format!("Cannot grow the volume to {} on node {node}: {error}", size(bytes));
            ports.notify(Event::warning(&claim, Reason::VolumeResizeFailed, message.clone()));
            if matches!(error, CallError::Failed { .. }) && claim.growth.as_ref().is_some_and(|it| !it.has_failed) {
                mark(Resize::Failed(message)).await?;
            }
            Ok(Next::After(RETRY))
        }
    }
}
