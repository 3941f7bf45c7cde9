//! Looks after the few pods that need it.

mod agent;
mod follow;
mod script;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use super::placement;
use crate::{
    model::{Holder, ObjectKey, Pod, Stance, World},
    runtime::{ApiError, Error, Next, Notice, Ports, REMINDER, Reason, State, Write},
};

/// A pod that is made this soon after a PV was replaced may have been scheduled by the old one.
const SCHEDULER_LAG_SECONDS: i64 = 5;

#[derive(Debug, Default)]
struct Plan {
    notice: Option<Notice>,
    writes: Vec<Write>,
    recheck: Option<Duration>,
    /// After the writes, whatever wakes the task.
    pause: Option<Duration>,
    keeps_placeholder: bool,
    /// What is told if an eviction is refused, before the refusal.
    if_not_evicted: Option<Notice>,
}

impl Plan {
    fn telling(notice: Notice) -> Self {
        Self { notice: Some(notice), recheck: Some(REMINDER), ..Self::default() }
    }
}

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let plan = {
        let world = state.world();
        let mut plan = world.pods.get(key).map(|pod| decide(&world, pod, waited)).unwrap_or_default();
        if !plan.keeps_placeholder {
            plan.writes.extend(placement::dismissal(&world, &Holder::Pod(key.clone())));
        }
        plan
    };
    plan.notice.into_iter().for_each(|notice| ports.notify(notice));
    for write in plan.writes {
        let evictee = if let Write::EvictPod { pod, .. } = &write { Some(pod.name.clone()) } else { None };
        match ports.write(write).await {
            Ok(()) | Err(ApiError::Exists) => {}
            Err(error @ ApiError::Refused(_)) if let (Some(name), Some(notice)) = (&evictee, &plan.if_not_evicted) => {
                let message = format!(
                    "{}. Pod {name} holds it, and cannot be evicted. Delete that pod, or see to its \
                     PodDisruptionBudget or the chart value rbac.evict: {error}",
                    notice.message
                );
                ports.notify(Notice { message, ..notice.clone() });
                return Err(error.into());
            }
            Err(error) => {
                if let (ApiError::Refused(_), Some(pod)) =
                    (&error, state.world().pods.get(key).filter(|it| it.needs().is_some()))
                {
                    ports.notify(Notice::warning(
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

/// What the pod is told in this world, as soon as it is told anything.
pub fn notice(world: &World, pod: &Pod) -> Option<Notice> {
    decide(world, pod, crate::runtime::QUIET_WAIT).notice
}

fn decide(world: &World, pod: &Pod, waited: Duration) -> Plan {
    if let Some(ends_by) = pod.agent() {
        return agent::decide(world, pod, ends_by, waited, k8s_openapi::jiff::Timestamp::now().as_second());
    }
    if let Some(name) = pod.provisioner().filter(|name| world.stance(name) == Stance::Yielded(&pod.key)) {
        let message = format!("Holdfast leaves the claims and PVs of {name} alone while this pod runs");
        return Plan::telling(Notice::normal(pod, Reason::OldProvisionerRunning, message));
    }
    match (pod.script().filter(|_| world.is_for_scripts(&pod.key)), pod.needs()) {
        _ if pod.terminating => Plan::default(),
        (Some((run, state)), _) => script::decide(world, pod, run, state, waited),
        (_, Some(needs)) => follow::decide(world, pod, needs, waited, Instant::now()),
        _ => left_behind(world, pod).unwrap_or_default(),
    }
}

/// For a pod that was scheduled onto the node which its volume has just left. It cannot start there.
fn left_behind(world: &World, pod: &Pod) -> Option<Plan> {
    let node = pod.node.as_ref().filter(|_| !pod.finished)?;
    let mut volumes = pod.claims.iter().filter_map(|key| Some((key, world.bound_volume(world.claims.get(key)?)?)));
    let (claim, (volume, home)) =
        volumes.find(|(_, (_, home))| home.moved_from.as_ref() == Some(node) && home.place.node != *node)?;
    // It took the place of one that was evicted, and runs if none of its containers mounts the volume.
    if pod.created().is_some_and(|created| created <= volume.created + SCHEDULER_LAG_SECONDS)
        && world.moves_of(claim).any(|it| it.spec.evicts())
        && world.evictable(pod).is_some()
    {
        let cause = format!("Volume {} has moved from node {node} to node {}", volume.name, home.place.node);
        return Some(Plan {
            writes: vec![Write::EvictPod { pod: pod.key.clone(), uid: pod.uid.clone(), dry_run: false }],
            notice: Some(Notice::normal(pod, Reason::HolderEvicted, format!("{cause}, so this pod must follow"))),
            if_not_evicted: Some(Notice::warning(pod, Reason::VolumeMovedAway, cause)),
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
        volume.name, home.place.node
    );
    let writes = Vec::from_iter(is_replaced.then(|| crate::runtime::script::removal(pod)));
    Some(Plan { writes, ..Plan::telling(Notice::warning(pod, Reason::VolumeMovedAway, message)) })
}
