//! Moves a volume to another node under the same claim.
//!
//! | Phase | Work | A crash leaves |
//! |---|---|---|
//! | Waiting | For the volume to be idle, and for a node | The source, untouched |
//! | Copying | The source is sealed, so that no pod can start with it, and is copied | The source, and a part that no pod sees |
//! | Copied | For the moves that go with it | The same, whole |
//! | Switching | The copy is put in place, after which there is no way back, and the PV is replaced | The successor in the journal |
//! | Cleaning | Once the claim is Bound again, the source is released | The copy in service |
//! | Cancelling | The seal is lifted, and the copy condemned | The source |
//!
//! Each run reads the journal live, takes one step, and writes it by compare-and-swap.

mod copy;
mod decide;
mod evict;
mod preflight;
mod switch;

use std::time::Duration;

pub use decide::obstacle;
use holdfast_proto::{ObjectName, text::printable};
use tokio::time::Instant;

use self::decide::Step;
use super::{
    ApiError, Error, Next, Notice, Ports, QUIET_WAIT, REMINDER, Reason, State, Write, placement, transfer::NodeError,
};
use crate::{
    metrics::{Cause, Operation},
    model::{Holder, Move, MovePhase, MoveStatus, Stamp},
};

/// An ended move is kept for this long to be read. One that `followPod` made also keeps it from trying again.
const KEPT_FOR: Duration = Duration::from_hours(24);
const FOLLOW_AGAIN_AFTER_CANCEL: Duration = Duration::from_secs(30);
const FOLLOW_AGAIN_AFTER_FAILURE: Duration = Duration::from_mins(10);

/// Why a step did not finish.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Agent(#[from] NodeError),
}

/// The journal after a step, and when to take the next if that changes nothing.
type Progress = Result<(MoveStatus, Duration), Trouble>;

pub async fn reconcile(state: &State, ports: &impl Ports, name: &ObjectName, waited: Duration) -> Result<Next, Error> {
    let cached = state.world().moves.get(name).cloned();
    if cached.as_ref().is_none_or(|it| it.status.phase > MovePhase::Copied) {
        let dismissal = placement::dismissal(&state.world(), &Holder::Move(name.clone()));
        for write in dismissal {
            ports.write(write).await?;
        }
    }
    let Some(cached) = cached.filter(|it| it.status.phase != MovePhase::Unreadable) else { return Ok(Next::Never) };
    if let (Stamp::Due(stamp), None, false) = (&cached.stamp, &cached.spec.follows, cached.terminating) {
        match ports.write(Write::StampMove(name.clone(), cached.version.clone(), stamp.clone())).await {
            // The journal is read live, so a cache that lags holds up no move.
            Ok(()) | Err(ApiError::Stale) => {}
            Err(error) => return Err(error.into()),
        }
    }
    if cached.status.phase.has_ended() {
        return retire(ports, &cached, waited).await;
    }
    let Some(it) = ports.live_move(name).await? else { return Ok(Next::Never) };
    if !it.has_finalizer && !it.terminating && !it.status.phase.has_ended() {
        ports.write(Write::HoldMove { name: name.clone(), version: it.version, present: true }).await?;
        return Ok(Next::After(Duration::ZERO));
    }
    state.tally.attempt(Operation::Move, &it.version.uid);
    let (status, outcome) = match advance(state, ports, &it, waited).await {
        Ok((status, wait)) => (status, Ok(Next::After(wait))),
        Err(Trouble::Api(error @ (ApiError::Stale | ApiError::Exists))) => return Err(error.into()),
        Err(trouble) => {
            let status = MoveStatus { reason: format!("Trying again: {trouble}"), ..it.status.clone() };
            if let Some(claim) = state.world().claims.get(&it.spec.claim).filter(|_| waited >= QUIET_WAIT) {
                ports.notify(Notice::warning(claim, Reason::MoveWaiting, format!("VolumeMove {name}: {trouble}")));
            }
            // The write wakes this task, which must still wait before it tries again.
            tokio::time::sleep(Duration::from_secs(1)).await;
            (
                status,
                Err(match trouble {
                    Trouble::Api(error) => Error::Api(error),
                    Trouble::Agent(setback) => Error::Call(setback.error),
                }),
            )
        }
    };
    if let Err(error) = &outcome {
        state.tally.error(Operation::Move, error);
    }
    if status == it.status {
        return outcome;
    }
    let status = MoveStatus { reason: printable(&status.reason, 1000), ..status };
    ports
        .write(Write::MarkMove { name: name.clone(), version: it.version.clone(), status: Box::new(status.clone()) })
        .await?;
    announce(state, ports, &it, &status);
    outcome.map(|_| if status.phase.has_ended() { Next::Never } else { Next::After(Duration::ZERO) })
}

