//! Tells the scheduler how much room each node has for each class. The agent still has the last word.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use holdfast_types::NodeName;
use tokio::time::Instant;

use super::{
    claim::Ineligible,
    new_node_room,
    node_capacity::{NodeCapacity, offer, pin_and_pool},
    node_loss,
};
use crate::{
    keys,
    model::{Cache, Capacity, CapacityKey, Change, LabelFlaw, Node, Pin, Task},
    runtime::{Error, Next, Ports, State, Write},
    settings::quantity,
};

/// A node's figures stand for this long without an agent, so that a restart of either end writes nothing.
const AGENT_IS_AWAY: Duration = Duration::from_secs(60);
/// Nothing wakes a node when another gives up the label that both had.
const RECHECK_LABEL: Duration = Duration::from_secs(15);
/// A figure that is off by less than this part of itself matters only to a claim that falls in between.
const TOLERANCE: u64 = 20;

/// After a write, so that a burst of claims costs few, and two leaders do not overwrite each other at full speed.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
struct Plan {
    wanted: BTreeMap<CapacityKey, Capacity>,
    recheck: Option<Duration>,
}

/// Without a node, this is about the objects for new nodes.
pub async fn reconcile(
    state: &State,
    ports: &impl Ports,
    node: Option<&NodeName>,
    waited: Duration,
) -> Result<Next, Error> {
    let now = Instant::now();
    node.into_iter().for_each(|node| state.observe(Change::Crowding(node.clone(), now, None)));
    let (writes, recheck) = decide(&state.cache(), node, waited, now);
    // Whatever changes a node's figures may change those for new nodes, which take a look at every disk.
    state.wake(node.map(|_| Task::Capacity(None)));
    if !writes.is_empty() || node.is_none() {
        join_all(writes.into_iter().map(|write| ports.write(write))).await.into_iter().collect::<Result<(), _>>()?;
        tokio::time::sleep(PAUSE).await;
    }
    Ok(Next::Never.or_sooner(recheck))
}

fn decide(cache: &Cache, node: Option<&NodeName>, waited: Duration, now: Instant) -> (Vec<Write>, Option<Duration>) {
    let plan = match node.map(|name| cache.nodes.get(name)) {
        _ if !cache.publishes_capacity => Plan::default(),
        // A new leader may not have read it yet.
        _ if cache.config.is_none() => return (Vec::new(), None),
        None => for_new_nodes(cache, waited, now),
        Some(Some(node)) => for_node(cache, node, waited, now),
        Some(None) => Plan::default(),
    };
    let unwanted = cache.capacities_of(node).filter(|key| !plan.wanted.contains_key(key));
    let mut writes: Vec<_> = unwanted.map(|key| Write::Capacity(key.clone(), None)).collect();
    let changed = plan
        .wanted
        .into_iter()
        .filter(|(key, new)| cache.capacities.get(key).is_none_or(|old| matters(cache, old, new)));
    writes.extend(changed.map(|(key, new)| Write::Capacity(key, Some(new))));
    (writes, plan.recheck)
}

fn matters(cache: &Cache, old: &Capacity, new: &Capacity) -> bool {
    let is_far = |old: u64, new: u64| old.abs_diff(new) > old.min(new) / TOLERANCE;
    let requests = cache.unbound_claims().filter_map(|claim| claim.request.as_ref()).filter(|it| it.class == new.class);
    let mut sizes = requests.filter_map(|request| quantity::bytes(&request.size).ok());
    is_far(old.largest, new.largest)
        || is_far(old.total, new.total)
        || (old.largest != new.largest && sizes.any(|size| (size <= old.largest) != (size <= new.largest)))
}

fn for_node(cache: &Cache, node: &Node, waited: Duration, now: Instant) -> Plan {
    let (mut plan, name) = (Plan::default(), &node.name);
    let crowdings = cache.crowded.iter().filter(|((other, _), _)| other == name).map(|(_, it)| it.until - now);
    let graces = cache.volumes_on(name).filter(|(volume, _)| cache.absent_since.contains_key(&volume.name));
    let graces = graces.filter_map(|(volume, attrs)| node_loss::time_left(cache, volume, attrs, now));
    let mut rechecks: Vec<Duration> = crowdings.chain(graces).collect();

    let away_for = cache.detached_at.get(name).map_or(waited, |since| now - *since);
    let patience = (!cache.agents.contains(name)).then(|| AGENT_IS_AWAY.saturating_sub(away_for));
    rechecks.extend(patience);
    for (class_name, class, parameters) in cache.scheduled_classes() {
        let (pin, pool) = match pin_and_pool(cache, class_name, class, parameters, node) {
            Ok(pin_and_pool) => pin_and_pool,
            Err(ineligible) => {
                rechecks
                    .extend(matches!(ineligible, Ineligible::Label(LabelFlaw::Shared { .. })).then_some(RECHECK_LABEL));
                continue;
            }
        };
        let key = CapacityKey::new(Some(name), class_name, &pin);
        let capacity = |NodeCapacity { total, largest }| Capacity { class: class_name.clone(), pin, total, largest };
        let capacity = match offer(cache, class_name, parameters.limit.into(), node, pool, now) {
            Ok(Some(offer)) => Some(capacity(offer)),
            Ok(None) if patience != Some(Duration::ZERO) => cache.capacities.get(&key).cloned(),
            Ok(None) | Err(_) => Some(capacity(NodeCapacity::default())),
        };
        plan.wanted.extend(capacity.map(|capacity| (key, capacity)));
    }
    plan.recheck = rechecks.into_iter().filter(|wait| !wait.is_zero()).min();
    plan
}

/// Cluster Autoscaler adds a node only if its template, which matches no real node's object, has room.
fn for_new_nodes(cache: &Cache, waited: Duration, now: Instant) -> Plan {
    let patience = |node: &Node| match cache.detached_at.get(&node.name) {
        Some(since) => AGENT_IS_AWAY.saturating_sub(now - *since),
        // Its reports are about to come.
        None if cache.agents.contains(&node.name) => AGENT_IS_AWAY,
        None => AGENT_IS_AWAY.saturating_sub(waited),
    };
    let pin = Pin { key: keys::TEMPLATE_NODE.to_owned(), value: "true".to_owned() };
    let wanted = cache.scheduled_classes().filter_map(|(name, _, parameters)| {
        let is_patient = |node: &Node| !patience(node).is_zero();
        let room = new_node_room::of_pool(cache, &parameters.pool, parameters.limit.into(), is_patient)?;
        let capacity = Capacity { class: name.clone(), pin: pin.clone(), total: room, largest: room };
        Some((CapacityKey::new(None, name, &pin), capacity))
    });
    let away = cache.nodes.values().filter(|node| !cache.agents.contains(&node.name));
    Plan { wanted: wanted.collect(), recheck: away.map(patience).filter(|wait| !wait.is_zero()).min() }
}
