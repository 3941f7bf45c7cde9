//! Moves a volume to another node or disk under the same claim.
//!
//! | State | Work | A crash leaves |
//! |---|---|---|
//! | Waiting, Rebinding | Waits for its turn, and for a node | The source, untouched |
//! | Converting | Replaces a `DirectoryOrCreate` PV, which a seal could not protect | The successor in the journal |
//! | PreCopying | Copies in rounds while pods use the volume | The source in service, and a part that no pod sees |
//! | Evicting | Evicts those pods, once their node has the taint | The same, and their UIDs in the journal |
//! | Sealing, Copying | Seals the source, so that no pod can start with it, and copies what is left | The source, and a part that no pod sees |
//! | Copied | Waits for the moves that go with it. The source's agent can revoke the seal no more | The same, whole |
//! | Admitting, Switching | Puts the copy in place, and then replaces the PV | The successor in the journal |
//! | Cleaning | Releases the source, once the claim is Bound again | The copy in service |
//! | Cancelling | Lifts the seal, and erases the copy | The source |
//!
//! A failover goes through the same states from Evicting on, with the steps of `fail_over`.
//!
//! Each run reads the journal live, takes one step, and writes it by compare-and-swap.

mod copy;
mod decide;
mod deletion;
mod evict;
mod fail_over;
mod group;
mod holders;
mod node_choice;
mod pre_copy;
mod preflight;
mod step_result;
mod switch;
mod turns;

use std::time::Duration;

use holdfast_types::{ObjectName, text::printable};
use tokio::time::Instant;

use self::{
    decide::Step,
    step_result::{StepError, StepResult},
};
use super::placement;
use crate::{
    model::{Cache, Move, MovePhase, MoveState, MoveStatus, PlaceholderOwner, Read, Retirement, Stamp},
    runtime::{
        ApiError, Error, Event, Next, Ports, QUIET_WAIT, REMINDER, Reason, State, Write,
        metric_labels::{Cause, Operation},
    },
};

pub use self::{
    decide::obstacle,
    evict::{keeps_pods_off, objection as objection_to_evicting, objection_to_replacing},
    turns::{earlier_replica, workloads},
};

/// An ended move is kept for this long to be read. One that Holdfast has made also keeps it from trying again.
const KEPT_FOR: Duration = Duration::from_hours(24);
const AGAIN_AFTER_CANCEL: Duration = Duration::from_secs(30);
const AGAIN_AFTER_FAILURE: Duration = Duration::from_mins(10);
const AGAIN_AFTER_EVICTION: Duration = Duration::from_hours(6);
/// Usual for a new node, or for the replica before.
const QUIET_WAIT_FOR_A_NODE: Duration = Duration::from_secs(10);

pub async fn reconcile(state: &State, ports: &impl Ports, name: &ObjectName, waited: Duration) -> Result<Next, Error> {
    let cached = state.cache().moves.get(name).cloned();
    if cached.as_ref().is_none_or(|it| !node_choice::needs_placeholder(&state.cache(), it)) {
        let dismissal = placement::dismissal(&state.cache(), &PlaceholderOwner::Move(name.clone()));
        for write in dismissal {
            ports.write(write).await?;
        }
    }
    deletion::notice(state, ports, name, cached.as_deref()).await?;
    let Some(cached) = cached.filter(|it| it.status.phase != MovePhase::Unreadable) else { return Ok(Next::Never) };
    if let (Stamp::Due(stamp), false, false) = (&cached.stamp, cached.spec.is_automatic(), cached.terminating) {
        match ports.write(Write::StampMove(name.clone(), cached.version.clone(), stamp.clone())).await {
            // The journal is read live, so a cache that lags holds up no move.
            Ok(()) | Err(ApiError::Stale) => {}
            Err(error) => return Err(error.into()),
        }
    }
    if cached.status.phase.has_ended() {
        return expire(state, ports, &cached, waited).await;
    }
    let Some(it) = ports.live_move(name).await? else { return Ok(Next::Never) };
    state.counters.attempt(Operation::Move, &it.version.uid);
    let (status, outcome) = match advance(state, ports, &it, waited).await {
        Ok((status, wait)) => {
            if status.phase == MovePhase::Waiting && it.spec.evict && waited >= QUIET_WAIT_FOR_A_NODE {
                tell_wait(state, ports, &it, &status.reason);
            }
            (status, Ok(Next::After(wait)))
        }
        Err(StepError::Api(error @ (ApiError::Stale | ApiError::Exists))) => return Err(error.into()),
        Err(cause) => {
            let mut status = it.status.with_reason(format!("Trying again after an error: {cause}"));
            // So that no other move of its group evicts on the strength of older figures.
            status.rounds.iter_mut().for_each(|rounds| rounds.steady = false);
            if let Some(claim) = state.cache().claims.get(&it.spec.claim).filter(|_| waited >= QUIET_WAIT) {
                ports.notify(Event::warning(
                    claim,
                    Reason::MoveWaiting,
                    format!("VolumeMove {name} tries again after an error: {cause}"),
                ));
            }
            // The write wakes this task, which must still wait before it tries again.
            tokio::time::sleep(Duration::from_secs(1)).await;
            (
                status,
                Err(match cause {
                    StepError::Api(error) => Error::Api(error),
                    StepError::Agent(cause) => Error::Call(cause.error),
                }),
            )
        }
    };
    if let Err(error) = &outcome {
        state.counters.error(Operation::Move, error);
    }
    if status == *it.status.stored() {
        return outcome;
    }
    let status = MoveStatus { reason: printable(&status.reason, 1000), ..status };
    ports
        .write(Write::MarkMove { name: name.clone(), version: it.version.clone(), status: Box::new(status.clone()) })
        .await?;
    announce(state, ports, &it, &status);
    outcome.map(|_| if status.phase.has_ended() { Next::Never } else { Next::After(Duration::ZERO) })
}

