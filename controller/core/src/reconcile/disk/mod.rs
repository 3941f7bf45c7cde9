//! Looks after one pool path on one node.

mod abandoned_copies;
mod erase;
mod pending;
mod reattach;
mod records;
mod standbys;
mod status;
mod troubles;

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::{
    VolumeName,
    rpc::{self, call::Request},
    util::lock,
};
use tokio::time::Instant;

use crate::{
    model::{Cache, Change, Place, Report, Task},
    runtime::{ApiError, CallError, Error, Event, Next, Ports, REMINDER, Reason, State, Write},
};

pub use self::records::drop_superseded;

const EXAMINE_AGAIN: Duration = Duration::from_secs(30);

pub async fn reconcile(state: &State, ports: &impl Ports, place: &Place) -> Result<Next, Error> {
    // Read before the report, so that a helper that counts as finished had finished when the report was made.
    let helper = state.cache().helper_at(place).cloned();
    let were_condemned: BTreeSet<_> =
        state.cache().reports.get(place).iter().flat_map(|it| it.erasures.keys()).cloned().collect();
    let report = inspect(state, ports, place).await;
    let seen = report.as_ref().ok().and_then(Option::as_ref);
    let finished = seen.map(|report| finished_releases(&state.cache(), place, &were_condemned, report));
    state.wake(finished.unwrap_or_default());

    let plan = {
        let (cache, mut memories) = (state.cache(), lock(&state.erasers));
        let memory = memories.entry(place.clone()).or_default();
        let plan = erase::plan(&cache, place, seen, helper.as_ref(), memory, Instant::now());
        if memory.is_empty() {
            memories.remove(place);
        }
        plan
    };
    let recheck = plan.recheck;
    // The rare steps are boxed: after a restart, a task for each disk waits at once.
    let erased = Box::pin(perform(state, ports, place, seen, plan)).await;
    let listed = status::take(state, ports, place, seen).await;
    let Some(report) = report? else { return erased.and(listed).map(|()| Next::Never) };

    let troubles = troubles::troubles(&state.cache(), place, &report);
    let remind = report.is_partial.then_some(EXAMINE_AGAIN).or((!troubles.is_empty()).then_some(REMINDER));
    troubles.into_iter().for_each(|event| ports.notify(event));
    let swept = Box::pin(abandoned_copies::sweep(state, ports, place, &report)).await;
    let settled = Box::pin(pending::perform(state, ports, place, &report)).await;
    let amended = Box::pin(records::perform(state, ports, place, &report)).await;
    let reattached = Box::pin(reattach::perform(state, ports, place, &report)).await;
    let swept_standbys = Box::pin(standbys::sweep(state, ports, place, &report)).await;
    let remind = if matches!(swept_standbys, Ok(true)) { Some(EXAMINE_AGAIN) } else { remind };
    let outcome = swept_standbys.and(settled).and(swept).and(erased).and(listed).and(amended).and(reattached);
    if let Err(Error::Call(error @ CallError::Failed { .. })) = &outcome {
        complain(state, ports, place, error);
    }
    Ok(Next::Never.or_sooner(outcome?).or_sooner(recheck).or_sooner(remind))
}

/// Brings the cache's report up to date. Gives nothing while the node has no agent.
async fn inspect(state: &State, ports: &impl Ports, place: &Place) -> Result<Option<Report>, Error> {
    let expected = records::expected(&state.cache(), place);
    match ports.look(place).await {
        Ok(mut report) => {
            records::add_unrecorded(state, ports, place, &expected, &mut report).await;
            records::add_superseded(&state.cache(), place, &mut report);
            let matters = report.disk.is_some() || state.cache().cares_about(place);
            state.observe(Change::Report(place.clone(), matters.then(|| Box::new(report.clone()))));
            Ok(Some(report))
        }
        Err(CallError::Detached) => Ok(None),
        Err(error) => {
            let fault = Report { fault: Some(error.to_string()), ..Report::default() };
            state.observe(Change::Report(place.clone(), Some(Box::new(fault))));
            complain(state, ports, place, &error);
            Err(error.into())
        }
    }
}

fn complain(state: &State, ports: &impl Ports, place: &Place, error: &CallError) {
    if let Some(node) = state.cache().nodes.get(&place.node) {
        ports.notify(Event::warning(node, Reason::PoolPathUnusable, format!("Pool path {}: {error}", place.path)));
    }
}

async fn perform(
    state: &State,
    ports: &impl Ports,
    place: &Place,
    report: Option<&Report>,
    plan: erase::Plan,
) -> Result<(), Error> {
    plan.events.into_iter().for_each(|event| ports.notify(event));
    if let Some(disk) = report.and_then(|report| report.disk_ref(place)).filter(|_| !plan.by_agent.is_empty()) {
        let volumes = plan.by_agent.iter().map(VolumeName::to_string).collect();
        ports.call(&place.node, Request::Erase(rpc::Erase { disk: Some(disk), volumes })).await?;
    }
    if let Some((pod, uid)) = plan.remove_helper {
        ports.write(Write::RemovePod { pod, uid, at_once: true }).await?;
    }
    if !plan.by_new_helper.is_empty() {
        let outcome = ports.write(Write::StartHelper(place.clone())).await;
        let mut memories = lock(&state.erasers);
        let memory = memories.entry(place.clone()).or_default();
        match outcome {
            Ok(()) => memory.helper_started(plan.by_new_helper),
            Err(ApiError::Exists) => {}
            Err(error) => {
                memory.helper_refused(error.to_string());
                state.wake([Task::Disk(place.clone())]);
            }
        }
    }
    Ok(())
}

/// The PVs that wait for data to be erased, of which the report shows none.
fn finished_releases(
    cache: &Cache,
    place: &Place,
    were_condemned: &BTreeSet<VolumeName>,
    report: &Report,
) -> Vec<Task> {
    let due =
        cache.volumes_at(place).filter(|(volume, attrs)| volume.is_due() && Some(&attrs.disk) == report.disk.as_ref());
    let names = due.map(|(volume, _)| &volume.name).filter(|name| !report.erasures.contains_key(*name));
    // One that is still in its place has its release to come. To wake it would only repeat the live reads.
    let is_released = |name: &&VolumeName| {
        were_condemned.contains(*name) || !report.volumes.contains(*name) || report.missing.contains(*name)
    };
    names.filter(is_released).cloned().map(Task::Volume).collect()
}
