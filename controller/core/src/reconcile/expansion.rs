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
    model::{Claim, Phase, Resize, Stance, Volume, World},
    runtime::{CallError, Error, Next, Notice, Ports, Reason, State, Write, labels::Operation},
    settings::Pool,
};

/// Free space wakes no expansion.
const RETRY: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
enum Step {
    Mark(Resize, Option<Notice>),
    Grow(NodeName, rpc::Expand),
}

/// The PV must be Bound to this very claim, since a tenant can name any.
fn decide(world: &World, volume: &Volume, claim: &Claim) -> Option<Step> {
    let is_bound = volume.phase == Phase::Bound && claim.volume.as_deref() == Some(volume.name.as_str());
    let (home, growth) = (volume.home()?, claim.growth.as_ref().filter(|_| is_bound && !claim.terminating)?);
    if world.stance(home.provisioner()) != Stance::Served || world.move_under_way(&volume.name).is_some() {
        return None;
    }
    if volume.bytes >= growth.wanted {
        let notice = (growth.has < volume.bytes).then(|| success(claim, &volume.name, volume.bytes));
        return Some(Step::Mark(Resize::Done(volume.bytes), notice));
    }
    if !growth.is_marked {
        let message = format!("Growing volume {} to {}", volume.name, size(growth.wanted));
        return Some(Step::Mark(Resize::Begun, Some(Notice::normal(claim, Reason::Resizing, message))));
    }
    let call = rpc::Expand {
        disk: Some(home.disk_ref()),
        volume: volume.name.to_string(),
        bytes: growth.wanted,
        rules: Some(world.pool_at(&home.place).map_or(Pool::DEFAULT_RULES, |pool| pool.rules)),
        neighbours: world.paths_on(&home.place.node),
    };
    Some(Step::Grow(home.place.node.clone(), call))
}

fn success(claim: &Claim, volume: &VolumeName, bytes: u64) -> Notice {
    Notice::normal(claim, Reason::VolumeResizeSuccessful, format!("Volume {volume} has {} now", size(bytes)))
}

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName) -> Result<Next, Error> {
    let observed = {
        let world = state.world();
        let pair = world.volumes.get(name).and_then(|volume| Some((volume, world.claim_of(volume)?)));
        pair.and_then(|(volume, claim)| Some((decide(&world, volume, claim)?, volume.version.clone(), claim.clone())))
    };
    let Some((step, version, claim)) = observed else { return Ok(Next::Never) };
    let mark =
        |state| ports.write(Write::MarkClaim { claim: claim.key.clone(), version: claim.version.clone(), state });
    let (node, call) = match step {
        Step::Grow(node, call) => (node, call),
        Step::Mark(resize, notice) => {
            mark(resize).await?;
            notice.into_iter().for_each(|notice| ports.notify(notice));
            return Ok(Next::Never);
        }
    };
    let bytes = call.bytes;
    state.tally.attempt(Operation::Expand, &claim.version.uid);
    match ports.call(&node, Request::Expand(call)).await {
        Ok(_) => {
            let grown = ports.write(Write::GrowVolume { volume: name.clone(), version, bytes }).await;
            grown.map_err(Error::Api).inspect_err(|error| state.tally.error(Operation::Expand, error))?;
            state.tally.success(Operation::Expand, &claim.version.uid);
            // The kubelet may finish the claim's status before this task does.
            ports.notify(success(&claim, name, bytes));
            Ok(Next::Never)
        }
        Err(error) => {
            state.tally.failure(Operation::Expand, (&error).into());
            let message = format!("Cannot grow the volume to {} on node {node}: {error}", size(bytes));
            ports.notify(Notice::warning(&claim, Reason::VolumeResizeFailed, message.clone()));
            if matches!(error, CallError::Failed { .. }) && claim.growth.as_ref().is_some_and(|it| !it.has_failed) {
                mark(Resize::Failed(message)).await?;
            }
            Ok(Next::After(RETRY))
        }
    }
}
