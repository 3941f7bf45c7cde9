//! Evicts the pods of a volume whose copy is nearly up to date, and keeps the time for which they are down within bounds.
//!
//! Their owner makes them again at once. A taint keeps those off the old node until the PV names the new one.

use std::time::Duration;

use holdfast_types::NodeName;
use tokio::time::Instant;

use super::{
    copy,
    decide::scheduled,
    group, node_choice, pre_copy, preflight,
    step_result::{StepError, StepResult},
    tell_wait, turns,
};
use crate::{
    keys::EVICTING,
    model::{
        Cache, Eviction, Move, MovePhase, MoveState, MoveStatus, ObjectKey, Pod, Retirement, Rounds, Taint, VolumeCopy,
    },
    reconcile::{placement::Placing, transfer::Transfer},
    runtime::{ApiError, Event, Ports, Reason, State, Write},
    settings::{Moves, duration_text},
};

/// A decision to evict rests on the figures of a round, and lapses after this many seconds.
const DECISION_HOLDS: i64 = 10;
/// The claim is warned of a pod that takes more seconds than this to end.
const SLOW_SHUTDOWN: i64 = 60;
/// Beyond twice the downtime that was allowed, for an agent or a leader to start again.
const GRACE: Duration = Duration::from_mins(1);
/// While pods shut down. The last round would have to wait for one that has just begun.
const REST: Duration = Duration::from_secs(15);
const RECHECK: Duration = Duration::from_secs(1);

pub fn max_downtime(cache: &Cache, it: &Move) -> Duration {
    let configured = || cache.config.as_ref().map_or(Moves::default().max_downtime, |it| it.moves.max_downtime).0;
    it.spec.max_downtime_seconds.map_or_else(configured, Duration::from_secs)
}

/// Whether the last round is expected to be short enough, and further ones would not shorten it.
pub fn is_ready(cache: &Cache, it: &Move, rounds: &Rounds) -> bool {
    rounds.steady && rounds.downtime_seconds.is_some_and(|it_takes| it_takes <= max_downtime(cache, it).as_secs())
}

/// Whether the node must have the taint.
pub fn keeps_pods_off(cache: &Cache, node: &NodeName) -> bool {
    tainting(cache).any(|it| leaves(it, node))
}

fn tainting(cache: &Cache) -> impl Iterator<Item = &Move> {
    cache.unfinished_moves().filter(|it| it.status.phase.is_before_new_pv() && group::has_evicted(cache, it))
}

fn leaves(it: &Move, node: &NodeName) -> bool {
    it.status.source.as_ref().is_some_and(|source| source.node == *node)
}

/// Why a move is given up, whose pods have been down for too long. `now` is in seconds since 1970.
pub fn overdue(cache: &Cache, it: &Move, now: i64) -> Option<String> {
    let down = Duration::from_secs(u64::try_from(now.saturating_sub(it.status.eviction.as_ref()?.stopped?)).ok()?);
    let source = cache.nodes.get(&it.status.source.as_ref()?.node)?;
    let can_go_back = !cache.retirement(source).is_some_and(Retirement::has_begun)
        && !group::others(cache, it).any(|other| other.status.phase.is_committed());
    (can_go_back && down > max_downtime(cache, it).saturating_mul(2).saturating_add(GRACE)).then(|| {
        format!(
            "The volume stays where it was, so that its pod can start again. That has been down for {}, and the move \
             had come this far: {}",
            duration_text(down),
            it.status.reason
        )
    })
}

/// Why the pods are not evicted however little is left, with the fix.
pub fn hindrance(cache: &Cache, it: &Move, copy: &VolumeCopy) -> Option<String> {
    if let Some(why) = cache.reports.get(&copy.source.place()).and_then(|report| report.unwritable.as_ref()) {
        return Some(format!("No pod is evicted, because a move must write to the disk that it leaves: {why}"));
    }
    let mut holders = group::holders(cache, it).into_iter().filter(|pod| !pod.terminating);
    let own = |pod: &Pod| Vec::from_iter(it.spec.claims().filter(|key| pod.claims.contains(key)));
    let unfit = |pod: &Pod| {
        let why = pod.needs_anywhere()?.obstacle(cache.nodes.get(&copy.to)?)?;
        Some(format!("node {} {why}", copy.to))
    };
    let (pod, why) = holders.find_map(|pod| Some((pod, objection(cache, pod, &own(pod)).or_else(|| unfit(pod))?)))?;
    Some(format!("Pod {} is not evicted, because {why}. The move goes on once you have stopped the pod", pod.key))
}

