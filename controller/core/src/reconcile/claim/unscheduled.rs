//! A claim for which the scheduler has chosen no node. It says only "not enough free storage", so the cause is told here.

use std::collections::BTreeSet;

use holdfast_types::{NodeName, text::size};
use tokio::time::Instant;

use super::validate::ValidClaim;
use crate::{
    model::{Cache, Node},
    reconcile::node_capacity::{Ineligible, offer, pin_and_pool},
};

const MAX_NAMED_NODES: usize = 3;

/// The nodes that have room for the claim, up to `enough` of them, or why there are none.
pub fn prospects(cache: &Cache, valid: &ValidClaim<'_>, enough: usize, now: Instant) -> Result<Vec<NodeName>, String> {
    let ValidClaim { claim, request, class, parameters, bytes, .. } = valid;
    let others = cache.users(&claim.key).filter(|pod| pod.is_live()).flat_map(|pod| &pod.claims);
    let volumes = others.filter_map(|key| cache.volume_of(cache.claims.get(key)?)?.attrs());
    let tied: BTreeSet<_> = volumes.map(|attrs| &attrs.place.node).collect();

    let check = |node: &Node| {
        let (_, pool) = pin_and_pool(cache, &request.class, class, parameters, node)?;
        offer(cache, &request.class, valid.limit(), node, pool, now)?;
        // The scheduler goes by the class's limit, also for a block volume.
        match offer(cache, &request.class, parameters.limit.into(), node, pool, now)? {
            Some(offer) if offer.largest >= *bytes => Ok(()),
            Some(offer) => Err(Ineligible::Full(offer.largest)),
            None => Err(Ineligible::Silent),
        }
    };
    let (mut fit, mut ineligible) = (Vec::new(), Vec::new());
    for node in cache.nodes.values().filter(|node| tied.is_empty() || tied.contains(&node.name)) {
        match check(node) {
            Ok(()) => fit.push(node.name.clone()),
            Err(why) => ineligible.push((&node.name, why)),
        }
        if fit.len() >= enough {
            break;
        }
    }
    if !fit.is_empty() || ineligible.is_empty() {
        return Ok(fit);
    }
    // Those that come nearest to serving it say most.
    ineligible.sort_by_key(|(_, why)| match why {
        Ineligible::Full(largest) => (0, u64::MAX - largest),
        Ineligible::Topology(_) | Ineligible::NoPool(_) | Ineligible::NoBasePath => (2, 0),
        _ => (1, 0),
    });
    let causes: Vec<_> =
        ineligible.iter().take(MAX_NAMED_NODES).map(|(node, why)| format!("Node {node} {why}")).collect();
    let scope = if tied.is_empty() { "No node can" } else { "An earlier volume pins the pod to a node that cannot" };
    Err(format!("{scope} take {} of class {}. {}", size(*bytes), request.class, causes.join(". ")))
}
