//! What a node can do for a class, as far as its agent has reported.

use std::collections::BTreeMap;

use holdfast_types::{
    Backend, NodeName, ObjectName, PoolPath,
    eligibility::{Room, check_file_system, check_identity, check_mount, choose_backend},
    rpc::{Limit, Space},
    text::size,
};
use tokio::time::Instant;

use super::node_loss;
use crate::{
    keys::{CONFIG_MAP, NO_NEW_VOLUMES, RETIRE},
    model::{Cache, Class, LabelFlaw, Node, Pin, Place, Retirement},
    settings::{Parameters, Pool, quantity},
};

/// The selected node cannot serve the claim. Each text follows the node's name.
#[derive(Debug, thiserror::Error)]
pub enum Ineligible {
    #[error("is where the volume is now")]
    Source,
    #[error("is gone")]
    Gone,
    #[error("has the label {0}; remove it to allow volumes there")]
    Closed(&'static str),
    #[error("{0}, so no volume moves there")]
    Retiring(Retirement),
    #[error("is not the node that the volume is copied to")]
    NotNamed,
    #[error("has no pool with the path {0}; `kubectl holdfast disks` lists its paths")]
    NoPath(PoolPath),
    #[error("is outside the allowedTopologies of StorageClass {0}")]
    Topology(String),
    #[error(transparent)]
    Label(#[from] LabelFlaw),
    #[error(
        "has no pool {0:?}; add it to ConfigMap {CONFIG_MAP}, or keep the node out with the class's allowedTopologies"
    )]
    NoPool(String),
    #[error(
        "has no base path for this class; give it one in nodePathMap, or see the ConfigMap's Events if it has one there"
    )]
    NoBasePath,
    #[error("is not Ready, and its agent is not attached")]
    Down,
    #[error("has had no agent for minutes; check that DaemonSet holdfast-agent has a Ready pod there")]
    NoAgent,
    #[error("cannot take the volume: {0}")]
    Disk(String),
    #[error("has room for {} at most; free some space, or ask for less", size(*.0))]
    Full(u64),
    #[error("has no agent that reports its disks; check that DaemonSet holdfast-agent has a Ready pod there")]
    Silent,
    #[error("cannot serve claim {0} of the same pod: it {1}")]
    Companion(ObjectName, Box<Ineligible>),
}

impl Ineligible {
    /// For a node that takes no new volumes.
    pub fn closed(node: &Node) -> Self {
        Self::Closed(if node.is_labelled_to_retire() { RETIRE } else { NO_NEW_VOLUMES })
    }
}

/// The room in a pool on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCapacity {
    pub total: u64,
    pub largest: u64,
}

/// The pin and the pool that a class has on a node, whatever the state of its disks.
pub fn pin_and_pool<'a>(
    cache: &'a Cache,
    name: &str,
    class: &Class,
    parameters: &Parameters,
    node: &Node,
) -> Result<(Pin, &'a Pool), Ineligible> {
    if !class.allows(&node.labels) {
        return Err(Ineligible::Topology(name.to_owned()));
    }
    let lack = || if class.is_own() { Ineligible::NoPool(parameters.pool.clone()) } else { Ineligible::NoBasePath };
    let pool = cache.pool(&parameters.pool, node).filter(|pool| !pool.paths.is_empty()).ok_or_else(lack);
    Ok((cache.pin_to(node, &parameters.node_affinity_key)?, pool?))
}

/// Gives nothing while a path has not been reported and no other can serve.
pub fn offer(
    cache: &Cache,
    class: &str,
    limit: Limit,
    node: &Node,
    pool: &Pool,
    now: Instant,
) -> Result<Option<NodeCapacity>, Ineligible> {
    if !node.takes_new_volumes() {
        return Err(Ineligible::closed(node));
    }
    let (mut rooms, mut refusals) = (BTreeMap::new(), Vec::new());
    for path in &pool.paths {
        match room_at(cache, &Place { node: node.name.clone(), path: path.clone() }, pool, limit, now) {
            Ok(room) => rooms.extend(room),
            Err(why) => refusals.push(why),
        }
    }
    let Some(largest) = rooms.values().copied().max() else {
        return if refusals.len() < pool.paths.len() { Ok(None) } else { Err(Ineligible::Disk(refusals.join(". "))) };
    };
    let largest = largest.max(largest_made_already(cache, class, node, pool));
    let crowded = cache.crowded.get(&(node.name.clone(), class.to_owned())).filter(|it| it.until > now);
    Ok(Some(NodeCapacity {
        total: rooms.into_values().fold(0, u64::saturating_add).min(i64::MAX as u64),
        largest: crowded.map_or(largest, |it| largest.min(it.refused.saturating_sub(1))),
    }))
}

