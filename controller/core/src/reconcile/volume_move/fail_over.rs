//! The steps in which a failover differs from a move. Its source is lost, and its copy comes from a standby.
//!
//! With no seal to keep pods off the old volume, it checks at every step that the volume is still lost, taints its node,
//! and makes the new PV only while the old one is gone and no pod has the claim.

use std::time::Duration;

use holdfast_types::rpc::{self, FailureKind, call::Request, reply::Outcome};
use tokio::time::Instant;

use super::{
    copy,
    evict::live_holders,
    group,
    step_result::{StepError, StepResult},
};
use crate::{
    keys::EVICTING,
    model::{
        Cache, CopyLocation, Ending, Eviction, Fellow, Generation, Move, MoveState, MoveStatus, Pod, Read,
        VolumeAttributes, VolumeCopy,
    },
    reconcile::{failover, node_loss, placement, transfer::NodeError},
    runtime::{ApiError, Event, Ports, QUIET_WAIT, Reason, State, Write},
};

const RECHECK: Duration = Duration::from_secs(1);
const RECHECK_WAITING: Duration = Duration::from_secs(10);
/// A deleted node's pods are gone by then, and a new leader has heard from the agents.
const USUAL_WAIT: Duration = Duration::from_secs(90);

fn members<'a>(cache: &'a Cache, it: &Move) -> Result<Vec<Fellow<'a>>, String> {
    let member = |key| {
        let claim = cache.claims.get(&key).filter(|claim| !claim.terminating);
        claim
            .and_then(|claim| cache.fellow(claim))
            .ok_or_else(|| format!("claim {key} is not bound to a Holdfast volume"))
    };
    it.spec.claims().map(member).collect()
}

