//! The next step for a claim.

use std::time::Duration;

use holdfast_proto::{NodeName, PoolPath, RelativePath, VolumeName, text::quoted, wire};
use tokio::time::Instant;

use super::{
    order::{Order, Terms},
    refusal::{Refusal, Unfit},
};
use crate::{
    keys,
    model::{Claim, Class, Node, Pin, Place, Request, Source, Volume, World},
    reconcile::{Notice, QUIET_WAIT, REMINDER, Reason, loss},
    settings::{Config, Parameters, PathPattern, PatternInput, Pool, VolumeType, quantity},
};

/// A wait for an agent is no longer usual after this.
const AGENT_IS_LATE: Duration = Duration::from_secs(60);

/// Long enough for a new node to pull the image. After it, the scheduler may find a node that has an agent.
const AGENT_IS_ABSENT: Duration = Duration::from_secs(5 * 60);

/// For what wakes no claim, such as free space on a disk.
const RECHECK_UNWATCHED: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Wait {
        notice: Option<Notice>,
        recheck: Duration,
    },
    /// Sets `selected-node`, or clears it to hand the claim back to the scheduler.
    Select {
        node: Option<NodeName>,
        notice: Option<Notice>,
    },
    /// A new Node may not have reached the cache yet.
    ConfirmNodeGone(NodeName),
    Provision(Box<Order>),
}

/// A claim that passed every check that does not depend on the node.
struct Servable<'a> {
    claim: &'a Claim,
    request: &'a Request,
    class: &'a Class,
    parameters: &'a Parameters,
    name: VolumeName,
    directory: RelativePath,
    bytes: u64,
}

/// `waited` is how long the claim has been waiting without a break.
pub fn decide(world: &World, claim: &Claim, waited: Duration, now: Instant) -> Step {
    let (Some(request), Some(name)) = (claim.request.as_deref(), claim.own_volume()) else { return Step::Nothing };
    if claim.terminating || world.volumes.contains_key(&name) {
        return Step::Nothing;
    }
    let has_late_binding = world.classes.get(&request.class).is_some_and(|class| class.waits_for_consumer);
    if has_late_binding && request.selected_node.is_none() {
        // Only a pod that bypassed the scheduler has a node before its claim is bound.
        let node = world.users(&claim.key).filter(|pod| pod.is_live()).find_map(|pod| pod.node.clone());
        return node.map_or(Step::Nothing, |node| Step::Select { node: Some(node), notice: None });
    }
    if !request.assigned {
        return Step::Nothing;
    }
    if let Some(Source::Populator(kind)) = &request.source {
        let message =
            format!("Left to the volume populator for kind {}; if none is installed, install it", quoted(kind));
        return Step::Wait { notice: Some(Notice::normal(claim, Reason::LeftToPopulator, message)), recheck: REMINDER };
    }
    let servable = match screen(world, claim, request, name) {
        Ok(servable) => servable,
        Err(refusal) => return refuse(claim, refusal.to_string(), REMINDER),
    };
    let Some(selected) = &request.selected_node else {
        return refuse(claim, Refusal::Immediate(request.class.clone()).to_string(), REMINDER);
    };
    match (selected.parse(), &world.config) {
        (Err(_), _) => turn_away(world, claim, selected, &Unfit::Gone),
        (Ok(_), None) if waited < QUIET_WAIT => Step::Wait { notice: None, recheck: QUIET_WAIT },
        (Ok(_), None) => {
            let message = format!("ConfigMap {} is missing or has never been valid; see its Events", keys::CONFIG_MAP);
            refuse(claim, message, REMINDER)
        }
        (Ok(name), Some(config)) => match world.nodes.get(&name) {
            None => Step::ConfirmNodeGone(name),
            Some(node) => on_node(world, config, servable, node, waited, now)
                .unwrap_or_else(|unfit| turn_away(world, claim, selected, &unfit)),
        },
    }
}

/// Hands the claim back to the scheduler, unless that could not lead to another node.
pub fn turn_away(world: &World, claim: &Claim, node: &str, unfit: &Unfit) -> Step {
    let cause = format!("Node {} {unfit}", quoted(node));
    match tie_to_node(world, claim, node) {
        Some(tie) => refuse(claim, format!("{cause}. The claim waits for this node, because {tie}"), RECHECK_UNWATCHED),
        None => {
            let message = format!("{cause}. The claim is handed back to the scheduler");
            Step::Select { node: None, notice: Some(Notice::warning(claim, Reason::ProvisioningFailed, message)) }
        }
    }
}

fn refuse(claim: &Claim, message: String, recheck: Duration) -> Step {
    Step::Wait { notice: Some(Notice::warning(claim, Reason::ProvisioningFailed, message)), recheck }
}

fn tie_to_node(world: &World, claim: &Claim, node: &str) -> Option<String> {
    let class = claim.request.as_ref().and_then(|request| world.classes.get(&request.class));
    if class.is_some_and(|class| !class.waits_for_consumer) {
        return Some("no scheduler chooses a node under Immediate binding".to_owned());
    }
    let is_here = |volume: &&Volume| match (volume.home(), &volume.pin) {
        (Some(home), _) => home.place.node.as_str() == node,
        (None, Some(pin)) => world.nodes_with(pin).map(|node| node.name.as_str()).eq([node]),
        (None, None) => false,
    };
    world.users(&claim.key).filter(|pod| pod.is_live()).find_map(|pod| {
        if pod.node.as_ref().is_some_and(|name| name.as_str() == node) {
            return Some(format!("pod {} names it in spec.nodeName", pod.key.name));
        }
        let earlier = pod.claims.iter().filter_map(|key| world.volume_of(world.claims.get(key)?)).find(is_here)?;
        Some(format!("volume {} already pins pod {} to it", earlier.name, pod.key.name))
    })
}

