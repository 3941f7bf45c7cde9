//! What a node can do for a class, as far as its agent has reported.

use std::collections::BTreeMap;

use holdfast_proto::{
    fitness::{Room, check_file_system, check_identity, choose_backend},
    wire::Limit,
};
use tokio::time::Instant;

use super::{claim::Unfit, loss};
use crate::{
    model::{Class, Node, Pin, Place, World},
    settings::{Parameters, Pool, quantity},
};

/// The room in a pool on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub total: u64,
    pub largest: u64,
}

/// The pin and the pool that a class has on a node, whatever the state of its disks.
pub fn seat<'a>(
    world: &'a World,
    name: &str,
    class: &Class,
    parameters: &Parameters,
    node: &Node,
) -> Result<(Pin, &'a Pool), Unfit> {
    if !class.allows(&node.labels) {
        return Err(Unfit::Topology(name.to_owned()));
    }
    let lack = || if class.is_own() { Unfit::NoPool(parameters.pool.clone()) } else { Unfit::NoBasePath };
    let pool = world.pool(&parameters.pool, node).filter(|pool| !pool.paths.is_empty()).ok_or_else(lack);
    Ok((world.pin_to(node, &parameters.node_affinity_key)?, pool?))
}

/// Gives nothing while a path has not been reported and no other can serve.
pub fn offer(
    world: &World,
    class: &str,
    limit: Limit,
    node: &Node,
    pool: &Pool,
    now: Instant,
) -> Result<Option<Offer>, Unfit> {
    if !node.takes_new_volumes() {
        return Err(Unfit::Closed);
    }
    let (mut rooms, mut refusals) = (BTreeMap::new(), Vec::new());
    for path in &pool.paths {
        match room_at(world, &Place { node: node.name.clone(), path: path.clone() }, pool, limit, now) {
            Ok(room) => rooms.extend(room),
            Err(why) => refusals.push(why),
        }
    }
    let Some(largest) = rooms.values().copied().max() else {
        return if refusals.len() < pool.paths.len() { Ok(None) } else { Err(Unfit::Disk(refusals.join(". "))) };
    };
    let largest = largest.max(largest_made_already(world, class, node, pool));
    let crowded = world.crowded.get(&(node.name.clone(), class.to_owned())).filter(|it| it.until > now);
    Ok(Some(Offer {
        total: rooms.into_values().fold(0, u64::saturating_add).min(i64::MAX as u64),
        largest: crowded.map_or(largest, |it| largest.min(it.refused.saturating_sub(1))),
    }))
}

/// A claim that was handed back after its volume was made must not be kept away by the room which that holds.
fn largest_made_already(world: &World, class: &str, node: &Node, pool: &Pool) -> u64 {
    let reports =
        pool.paths.iter().filter_map(|path| world.reports.get(&Place { node: node.name.clone(), path: path.clone() }));
    let claims = reports
        .flat_map(|report| report.pending.values())
        .filter_map(|pending| world.claims.get(&pending.claim).filter(|claim| claim.version.uid == pending.claim_uid));
    let waiting =
        claims.filter_map(|claim| claim.request.as_ref()).filter(|it| it.class == class && it.selected_node.is_none());
    waiting.filter_map(|request| quantity::bytes(&request.size).ok()).max().unwrap_or(0)
}

/// The path's file system, and the largest request that it takes.
pub fn room_at(
    world: &World,
    place: &Place,
    pool: &Pool,
    limit: Limit,
    now: Instant,
) -> Result<Option<(u64, u64)>, String> {
    let (Some(report), path) = (world.reports.get(place), &place.path) else { return Ok(None) };
    let misplaced = report.misplaced.as_ref().or(report.not_exclusive.as_ref().filter(|_| !pool.rules.guest));
    if let Some(why) = report.fault.as_ref().or(report.unwritable.as_ref()).or(misplaced) {
        return Err(why.clone());
    }
    let known = loss::known_disks(world, place, &pool.rules, now);
    let backend = check_identity(path, &known, report.disk.as_ref(), &report.mount_point)
        .and_then(|()| check_file_system(path, &pool.rules, &report.mount_point, &report.volatile_type))
        .and_then(|()| choose_backend(path, limit, |backend| report.obstacles.get(&backend).cloned()))
        .map_err(|misfit| misfit.to_string())?;
    Ok(report.space.map(|space| (space.file_system, Room::new(&pool.rules, space).largest(backend))))
}
