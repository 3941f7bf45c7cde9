//! `followPod`: moves the volumes of a pod that cannot be scheduled onto their node, if they are idle or all that hold
//! them may be evicted.

use std::{collections::BTreeMap, time::Duration};

use holdfast_types::{NodeName, ObjectName, text::size};
use tokio::time::Instant;

use super::plan::Plan;
use crate::{
    model::{
        Cache, Follows, Move, MoveSpec, ObjectKey, PlaceholderOwner, Pod, SchedulingConstraints, Volume,
        VolumeAttributes, figure, short_hash,
    },
    reconcile::{
        placement::{self, PlacementRequest, Placing},
        volume_move,
    },
    runtime::{Event, QUIET_WAIT, Reason, Write},
    settings::duration_text,
};

/// Room on a node wakes no pod.
const RECHECK_ROOM: Duration = Duration::from_secs(20);
/// Nor does the label that a node is given for a placeholder.
const RECHECK_WRITE: Duration = Duration::from_millis(500);

/// A volume on a node that the pod cannot go to.
struct Stranded<'a> {
    claim: &'a ObjectKey,
    volume: &'a Volume,
    attrs: &'a VolumeAttributes,
    why: String,
}

fn stranded<'a>(
    cache: &'a Cache,
    pod: &'a Pod,
    needs: &'a SchedulingConstraints,
) -> impl Iterator<Item = Stranded<'a>> {
    pod.claims.iter().filter_map(|claim| {
        let (volume, attrs) =
            cache.bound_volume(cache.claims.get(claim)?).filter(|(volume, _)| volume.pin.is_some())?;
        Some(Stranded { claim, volume, attrs, why: cache.keeps_from(pod, needs, cache.nodes.get(&attrs.place.node)?)? })
    })
}

/// The evictable pods that must go where the volumes do: their holders, and those that wait and that the pod leans on.
fn company<'a>(
    cache: &'a Cache,
    pod: &Pod,
    needs: &SchedulingConstraints,
    volumes: &[Stranded<'_>],
) -> Vec<(&'a Pod, SchedulingConstraints)> {
    let users = volumes.iter().flat_map(|it| cache.users(it.claim)).filter(|other| other.key != pod.key);
    let users: BTreeMap<_, _> = users.map(|other| (&other.key, other)).collect();
    let evictable = users.into_values().filter_map(|other| Some((other, cache.evictable(other)?)));
    evictable.filter(|(other, theirs)| other.holds_volumes() || needs.leans_on(theirs)).collect()
}

/// The volumes that such pods have beside the stranded ones, and without which they could start nowhere.
fn luggage<'a>(
    cache: &'a Cache,
    company: &[(&'a Pod, SchedulingConstraints)],
    volumes: &[Stranded<'a>],
) -> Vec<Stranded<'a>> {
    let beside = |claim| {
        let (volume, attrs) =
            cache.bound_volume(cache.claims.get(claim)?).filter(|(volume, _)| volume.pin.is_some())?;
        let why = volumes.iter().find(|it| it.attrs.place.node == attrs.place.node)?.why.clone();
        Some(Stranded { claim, volume, attrs, why })
    };
    company.iter().flat_map(|(other, _)| &other.claims).filter_map(beside).collect()
}

/// One for each pod and volume, so that a volume never follows the same pod twice.
fn move_name(pod: &Pod, claim: &ObjectKey) -> Option<ObjectName> {
    format!("follow-{}", short_hash(&format!("{} {claim}", pod.uid))).parse().ok()
}

pub fn decide(cache: &Cache, pod: &Pod, needs: &SchedulingConstraints, waited: Duration, now: Instant) -> Plan {
    let mut volumes: Vec<_> = stranded(cache, pod, needs).collect();
    let company = company(cache, pod, needs, &volumes);
    volumes.extend(luggage(cache, &company, &volumes));
    volumes.sort_by_key(|it| it.claim);
    volumes.dedup_by_key(|it| it.claim);
    let Some(first) = volumes.first() else { return Plan::default() };
    let cause = |it: &Stranded<'_>| {
        format!("The volume of claim {} is on node {}, which {}", it.claim.name, it.attrs.place.node, it.why)
    };
    let tell = |reason, message| match waited {
        _ if waited < QUIET_WAIT => Plan { recheck: Some(QUIET_WAIT - waited), ..Plan::default() },
        _ => Plan::telling(Event::warning(pod, reason, message)),
    };

    let claims = pod.claims.iter().chain(volumes.iter().map(|it| it.claim));
    let own: Vec<&Move> = claims.filter_map(|claim| Some(&**cache.moves.get(&move_name(pod, claim)?)?)).collect();
    if let Some(to) = own.iter().find(|it| !it.status.phase.has_ended()).and_then(|it| it.spec.to.as_ref()) {
        // The room that the placeholder holds is the pod's once its volumes are there.
        let keeps_placeholder = own.iter().any(|it| it.status.phase.is_before_switch());
        return Plan {
            writes: orders(cache, pod, &volumes, to, own.iter().any(|it| it.spec.evicts_holders())),
            keeps_placeholder,
            recheck: Some(RECHECK_ROOM),
            ..Plan::default()
        };
    }
    if let Some(other) = volumes.iter().flat_map(|it| cache.moves_of(it.claim)).find(|it| !it.status.phase.has_ended())
    {
        return tell(Reason::FollowWaiting, format!("{}. VolumeMove {} is moving it", cause(first), other.name));
    }
    if let Some((it, fix)) = volumes.iter().find_map(|it| Some((it, hindrance(cache, it, &company)?))) {
        return tell(Reason::VolumeStranded, format!("{}. {fix}", cause(it)));
    }
    if let Some(Move { name, status, .. }) = own.first() {
        let outcome = format!("VolumeMove {name} has ended as {:?}: {}", status.phase, status.reason);
        return tell(
            Reason::VolumeStranded,
            format!("{}. {outcome}. Delete that VolumeMove to try again at once", cause(first)),
        );
    }
    if let Some(other) = chooser(cache, pod, needs, &volumes) {
        return tell(Reason::FollowWaiting, format!("{}. It follows pod {}", cause(first), other.key.name));
    }
    let delay = volumes.iter().map(|it| it.attrs.policy.follow_after).max().unwrap_or_default();
    if waited < delay {
        let message = format!("{}. It follows once the pod has waited for {}", cause(first), duration_text(delay));
        return Plan {
            recheck: Some(delay - waited),
            ..Plan::telling(Event::normal(pod, Reason::FollowWaiting, message))
        };
    }

    let wanted = PlacementRequest {
        holder: PlaceholderOwner::Pod(pod.key.clone()),
        pod: Some((pod, needs)),
        company: &company,
        volumes: volumes.iter().map(|it| (it.volume, it.attrs)).collect(),
        only: None,
    };
    let plan = Plan { keeps_placeholder: true, recheck: Some(RECHECK_ROOM), ..Plan::default() };
    match placement::decide(cache, &wanted, waited - delay, now) {
        Placing::Chosen(to) => {
            // Nothing is sealed for an eviction that would be refused.
            let holders = company.iter().map(|(other, _)| other).filter(|other| other.holds_volumes());
            let mut writes: Vec<_> =
                holders.map(|it| Write::EvictPod { pod: it.key.clone(), uid: it.uid.clone(), dry_run: true }).collect();
            writes.extend(orders(cache, pod, &volumes, &to, !writes.is_empty()));
            Plan { writes, if_not_evicted: Some(Event::warning(pod, Reason::VolumeStranded, cause(first))), ..plan }
        }
        Placing::Do(writes) => Plan { writes, recheck: Some(RECHECK_WRITE), ..plan },
        Placing::Reject(write) => Plan { writes: vec![write], pause: Some(placement::AFTER_REJECTION), ..plan },
        Placing::Wait(_) if waited < delay + QUIET_WAIT => Plan { recheck: Some(QUIET_WAIT), ..plan },
        Placing::Wait(why) => {
            Plan { event: Some(Event::warning(pod, Reason::FollowWaiting, format!("{}. {why}", cause(first)))), ..plan }
        }
    }
}