async fn advance(state: &State, ports: &impl Ports, it: &Move, waited: Duration) -> Progress {
    if let Some(why) = preflight::has_run_before(&state.world(), it) {
        return Ok((it.status.give_up(false, why), REMINDER));
    }
    let step = decide::decide(&state.world(), it, waited, Instant::now());
    // Before the source is touched, and again before the point of no return.
    let at_stake = match &step {
        Step::Note(next, _) if (it.status.phase, next.phase) == (MovePhase::Waiting, MovePhase::Copying) => {
            next.volume.as_ref()
        }
        Step::Convert(volume) => Some(volume),
        Step::Commit => it.status.volume.as_ref(),
        _ => None,
    };
    if let Some(volume) = at_stake
        && let Some(why) = preflight::objection(state, ports, volume).await?
    {
        return Ok((it.status.give_up(true, format!("The volume stays where it was, because {why}")), REMINDER));
    }
    match step {
        Step::Note(status, wait) => Ok((*status, wait)),
        Step::Do(writes) => {
            for write in writes {
                ports.write(write).await?;
            }
            Ok((it.status.clone(), REMINDER))
        }
        Step::RejectPlaceholder(write) => {
            ports.write(write).await?;
            tokio::time::sleep(placement::AFTER_REJECTION).await;
            Ok((it.status.clone(), REMINDER))
        }
        Step::Convert(volume) => switch::convert(ports, it, &volume).await,
        Step::Copy => copy::round(state, ports, it).await,
        Step::Commit => switch::commit(state, ports, it).await,
        Step::Replace => switch::replace(state, ports, it).await,
        Step::Clean => switch::clean(state, ports, it).await,
        Step::Undo => copy::undo(state, ports, it).await,
    }
}

fn announce(state: &State, ports: &impl Ports, it: &Move, status: &MoveStatus) {
    let (reason, warning) = match status.phase {
        phase if phase == it.status.phase => return,
        MovePhase::Copying => (Reason::Moving, false),
        MovePhase::Succeeded => (Reason::Moved, false),
        MovePhase::Cancelled => (Reason::MoveCancelled, false),
        MovePhase::Failed => (Reason::MoveFailed, true),
        _ => return,
    };
    match status.phase {
        MovePhase::Succeeded => state.tally.success(Operation::Move, &it.version.uid),
        MovePhase::Failed => state.tally.failure(Operation::Move, Cause::Other),
        _ => {}
    }
    if let Some(claim) = state.world().claims.get(&it.spec.claim) {
        ports.notify(Notice {
            warning,
            ..Notice::normal(claim, reason, format!("VolumeMove {}: {}", it.name, status.reason))
        });
    }
}

async fn retire(ports: &impl Ports, it: &Move, waited: Duration) -> Result<Next, Error> {
    let (name, version) = (it.name.clone(), it.version.clone());
    let kept_for = match (&it.spec.follows, it.status.phase) {
        (Some(_), MovePhase::Cancelled) => FOLLOW_AGAIN_AFTER_CANCEL,
        (Some(_), MovePhase::Failed) => FOLLOW_AGAIN_AFTER_FAILURE,
        _ => KEPT_FOR,
    };
    match it.has_finalizer {
        true => ports.write(Write::HoldMove { name, version, present: false }).await?,
        false if waited < kept_for => return Ok(Next::After(kept_for - waited)),
        false => ports.write(Write::RemoveMove { name, uid: version.uid }).await?,
    }
    Ok(Next::Never)
}

impl MoveStatus {
    fn enter(&self, phase: MovePhase, reason: String) -> Self {
        Self { phase, reason, ..self.clone() }
    }

    /// Ends the move, once what it has done is undone.
    fn give_up(&self, failed: bool, reason: String) -> Self {
        let end = if failed { MovePhase::Failed } else { MovePhase::Cancelled };
        Self {
            failed,
            ..self.enter(if self.phase == MovePhase::Waiting { end } else { MovePhase::Cancelling }, reason)
        }
    }
}
