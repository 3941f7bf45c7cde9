//! `onNodeLoss: failover`: makes the moves by which standbys take the place of lost volumes.
//!
//! The plugin and those moves ask the same questions, so they are answered here.

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::{NodeName, ObjectName};
use tokio::time::Instant;

use super::{node_loss, volume_move};
use crate::{
    model::{
        Cache, Condition, Failover, Fellow, Generation, MoveSpec, Node, Pod, Volume, VolumeAttributes, short_hash,
    },
    runtime::{ApiError, Error, Event, Next, Ports, Reason, State, Write},
    settings::OnNodeLoss,
};

/// With this taint, someone says that the machine is off.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// A standby's first whole generation wakes no task.
const RECHECK: Duration = Duration::from_secs(30);

/// Whether someone has said that the machine is off, and its kubelet does not say otherwise.
pub fn is_off(node: &Node) -> bool {
    node.has_taint(OUT_OF_SERVICE) && !node.ready
}

/// Whether there is proof, or someone's word, that no pod can write to the volume any more. NotReady is neither.
pub fn is_lost(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> bool {
    let condition = Condition::of(cache, volume, attrs);
    !cache.shows_data(volume)
        && (condition.is_absence()
            || condition == Condition::DirectoryMissing
            || (condition == Condition::NodeDown && cache.nodes.get(&attrs.place.node).is_some_and(is_off))
            || node_loss::time_left(cache, volume, attrs, Instant::now()).is_some_and(|left| left.is_zero()))
}

/// What each of a group would go on with. The error says why it cannot fail over, and completes "because".
pub fn assess(cache: &Cache, group: &[Fellow<'_>]) -> Result<Vec<Generation>, String> {
    for &Fellow { claim, volume, attrs } in group {
        let (claim, node) = (&claim.key.name, &attrs.place.node);
        // The plugin knows of a volume's data only once that is measured.
        let is_healthy = Condition::of(cache, volume, attrs) == Condition::Healthy && !is_lost(cache, volume, attrs);
        if cache.shows_data(volume) && !cache.nodes.contains_key(node) {
            return Err(format!(
                "the machine of the deleted node {node} still runs with the volume of claim {claim}; switch it off, or \
                 restart its kubelet"
            ));
        } else if cache.shows_data(volume) || is_healthy {
            return Err(format!(
                "the volume of claim {claim} is in order on node {node}; use `kubectl holdfast move` for it"
            ));
        } else if let Some((place, _)) = cache.orphan_of(&volume.name).filter(|(_, it)| !it.old_copy) {
            let name = &volume.name;
            return Err(format!(
                "{place} has a copy of PV {name} that may be newer; go on with that by `kubectl holdfast repair {name} --node {}`, or purge it",
                place.node
            ));
        } else if !is_lost(cache, volume, attrs) {
            return Err(format!(
                "the volume of claim {claim} is not known to be lost, and a pod may still write to it. Once node {node} is \
                 switched off, delete the Node or give it the taint {OUT_OF_SERVICE}"
            ));
        } else if let Some(why) = volume_move::obstacle(cache, volume, attrs) {
            return Err(format!("claim {claim} cannot change its node, since {why}"));
        }
    }
    let all = cache.newest_generation(group).ok_or_else(|| match group.iter().find(|it| cache.newest_generation(&[**it]).is_none()) {
        Some(Fellow { claim, attrs, .. }) => match attrs.standbys.first() {
            Some(named) => format!("no agent reports a whole standby of claim {} on node {}", claim.key.name, named.node),
            None => format!("claim {} has no standby", claim.key.name),
        },
        None => "the standbys of its pod's claims are not of one instant; `kubectl holdfast failover --alone` takes each as it is".to_owned(),
    })?;
    for (Fellow { volume, attrs, .. }, Generation { standby: named, .. }) in group.iter().zip(&all) {
        let (name, place) = (&volume.name, named.place());
        if cache.reports.get(&place).is_some_and(|report| report.volumes.contains(name)) {
            return Err(format!("an orphan of PV {name} is in the way at {place}; see `kubectl holdfast orphans -A`"));
        }
        // A PV from a backup does not know where its volume has gone since.
        let is_unknown = |node: &&NodeName| **node != attrs.place.node && attrs.moved_from.as_ref() != Some(node);
        let source = cache.standby(name, named).map(|it| &it.source_node).filter(is_unknown);
        if let Some(node) = source.and_then(|name| cache.nodes.get(name)).filter(|node| !node.ready && !is_off(node)) {
            return Err(format!(
                "the standby of PV {name} was last sent from node {}, which may have a newer copy. Bring that back, or delete \
                 the Node once it is switched off",
                node.name
            ));
        }
    }
    Ok(all)
}

/// Why a pod that has a lost volume is not deleted. It completes "because".
pub fn objection_to_deleting(cache: &Cache, pod: &Pod, group: &[Fellow<'_>]) -> Option<String> {
    let (name, node) = (&pod.key.name, pod.node.as_ref()?);
    let claims = Vec::from_iter(group.iter().map(|it| it.claim.key.clone()));
    Some(match cache.nodes.get(node) {
        None => format!(
            "pod {name} is still listed on the deleted node {node}; Kubernetes removes it within about a minute"
        ),
        Some(it) if !it.ready => {
            format!(
                "pod {name} may still run on node {node}; once that is switched off, delete the Node or give it the taint {OUT_OF_SERVICE}"
            )
        }
        _ if pod.terminating => return None,
        // A pod keeps its volume when the disk is unmounted from the node alone.
        _ if pod.ready => format!("pod {name} is Ready with it; delete the pod to go on"),
        _ => format!(
            "pod {name} must be deleted, and {}; delete it yourself",
            volume_move::objection_to_replacing(cache, pod, &claims)?
        ),
    })
}

/// How long until a group may fail over by itself. The error completes "because".
pub fn time_left(cache: &Cache, group: &[Fellow<'_>], now: Instant) -> Result<Duration, String> {
    let mut longest = Duration::ZERO;
    for &Fellow { claim, volume, attrs } in group {
        let name = &claim.key.name;
        let left = node_loss::time_left(cache, volume, attrs, now);
        longest =
            longest.max(left.ok_or_else(|| format!("it goes together with claim {name}, whose volume is not lost"))?);
        if attrs.policy.on_node_loss != OnNodeLoss::Failover {
            return Err(format!(
                "it goes together with claim {name}, whose onNodeLoss is not failover; run `kubectl holdfast failover {name}`"
            ));
        }
    }
    let pods = group.iter().flat_map(|it| cache.unfinished_users(it.claim));
    for (pod, other) in
        pods.flat_map(|pod| pod.claims.iter().filter_map(move |key| Some((pod, cache.fellow(cache.claims.get(key)?)?))))
    {
        let is_left_behind = group.iter().all(|it| it.volume.name != other.volume.name)
            && group.iter().any(|it| it.attrs.place.node == other.attrs.place.node)
            && other.claim.owners.iter().all(|owner| owner.uid != pod.uid)
            && (other.attrs.policy.on_node_loss != OnNodeLoss::Recreate || cache.shows_data(other.volume));
        if is_left_behind {
            return Err(format!(
                "pod {} also needs claim {}, which has no standby and would stay behind; delete that claim, or run `kubectl \
                 holdfast failover`",
                pod.key.name, other.claim.key.name
            ));
        }
    }
    Ok(longest)
}

/// A sentence on why no volume of the group fails over by itself now, although its time has come.
pub fn brake(cache: &Cache, group: &[Fellow<'_>]) -> Option<String> {
    node_loss::brake(cache, "fails over").filter(|_| !group.iter().all(|it| it.attrs.forgotten))
}

/// The request for one of the group.
pub fn spec(member: &Fellow<'_>, group: &[Fellow<'_>], failover: Failover) -> MoveSpec {
    let together = group.iter().filter(|_| group.len() > 1).map(|it| it.claim.key.name.clone()).collect();
    MoveSpec { together, failover: Some(failover), ..MoveSpec::of(member.claim.key.clone()) }
}

#[derive(Default)]
struct Plan {
    orders: Vec<Write>,
    events: Vec<Event>,
    recheck: Option<Duration>,
}

pub(super) async fn reconcile(state: &State, ports: &impl Ports, namespace: &ObjectName) -> Result<Next, Error> {
    let Plan { orders, events, recheck } = plan(&state.cache(), namespace, Instant::now());
    let next = Next::Never.or_sooner(recheck).or_sooner((!events.is_empty()).then_some(RECHECK));
    events.into_iter().for_each(|event| ports.notify(event));
    for write in orders {
        match ports.write(write).await {
            Ok(()) | Err(ApiError::Exists) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(next)
}

fn plan(cache: &Cache, namespace: &ObjectName, now: Instant) -> Plan {
    let (mut plan, mut seen) = (Plan::default(), BTreeSet::new());
    for (volume, attrs) in
        cache.troubled(namespace).filter(|(_, attrs)| attrs.policy.on_node_loss == OnNodeLoss::Failover)
    {
        let first = cache.claim_of(volume).filter(|claim| !claim.terminating).and_then(|claim| cache.fellow(claim));
        let (Some(first), Some(own_time)) = (first, node_loss::time_left(cache, volume, attrs, now)) else { continue };
        let is_failing_over =
            cache.moves_of(&first.claim.key).any(|it| it.spec.failover.is_some() && !it.status.phase.has_ended());
        let group = cache.standby_group(first);
        if seen.contains(&volume.name) || is_failing_over {
            continue;
        }
        seen.extend(group.iter().map(|it| &it.volume.name));
        let verdict = match time_left(cache, &group, now) {
            _ if !own_time.is_zero() => Ok(own_time),
            Ok(Duration::ZERO) => match (assess(cache, &group), brake(cache, &group)) {
                (Err(why), _) => Err(format!("The claim does not fail over, because {why}")),
                (_, Some(sentence)) => Err(sentence),
                _ => Ok(Duration::ZERO),
            },
            other => other.map_err(|why| format!("The claim does not fail over, because {why}")),
        };
        match verdict {
            Err(why) => plan
                .events
                .extend(group.iter().map(|it| Event::warning(it.claim, Reason::FailoverWaiting, why.clone()))),
            Ok(Duration::ZERO) => plan.orders.extend(orders(cache, &group)),
            Ok(left) => plan.recheck = Some(plan.recheck.map_or(left, |other| other.min(left))),
        }
    }
    plan
}

/// The moves that are missing. While one that was given up is still there, the next attempt waits.
fn orders(cache: &Cache, group: &[Fellow<'_>]) -> Vec<Write> {
    // A failover replaces the PV, so no volume gets the same name twice.
    let name = |it: &Fellow<'_>| format!("failover-{}", short_hash(&it.volume.version.uid)).parse::<ObjectName>().ok();
    let is_in_the_way = |it: &Fellow<'_>| {
        let mut unfinished = cache.moves_of(&it.claim.key).filter(|it| !it.status.phase.has_ended());
        name(it).and_then(|name| cache.moves.get(&name)).is_some_and(|it| it.status.phase.is_given_up())
            || unfinished.any(|it| it.spec.failover.is_some_and(|it| !it.automatic))
    };
    let missing = group.iter().filter_map(|it| Some((it, name(it).filter(|name| !cache.moves.contains_key(name))?)));
    let order = |(it, name)| Write::CreateMove(name, spec(it, group, Failover { automatic: true }));
    if group.iter().any(is_in_the_way) { Vec::new() } else { missing.map(order).collect() }
}