/// Chooses the generation, once nothing on the old node may be using the volume.
pub fn begin(state: &State, ports: &impl Ports, it: &Move, waited: Duration) -> (MoveStatus, Duration) {
    let cache = state.cache();
    let tell = |why: String, is_usual: bool| {
        if let Some(claim) =
            cache.claims.get(&it.spec.claim).filter(|_| waited >= if is_usual { USUAL_WAIT } else { QUIET_WAIT })
        {
            ports.notify(Event::warning(claim, Reason::FailoverWaiting, format!("VolumeMove {}: {why}", it.name)));
        }
        (it.status.with_reason(why), if waited < QUIET_WAIT { QUIET_WAIT } else { RECHECK_WAITING })
    };
    let wait = |why: String, is_usual| tell(format!("The claim does not fail over yet, because {why}"), is_usual);
    let group = match members(&cache, it) {
        Ok(group) => group,
        Err(why) if waited < QUIET_WAIT => return wait(why, true),
        Err(why) => return (it.status.fail(format!("Nothing fails over, because {why}")), RECHECK),
    };
    let (Fellow { volume, attrs, .. }, is_automatic) = (group[0], it.spec.is_automatic());
    // The first of the group chooses for all. They follow at once, since it may have taken its standby already.
    let chosen = group::others(&cache, it)
        .filter(|other| !group::has_dropped_out(other))
        .find_map(|it| it.status.generation.as_ref());
    let generation = match chosen {
        Some(chosen) => {
            match cache.generation_on(&group[..1], &chosen.standby.node, chosen.cut).and_then(|mut own| own.pop()) {
                Some(own) => Generation { at: chosen.at, ..own },
                None if waited < USUAL_WAIT => {
                    return wait(format!("no agent reports its standby of {}", chosen.instant()), true);
                }
                None => {
                    return (
                        it.status
                            .fail(format!("Nothing fails over, because its standby is not of {}", chosen.instant())),
                        RECHECK,
                    );
                }
            }
        }
        None if let Some(first) = it.spec.together.first().filter(|first| **first != it.spec.claim.name) => {
            return wait(format!("it goes together with claim {first}"), true);
        }
        None if group.iter().any(|it| cache.shows_data(it.volume)) && (is_automatic || waited >= QUIET_WAIT) => {
            return (
                it.status.cancel(format!("Nothing fails over, because node {} has the data", attrs.place.node)),
                RECHECK,
            );
        }
        None => {
            let is_under_way = |other: &&Move| {
                other.spec.failover.is_none() && !other.status.state().is_waiting() && !other.status.phase.has_ended()
            };
            let is_earlier = |other: &&Move| {
                other.spec.failover.is_some()
                    && !other.status.phase.has_ended()
                    && super::turns::rank(other) < super::turns::rank(it)
            };
            let mut others = it.spec.claims().flat_map(|claim| cache.moves_of(&claim));
            if let Some(other) =
                others.find(|other| is_under_way(other) || (other.spec.claim == it.spec.claim && is_earlier(other)))
            {
                return wait(format!("VolumeMove {} has the volume; delete that if it cannot end", other.name), true);
            }
            // Once this one has taken its standby, no move that is made later could find the group's generation.
            let made = group::others(&cache, it).filter(|other| !group::has_dropped_out(other)).count();
            match made + 1 < group.len() {
                true if waited < USUAL_WAIT => return wait("its group lacks a VolumeMove".to_owned(), true),
                true => {
                    return (
                        it.status.fail("Nothing fails over, because its group lacks a VolumeMove".to_owned()),
                        RECHECK,
                    );
                }
                false => {}
            }
            let all = match failover::assess(&cache, &group) {
                Ok(all) => all,
                // Or it would lie in wait for some later loss.
                Err(why) if waited >= USUAL_WAIT => {
                    return (it.status.fail(format!("Nothing fails over, because {why}")), RECHECK);
                }
                Err(why) => return wait(why, is_automatic),
            };
            match is_automatic
                .then(|| (failover::time_left(&cache, &group, Instant::now()), failover::brake(&cache, &group)))
            {
                Some((Err(why), _)) => {
                    return (it.status.cancel(format!("Nothing fails over, because {why}")), RECHECK);
                }
                Some((Ok(left), _)) if !left.is_zero() => {
                    return wait("its nodeLossGrace has begun again".to_owned(), true);
                }
                Some((_, Some(sentence))) => return tell(sentence, false),
                _ => {}
            }
            // One that an earlier move has left on another node cannot have the volume.
            let holders = group::holders(&cache, it).into_iter();
            for pod in holders.filter(|pod| pod.node.as_ref() == Some(&attrs.place.node)) {
                if let Some(why) = failover::objection_to_deleting(&cache, pod, &group) {
                    return wait(why, pod.node.as_ref().is_some_and(|node| !cache.nodes.contains_key(node)));
                }
            }
            Generation { at: all.iter().map(|it| it.at).min().unwrap_or_default(), ..all[0].clone() }
        }
    };
    let (source, to) = (CopyLocation::of(attrs), generation.standby.node.clone());
    let reason = format!("Failing over to the standby on node {to}, which has the data of {}", generation.instant());
    let copy = VolumeCopy { id: it.copy_id(), volume: volume.name.clone(), source, to, read: Read::Sealed };
    let eviction = Eviction { pods: Vec::new(), decided: ports.now(), stopped: None };
    let status = it.status.enter(MoveState::Evicting { copy, eviction }, reason);
    (MoveStatus { generation: Some(Box::new(generation)), ..status }, Duration::ZERO)
}

/// Whether another of its group has gone. This one must then go too, or the pod would have data of two instants.
pub async fn must_follow(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy) -> Result<bool, ApiError> {
    if it.spec.together.is_empty() {
        return Ok(false);
    }
    let cut = |it: &Move| it.status.generation.as_ref().map(|generation| generation.cut);
    let is_ahead =
        |other: &Move| other.spec.claim != it.spec.claim && cut(other) == cut(it) && other.status.phase.is_committed();
    let is_under_way = ports.live_moves().await?.iter().any(is_ahead);
    // Its move may have been deleted since.
    let has_gone =
        |attrs: &VolumeAttributes| attrs.place.node == copy.to && attrs.moved_from.as_ref() == Some(&copy.source.node);
    let cache = state.cache();
    let mut others = it.spec.claims().skip(1).filter_map(|key| cache.volume_of(cache.claims.get(&key)?)?.attrs());
    Ok(is_under_way || others.any(has_gone))
}

