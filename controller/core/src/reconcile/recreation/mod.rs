//! `onNodeLoss: recreate`: lets a replica whose volumes are lost start again elsewhere, with empty ones.
//!
//! 1. Each lost PV is set to Retain, and gets the journal. From here on no step can erase data.
//! 2. The claims are deleted. Until they are gone, nothing makes a new pod that could use them.
//! 3. Pods that were scheduled with them are deleted, since they hold the claims.
//! 4. Pods that wait for the deleted claims are deleted, so that their owner makes claims and pod afresh.
//! 5. Once the replica is Ready, the journal is closed, and the workload's next replica may start.

mod begin;
mod plan;
mod replica;
mod resume;

use std::time::Duration;

use holdfast_types::ObjectName;
use tokio::time::Instant;

use self::plan::{Check, Plan};
use super::node_loss;
use crate::{
    model::{Cache, Phase, VolumeAttributes},
    runtime::{ApiError, Error, Event, Next, Ports, REMINDER, Reason, State, Write},
};

/// For a pod to go, and its successor to start.
const USUAL_WAIT: Duration = Duration::from_secs(60);

/// What will become of the claim of a volume that is gone. It promises no more than [`begin`] keeps.
pub fn outlook(attrs: &VolumeAttributes) -> String {
    let when = if attrs.forgotten {
        "The disk was given up, so".to_owned()
    } else {
        format!("After {}", attrs.policy.grace_text())
    };
    format!("{when} the claim is made again, empty, unless an Event RecreateWaiting or RecreateHalted says why not")
}

fn decide(cache: &Cache, namespace: &ObjectName, now: Instant) -> Plan {
    let mut plan = Plan::default();
    let under_way = resume::all(cache, namespace, now, &mut plan);
    begin::all(cache, namespace, &under_way, now, &mut plan);
    plan
}

pub async fn reconcile(
    state: &State,
    ports: &impl Ports,
    namespace: &ObjectName,
    waited: Duration,
) -> Result<Next, Error> {
    let mut plan = decide(&state.cache(), namespace, Instant::now());
    if waited >= USUAL_WAIT {
        plan.events.append(&mut plan.lingering);
    } else if !plan.lingering.is_empty() {
        plan.recheck = plan.recheck.into_iter().chain([USUAL_WAIT - waited]).min();
    }
    let next = Next::Never.or_sooner(plan.recheck).or_sooner((!plan.events.is_empty()).then_some(REMINDER));
    // That ends the wait, or the grace would count as time that the next steps have taken. The deletion wakes this task.
    let deletes_claim = plan.actions.iter().any(|(action, _)| matches!(action.write, Write::RemoveClaim { .. }));
    let next = if deletes_claim { Next::Never } else { next };
    plan.events.into_iter().for_each(|event| ports.notify(event));
    // They are independent, and one may be waiting for a sick node.
    let outcomes = futures::future::join_all(plan.actions.into_iter().map(|(action, events)| async move {
        for check in &action.checks {
            verify(ports, check).await?;
        }
        let written = ports.write(action.write).await;
        if let (Err(error @ ApiError::Refused(_)), Some(event)) = (&written, events.first()) {
            let message =
                format!("The claim cannot be recreated, because {error}. Check the chart value rbac.recreate");
            ports.notify(Event::warning(event.subject.clone(), Reason::RecreateWaiting, message));
        }
        written?;
        events.into_iter().for_each(|event| ports.notify(event));
        Ok(())
    }));
    outcomes.await.into_iter().collect::<Result<(), Error>>().map(|()| next)
}

async fn verify(ports: &impl Ports, check: &Check) -> Result<(), Error> {
    let holds = match check {
        Check::StillLost(attrs) => return node_loss::confirm(ports, attrs).await,
        Check::Retained(volume) => ports.live_volume(&volume.name).await?.is_some_and(|live| {
            let is_enrolled = live.attrs().is_some_and(|attrs| attrs.replacement.is_some());
            is_enrolled && !live.deletes && live.phase == Phase::Bound && live.claim_uid == volume.claim_uid
        }),
        Check::ClaimIs(key, uid) => ports.live_claim(key).await?.map(|claim| claim.version.uid) == *uid,
    };
    if holds { Ok(()) } else { Err(ApiError::Stale.into()) }
}
