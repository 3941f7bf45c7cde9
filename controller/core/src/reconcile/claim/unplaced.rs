//! A claim for which the scheduler has chosen no node. It says only "not enough free storage", so the cause is told here.

use std::collections::BTreeSet;

use holdfast_types::{NodeName, text::size};
use tokio::time::Instant;

use super::screen::Servable;
use crate::{
    model::{Node, World},
    reconcile::offer::{Unfit, offer, seat},
};

const MAX_NAMED_NODES: usize = 3;

/// The nodes that have room for the claim, up to `enough` of them, or why there are none.
pub fn prospects(world: &World, servable: &Servable<'_>, enough: usize, now: Instant) -> Result<Vec<NodeName>, String> {
    let Servable { claim, request, class, parameters, bytes, .. } = servable;
    let others = world.users(&claim.key).filter(|pod| pod.is_live()).flat_map(|pod| &pod.claims);
    let volumes = others.filter_map(|key| world.volume_of(world.claims.get(key)?)?.home());
    let tied: BTreeSet<_> = volumes.map(|home| &home.place.node).collect();

    let check = |node: &Node| {
        let (_, pool) = seat(world, &request.class, class, parameters, node)?;
        offer(world, &request.class, servable.limit(), node, pool, now)?;
        // The scheduler goes by the class's limit, also for a block volume.
        match offer(world, &request.class, parameters.limit.into(), node, pool, now)? {
            Some(offer) if offer.largest >= *bytes => Ok(()),
            Some(offer) => Err(Unfit::Full(offer.largest)),
            None => Err(Unfit::Silent),
        }
    };
    let (mut fit, mut unfit) = (Vec::new(), Vec::new());
    for node in world.nodes.values().filter(|node| tied.is_empty() || tied.contains(&node.name)) {
        match check(node) {
            Ok(()) => fit.push(node.name.clone()),
            Err(why) => unfit.push((&node.name, why)),
        }
        if fit.len() >= enough {
            break;
        }
    }
    if !fit.is_empty() || unfit.is_empty() {
        return Ok(fit);
    }
    // Those that come nearest to serving it say most.
    unfit.sort_by_key(|(_, why)| match why {
        Unfit::Full(largest) => (0, u64::MAX - largest),
        Unfit::Topology(_) | Unfit::NoPool(_) | Unfit::NoBasePath => (2, 0),
        _ => (1, 0),
    });
    let causes: Vec<_> = unfit.iter().take(MAX_NAMED_NODES).map(|(node, why)| format!("Node {node} {why}")).collect();
    let scope = if tied.is_empty() { "No node can" } else { "An earlier volume pins the pod to a node that cannot" };
    Err(format!("{scope} take {} of class {}. {}", size(*bytes), request.class, causes.join(". ")))
}
