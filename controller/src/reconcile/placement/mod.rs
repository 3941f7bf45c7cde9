//! Has the cluster's scheduler choose the node that volumes move to, by giving it a placeholder pod.
//!
//! The first placeholder only prefers what is said of host names, since Karpenter adds no node for a pod that requires
//! that. Where it lands is checked, and if that will not do, a second one requires it all.

mod spec;

use std::time::Duration;

use holdfast_proto::{Backend, NodeName, wire::Limit};
use tokio::time::Instant;

use super::{Write, claim::Unfit, offer::offer};
use crate::{
    model::{Holder, Home, Needs, Node, Pin, Place, Placeholder, Pod, Volume, World, short_hash},
    settings::Pool,
};

/// For a new node to pull the image and report its disks.
const AGENT_IS_ABSENT: Duration = Duration::from_secs(5 * 60);
const MAX_NAMED_NODES: usize = 3;
/// So that no pod's needs can have placeholders made at the scheduler's speed.
pub const AFTER_REJECTION: Duration = Duration::from_secs(5);

pub struct Wish<'a> {
    pub holder: Holder,
    /// The pod that is to run with the volumes, if one waits.
    pub pod: Option<(&'a Pod, &'a Needs)>,
    pub volumes: Vec<(&'a Volume, &'a Home)>,
}

#[derive(Debug)]
pub enum Placing {
    Chosen(NodeName),
    Do(Write),
    /// Removes a placeholder whose node will not do. The next one waits for [`AFTER_REJECTION`].
    Reject(Write),
    Wait(String),
}

pub fn decide(world: &World, wish: &Wish<'_>, waited: Duration, now: Instant) -> Placing {
    if let Some((pod, field)) = wish.pod.and_then(|(pod, needs)| Some((pod, needs.untestable?))) {
        return Placing::Wait(format!(
            "No placeholder can test the {field} of pod {}; name a node with `kubectl holdfast move --to`",
            pod.key.name
        ));
    }
    let placeholders = || world.placeholders_of(&wish.holder).filter_map(|pod| Some((pod, pod.placeholder()?)));
    let (lax, strict) = (placeholders().find(|it| !it.1.is_strict), placeholders().find(|it| it.1.is_strict));
    let verdicts = world.nodes.values().filter_map(|node| Some((node, check(world, wish, node, now).err()?)));
    let unfit: Vec<(&Node, Unfit)> = verdicts.collect();
    let draft = |is_strict| {
        let spec = spec::render(wish.pod, &ties(world, wish), unfit.iter().map(|it| it.0), is_strict);
        let hash = short_hash(&serde_json::to_string(&spec).unwrap_or_default());
        (Placeholder { holder: wish.holder.clone(), is_strict, hash }, Box::new(spec))
    };
    let start = |(placeholder, spec)| Placing::Do(Write::StartPlaceholder(placeholder, spec));
    let (pod, placeholder) = match (lax, strict) {
        (None, None) => return start(draft(false)),
        (Some((lax, _)), Some(_)) => return Placing::Do(removal(lax)),
        (Some(only), None) | (None, Some(only)) => only,
    };
    let Some(node) = pod.node.as_ref().and_then(|name| world.nodes.get(name)) else {
        if placeholder.is_strict && placeholder.hash != draft(true).0.hash {
            return Placing::Do(removal(pod));
        }
        let causes = unfit.iter().filter(|it| !matches!(it.1, Unfit::Source)).take(MAX_NAMED_NODES);
        let causes: String = causes.map(|(node, why)| format!(". Node {} {why}", node.name)).collect();
        return Placing::Wait(format!(
            "No other node would do yet; see the Events of placeholder pod {}{causes}",
            pod.key
        ));
    };
    let is_excluded = wish.pod.is_some_and(|(_, needs)| needs.obstacle(node).is_some())
        || ties(world, wish).iter().any(|pin| node.labels.get(&pin.key) != Some(&pin.value));
    match unfit.iter().find(|it| it.0.name == node.name).map(|it| &it.1) {
        None if !is_excluded => Placing::Chosen(node.name.clone()),
        Some(Unfit::Silent) if !is_excluded && waited < AGENT_IS_ABSENT => {
            Placing::Wait(format!("Waiting for the agent on node {}", node.name))
        }
        _ if placeholder.is_strict => Placing::Reject(removal(pod)),
        _ => start(draft(true)),
    }
}