async fn advance(state: &State, ports: &impl Ports, it: &Move, waited: Duration) -> StepResult {
    if let Some(why) = preflight::has_run_before(&state.cache(), it) {
        return Ok((it.status.cancel(why), REMINDER));
    }
    let step = match it.status.state() {
        // To delete it is no way out of its group, unless it cannot go on.
        MoveState::Copied { copy, target }
            if it.terminating
                && it.spec.failover.is_some()
                && state
                    .cache()
                    .reports
                    .get(&target.place())
                    .is_some_and(|it| it.disk.as_ref() == Some(&target.disk_id))
                && fail_over::must_follow(state, ports, it, copy).await? =>
        {
            Step::Commit(copy, target)
        }
        _ => decide::decide(&state.cache(), it, waited, (Instant::now(), ports.now())),
    };
    let change = deletion::finalizer_change(&state.cache(), it, &step);
    if let Some(present) = change {
        ports.write(Write::HoldMove { name: it.name.clone(), version: it.version.clone(), present }).await?;
        return Ok((it.status.stored().clone(), Duration::ZERO));
    }
    if let Step::TakeStandby(copy) | Step::Commit(copy, _) | Step::Admit(copy, ..) | Step::Switch(copy, ..) = &step
        && it.spec.failover.is_some()
        && let Some(instead) = fail_over::check(state, ports, it, copy).await?
    {
        return Ok(instead);
    }
    // Before the source is touched, and again before the point of no return.
    let at_stake = match &step {
        Step::PlanConversion(volume) => Some(volume),
        Step::Start(copy) => Some(&copy.volume),
        Step::TakeStandby(copy) if it.status.phase == MovePhase::Evicting => Some(&copy.volume),
        Step::Commit(copy, _) => Some(&copy.volume),
        _ => None,
    };
    if let Some(volume) = at_stake
        && let Some(why) = preflight::objection(state, ports, it, volume).await?
    {
        return Ok((it.status.fail(format!("The volume stays where it was, because {why}")), REMINDER));
    }
    match step {
        Step::Note(status, wait) => Ok((*status, wait)),
        Step::Do(writes) => {
            for write in writes {
                ports.write(write).await?;
            }
            Ok((it.status.stored().clone(), REMINDER))
        }
        Step::RejectPlaceholder(write) => {
            node_choice::reject(ports, write).await?;
            Ok((it.status.stored().clone(), REMINDER))
        }
        Step::PlanConversion(volume) => switch::plan_conversion(ports, it, volume).await,
        Step::Convert(volume, planned) => switch::convert(state, ports, it, volume, planned).await,
        Step::Start(copy) if copy.read == Read::Rounds => Ok((pre_copy::begin(&state.cache(), it, *copy), REMINDER)),
        Step::PreCopy(copy, rounds) => pre_copy::round(state, ports, it, copy, rounds).await,
        Step::Evict(copy, eviction) => evict::perform(state, ports, it, copy, eviction).await,
        Step::Start(copy) => {
            let reason = decide::copying(&copy);
            Ok((it.status.enter(MoveState::Sealing { copy: *copy, evicted: Vec::new() }, reason), REMINDER))
        }
        Step::Seal(copy, evicted) => copy::seal(state, ports, it, copy, evicted).await,
        Step::Copy(copy, total_bytes) => copy::resume(state, ports, it, copy, total_bytes).await,
        Step::Commit(copy, target) => switch::commit(state, ports, it, copy, target).await,
        Step::Admit(copy, target, planned) => switch::admit(state, ports, it, (copy, target), planned).await,
        Step::Switch(copy, target, planned) => switch::finish(state, ports, it, (copy, target), planned).await,
        Step::ChooseGeneration => Ok(fail_over::begin(state, ports, it, waited)),
        Step::TakeStandby(copy) => fail_over::take(state, ports, it, copy).await,
        Step::Clean(copy, _) if it.spec.failover.is_some() => Ok(fail_over::finish(state, ports, it, copy)),
        Step::Clean(copy, target) => switch::clean(state, ports, it, copy, target).await,
        Step::Undo(copy, ending) => copy::undo(state, ports, it, copy, ending).await,
    }
}

