//! `onNodeRetire: move`: makes the moves that empty the nodes which retire, a few at a time, and says what stays.

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::{ObjectName, text::quoted};

use super::{node_hold::leavers, node_protection, volume_move};
use crate::{
    keys::{ON_NODE_RETIRE, RETIRE},
    model::{
        Cache, Move, MovePhase, MoveSpec, Node, ObjectKey, Retirement, Volume, VolumeAttributes, on_node, short_hash,
    },
    runtime::{ApiError, Error, Event, Next, Ports, Reason, State, Write},
    settings::OnNodeRetire,
};

/// After this many seconds, a move that has no node, or has copied all and cannot evict, leaves its turn to others.
const TURN: i64 = 5 * 60;
/// A volume that has just moved is not moved for drift, in case every new node drifts.
const REST_AFTER_MOVE: i64 = 10 * 60;
/// Neither of those times wakes this task.
const RECHECK: Duration = Duration::from_mins(1);
/// Every pod with a claim wakes it, and it looks at every retiring node.
const BETWEEN_RUNS: Duration = Duration::from_millis(250);
const MAX_NAMED: usize = 3;

#[derive(Debug, Default)]
struct Plan {
    orders: Vec<Write>,
    events: Vec<Event>,
}

/// What becomes of the claims that must leave together.
enum Verdict {
    UnderWay,
    /// The moves that are missing.
    Due(Vec<Write>),
    Queued,
    /// A sentence with the cause and the fix.
    Stays(String),
}

pub async fn reconcile(state: &State, ports: &impl Ports) -> Result<Next, Error> {
    let Plan { orders, events } = plan(&state.cache(), ports.now());
    let next = if events.is_empty() { Next::Never } else { Next::After(RECHECK) };
    events.into_iter().for_each(|event| ports.notify(event));
    if !orders.is_empty() {
        // The bound must count the moves of the run before.
        let live = ports.live_moves().await?;
        if live.iter().any(|it| !state.cache().moves.contains_key(&it.name)) {
            return Err(ApiError::Stale.into());
        }
    }
    for write in orders {
        ports.write(write).await?;
    }
    tokio::time::sleep(BETWEEN_RUNS).await;
    Ok(next)
}

fn plan(cache: &Cache, now: i64) -> Plan {
    let (mut plan, Some(config)) = (Plan::default(), &cache.config) else { return Plan::default() };
    let has_turn = |it: &&Move| match it.status.phase {
        MovePhase::Waiting => now.saturating_sub(it.created) < TURN,
        MovePhase::PreCopying if it.status.rounds.as_ref().is_some_and(|it| it.steady) => {
            now.saturating_sub(it.created) < TURN
        }
        phase => phase != MovePhase::Cleaning,
    };
    let running = cache.unfinished_moves().filter(|it| it.spec.retires.is_some()).filter(has_turn);
    let groups: BTreeSet<_> = running.filter_map(|it| it.spec.claims().min()).collect();
    let mut turns = (config.moves.max_retiring.get() as usize).saturating_sub(groups.len());
    let mut begun = BTreeSet::new();
    for node in cache.retiring_nodes() {
        let Some(sign) = cache.retirement(node) else {
            let value = quoted(node.labels.get(RETIRE).map_or("", String::as_str));
            let message = format!("The label {RETIRE} is {value}, so the node does not retire. Set it to true");
            plan.events.push(Event::warning(node, Reason::RetirementBlocked, message));
            continue;
        };
        let claims = cache.volumes_on(&node.name).filter(|(_, attrs)| !attrs.is_shared());
        let claims: BTreeSet<_> = claims.filter_map(|(volume, _)| Some(&cache.claim_of(volume)?.key)).collect();
        let (mut leaving, mut staying) = (0, Vec::new());
        for group in cache.groups_among(&claims) {
            match judge(cache, (node, sign), &group, now) {
                Verdict::Stays(why) => {
                    staying.push(why);
                    continue;
                }
                Verdict::Due(orders) => {
                    let workloads = volume_move::workloads(cache, group.iter().cloned());
                    // A pod that an autoscaler has evicted is down until its volume has moved.
                    let is_urgent = sign.has_begun() || orders.len() < group.len();
                    if is_urgent || (turns > 0 && begun.is_disjoint(&workloads)) {
                        turns = turns.saturating_sub(1);
                        begun.extend(workloads);
                        plan.orders.extend(orders);
                    }
                }
                Verdict::UnderWay | Verdict::Queued => {}
            }
            leaving += group.len();
        }
        for (_, volume) in cache.standbys_on(&node.name) {
            match super::standby::obstacle_to_leaving(cache, volume, &node.name) {
                Some(why) => staying.push(why),
                None => leaving += 1,
            }
        }
        staying.extend(leftovers(cache, node));
        plan.events.extend(events(node, sign, leaving, &staying));
    }
    plan
}

