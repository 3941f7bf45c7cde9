//! Looks after a PV. It is reclaimed in this order: the data, the object, the finalizer.

mod adopt;
mod decide;
pub mod health;
mod put_back;
mod release;

use std::time::Duration;

use holdfast_types::VolumeName;
use tokio::time::Instant;

use self::decide::{Step, decide};
use super::loss;
use crate::{
    keys,
    model::{Change, Condition, Home, Place, Task, Volume, World},
    runtime::{ApiError, Error, Next, Notice, Ports, Reason, State, Write, labels::Operation},
};

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName, waited: Duration) -> Result<Next, Error> {
    let Some(mut volume) = state.world().volumes.get(name).cloned() else { return Ok(Next::Never) };
    if volume.is_due() && state.world().reclaimed.contains(name) {
        return Ok(Next::Never);
    }
    let since = absent_since(&state.world(), &volume);
    state.observe(Change::Absence(name.clone(), since));

    let mut step = {
        let world = state.world();
        if let Some(Condition::DiskMoved(place)) = volume.home().map(|home| Condition::of(&world, &volume, home)) {
            state.wake([Task::Node(place.node)]);
        }
        decide(&world, &volume, world.claim_of(&volume), waited, Instant::now())
    };
    if matches!(step, Step::Abandon(..)) {
        // The PV is read last, as it has the last word.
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
        Step::Release { home, by_script } => {
            state.tally.attempt(Operation::Reclaim, &version.uid);
            let outcome = release::perform(state, ports, &volume, &home, by_script, waited).await;
            return outcome.inspect_err(|error| state.tally.error(Operation::Reclaim, error));
        }
        Step::PutBack(plan) => return put_back::perform(ports, &volume, plan).await,
        Step::Adopt(adoption) => {
            state.tally.attempt(Operation::Adopt, &version.uid);
            let outcome = adopt::perform(ports, &volume, *adoption).await;
            return outcome
                .inspect(|_| state.tally.success(Operation::Adopt, &version.uid))
                .inspect_err(|error| state.tally.error(Operation::Adopt, error));
        }
        Step::Rehome(home, places) => {
            let node = find_steward(ports, &volume, &home, places).await?.node.to_string();
            let annotations = [(keys::NODE, Some(node)), (keys::NODE_UID, None)].into();
            (Write::AnnotateVolume { volume: name, version, annotations, retain: false }, None)
        }
        Step::Nudge(write) => (*write, None),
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

/// The first of these places that shows a shared volume's disk.
async fn find_steward(ports: &impl Ports, volume: &Volume, home: &Home, places: Vec<Place>) -> Result<Place, Error> {
    for place in places {
        if ports.look(&place).await.is_ok_and(|report| report.disk.as_ref() == Some(&home.disk)) {
            return Ok(place);
        }
    }
    let message =
        format!("No agent that was asked sees disk {} at the shared path {}; mount it", home.disk, home.place.path);
    ports.notify(Notice::warning(volume, Reason::DiskMissing, message));
    Err(ApiError::Stale.into())
}
