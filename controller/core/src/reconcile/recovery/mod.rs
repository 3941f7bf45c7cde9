//! `onNodeLoss: recreate`: lets a replica whose volumes are lost start again elsewhere, with empty ones.
//!
//! 1. Each lost PV is set to Retain, and gets the journal. From here on no step can erase data.
//! 2. The claims are deleted. Until they are gone, nothing makes a new pod that could use them.
//! 3. Pods that were scheduled with them are deleted, since they hold the claims.
//! 4. Pods that wait for the deleted claims are deleted, so that their owner makes claims and pod afresh.
//! 5. Once the replica is Ready, the journal is closed, and the workload's next replica may start.

mod begin;
mod replica;
mod resume;

use std::time::Duration;

use holdfast_types::ObjectName;
use tokio::time::Instant;

use super::loss;
use crate::{
    keys,
    model::{Home, ObjectKey, Phase, Replacement, Volume, World},
    runtime::{ApiError, Error, Next, Notice, Ports, REMINDER, Reason, State, Write},
};

/// For a pod to go, and its successor to start.
const USUAL_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Default, PartialEq)]
struct Plan {
    /// Each with what to say once it is done.
    actions: Vec<(Action, Vec<Notice>)>,
    /// Why replicas wait.
    notices: Vec<Notice>,
    /// Why recreations that are under way wait, which is usual for a while.
    lingering: Vec<Notice>,
    recheck: Option<Duration>,
}

/// A write, and what live reads must show first.
#[derive(Debug, PartialEq)]
struct Action {
    checks: Vec<Check>,
    write: Write,
}

#[derive(Debug, PartialEq)]
enum Check {
    StillLost(Home),
    /// The PV still has this version's claim, and would keep its data without it.
    Retained(Volume),
    /// The claim of this name has this UID, or there is none.
    ClaimIs(ObjectKey, Option<String>),
}

impl Plan {
    fn act(&mut self, checks: Vec<Check>, write: Write, then: Vec<Notice>) {
        self.actions.push((Action { checks, write }, then));
    }

    /// Step 1.
    fn enrol(&mut self, volume: &Volume, checks: Vec<Check>, journal: &Replacement) {
        let annotations = [(keys::REPLACEMENT, serde_json::to_string(journal).ok())].into();
        let (name, version) = (volume.name.clone(), volume.version.clone());
        self.act(checks, Write::AnnotateVolume { volume: name, version, annotations, retain: true }, Vec::new());
    }
}

/// What will become of the claim of a volume that is gone. It promises no more than [`begin`] keeps.
pub fn outlook(home: &Home) -> String {
    let when =
        if home.forgotten { "It is given up, so".to_owned() } else { format!("After {}", home.policy.grace_text()) };
    format!("{when} the claim is made again, empty, unless an Event RecreateWaiting or RecreateHalted says why not")
}

fn decide(world: &World, namespace: &ObjectName, now: Instant) -> Plan {
    let mut plan = Plan::default();
    let under_way = resume::all(world, namespace, now, &mut plan);
    begin::all(world, namespace, &under_way, now, &mut plan);
    plan
}

pub async fn reconcile(
    state: &State,
    ports: &impl Ports,
    namespace: &ObjectName,
    waited: Duration,
) -> Result<Next, Error> {
    let mut plan = decide(&state.world(), namespace, Instant::now());
    if waited >= USUAL_WAIT {
        plan.notices.append(&mut plan.lingering);
    } else if !plan.lingering.is_empty() {
        plan.recheck = plan.recheck.into_iter().chain([USUAL_WAIT - waited]).min();
    }
    let next = Next::Never.or_sooner(plan.recheck).or_sooner((!plan.notices.is_empty()).then_some(REMINDER));
    // That ends the wait, or the grace would count as time that the next steps have taken. The deletion wakes this task.
    let deletes_claim = plan.actions.iter().any(|(action, _)| matches!(action.write, Write::RemoveClaim { .. }));
    let next = if deletes_claim { Next::Never } else { next };
    plan.notices.into_iter().for_each(|notice| ports.notify(notice));
    // They are independent, and one may be waiting for a sick node.
    let outcomes = futures::future::join_all(plan.actions.into_iter().map(|(action, notices)| async move {
        for check in &action.checks {
            verify(ports, check).await?;
        }
        let written = ports.write(action.write).await;
        if let (Err(error @ ApiError::Refused(_)), Some(notice)) = (&written, notices.first()) {
            let message =
                format!("The claim cannot be recreated, because {error}. Check the chart value rbac.recreate");
            ports.notify(Notice::warning(notice.subject.clone(), Reason::RecreateWaiting, message));
        }
        written?;
        notices.into_iter().for_each(|notice| ports.notify(notice));
        Ok(())
    }));
    outcomes.await.into_iter().collect::<Result<(), Error>>().map(|()| next)
}

async fn verify(ports: &impl Ports, check: &Check) -> Result<(), Error> {
    let holds = match check {
        Check::StillLost(home) => return loss::confirm(ports, home).await,
        Check::Retained(volume) => ports.live_volume(&volume.name).await?.is_some_and(|live| {
            let is_enrolled = live.home().is_some_and(|home| home.replacement.is_some());
            is_enrolled && !live.deletes && live.phase == Phase::Bound && live.claim_uid == volume.claim_uid
        }),
        Check::ClaimIs(key, uid) => ports.live_claim(key).await?.map(|claim| claim.version.uid) == *uid,
    };
    if holds { Ok(()) } else { Err(ApiError::Stale.into()) }
}