/// Why a volume does not follow, and what to do.
fn hindrance(
    cache: &Cache,
    Stranded { claim, volume, attrs, .. }: &Stranded<'_>,
    company: &[(&Pod, SchedulingConstraints)],
) -> Option<String> {
    let is_evicted = |pod: &Pod| attrs.policy.follow_pod && company.iter().any(|(other, _)| other.key == pod.key);
    let command = format!("kubectl holdfast move {} -n {}", claim.name, claim.namespace);
    let used =
        cache.reports.get(&attrs.place).and_then(|report| report.usage.get(&volume.name)).map_or(0, |it| it.bytes);
    if let Some(why) = volume_move::obstacle(cache, volume, attrs) {
        Some(format!("It cannot be moved, because {why}"))
    } else if let Some(user) = cache.users(claim).find(|pod| pod.holds_volumes() && !is_evicted(pod)) {
        let then = if attrs.policy.follow_pod { "the volume follows".to_owned() } else { format!("run `{command}`") };
        Some(format!("Pod {} uses it there. Delete that pod, and then {then}", user.key.name))
    } else if !cache.shows(attrs) {
        Some(format!(
            "It can be moved only while that node's agent sees it. Bring the node back, or run `{command}` then"
        ))
    } else if !attrs.policy.follow_pod {
        Some(format!("To take it elsewhere, run `{command}`"))
    } else {
        let most = attrs.policy.follow_max_size;
        (used > most)
            .then(|| format!("It holds {}, more than followMaxSize ({}). Run `{command}`", size(used), size(most)))
    }
}

/// The other waiting pod whose needs decide where a shared volume goes. One that leans on another cannot, unless
/// that is evictable and so counts among its company.
fn chooser<'a>(
    cache: &'a Cache,
    pod: &'a Pod,
    needs: &SchedulingConstraints,
    volumes: &[Stranded<'_>],
) -> Option<&'a Pod> {
    let rank = |pod: &'a Pod, needs: &SchedulingConstraints| {
        (cache.evictable(pod).is_some(), needs.leans_on_another(), std::cmp::Reverse(pod.claims.len()), &pod.key)
    };
    let rivals = volumes.iter().flat_map(|it| cache.waiting_users(it.claim));
    let rivals = rivals.filter(|(other, theirs)| rank(other, theirs) < rank(pod, needs));
    rivals.filter(|(other, theirs)| stranded(cache, other, theirs).next().is_some()).map(|(other, _)| other).next()
}

/// Makes the moves that do not exist yet.
fn orders(cache: &Cache, pod: &Pod, volumes: &[Stranded<'_>], to: &NodeName, evicts: bool) -> Vec<Write> {
    let together: Vec<_> = volumes.iter().filter(|_| volumes.len() > 1).map(|it| it.claim.name.clone()).collect();
    let order = |it: &Stranded<'_>| {
        let follows =
            Some(Follows { pod: pod.key.name.clone(), max_bytes: figure(it.attrs.policy.follow_max_size), evicts });
        let spec =
            MoveSpec { to: Some(to.clone()), together: together.clone(), follows, ..MoveSpec::of(it.claim.clone()) };
        let name =
            move_name(pod, it.claim).filter(|name| !cache.moves.contains_key(name) && it.attrs.policy.follow_pod)?;
        Some(Write::CreateMove(name, spec))
    };
    volumes.iter().filter_map(order).collect()
}
