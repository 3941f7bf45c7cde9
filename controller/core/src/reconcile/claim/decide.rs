//! The next step for a claim.

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::{NodeName, text::quoted};
use tokio::time::Instant;

use super::{
    create::CreateRequest,
    redirect::misdirected,
    refusal::Refusal,
    unscheduled::prospects,
    validate::{ValidClaim, validate},
};
use crate::{
    keys,
    model::{Cache, Claim, Class, Node, ObjectKey, Pin, Place, ProvisionerStatus, Source, Volume},
    reconcile::node_capacity::{Ineligible, pin_and_pool},
    runtime::{Event, QUIET_WAIT, REMINDER, Reason},
    settings::{Parameters, PathPattern, Pool},
};

/// A wait for an agent is no longer usual after this.
const AGENT_IS_LATE: Duration = Duration::from_secs(60);

/// Long enough for a new node to pull the image. After it, the scheduler may find a node that has an agent.
const AGENT_IS_ABSENT: Duration = Duration::from_secs(5 * 60);

/// For what wakes no claim, such as free space on a disk.
pub const RECHECK_UNWATCHED: Duration = Duration::from_secs(15);

/// Pods may wait for long and in numbers, as for CPU, and each must not cost a look at every node.
const ENOUGH_PROSPECTS: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Wait {
        event: Option<Event>,
        recheck: Duration,
    },
    /// Sets `selected-node`, or clears it to hand the claim back to the scheduler.
    Select {
        node: Option<NodeName>,
        event: Option<Event>,
    },
    /// These nodes have room, and the scheduler must know it.
    AwaitScheduler(Vec<NodeName>),
    /// Waits while the task of this pod finds another node for all of its claims.
    Redirect {
        pod: ObjectKey,
        event: Option<Event>,
    },
    /// A new Node may not have reached the cache yet.
    ConfirmNodeGone(NodeName),
    Provision(Box<CreateRequest>),
}

/// The other claims that wait for a volume of Holdfast's, and without which none of this claim's pods can start.
pub fn companions<'a>(cache: &'a Cache, claim: &'a Claim) -> impl Iterator<Item = &'a Claim> {
    let pods = || cache.users(&claim.key).filter(|pod| pod.is_live());
    let keys = pods().take(1).flat_map(|pod| &pod.claims).filter(|key| **key != claim.key);
    let keys: BTreeSet<&ObjectKey> = keys.filter(|key| pods().all(|pod| pod.claims.contains(key))).collect();
    let is_ours = |other: &&Claim| {
        other.request.as_ref().is_some_and(|it| cache.classes.get(&it.class).is_some_and(Class::is_own))
    };
    keys.into_iter().filter_map(|key| cache.claims.get(key)).filter(is_ours)
}