/// For as long as the old PV is there: how the step ends instead, if the failover must be given up or wait for a pod.
pub async fn check(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
) -> Result<Option<(MoveStatus, Duration)>, StepError> {
    let cancel = |why: String| Ok(Some((it.status.cancel(format!("Nothing fails over, because {why}")), RECHECK)));
    let volume = ports.live_volume(&copy.volume).await?.filter(|it| !it.terminating);
    let attrs = volume.as_ref().and_then(|it| it.attrs()).filter(|attrs| copy.source.is(attrs));
    let (Some(volume), Some(attrs)) = (&volume, attrs) else {
        let is_ours = matches!(it.status.state(), MoveState::Switching { .. });
        return if is_ours { Ok(None) } else { cancel(format!("PV {} was changed or deleted", copy.volume)) };
    };
    let (node, live_node) = (&copy.source.node, ports.live_node(&copy.source.node).await?.map(|(node, _)| node));
    let is_off = live_node.as_ref().is_none_or(failover::is_off);
    let (report, must_follow) = (ports.look(&attrs.place).await, must_follow(state, ports, it, copy).await?);
    match report {
        _ if must_follow => {}
        Ok(report) if report.has_data_of(&volume.name, &attrs.disk) => {
            return cancel(format!("node {node} has the data again"));
        }
        Err(error) if !is_off && !attrs.forgotten => return Err(NodeError { node: node.clone(), error }.into()),
        _ => {}
    }
    if it.status.phase.is_before_switch() && ports.live_node(&copy.to).await?.is_none() {
        return cancel(format!("the standby's node {} was deleted", copy.to));
    }
    // Or their successors would be sent to the same node.
    if live_node.is_some_and(|it| it.ready && !it.has_taint(EVICTING)) {
        return Ok(Some((
            it.status.with_reason(format!("Waiting for node {node} to have the taint {EVICTING}")),
            RECHECK,
        )));
    }
    Ok(clear(state, ports, it, copy, must_follow).await?.map(|why| (it.status.with_reason(why), RECHECK)))
}

/// Deletes the pods that have the claims on the old node. Says why it waits, while there are any.
///
/// One that is Ready has the old volume, which may just have returned. It is deleted only if there is no way back.
pub async fn clear(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
    has_no_way_back: bool,
) -> Result<Option<String>, ApiError> {
    let holders: Vec<Pod> =
        live_holders(ports, it).await?.into_iter().filter(|pod| pod.node.as_ref() == Some(&copy.source.node)).collect();
    let mut why = holders.first().map(|pod| format!("Waiting for pod {} on node {} to end", pod.key, copy.source.node));
    for pod in holders.iter().filter(|pod| !pod.terminating) {
        let objection = super::evict::objection_to_replacing(&state.cache(), pod, &Vec::from_iter(it.spec.claims()));
        let objection = objection.or_else(|| (pod.ready && !has_no_way_back).then(|| "it is Ready".to_owned()));
        let removal = Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: false };
        let refusal = match objection {
            Some(why) => Some(why),
            None => match ports.write(removal).await {
                Err(error @ ApiError::Refused(_)) => Some(format!("{error}. Check the chart value rbac.recreate")),
                removed => removed.map(|()| None)?,
            },
        };
        why = refusal
            .map(|refusal| format!("Delete pod {} to go on. Holdfast does not, because {refusal}", pod.key))
            .or(why);
    }
    let is_slow =
        it.status.eviction.as_ref().is_some_and(|it| ports.now().abs_diff(it.decided) >= USUAL_WAIT.as_secs());
    if let Some((claim, why)) = state.cache().claims.get(&it.spec.claim).zip(why.as_ref()).filter(|_| is_slow) {
        ports.notify(Event::warning(claim, Reason::FailoverWaiting, format!("VolumeMove {}: {why}", it.name)));
    }
    Ok(why)
}

