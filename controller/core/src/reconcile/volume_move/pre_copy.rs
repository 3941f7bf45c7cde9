//! Copies a volume in rounds while pods use it, until they have stopped or may be evicted.

use std::time::Duration;

use holdfast_types::{rpc, text::size};
use tokio::time::{Instant, sleep};

use super::{
    copy::{self, Sent},
    decide::copying,
    evict, group,
    step_result::StepResult,
    tell_wait, turns,
};
use crate::{
    model::{Cache, Move, MoveState, MoveStatus, ObjectKey, Rounds, VolumeCopy, figure},
    reconcile::transfer::Transfer,
    runtime::{Ports, State, copy_progress::STALLED},
    settings::duration_text,
};

/// A further round would save less than this.
const QUICK_ROUND: Duration = Duration::from_secs(1);
/// Between rounds while an eviction is held up, and while none is to come. The second is also four rounds at least.
const SHORT_REST: Duration = Duration::from_secs(5);
const LONG_REST: Duration = Duration::from_secs(30);
/// An agent forgets a transfer of which it hears nothing for a minute.
pub const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// The figures of a round that ended longer ago say little of the next.
const FRESH: Duration = Duration::from_secs(2);
/// About this many bytes are compared in the time that one is sent.
const COMPARED_AS_FAST_AS_SENT: u64 = 20;
/// A small volume may be copied before its placeholder has a node, which is no cause for a warning.
const SCHEDULING_SECONDS: i64 = 10;
/// For a pod's owner to make another, which would cancel the move if it came after the seal.
const RESTART: Duration = Duration::from_secs(2);
const RESTART_POLL: Duration = Duration::from_millis(50);

pub fn begin(cache: &Cache, it: &Move, copy: VolumeCopy) -> MoveStatus {
    let rounds = Rounds {
        current: 1,
        workloads: turns::workloads(cache, it.spec.claims()).into_iter().collect(),
        ..Rounds::default()
    };
    let reason =
        group::holders(cache, it).first().map(|pod| running(&copy, &pod.key)).unwrap_or_else(|| copying(&copy));
    it.status.enter(MoveState::PreCopying { copy, rounds }, reason)
}

fn running(copy: &VolumeCopy, pod: &ObjectKey) -> String {
    format!("{} while pod {pod} runs", copying(copy))
}

pub async fn round(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy, before: &Rounds) -> StepResult {
    let Some(pod) = holder(state, it).await else { return Ok((last_round(it.status.stored(), copy), Duration::ZERO)) };
    let mut transfer = Transfer::new(state, ports, copy);
    transfer.rest = rest(&state.cache(), it, before);
    let Sent { bytes, total, is_stalled, rounds: told } = match copy::in_use(state, it, &transfer).await? {
        Ok(sent) => sent,
        Err(status) => return Ok(status),
    };
    let (latest, is_running) = (told.and_then(|it| it.latest), told.is_none_or(|it| it.running));
    let mut rounds = told.map_or_else(|| before.clone(), |told| figures(before, &told, total.saturating_sub(bytes)));
    rounds.steady &= !is_stalled;
    let status = it.status.with_state(MoveState::PreCopying { copy: copy.clone(), rounds: rounds.clone() });
    let status = MoveStatus { bytes, total_bytes: told.map(|_| total), ..status };
    let age = Duration::from_millis(latest.map_or(0, |it| it.age_millis));
    let wait = if is_running { Duration::ZERO } else { transfer.rest.saturating_sub(age).min(KEEP_ALIVE) };

    let no_room = if it.spec.evict { evict::keep_room(state, ports, it, copy).await? } else { None };
    let (hindrance, is_ready) = {
        let cache = state.cache();
        (it.spec.evict.then(|| evict::hindrance(&cache, it, copy)).flatten(), evict::is_ready(&cache, it, &rounds))
    };
    let outrun = latest.filter(|_| it.spec.evict && rounds.steady && !is_ready).map(|it| (it, state.cache()));
    let outrun = outrun.map(|(round, cache)| too_slow(&round, evict::max_downtime(&cache, it), it));
    let stalled = is_stalled.then(|| format!("{}. {STALLED}", running(copy, &pod)));
    let trouble = stalled.or(hindrance).or(outrun);
    let is_usual = trouble.is_none() && ports.now().saturating_sub(it.created) < SCHEDULING_SECONDS;
    if let Some(why) = trouble.or(no_room.filter(|_| is_ready)) {
        if !is_usual {
            tell_wait(state, ports, it, &why);
        }
        return Ok((status.with_reason(why), wait));
    }
    match (it.spec.evict, is_ready) {
        (false, _) if rounds.steady => {
            let why = format!(
                "Waiting for pod {pod} to finish or be deleted, because it uses the volume. This move evicts no pods, and \
                 keeps the copy nearly up to date"
            );
            Ok((status.with_reason(why), wait))
        }
        (true, true) if !is_running && age < FRESH => evict::decide(state, ports, it, copy, status, wait).await,
        // What has held up the eviction is asked again when the next round ends.
        (true, true) => Ok((status, wait)),
        _ => Ok((status.with_reason(running(copy, &pod)), wait)),
    }
}