/// Warns the claim of a wait that may need someone's help.
fn tell_wait(state: &State, ports: &impl Ports, it: &Move, reason: &str) {
    if let Some(claim) = state.cache().claims.get(&it.spec.claim).filter(|_| !reason.is_empty()) {
        ports.notify(Event::warning(claim, Reason::MoveWaiting, format!("VolumeMove {}: {reason}", it.name)));
    }
}

fn announce(state: &State, ports: &impl Ports, it: &Move, status: &MoveStatus) {
    let (reason, warning) = match status.phase {
        phase if phase == it.status.phase => return,
        // It has an Event of its own.
        MovePhase::Succeeded if it.spec.failover.is_some() => {
            return state.counters.success(Operation::Move, &it.version.uid);
        }
        MovePhase::Copying if it.spec.failover.is_some() => return,
        MovePhase::PreCopying | MovePhase::Copying => (Reason::Moving, false),
        MovePhase::Succeeded => (Reason::Moved, false),
        MovePhase::Cancelled => (Reason::MoveCancelled, false),
        MovePhase::Failed => (Reason::MoveFailed, true),
        _ => return,
    };
    match status.phase {
        MovePhase::Succeeded => state.counters.success(Operation::Move, &it.version.uid),
        MovePhase::Failed => state.counters.failure(Operation::Move, Cause::Other),
        _ => {}
    }
    if let Some(claim) = state.cache().claims.get(&it.spec.claim) {
        ports.notify(Event {
            warning,
            ..Event::normal(claim, reason, format!("VolumeMove {}: {}", it.name, status.reason))
        });
    }
}

/// Whether the volume goes with its node unless it leaves soon.
fn is_urgent(cache: &Cache, it: &Move) -> bool {
    let node = it.spec.retires.as_ref().and_then(|name| cache.nodes.get(name));
    node.and_then(|node| cache.retirement(node)).is_some_and(Retirement::has_begun)
}

async fn expire(state: &State, ports: &impl Ports, it: &Move, waited: Duration) -> Result<Next, Error> {
    let (name, version) = (it.name.clone(), it.version.clone());
    let kept_for = match it.status.phase {
        phase if !it.spec.is_automatic() || phase == MovePhase::Succeeded => KEPT_FOR,
        _ if it.spec.failover.is_some() || is_urgent(&state.cache(), it) => AGAIN_AFTER_CANCEL,
        _ if it.status.eviction.is_some() => AGAIN_AFTER_EVICTION,
        MovePhase::Cancelled => AGAIN_AFTER_CANCEL,
        _ => AGAIN_AFTER_FAILURE,
    };
    match it.has_finalizer {
        true => ports.write(Write::HoldMove { name, version, present: false }).await?,
        false if waited < kept_for => return Ok(Next::After(kept_for - waited)),
        false => ports.write(Write::RemoveMove { name, uid: version.uid }).await?,
    }
    Ok(Next::Never)
}