/// Has the standby's agent make the generation a whole copy, which takes about a second at most.
pub async fn take(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy) -> StepResult {
    let fail = |why: String| Ok((it.status.fail(format!("Nothing fails over, because {why}")), RECHECK));
    let Some(generation) = &it.status.generation else { return fail("its status names no generation".to_owned()) };
    let (create, totals) = request(&state.cache(), copy, generation).ok_or(ApiError::Stale)?;
    let standby = Some(generation.standby_ref());
    let call = rpc::Arrive {
        create: Some(create.clone()),
        ticket: it.ticket(),
        totals: Some(totals),
        standby,
        ..rpc::Arrive::default()
    };
    let arrival = match ports
        .call(&copy.to, Request::Arrive(call))
        .await
        .map_err(|error| NodeError { node: copy.to.clone(), error })
    {
        Ok(Outcome::Arrival(arrival)) => arrival,
        Ok(_) => return Err(NodeError::nonsense(&copy.to).into()),
        Err(error) if error.kind().is_none_or(|kind| kind == FailureKind::Transient) => return Err(error.into()),
        Err(error) => return fail(error.to_string()),
    };
    let (copy, total_bytes) = (copy.clone(), totals.bytes);
    let status = |bytes| it.status.with_state(MoveState::Copying { copy: copy.clone(), bytes, total_bytes });
    let Some(created) = arrival.created.filter(|_| arrival.whole) else { return Ok((status(0), Duration::ZERO)) };
    let target = copy::target(&copy, &create, &created).ok_or_else(|| NodeError::nonsense(&copy.to))?;
    let reason = format!("The standby on node {} is ready to become the volume", copy.to);
    Ok((status(total_bytes).enter(MoveState::Copied { copy: copy.clone(), target }, reason), Duration::ZERO))
}

/// The node need not be open to new volumes, since it has all that is left of this one.
fn request(cache: &Cache, copy: &VolumeCopy, generation: &Generation) -> Option<(rpc::Create, rpc::Totals)> {
    let (volume, place) = (cache.volumes.get(&copy.volume)?, generation.standby.place());
    let attrs = volume.attrs().filter(|attrs| copy.source.is(attrs))?;
    let rules = cache.rules_for(attrs, &place);
    let standby = cache.reports.get(&place)?.standbys.get(&generation.standby.id);
    let local_path = cache.classes.get(&volume.class).and_then(|it| it.parameters.as_ref().ok()?.local_path.as_ref());
    let create = rpc::Create {
        volume: Some(placement::record(cache, (volume, attrs), rpc::Volume::default())),
        candidates: vec![node_loss::candidate(cache, &place, &rules, Instant::now())],
        rules: Some(rules),
        // The copy brings its own owner and mode.
        mode: 0o700,
        neighbours: cache.paths_on(&place.node),
        parent_mode: local_path.and_then(|it| it.parent_mode),
        ..rpc::Create::default()
    };
    Some((create, standby.map(|it| rpc::Totals { bytes: it.bytes, entries: it.entries }).unwrap_or_default()))
}

/// Says which instant the data is from. Nothing is left to clean, since the old copy is never erased.
pub fn finish(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy) -> (MoveStatus, Duration) {
    let instant = it.status.generation.as_ref().map(|it| it.instant()).unwrap_or_default();
    let reason = format!(
        "The volume has failed over from node {} to its standby on node {}. It has the data of {instant}, and lacks what was \
         written after that",
        copy.source.node, copy.to
    );
    let cache = state.cache();
    let claim = cache.claims.get(&it.spec.claim).filter(|claim| claim.volume.as_deref() == Some(copy.volume.as_str()));
    // Before the journal says so, since an Event that is told twice does no harm.
    claim.into_iter().for_each(|claim| ports.notify(Event::warning(claim, Reason::FailedOver, reason.clone())));
    let is_rebinding = claim.is_some_and(|claim| {
        let attrs = cache.bound_volume(claim).map(|(_, attrs)| attrs);
        !claim.terminating && (claim.is_lost || attrs.is_none_or(|attrs| copy.source.is(attrs)))
    });
    match is_rebinding && cache.volumes.contains_key(&copy.volume) && !it.terminating {
        true => (it.status.stored().clone(), RECHECK),
        false => (it.status.enter(MoveState::Ended(Ending::Moved), reason), RECHECK),
    }
}
