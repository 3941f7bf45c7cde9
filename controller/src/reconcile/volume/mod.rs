//! Looks after a PV. It is reclaimed in this order: the data, the object, the finalizer.

mod decide;
mod health;

use std::time::Duration;

use holdfast_proto::{
    VolumeName,
    wire::{self, call::Request, reply::Outcome},
};
use tokio::time::Instant;

use self::decide::{Step, decide};
use super::{ApiError, CallError, Error, Next, Notice, Ports, REMINDER, Reason, State, Write, loss};
use crate::model::{Change, Condition, Home, Task, Volume, World};

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName, waited: Duration) -> Result<Next, Error> {
    let Some(mut volume) = state.world().volumes.get(name).cloned() else { return Ok(Next::Never) };
    let since = absent_since(&state.world(), &volume);
    state.observe(Change::Absence(name.clone(), since));

    let mut step = {
        let world = state.world();
        if let Some(Condition::DiskMoved(place)) = volume.home().map(|home| Condition::of(&world, &volume, home)) {
            state.wake([Task::Node(place.node)]);
        }
        decide(&world, &volume, world.claim_of(&volume), waited, Instant::now())
    };
    if matches!(step, Step::Release(_) | Step::Abandon(..)) {
        // The cache can say when to look, but never that data may be erased. The PV is read last, as it has the last word.
        let claim = match &volume.claim {
            Some(key) => ports.live_claim(key).await?,
            None => None,
        };
        let Some(live) = ports.live_volume(name).await? else { return Ok(Next::Never) };
        if live.claim != volume.claim {
            return Err(ApiError::Stale.into());
        }
        let claim = claim.filter(|claim| live.claim_uid.as_ref() == Some(&claim.version.uid));
        step = decide(&state.world(), &live, claim.as_ref(), waited, Instant::now());
        volume = live;
    }
    let (name, version) = (volume.name.clone(), volume.version.clone());
    let (write, notice) = match step {
        Step::Wait { notices, next } => {
            notices.into_iter().for_each(|notice| ports.notify(notice));
            return Ok(next);
        }
        Step::Release(home) => return release(ports, volume, &home).await,
        Step::SetFinalizer(present) => (Write::SetFinalizer { volume: name, version, present }, None),
        Step::Annotate(annotations, notice) => {
            (Write::AnnotateVolume { volume: name, version, annotations, retain: false }, notice)
        }
        Step::Abandon(home, notice) => {
            loss::confirm(ports, &home).await?;
            (Write::RemoveVolume { volume: name, version }, Some(notice))
        }
    };
    ports.write(write).await?;
    notice.into_iter().for_each(|notice| ports.notify(notice));
    Ok(Next::Never)
}

fn absent_since(world: &World, volume: &Volume) -> Option<Instant> {
    let so_far = world.absent_since.get(&volume.name).copied();
    match Condition::of(world, volume, volume.home()?) {
        Condition::Unknown => so_far,
        condition => condition.is_absence().then(|| so_far.unwrap_or_else(Instant::now)),
    }
}

async fn release(ports: &impl Ports, volume: Volume, home: &Home) -> Result<Next, Error> {
    let call = wire::Release {
        disk: Some(home.disk_ref()),
        volume: volume.name.to_string(),
        directory: home.directory.to_string(),
    };
    let error = match ports.call(&home.place.node, Request::Release(call)).await {
        // The disk's task wakes this one when the data is gone.
        Ok(Outcome::Released(wire::Released { gone: false })) => return Ok(Next::After(REMINDER)),
        Ok(Outcome::Released(wire::Released { gone: true })) => {
            ports.write(Write::RemoveVolume { volume: volume.name.clone(), version: volume.version }).await?;
            let claim = volume.claim.map(|claim| claim.to_string());
            tracing::info!(volume = %volume.name, claim, node = %home.place.node, "erased a volume and removed its PV");
            return Ok(Next::Never);
        }
        Ok(_) => CallError::Nonsense,
        Err(error) => error,
    };
    if error != CallError::Detached {
        let message = format!("Cannot erase the volume on node {}: {error}", home.place.node);
        ports.notify(Notice::warning(&volume, Reason::VolumeFailedDelete, message));
    }
    Err(error.into())
}