/// Removes a holder's placeholders.
pub fn dismissal(world: &World, holder: &Holder) -> Vec<Write> {
    world.placeholders_of(holder).map(removal).collect()
}

fn removal(pod: &Pod) -> Write {
    Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: true }
}

/// What the pod's other volumes, which stay, demand of a node.
fn ties<'a>(world: &'a World, wish: &Wish<'_>) -> Vec<&'a Pin> {
    let claims = wish.pod.iter().flat_map(|(pod, _)| &pod.claims);
    let volumes = claims.filter_map(|key| world.volume_of(world.claims.get(key)?));
    volumes
        .filter(|it| wish.volumes.iter().all(|(own, _)| own.name != it.name))
        .filter_map(|it| it.pin.as_ref())
        .collect()
}

/// Whether a node could take all of the volumes, as far as its agent has reported.
fn check(world: &World, wish: &Wish<'_>, node: &Node, now: Instant) -> Result<(), Unfit> {
    let mut wanted = 0_u64;
    for (volume, home) in &wish.volumes {
        let (_, pool) = berth(world, volume, home, node)?;
        let used =
            world.reports.get(&home.place).and_then(|report| report.usage.get(&volume.name)).map_or(0, |it| it.bytes);
        // A guest's size was never checked against any disk.
        let bytes = if home.guest.is_some() { used } else { used.max(volume.bytes) };
        wanted = wanted.saturating_add(bytes);
        let room = offer(world, &volume.class, limit(world, volume, home), node, pool, now)?.ok_or(Unfit::Silent)?;
        if room.largest < bytes || room.total < wanted {
            return Err(Unfit::Full(room.largest));
        }
    }
    Ok(())
}

/// The limit that a volume must have on another node.
pub fn limit(world: &World, volume: &Volume, home: &Home) -> Limit {
    let wished = world.classes.get(&volume.class).and_then(|class| Some(class.parameters.as_ref().ok()?.limit.into()));
    match home.limit {
        Some(backend) if backend != Backend::Block && wished.is_none_or(|it: Limit| it == Limit::Auto) => Limit::Auto,
        backend => Backend::code(backend).try_into().unwrap_or_default(),
    }
}

/// The pin and the pool that a volume would have on another node, whatever the state of its disks.
pub fn berth<'a>(world: &'a World, volume: &Volume, home: &Home, node: &Node) -> Result<(Pin, &'a Pool), Unfit> {
    let class = world.classes.get(&volume.class);
    if node.name == home.place.node {
        return Err(Unfit::Source);
    } else if !node.takes_new_volumes() {
        return Err(Unfit::Closed);
    } else if class.is_some_and(|class| !class.allows(&node.labels)) {
        return Err(Unfit::Topology(volume.class.clone()));
    }
    let of_class = class.and_then(|class| Some(&class.parameters.as_ref().ok()?.pool)).filter(|_| home.guest.is_some());
    let name = of_class.or(home.pool.as_ref().filter(|it| home.guest.is_none() && world.pool(it, node).is_some()));
    let name =
        name.or(world.pool_at(&home.place).map(|pool| &pool.name)).or(home.pool.as_ref()).cloned().unwrap_or_default();
    let pool = world.pool(&name, node).filter(|it| !it.paths.is_empty() && it.rules.guest == home.guest.is_some());
    let pool = pool.ok_or_else(|| if home.guest.is_some() { Unfit::NoBasePath } else { Unfit::NoPool(name) })?;
    let pin = world.pin_to(node, volume.pin.as_ref().map_or(crate::keys::HOSTNAME, |pin| &pin.key))?;
    let rival = |path| world.rival(&Place { node: node.name.clone(), path }, Some(&pin), &home.directory);
    match pool.paths.iter().cloned().filter_map(rival).find(|other| other.name != volume.name) {
        Some(other) => Err(Unfit::Disk(format!("the directory of volume {} is in the way", other.name))),
        None => Ok((pin, pool)),
    }
}