/// Why this pod is not evicted for a move of these claims of its own. It completes "because".
pub fn objection(cache: &Cache, pod: &Pod, claims: &[ObjectKey]) -> Option<String> {
    let is_twin = |other: &Pod| other.uid != pod.uid && other.controller == pod.controller && !other.terminating;
    let mut sharers = claims.iter().flat_map(|key| cache.users(key));
    let has_twin = sharers.any(|other| other.holds_volumes() && is_twin(other));
    let both_down =
        || has_twin.then(|| "another replica uses the same volume, and both would be down at once".to_owned());
    objection_to_replacing(cache, pod, claims).or_else(both_down)
}

/// Why no successor of this pod would wait for these claims to be on another node. It completes "because".
pub fn objection_to_replacing(cache: &Cache, pod: &Pod, claims: &[ObjectKey]) -> Option<String> {
    let mut owners = claims.iter().filter_map(|key| cache.claims.get(key)).flat_map(|claim| &claim.owners);
    if pod.controller.is_none() {
        Some("nothing would make it again".to_owned())
    } else if owners.any(|owner| owner.uid == pod.uid) {
        Some("its claim would be deleted with it".to_owned())
    } else {
        let tolerates = pod.needs_anywhere().is_some_and(|needs| needs.tolerates(&Taint::evicting()));
        tolerates.then(|| format!("it tolerates the taint {EVICTING}, and so would start on the old node again"))
    }
}