/// `waited` is how long the claim has been waiting without a break.
pub fn decide(cache: &Cache, claim: &Claim, companions: &[Claim], waited: Duration, now: Instant) -> Step {
    let (Some(request), Some(name)) = (claim.request.as_deref(), claim.own_volume()) else { return Step::Nothing };
    if claim.terminating || cache.volumes.contains_key(&name) {
        return Step::Nothing;
    }
    let class = cache.classes.get(&request.class);
    let provisioner = class.map_or(keys::PROVISIONER, |class| &class.provisioner);
    match cache.provisioner_status(provisioner) {
        ProvisionerStatus::Served => {}
        ProvisionerStatus::Yielded(pod) if request.provisioner == provisioner => {
            let message = format!(
                "Holdfast leaves this claim to pod {pod}, which still serves {provisioner}, and takes over once \
                     that pod is gone"
            );
            let event = Some(Event::normal(claim, Reason::OldProvisionerRunning, message));
            return Step::Wait { event, recheck: REMINDER };
        }
        _ => return Step::Nothing,
    }
    if class.is_some_and(|class| class.waits_for_consumer) && request.selected_node.is_none() {
        // Only a pod that bypassed the scheduler has a node before its claim is bound.
        let node = cache.users(&claim.key).filter(|pod| pod.is_live()).find_map(|pod| pod.node.clone());
        return match node {
            Some(node) => Step::Select { node: Some(node), event: None },
            None if provisioner != keys::PROVISIONER => Step::Nothing,
            None if !cache.publishes_capacity || !cache.users(&claim.key).any(|pod| pod.is_live()) => Step::Nothing,
            None if waited < QUIET_WAIT => Step::Wait { event: None, recheck: QUIET_WAIT - waited },
            None => validate(cache, claim, request, name)
                .map_err(|refusal| refusal.to_string())
                .and_then(|valid| prospects(cache, &valid, ENOUGH_PROSPECTS, now))
                .map_or_else(|why| refuse(claim, why, RECHECK_UNWATCHED), Step::AwaitScheduler),
        };
    }
    if request.provisioner != provisioner {
        return Step::Nothing;
    }
    if let Some(Source::Populator(kind)) = &request.source {
        let message = format!(
            "Holdfast leaves this claim to the volume populator for kind {}. If none is installed, install it",
            quoted(kind)
        );
        return Step::Wait { event: Some(Event::normal(claim, Reason::LeftToPopulator, message)), recheck: REMINDER };
    }
    let valid = match validate(cache, claim, request, name) {
        Ok(valid) => valid,
        // The original wakes no clone.
        Err(refusal @ (Refusal::Clone(..) | Refusal::Restore(..))) => {
            return refuse(claim, refusal.to_string(), QUIET_WAIT.max(waited / 4).min(RECHECK_UNWATCHED));
        }
        Err(refusal) => return refuse(claim, refusal.to_string(), REMINDER),
    };
    if valid.parameters.is_shared() {
        return on_shared_path(cache, valid, waited, now);
    }
    let Some(selected) = &request.selected_node else {
        return refuse(claim, Refusal::Immediate(request.class.clone()).to_string(), REMINDER);
    };
    match (selected.parse(), &cache.config) {
        (Err(_), _) => reject_node(cache, claim, selected, &Ineligible::Gone),
        (Ok(_), None) if waited < QUIET_WAIT => Step::Wait { event: None, recheck: QUIET_WAIT },
        (Ok(_), None) => {
            let message = format!("ConfigMap {} is missing or has never been valid; see its Events", keys::CONFIG_MAP);
            refuse(claim, message, REMINDER)
        }
        (Ok(name), Some(_)) => match cache.nodes.get(&name) {
            None => Step::ConfirmNodeGone(name),
            Some(node) => on_node(cache, valid, companions, node, waited, now)
                .unwrap_or_else(|ineligible| reject_node(cache, claim, selected, &ineligible)),
        },
    }
}

/// Hands the claim back to the scheduler, unless that could not lead to another node.
pub fn reject_node(cache: &Cache, claim: &Claim, node: &str, ineligible: &Ineligible) -> Step {
    let cause = format!("Node {} {ineligible}", quoted(node));
    if let Some(pod) = redirected_pod(cache, claim) {
        let message = format!("{cause}. Holdfast looks for another node for pod {}", pod.name);
        return Step::Redirect { pod, event: Some(Event::warning(claim, Reason::ProvisioningFailed, message)) };
    }
    match tie_to_node(cache, claim, node) {
        Some(tie) => refuse(claim, format!("{cause}. The claim waits for this node, because {tie}"), RECHECK_UNWATCHED),
        None => {
            let message = format!("{cause}. The claim is handed back to the scheduler");
            Step::Select { node: None, event: Some(Event::warning(claim, Reason::ProvisioningFailed, message)) }
        }
    }
}

fn redirected_pod(cache: &Cache, claim: &Claim) -> Option<ObjectKey> {
    cache.users(&claim.key).find(|pod| misdirected(cache, pod).is_some()).map(|pod| pod.key.clone())
}

fn refuse(claim: &Claim, message: String, recheck: Duration) -> Step {
    Step::Wait { event: Some(Event::warning(claim, Reason::ProvisioningFailed, message)), recheck }
}

