//! Looks after the few pods that need it.

mod agent;
mod follow;
mod plan;
mod redirect;
mod script;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use self::plan::Plan;
use super::placement;
use crate::{
    model::{Cache, ObjectKey, PlaceholderOwner, Pod, ProvisionerStatus},
    runtime::{ApiError, Error, Event, Next, Ports, Reason, State, Write},
};

/// A pod that is made this soon after a PV was replaced may have been scheduled by the old one.
const SCHEDULER_LAG_SECONDS: i64 = 5;

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let plan = {
        let cache = state.cache();
        let mut plan = cache.pods.get(key).map(|pod| decide(&cache, pod, waited)).unwrap_or_default();
        if !plan.keeps_placeholder {
            plan.writes.extend(placement::dismissal(&cache, &PlaceholderOwner::Pod(key.clone())));
        }
        plan
    };
    if let Some((name, uid)) = &plan.rests_on
        && ports.live_volume(name).await?.is_none_or(|live| live.version.uid != *uid)
    {
        return Err(ApiError::Stale.into());
    }
    plan.event.into_iter().for_each(|event| ports.notify(event));
    for write in plan.writes {
        let evictee = if let Write::EvictPod { pod, .. } = &write { Some(pod.name.clone()) } else { None };
        match ports.write(write).await {
            Ok(()) | Err(ApiError::Exists) => {}
            Err(error @ ApiError::Refused(_)) if let (Some(name), Some(event)) = (&evictee, &plan.if_not_evicted) => {
                let message = format!(
                    "{}. Pod {name} holds it, and cannot be evicted. Delete that pod, or check its \
                     PodDisruptionBudget or the chart value rbac.evict: {error}",
                    event.message
                );
                ports.notify(Event { message, ..event.clone() });
                return Err(error.into());
            }
            Err(error) => {
                if let (ApiError::Refused(_), Some(pod)) =
                    (&error, state.cache().pods.get(key).filter(|it| it.needs().is_some()))
                {
                    ports.notify(Event::warning(
                        pod,
                        Reason::FollowWaiting,
                        format!("Its volumes cannot follow it, because {error}"),
                    ));
                }
                return Err(error.into());
            }
        }
    }
    if let Some(pause) = plan.pause {
        tokio::time::sleep(pause).await;
    }
    Ok(Next::Never.or_sooner(plan.recheck))
}

/// What the pod is told by this cache, as soon as it is told anything.
pub fn event(cache: &Cache, pod: &Pod) -> Option<Event> {
    decide(cache, pod, crate::runtime::QUIET_WAIT).event
}

fn decide(cache: &Cache, pod: &Pod, waited: Duration) -> Plan {
    if let Some(ends_by) = pod.agent() {
        return agent::decide(cache, pod, ends_by, waited, k8s_openapi::jiff::Timestamp::now().as_second());
    }
    if let Some(name) =
        pod.provisioner().filter(|name| cache.provisioner_status(name) == ProvisionerStatus::Yielded(&pod.key))
    {
        let message = format!("Holdfast leaves the claims and PVs of {name} alone while this pod runs");
        return Plan::telling(Event::normal(pod, Reason::OldProvisionerRunning, message));
    }
    match (pod.script().filter(|_| cache.is_for_scripts(&pod.key)), pod.needs()) {
        _ if pod.terminating => Plan::default(),
        (Some((run, state)), _) => script::decide(cache, pod, run, state, waited),
        _ if let Some(plan) = redirect::decide(cache, pod, waited) => plan,
        (_, Some(needs)) => follow::decide(cache, pod, needs, waited, Instant::now()),
        _ => left_behind(cache, pod).unwrap_or_default(),
    }
}

/// For a pod that was scheduled onto the node which its volume has just left. It cannot start there.
fn left_behind(cache: &Cache, pod: &Pod) -> Option<Plan> {
    let node = pod.node.as_ref().filter(|_| !pod.finished)?;
    let mut volumes = pod.claims.iter().filter_map(|key| Some((key, cache.bound_volume(cache.claims.get(key)?)?)));
    let (claim, (volume, attrs)) =
        volumes.find(|(_, (_, attrs))| attrs.moved_from.as_ref() == Some(node) && attrs.place.node != *node)?;
    // It may have moved back since.
    let rests_on = Some((volume.name.clone(), volume.version.uid.clone()));
    // It took the place of one that was evicted, and runs if none of its containers mounts the volume.
    if pod.created().is_some_and(|created| created <= volume.created + SCHEDULER_LAG_SECONDS)
        && cache.moves_of(claim).any(|it| it.spec.evicts_holders())
        && cache.evictable(pod).is_some()
    {
        let cause = format!("Volume {} has moved from node {node} to node {}", volume.name, attrs.place.node);
        return Some(Plan {
            writes: vec![Write::EvictPod { pod: pod.key.clone(), uid: pod.uid.clone(), dry_run: false }],
            event: Some(Event::normal(pod, Reason::HolderEvicted, format!("{cause}, so this pod must follow"))),
            if_not_evicted: Some(Event::warning(pod, Reason::VolumeMovedAway, cause)),
            rests_on,
            ..Plan::default()
        });
    }
    let since = pod.pending_since?;
    // A later one names the node itself, and so would each that took its place.
    let is_replaced = pod.controller.is_some() && since <= volume.created + SCHEDULER_LAG_SECONDS;
    let fix =
        if is_replaced { "It is deleted, so that its owner makes another" } else { "Delete it, and create it again" };
    let message = format!(
        "Volume {} has moved to node {}, so this pod cannot start on {node}. {fix}",
        volume.name, attrs.place.node
    );
    let writes = Vec::from_iter(is_replaced.then(|| crate::runtime::script::removal(pod)));
    Some(Plan { writes, rests_on, ..Plan::telling(Event::warning(pod, Reason::VolumeMovedAway, message)) })
}