/// Has a placeholder hold the pods' room on the new node. Says why it does not yet.
pub async fn keep_room(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
) -> Result<Option<String>, ApiError> {
    let placing = {
        let cache = state.cache();
        if copy.to == copy.source.node || !group::leads(&cache, it) {
            return Ok(None);
        }
        node_choice::ask(&cache, it, Some(&copy.to), Duration::ZERO, Instant::now())
    };
    let writes = match placing {
        Placing::Chosen(_) => return Ok(None),
        Placing::Wait(why) => return Ok(Some(why)),
        Placing::Do(writes) => writes,
        Placing::Reject(write) => {
            node_choice::reject(ports, write).await?;
            Vec::new()
        }
    };
    for write in writes {
        match ports.write(write).await {
            Ok(()) | Err(ApiError::Exists) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Some(format!("Asking the scheduler whether node {} can take the pod", copy.to)))
}

/// For a move whose own volume is ready. `status` has its latest figures.
pub async fn decide(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
    status: MoveStatus,
    wait: Duration,
) -> StepResult {
    if let Some(why) = wait_for_others(&state.cache(), it, copy) {
        return Ok((status.with_reason(why), wait));
    }
    let holders = live_holders(ports, it).await?;
    let is_known = |pod: &Pod| state.cache().pods.get(&pod.key).is_some_and(|it| it.uid == pod.uid);
    // Someone else is stopping them, or the cache has yet to judge one.
    if holders.iter().all(|pod| pod.terminating) || !holders.iter().all(is_known) {
        return Ok((status, wait));
    }
    if let Some(Refusal { why, .. }) = try_evicting(ports, &holders, true).await? {
        tell_wait(state, ports, it, &why);
        return Ok((status.with_reason(why), wait));
    }
    if let Some(why) = preflight::objection(state, ports, it, &copy.volume).await? {
        return Ok((it.status.fail(format!("The volume stays where it was, because {why}")), wait));
    }
    let reason = format!("Evicting pod {}", Vec::from_iter(holders.iter().map(|it| it.key.to_string())).join(" and "));
    let eviction =
        Eviction { pods: holders.into_iter().map(|pod| pod.uid).collect(), decided: ports.now(), stopped: None };
    Ok((status.enter(MoveState::Evicting { copy: copy.clone(), eviction }, reason), Duration::ZERO))
}

fn wait_for_others(cache: &Cache, it: &Move, copy: &VolumeCopy) -> Option<String> {
    let is_ready = |other: &Move| match other.status.state() {
        MoveState::PreCopying { copy, rounds } => {
            is_ready(cache, other, rounds) && hindrance(cache, other, copy).is_none()
        }
        _ => other.status.phase != MovePhase::Waiting,
    };
    // The taint of one would keep the other's pod down.
    let crosses = |other: &&Move| leaves(other, &copy.to) || other.status.to.as_ref() == Some(&copy.source.node);
    let has_ready_move =
        |claim: &_| group::others(cache, it).any(|other| other.spec.claim == *claim && is_ready(other));
    if let Some(first) = it.spec.together.first().filter(|_| !group::leads(cache, it)) {
        Some(format!("Little is left to copy. The move of claim {first} evicts the pod"))
    } else if let Some(claim) = it.spec.claims().skip(1).find(|claim| !has_ready_move(claim)) {
        Some(group::waiting_for(&claim))
    } else if it.spec.claims().any(|key| cache.claims.get(&key).is_some_and(|claim| claim.is_copied())) {
        Some("Waiting for a snapshot or a clone of the volume to be finished".to_owned())
    } else if let Some(other) = tainting(cache).find(crosses) {
        Some(format!("Waiting for VolumeMove {}, which has evicted a pod and shares a node with this one", other.name))
    } else {
        turns::wait_to_evict(cache, it)
    }
}

pub async fn live_holders(ports: &impl Ports, it: &Move) -> Result<Vec<Pod>, ApiError> {
    let mut holders: Vec<Pod> = Vec::new();
    for claim in it.spec.claims() {
        let mut users = ports.live_users(&claim).await?;
        users.retain(|pod| pod.holds_volumes() && holders.iter().all(|other| other.uid != pod.uid));
        holders.append(&mut users);
    }
    Ok(holders)
}

struct Refusal {
    /// With its fix.
    why: String,
    /// A budget may allow each of several pods to go, and not all.
    is_after_others: bool,
}

/// Evicts those that are not ending yet, up to the first refusal.
async fn try_evicting(ports: &impl Ports, pods: &[Pod], dry_run: bool) -> Result<Option<Refusal>, ApiError> {
    for (before, pod) in pods.iter().filter(|pod| !pod.terminating).enumerate() {
        match ports.write(Write::EvictPod { pod: pod.key.clone(), uid: pod.uid.clone(), dry_run }).await {
            Err(ApiError::Refused(why)) => {
                let why = format!(
                    "Pod {} cannot be evicted now. Check its PodDisruptionBudget, or the chart value rbac.evict: {why}",
                    pod.key
                );
                return Ok(Some(Refusal { why, is_after_others: before > 0 }));
            }
            outcome => outcome?,
        }
    }
    Ok(None)
}

/// Carries out the decision in the journal, and waits for the pods to end.
pub async fn perform(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
    eviction: &Eviction,
) -> StepResult {
    let holders = live_holders(ports, it).await?;
    let has_begun = eviction.pods.iter().any(|uid| holders.iter().all(|pod| pod.uid != *uid || pod.terminating));
    // To try again after an eviction could restart the workload for ever.
    let give_way = |why: String| -> Result<_, StepError> {
        let rounds = it.status.rounds.clone().unwrap_or_default();
        let back = || it.status.enter(MoveState::PreCopying { copy: copy.clone(), rounds }, why.clone());
        Ok((if has_begun { it.status.cancel(why) } else { back() }, RECHECK))
    };
    if let Some(pod) = holders.iter().find(|pod| !eviction.pods.contains(&pod.uid)) {
        return give_way(scheduled(&pod.key));
    }
    let Some(first) = holders.first() else {
        let eviction = Some(Eviction { stopped: Some(ports.now()), ..eviction.clone() });
        return Ok((MoveStatus { eviction, ..pre_copy::last_round(it.status.stored(), copy) }, Duration::ZERO));
    };
    if !has_begun {
        let live = ports.live_moves().await?;
        let is_late = ports.now().saturating_sub(eviction.decided) > DECISION_HOLDS;
        let late = is_late.then(|| "The eviction has been held up, so a further round comes first".to_owned());
        if let Some(why) = late.or_else(|| turns::wait_among(&state.cache(), it, &live)) {
            return give_way(why);
        }
    }
    if holders.iter().any(|pod| !pod.terminating) {
        if !state.cache().nodes.get(&copy.source.node).is_some_and(|node| node.has_taint(EVICTING)) {
            return Ok((it.status.stored().clone(), RECHECK));
        }
        match try_evicting(ports, &holders, false).await? {
            Some(Refusal { why, is_after_others: true }) => return Ok((it.status.cancel(why), RECHECK)),
            Some(Refusal { why, .. }) => return give_way(why),
            None => {}
        }
        for pod in holders.iter().filter(|pod| !pod.terminating) {
            let message =
                format!("This pod was evicted so that VolumeMove {} can move claim {}", it.name, it.spec.claim.name);
            ports.notify(Event::normal(pod, Reason::EvictedForMove, message));
        }
    }
    if ports.now().saturating_sub(eviction.decided) > SLOW_SHUTDOWN {
        let why = format!(
            "The evicted pod {} has not ended yet, and node {} takes no new pods meanwhile. To give up, delete the move",
            first.key, copy.source.node
        );
        tell_wait(state, ports, it, &why);
    }
    let mut transfer = Transfer::new(state, ports, copy);
    transfer.rest = REST;
    // This only keeps the agents' memory of the rounds alive.
    let _the_last_round_meets_any_error_again = copy::in_use(state, it, &transfer).await;
    Ok((it.status.with_reason(format!("Waiting for the evicted pod {} to terminate", first.key)), RECHECK))
}