fn tie_to_node(cache: &Cache, claim: &Claim, node: &str) -> Option<String> {
    let class = claim.request.as_ref().and_then(|request| cache.classes.get(&request.class));
    if class.is_some_and(|class| class.parameters.as_ref().is_ok_and(Parameters::is_shared)) {
        return Some("its path is shared; mount that on every node".to_owned());
    }
    if class.is_some_and(|class| !class.waits_for_consumer) {
        return Some("no scheduler chooses a node under Immediate binding".to_owned());
    }
    let is_here = |volume: &&Volume| match (volume.attrs(), &volume.pin) {
        (Some(attrs), _) => attrs.place.node.as_str() == node,
        (None, Some(pin)) => cache.nodes_with(pin).map(|node| node.name.as_str()).eq([node]),
        (None, None) => false,
    };
    cache.users(&claim.key).filter(|pod| pod.is_live()).find_map(|pod| {
        if pod.node.as_ref().is_some_and(|name| name.as_str() == node) {
            return Some(format!("pod {} names it in spec.nodeName", pod.key.name));
        }
        let earlier = pod.claims.iter().filter_map(|key| cache.volume_of(cache.claims.get(key)?)).find(is_here)?;
        Some(format!("volume {} already pins pod {} to it", earlier.name, pod.key.name))
    })
}

fn on_node(
    cache: &Cache,
    valid: ValidClaim<'_>,
    companions: &[Claim],
    node: &Node,
    waited: Duration,
    now: Instant,
) -> Result<Step, Ineligible> {
    let ValidClaim { claim, request, class, parameters, .. } = valid;
    if !node.takes_new_volumes() {
        return Err(Ineligible::closed(node));
    }
    let (pin, pool) = pin_and_pool(cache, &request.class, class, parameters, node)?;
    // A volume here would pin the pod to a node that cannot serve its other claim.
    let pod = cache.users(&claim.key).find(|pod| misdirected(cache, pod).is_some_and(|(it, _)| it.key != claim.key));
    if let Some(pod) = pod {
        return Ok(Step::Redirect { pod: pod.key.clone(), event: None });
    }
    if !cache.agents.contains(&node.name) {
        let absent_for = cache.detached_at.get(&node.name).map_or(waited, |since| waited.min(now - *since));
        return await_agent(claim, node, absent_for);
    }
    if let Some(refusal) = collision(cache, &valid, node, pool, Some(&pin)) {
        return Ok(refuse(claim, refusal.to_string(), RECHECK_UNWATCHED));
    }
    let mut create = CreateRequest::new(cache, valid, node, pool, Some(pin), now);
    create.call.neighbours = cache.paths_on(&node.name);
    for other in
        companions.iter().filter(|_| request.source.is_none()).filter_map(|other| bound_for(cache, other, node))
    {
        let in_company = |ineligible| Ineligible::Companion(other.claim.key.name.clone(), Box::new(ineligible));
        let (pin, pool) =
            pin_and_pool(cache, &other.request.class, other.class, other.parameters, node).map_err(in_company)?;
        if collision(cache, &other, node, pool, Some(&pin)).is_none() {
            create.call.companions.push(CreateRequest::new(cache, other, node, pool, Some(pin), now).call);
        }
    }
    Ok(Step::Provision(Box::new(create)))
}