/// A pod that has one of the group's volumes. With none, this first gives an owner the time to make one.
async fn holder(state: &State, it: &Move) -> Option<ObjectKey> {
    let until = Instant::now() + RESTART;
    loop {
        {
            let cache = state.cache();
            let holder = group::holders(&cache, it).first().map(|pod| pod.key.clone());
            let is_stranded = it.spec.claims().any(|claim| cache.waiting_users(&claim).next().is_some());
            if holder.is_some() || is_stranded || group::has_evicted(&cache, it) || Instant::now() >= until {
                return holder;
            }
        }
        sleep(RESTART_POLL).await;
    }
}

/// The status in which the source is sealed, and what is left is sent.
pub fn last_round(status: &MoveStatus, copy: &VolumeCopy) -> MoveStatus {
    let reason = format!("{}: no pod uses it any more, and the last round begins", copying(copy));
    status.enter(MoveState::Sealing { copy: copy.clone(), evicted: Vec::new() }, reason)
}

fn rest(cache: &Cache, it: &Move, rounds: &Rounds) -> Duration {
    let took = Duration::from_secs(rounds.downtime_seconds.unwrap_or_default());
    match it.spec.evict {
        true if evict::is_ready(cache, it, rounds) => SHORT_REST.max(took),
        true if rounds.steady => SHORT_REST,
        false if rounds.steady => LONG_REST.max(took.saturating_mul(4)),
        _ => Duration::ZERO,
    }
}

/// `unseen` is what the running round has yet to look at.
fn figures(before: &Rounds, told: &rpc::Rounds, unseen: u64) -> Rounds {
    let is_steady = |round: rpc::Round| {
        let is_slowing = told.millis_before > 0 && round.millis > told.millis_before / 5 * 4;
        Duration::from_millis(round.millis) <= QUICK_ROUND || is_slowing
    };
    Rounds {
        current: told.count.saturating_add(told.running.into()).max(1),
        left_bytes: figure(told.latest.map_or(unseen, |it| it.sent_bytes)),
        downtime_seconds: told.latest.map(|it| figure(it.millis.div_ceil(1000).max(1))),
        steady: told.latest.is_some_and(is_steady),
        workloads: before.workloads.clone(),
    }
}

fn too_slow(round: &rpc::Round, most: Duration, it: &Move) -> String {
    let (sent, took) = (size(round.sent_bytes), duration_text(Duration::from_secs(round.millis.div_ceil(1000))));
    let cause = match round.compared_bytes / COMPARED_AS_FAST_AS_SENT > round.sent_bytes {
        true => "the files that are written to are large, and without reflinks each round must read them whole",
        false => "the volume is written faster than it can be copied",
    };
    format!(
        "No pod is evicted, because {cause}. A round compares {} and sends {sent} in {took}, and the downtime may be {} \
         at most. Wait for a quieter time, stop the pod yourself, or allow \
         more with `kubectl patch volumemove {} --type=merge -p '{{\"spec\":{{\"maxDowntimeSeconds\":SECONDS}}}}'`",
        size(round.compared_bytes),
        duration_text(most),
        it.name
    )
}
