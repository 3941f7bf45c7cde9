//! Looks after a PV. It is reclaimed in this order: the data, the object, the finalizer.

mod adopt;
mod dataless;
mod decide;
pub mod health;
mod reclaim;
mod restore;

use std::time::Duration;

use holdfast_types::VolumeName;
use tokio::time::Instant;

use self::decide::{Step, decide};
use super::node_loss;
use crate::{
    keys,
    model::{Cache, Change, Condition, Place, Task, Volume, VolumeAttributes},
    runtime::{ApiError, Error, Event, Next, Ports, Reason, State, Write, metric_labels::Operation},
};

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName, waited: Duration) -> Result<Next, Error> {
    let Some(mut volume) = state.cache().volumes.get(name).cloned() else { return Ok(Next::Never) };
    if volume.is_due() && state.cache().reclaimed.contains(name) {
        return Ok(Next::Never);
    }
    let since = absent_since(&state.cache(), &volume);
    state.observe(Change::Absence(name.clone(), since));

    let mut step = {
        let cache = state.cache();
        if let Some(Condition::DiskMoved(place)) = volume.attrs().map(|attrs| Condition::of(&cache, &volume, attrs)) {
            state.wake([Task::Node(place.node)]);
        }
        decide(&cache, &volume, cache.claim_of(&volume), waited, Instant::now())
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
        step = decide(&state.cache(), &live, claim.as_ref(), waited, Instant::now());
        volume = live;
    }
    let (name, version) = (volume.name.clone(), volume.version.clone());
    let (write, event) = match step {
        Step::Wait { events, next } => {
            events.into_iter().for_each(|event| ports.notify(event));
            return Ok(next);
        }
        Step::Release { attrs, by_script } => {
            state.counters.attempt(Operation::Reclaim, &version.uid);
            let outcome = reclaim::perform(state, ports, &volume, &attrs, by_script, waited).await;
            return outcome.inspect_err(|error| state.counters.error(Operation::Reclaim, error));
        }
        Step::PutBack(plan) => return restore::perform(ports, &volume, plan).await,
        Step::Adopt(adoption) => {
            state.counters.attempt(Operation::Adopt, &version.uid);
            let outcome = adopt::perform(state, ports, &volume, *adoption, waited).await;
            return outcome
                .inspect(|_| state.counters.success(Operation::Adopt, &version.uid))
                .inspect_err(|error| state.counters.error(Operation::Adopt, error));
        }
        Step::WriteOff(node) if ports.live_node(&node).await?.is_some() => return Err(ApiError::Stale.into()),
        Step::WriteOff(node) => {
            return dataless::remove(ports, &volume, &format!("its node {node} has left the cluster")).await;
        }
        Step::Repin(attrs, places) => {
            let node = find_node_for_shared_path(ports, &volume, &attrs, places).await?.node.to_string();
            let annotations = [(keys::NODE, Some(node)), (keys::NODE_UID, None)].into();
            (Write::AnnotateVolume { volume: name, version, annotations, retain: false }, None)
        }
        Step::Nudge(write) => (*write, None),
        Step::SetFinalizer(present) => (Write::SetFinalizer { volume: name, version, present }, None),
        Step::Annotate(annotations, event) => {
            (Write::AnnotateVolume { volume: name, version, annotations, retain: false }, event)
        }
        Step::Abandon(attrs, event) => {
            node_loss::confirm(ports, &attrs).await?;
            (Write::RemoveVolume { volume: name, version }, Some(event))
        }
    };
    ports.write(write).await?;
    event.into_iter().for_each(|event| ports.notify(event));
    Ok(Next::Never)
}

fn absent_since(cache: &Cache, volume: &Volume) -> Option<Instant> {
    let so_far = cache.absent_since.get(&volume.name).copied();
    match Condition::of(cache, volume, volume.attrs()?) {
        Condition::Unknown => so_far,
        condition => condition.is_absence().then(|| so_far.unwrap_or_else(Instant::now)),
    }
}

/// The first of these places that shows a shared volume's disk.
async fn find_node_for_shared_path(
    ports: &impl Ports,
    volume: &Volume,
    attrs: &VolumeAttributes,
    places: Vec<Place>,
) -> Result<Place, Error> {
    for place in places {
        if ports.look(&place).await.is_ok_and(|report| report.disk.as_ref() == Some(&attrs.disk)) {
            return Ok(place);
        }
    }
    let message =
        format!("No agent that was asked sees disk {} at the shared path {}; mount it", attrs.disk, attrs.place.path);
    ports.notify(Event::warning(volume, Reason::DiskMissing, message));
    Err(ApiError::Stale.into())
}
