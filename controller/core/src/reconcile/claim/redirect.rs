//! Sends a claim of local-path-provisioner's class to another node than the scheduler has chosen.
//!
//! The scheduler knows no capacity for such a class, and would choose the same node again. But it keeps a pod to the
//! node that its claim's `selected-node` names.

use holdfast_types::{NodeName, rpc::Limit};
use tokio::time::Instant;

use crate::{
    model::{Cache, Claim, Node, Pod},
    reconcile::node_capacity::{Ineligible, offer, pin_and_pool},
};

/// Why a node cannot serve the claim, as far as its agent has reported. Gives nothing for a claim of another kind.
fn check(cache: &Cache, claim: &Claim, node: &Node) -> Option<Result<(), Ineligible>> {
    let request = claim.request.as_ref().filter(|_| !claim.terminating)?;
    let class = cache.classes.get(&request.class).filter(|class| !class.is_own() && class.waits_for_consumer)?;
    let parameters = class.parameters.as_ref().ok().filter(|it| !it.is_shared())?;
    let is_served = cache.provisioner_status(&class.provisioner) == crate::model::ProvisionerStatus::Served;
    (is_served && cache.volume_of(claim).is_none()).then(|| {
        let (_, pool) = pin_and_pool(cache, &request.class, class, parameters, node)?;
        offer(cache, &request.class, Limit::None, node, pool, Instant::now()).map(drop)
    })
}

/// The first of a waiting pod's claims whose selected node cannot serve it, while another could.
pub fn misdirected<'a>(cache: &'a Cache, pod: &Pod) -> Option<(&'a Claim, &'a Node)> {
    let claims = pod.claims.iter().filter(|_| pod.is_live() && pod.node.is_none());
    claims.filter_map(|key| cache.claims.get(key)).find_map(|claim| {
        let node = cache.nodes.get(&claim.request.as_ref()?.selected_node.as_ref()?.parse().ok()?)?;
        check(cache, claim, node)?.err()?;
        let needs = pod.needs_anywhere()?;
        let would_do = |other: &&Node| needs.obstacle(other).is_none() && suits_volumes(cache, pod, other);
        let mut others = cache.nodes.values().filter(would_do);
        others.any(|other| matches!(check(cache, claim, other), Some(Ok(())))).then_some((claim, node))
    })
}

/// Whether the claim's pods all wait, and nothing is known to keep one of them from the node.
pub fn can_go_to(cache: &Cache, claim: &Claim, node: &NodeName) -> bool {
    let Some(node) = cache.nodes.get(node).filter(|node| node.ready && cache.agents.contains(&node.name)) else {
        return false;
    };
    let can_go = |pod: &Pod| {
        // Another claim that waits is being served on the selected node at this moment.
        let is_bound = |key| cache.claims.get(key).is_some_and(|other| other.volume.is_some());
        pod.node.is_none()
            && pod.needs_anywhere().is_some_and(|needs| needs.obstacle(node).is_none())
            && pod.claims.iter().all(|key| *key == claim.key || is_bound(key))
            && suits_volumes(cache, pod, node)
    };
    let pods = || cache.users(&claim.key).filter(|pod| pod.is_live());
    matches!(check(cache, claim, node), Some(Ok(()))) && pods().next().is_some() && pods().all(can_go)
}

/// Whether the volumes that the pod has already can be used on the node.
fn suits_volumes(cache: &Cache, pod: &Pod, node: &Node) -> bool {
    let mut pins = pod.claims.iter().filter_map(|key| cache.volume_of(cache.claims.get(key)?)?.pin.as_ref());
    pins.all(|pin| node.labels.get(&pin.key) == Some(&pin.value))
}