fn screen<'a>(
    world: &'a World,
    claim: &'a Claim,
    request: &'a Request,
    name: VolumeName,
) -> Result<Servable<'a>, Refusal> {
    let class_name = || request.class.clone();
    let class = world.classes.get(&request.class).ok_or_else(|| Refusal::NoClass(class_name()))?;
    let parameters = class.parameters.as_ref().map_err(|error| Refusal::Parameters(class_name(), error.clone()))?;
    if parameters.volume_type == VolumeType::HostPath && !class.mount_options.is_empty() {
        return Err(Refusal::HostPathOptions(class_name()));
    }
    if request.has_selector {
        return Err(Refusal::Selector);
    }
    if let Some(mode) = request.access_modes.iter().find(|mode| !keys::ACCESS_MODES.contains(&mode.as_str())) {
        return Err(Refusal::AccessMode(mode.clone()));
    }
    if request.block {
        return Err(Refusal::Block);
    }
    if let Some(Source::Copy(kind)) = &request.source {
        return Err(Refusal::Source(kind.clone()));
    }
    if let Some(name) = &request.attributes_class {
        return Err(Refusal::AttributesClass(name.clone()));
    }
    let input = PatternInput {
        pv_name: name.as_str(),
        namespace: claim.key.namespace.as_str(),
        name: claim.key.name.as_str(),
        uid: &claim.version.uid,
        labels: &request.labels,
        annotations: &request.annotations,
    };
    let directory = parameters.path_pattern.render(&input).map_err(|error| Refusal::Pattern(class_name(), error))?;
    Ok(Servable { claim, request, class, parameters, name, directory, bytes: quantity::bytes(&request.size)? })
}

fn on_node(
    world: &World,
    config: &Config,
    servable: Servable<'_>,
    node: &Node,
    waited: Duration,
    now: Instant,
) -> Result<Step, Unfit> {
    let Servable { claim, request, class, parameters, .. } = servable;
    if !node.takes_new_volumes() {
        return Err(Unfit::Closed);
    }
    if !class.allows(&node.labels) {
        return Err(Unfit::Topology(request.class.clone()));
    }
    let pin = world.pin_to(node, &parameters.node_affinity_key)?;
    let pool = config.pool(&parameters.pool, &node.labels).filter(|pool| !pool.paths.is_empty());
    let pool = pool.ok_or_else(|| Unfit::NoPool(parameters.pool.clone()))?;
    if !world.agents.contains(&node.name) {
        let absent_for = world.detached_at.get(&node.name).map_or(waited, |since| waited.min(now - *since));
        return await_agent(claim, node, absent_for);
    }
    let rival = |path: &PoolPath| {
        world.rival(&Place { node: node.name.clone(), path: path.clone() }, &pin, &servable.directory)
    };
    if let Some(rival) = pool.paths.iter().filter(|_| parameters.path_pattern != PathPattern::Default).find_map(rival) {
        let refusal = Refusal::Collision { directory: servable.directory, other: rival.name.clone() };
        return Ok(refuse(claim, refusal.to_string(), RECHECK_UNWATCHED));
    }
    Ok(Step::Provision(Box::new(order(world, servable, node, pool, pin, now))))
}

fn await_agent(claim: &Claim, node: &Node, waited: Duration) -> Result<Step, Unfit> {
    let (warning, until) = match waited {
        _ if waited < QUIET_WAIT => return Ok(Step::Wait { notice: None, recheck: QUIET_WAIT - waited }),
        _ if waited < AGENT_IS_LATE => (false, AGENT_IS_LATE),
        _ if !node.ready => return Err(Unfit::Down),
        _ if waited < AGENT_IS_ABSENT => (true, AGENT_IS_ABSENT),
        _ => return Err(Unfit::NoAgent),
    };
    let message =
        format!("Waiting for the agent on node {}; if this lasts, check the holdfast-agent pod there", node.name);
    let notice = Notice { warning, ..Notice::normal(claim, Reason::WaitingForAgent, message) };
    Ok(Step::Wait { notice: Some(notice), recheck: until - waited })
}

fn order(world: &World, servable: Servable<'_>, node: &Node, pool: &Pool, pin: Pin, now: Instant) -> Order {
    let Servable { claim, request, class, parameters, name, directory, bytes } = servable;
    let candidate = |path: &PoolPath| {
        let place = Place { node: node.name.clone(), path: path.clone() };
        wire::Candidate { pool_path: path.to_string(), known_disks: loss::known_disks(world, &place, pool, now) }
    };
    let volume = wire::Volume {
        name: name.to_string(),
        directory: directory.to_string(),
        bytes,
        claim_namespace: claim.key.namespace.to_string(),
        claim_name: claim.key.name.to_string(),
        claim_uid: claim.version.uid.clone(),
        class: request.class.clone(),
        parameters: class.written_parameters.clone(),
        access_modes: request.access_modes.clone(),
        mount_options: class.mount_options.clone(),
    };
    Order {
        node: node.clone(),
        call: wire::Create {
            volume: Some(volume),
            candidates: pool.paths.iter().map(candidate).collect(),
            rules: Some(pool.rules),
            owner: parameters.owner,
            group: parameters.group,
            mode: parameters.mode,
        },
        terms: Terms {
            name,
            claim: claim.key.clone(),
            claim_uid: Some(claim.version.uid.clone()),
            class: request.class.clone(),
            size: request.size.clone(),
            access_modes: request.access_modes.clone(),
            mount_options: class.mount_options.clone(),
            deletes: class.deletes,
            parameters: parameters.clone(),
            pin,
        },
    }
}