fn judge(cache: &Cache, (node, sign): (&Node, Retirement), group: &BTreeSet<ObjectKey>, now: i64) -> Verdict {
    let together: Vec<_> = group.iter().filter(|_| group.len() > 1).map(|key| key.name.clone()).collect();
    let (mut orders, mut is_resting) = (Vec::new(), false);
    for key in group {
        let unfinished = cache.moves_of(key).find(|it| !it.status.phase.has_ended());
        match (unfinished, cache.claims.get(key).and_then(|claim| cache.bound_volume(claim))) {
            (Some(it), _) if it.spec.retires.is_some() && it.spec.together == together => {}
            (Some(it), _) if !it.spec.evict && it.status.phase.leaves_volume_in_service() => {
                return Verdict::Stays(format!(
                    "Claim {key} waits for VolumeMove {}, which evicts no pod; stop the pod, or delete that move",
                    it.name
                ));
            }
            (Some(_), _) | (None, None) => return Verdict::UnderWay,
            (None, Some((volume, attrs))) => {
                if let Some(why) = hindrance(cache, node, key, (volume, attrs)) {
                    return Verdict::Stays(format!("Claim {key} stays, because {why}"));
                }
                // Its move has succeeded, and the cache has yet to see the new PV.
                let Some(name) = move_name(volume).filter(|name| !cache.moves.contains_key(name)) else {
                    return Verdict::UnderWay;
                };
                is_resting |= attrs.moved_from.is_some() && now.saturating_sub(volume.created) < REST_AFTER_MOVE;
                let (together, retires) = (together.clone(), Some(node.name.clone()));
                let spec = MoveSpec { together, retires, evict: true, ..MoveSpec::of(key.clone()) };
                orders.push(Write::CreateMove(name, spec));
            }
        }
    }
    let waits =
        || (is_resting && sign == Retirement::Drifted) || volume_move::earlier_replica(cache, group, None).is_some();
    match orders.len() {
        0 => Verdict::UnderWay,
        missing if missing == group.len() && waits() => Verdict::Queued,
        _ => Verdict::Due(orders),
    }
}

/// Completes "because".
fn hindrance(
    cache: &Cache,
    node: &Node,
    key: &ObjectKey,
    (volume, attrs): (&Volume, &VolumeAttributes),
) -> Option<String> {
    let is_given_up = |it: &&Move| it.spec.retires.as_ref() == Some(&node.name) && it.status.phase.is_given_up();
    if attrs.policy.on_node_retire == OnNodeRetire::Stay {
        Some(format!(
            "its PV does not have {ON_NODE_RETIRE}=move; run `kubectl holdfast set {} onNodeRetire=move -n {}`, or \
             `kubectl holdfast drain`",
            key.name, key.namespace
        ))
    } else if let Some(why) = volume_move::obstacle(cache, volume, attrs) {
        Some(why)
    } else if leavers(cache, node).all(|(other, _)| other.name != volume.name) {
        Some("its data is lost".to_owned())
    } else {
        let it = cache.moves_of(key).find(is_given_up)?;
        let Move { name, status, .. } = it;
        Some(format!(
            "VolumeMove {name} has ended as {:?} ({}); delete that to try again at once",
            status.phase, status.reason
        ))
    }
}

/// A move replaces the PV, so no volume gets the same name twice.
fn move_name(volume: &Volume) -> Option<ObjectName> {
    format!("retire-{}", short_hash(&volume.version.uid)).parse().ok()
}

/// A sentence for each kind of data that has no claim, and so cannot move.
fn leftovers(cache: &Cache, node: &Node) -> impl Iterator<Item = String> {
    let volumes = cache.volumes_on(&node.name).filter(|(it, attrs)| !attrs.is_shared() && !it.is_due());
    let trash = cache.trash_on(&node.name).filter(|entry| node_protection::protects(cache, node, entry));
    let counts = [
        (volumes.filter(|(it, _)| cache.claim_of(it).is_none()).count(), "PVs with no claim", "volumes"),
        (cache.snapshots_on(&node.name).count(), "Snapshots", "snapshots"),
        (trash.count(), "Deleted volumes and old copies in the trash", "trash"),
        (on_node(&cache.disks, &node.name).map(|(_, it)| it.orphan_count).sum(), "Orphans", "orphans"),
    ];
    let present = counts.into_iter().filter(|(count, ..)| *count > 0);
    present.map(|(count, what, list)| format!("{what} stay ({count}); see `kubectl holdfast {list} -A`"))
}

fn events(node: &Node, sign: Retirement, leaving: usize, staying: &[String]) -> Vec<Event> {
    let (name, mut events) = (&node.name, Vec::new());
    if leaving > 0 {
        let message = format!(
            "Node {name} {sign}. Volumes and standbys that have yet to leave: {leaving}. See `kubectl get volumemoves`"
        );
        events.push(Event::normal(node, Reason::NodeRetiring, message));
    }
    if !staying.is_empty() {
        let more =
            staying.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|it| format!("There are {it} more"));
        let causes = Vec::from_iter(staying.iter().take(MAX_NAMED).cloned().chain(more)).join(". ");
        let message = format!("Node {name} {sign}, and has data that would be lost with it. {causes}");
        events.push(Event::warning(node, Reason::RetirementBlocked, message));
    }
    if events.is_empty() && sign == Retirement::Labelled {
        events.push(Event::normal(
            node,
            Reason::NodeRetired,
            format!("No volume is left on node {name}, so it can be removed"),
        ));
    }
    events
}

#[cfg(test)]
mod tests;