/// The path may be a plain folder on each node, so the selected node is asked. Without one, any agent that sees the
/// path will do, and they are tried in turn until one is known to.
fn on_shared_path(cache: &Cache, valid: ValidClaim<'_>, waited: Duration, now: Instant) -> Step {
    let pool = cache.takeover.iter().flat_map(|it| &it.pools).find(|pool| pool.name == valid.parameters.pool);
    let selected = valid.request.selected_node.as_ref().and_then(|name| cache.nodes.get(&name.parse().ok()?));
    let mut nodes_for_shared_path = match selected {
        Some(node) if cache.agents.contains(&node.name) => vec![node],
        // A node that is not meant to have an agent can still use a path that is really shared.
        Some(node) if waited < AGENT_IS_LATE || cache.pods_on(&node.name).any(|pod| pod.agent().is_some()) => {
            let waiting = await_agent(valid.claim, node, waited);
            return waiting.unwrap_or_else(|why| reject_node(cache, valid.claim, node.name.as_str(), &why));
        }
        _ => pool.and_then(|pool| pool.paths.first()).map(|path| cache.nodes_for_shared_path(path)).unwrap_or_default(),
    };
    // A node that lacks the mount would make the volume on its own disk, so the likeliest to have it come first.
    nodes_for_shared_path.sort_by_key(|node| !valid.class.allows(&node.labels));
    let turn = usize::try_from(waited.as_secs() / RECHECK_UNWATCHED.as_secs()).unwrap_or_default();
    // A script's pod stays on its node, however long it takes.
    let scripted = cache.scripts_for(&valid.name).find_map(|pod| cache.nodes.get(&pod.script()?.0.node));
    let Some((node, pool)) = scripted
        .or_else(|| nodes_for_shared_path.get(turn.checked_rem(nodes_for_shared_path.len())?).copied())
        .zip(pool)
    else {
        let message = "Waiting for any agent to connect. If this lasts, run `kubectl holdfast doctor`".to_owned();
        let event = (waited >= QUIET_WAIT).then(|| Event::warning(valid.claim, Reason::WaitingForAgent, message));
        return Step::Wait { event, recheck: QUIET_WAIT };
    };
    match collision(cache, &valid, node, pool, None) {
        Some(refusal) => refuse(valid.claim, refusal.to_string(), RECHECK_UNWATCHED),
        None => Step::Provision(Box::new(CreateRequest::new(cache, valid, node, pool, None, now))),
    }
}

/// A companion that needs a new volume on this node. One that no node could serve has its own Event.
fn bound_for<'a>(cache: &'a Cache, claim: &'a Claim, node: &Node) -> Option<ValidClaim<'a>> {
    let (request, name) = (claim.request.as_deref()?, claim.own_volume()?);
    let is_waiting = !claim.terminating && request.source.is_none() && !cache.volumes.contains_key(&name);
    let valid = validate(cache, claim, request, name).ok().filter(|_| is_waiting)?;
    // The scheduler marks a pod's claims one after another.
    let selected = request.selected_node.as_ref();
    selected.map_or(valid.class.waits_for_consumer, |it| it == node.name.as_str()).then_some(valid)
}

fn collision(cache: &Cache, valid: &ValidClaim<'_>, node: &Node, pool: &Pool, pin: Option<&Pin>) -> Option<Refusal> {
    let directory = &valid.directory;
    pool.paths.iter().filter(|_| valid.parameters.path_pattern != PathPattern::Default).find_map(|path| {
        let place = Place { node: node.name.clone(), path: path.clone() };
        if let Some(inner) = cache.nested_in(&place).iter().find(|inner| inner.overlaps(directory)) {
            return Some(Refusal::InPoolPath { directory: directory.clone(), path: path.join(inner) });
        }
        Some(Refusal::Collision {
            directory: directory.clone(),
            other: cache.rival(&place, pin, directory)?.name.clone(),
        })
    })
}

fn await_agent(claim: &Claim, node: &Node, waited: Duration) -> Result<Step, Ineligible> {
    let (warning, until) = match waited {
        _ if waited < QUIET_WAIT => return Ok(Step::Wait { event: None, recheck: QUIET_WAIT - waited }),
        _ if waited < AGENT_IS_LATE => (false, AGENT_IS_LATE),
        _ if !node.ready => return Err(Ineligible::Down),
        _ if waited < AGENT_IS_ABSENT => (true, AGENT_IS_ABSENT),
        _ => return Err(Ineligible::NoAgent),
    };
    let message = format!(
        "Waiting for the agent on node {}. If this lasts, check the holdfast-agent pod there with `kubectl \
             holdfast doctor`",
        node.name
    );
    let event = Event { warning, ..Event::normal(claim, Reason::WaitingForAgent, message) };
    Ok(Step::Wait { event: Some(event), recheck: until - waited })
}