/// A claim that was handed back after its volume was made must not be kept away by the room which that holds.
fn largest_made_already(cache: &Cache, class: &str, node: &Node, pool: &Pool) -> u64 {
    let reports =
        pool.paths.iter().filter_map(|path| cache.reports.get(&Place { node: node.name.clone(), path: path.clone() }));
    let claims = reports
        .flat_map(|report| report.pending.values())
        .filter_map(|pending| cache.claims.get(&pending.claim).filter(|claim| claim.version.uid == pending.claim_uid));
    let waiting =
        claims.filter_map(|claim| claim.request.as_ref()).filter(|it| it.class == class && it.selected_node.is_none());
    waiting.filter_map(|request| quantity::bytes(&request.size).ok()).max().unwrap_or(0)
}

/// The path's file system, and the largest request that it takes.
pub fn room_at(
    cache: &Cache,
    place: &Place,
    pool: &Pool,
    limit: Limit,
    now: Instant,
) -> Result<Option<(u64, u64)>, String> {
    let room = |(space, backend): (Space, _)| (space.file_system, Room::new(&pool.rules, space).largest(backend));
    Ok(space_at(cache, place, pool, limit, now)?.map(room))
}

/// The account of the path's file system, and what would enforce the limit there.
fn space_at(
    cache: &Cache,
    place: &Place,
    pool: &Pool,
    limit: Limit,
    now: Instant,
) -> Result<Option<(Space, Option<Backend>)>, String> {
    let (Some(report), path) = (cache.reports.get(place), &place.path) else { return Ok(None) };
    if let Some(why) = report.fault.as_ref().or(report.unwritable.as_ref()).or(report.obstacle(&pool.rules)) {
        return Err(why.clone());
    }
    check_mount(path, &pool.mount_point, &report.mount_point).map_err(|wrong| wrong.to_string())?;
    let known = node_loss::known_disks(cache, place, &pool.rules, now);
    let backend = check_identity(path, &known, report.disk.as_ref(), &report.mount_point)
        .and_then(|()| check_file_system(path, &pool.rules, &report.mount_point, &report.volatile_type))
        .and_then(|()| choose_backend(path, limit, |backend| report.obstacles.get(&backend).cloned()))
        .map_err(|misfit| misfit.to_string())?;
    Ok(report.space.map(|space| (space, backend)))
}

/// One of several volumes that must be on one node.
pub struct Demand<'a> {
    pub pool: &'a Pool,
    pub limit: Limit,
    pub bytes: u64,
}

/// One of several volumes finds no room.
#[derive(Debug, PartialEq, Eq)]
pub struct Shortage {
    /// What the others have left for it.
    pub room: u64,
    /// The index of the largest demand on the file systems that are short.
    pub largest: usize,
}

/// Places volumes as the agent does: the largest first, each on the path with most room. Each takes room only from
/// those on the same file system, whatever their pools.
pub fn shortage(cache: &Cache, node: &NodeName, demands: &[Demand<'_>], now: Instant) -> Option<Shortage> {
    let mut by_size: Vec<_> = demands.iter().enumerate().collect();
    by_size.sort_by_key(|(_, demand)| std::cmp::Reverse(demand.bytes));
    // Of each file system that is drawn on, with the first demand that did so.
    let mut accounts = BTreeMap::<u64, (Space, usize)>::new();
    for (index, &Demand { pool, limit, bytes }) in by_size {
        let places = pool.paths.iter().map(|path| Place { node: node.clone(), path: path.clone() });
        let spaces: Vec<_> = places.filter_map(|place| space_at(cache, &place, pool, limit, now).ok()?).collect();
        let rooms = spaces.iter().map(|&(space, backend)| {
            let left = accounts.get(&space.file_system).map_or(space, |(left, _)| *left);
            (Room::new(&pool.rules, left).largest(backend), space, backend)
        });
        let best = rooms.max_by_key(|(room, ..)| *room);
        let Some((_, space, backend)) = best.filter(|(room, ..)| *room >= bytes) else {
            let rivals = spaces.iter().filter_map(|(space, _)| Some(accounts.get(&space.file_system)?.1));
            let largest = rivals.max_by_key(|rival| demands.get(*rival).map(|it| it.bytes)).unwrap_or(index);
            return Some(Shortage { room: best.map_or(0, |(room, ..)| room), largest });
        };
        let (left, _) = accounts.entry(space.file_system).or_insert((space, index));
        left.held = left.held.saturating_add(backend.map_or(bytes, |backend| backend.footprint(bytes)));
        left.promised = left.promised.saturating_add(bytes);
    }
    None
}
