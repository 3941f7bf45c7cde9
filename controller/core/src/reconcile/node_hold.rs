//! What a node needs while volumes leave it: a pod that Karpenter waits for, and a taint while a pod is evicted.
//!
//! No annotation or finalizer of a Node stops a removal that Karpenter has begun. Only its drain can be made to wait.

use std::time::Duration;

use holdfast_types::NodeName;

use super::{node_protection::is_given_up, volume_move};
use crate::{
    keys::EVICTING,
    model::{Cache, Node, Phase, Volume, VolumeAttributes},
    runtime::{ApiError, Error, Event, Ports, Reason, State, Write},
    settings::OnNodeRetire,
};

/// So that a kubelet which refuses the pod is not asked at the speed of the API server.
const AFTER_FAILURE: Duration = Duration::from_secs(2);

pub async fn reconcile(state: &State, ports: &impl Ports, name: &NodeName) -> Result<(), Error> {
    let (taint, hold, has_failed) = {
        let cache = state.cache();
        let Some(node) = cache.nodes.get(name) else { return Ok(()) };
        let present = volume_move::keeps_pods_off(&cache, name);
        let taint = (present != node.has_taint(EVICTING)).then(|| Write::TaintNode { node: name.clone(), present });
        (taint, hold(&cache, node), cache.pods_on(name).any(|pod| pod.is_hold() && pod.finished))
    };
    if let Some(write) = taint {
        ports.write(write).await?;
    }
    let Some(write) = hold else { return Ok(()) };
    if has_failed {
        tokio::time::sleep(AFTER_FAILURE).await;
    }
    let is_start = matches!(write, Write::StartHold(_));
    match ports.write(write).await {
        Ok(()) | Err(ApiError::Exists) => Ok(()),
        Err(error) => {
            if let (ApiError::Refused(_), Some(node), true) = (&error, state.cache().nodes.get(name), is_start) {
                let message = format!(
                    "Karpenter may end this machine before its volumes have left, because the pod that holds it cannot \
                     be made. Allow Holdfast's pods in its namespace: {error}"
                );
                ports.notify(Event::warning(node, Reason::NodeMayVanish, message));
            }
            Err(error.into())
        }
    }
}

fn hold(cache: &Cache, node: &Node) -> Option<Write> {
    let is_wanted = node.is_karpenters() && is_wanted(cache, node);
    match cache.pods_on(&node.name).find(|pod| pod.is_hold()) {
        Some(pod) if is_wanted && !pod.finished => None,
        Some(pod) => Some(Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: true }),
        // Karpenter deletes it when its terminationGracePeriod is over, and would wait for each successor.
        None => (is_wanted && !node.terminating).then(|| Write::StartHold(node.name.clone())),
    }
}

/// Whether a volume that leaves by itself is on the node, or is on its way off.
pub fn is_wanted(cache: &Cache, node: &Node) -> bool {
    let mut moves = cache.unfinished_moves().filter(|it| it.spec.retires.as_ref() == Some(&node.name));
    leavers(cache, node).next().is_some() || moves.any(|it| it.status.phase.is_committed())
}

/// The volumes that leave the node when it retires.
pub fn leavers<'a>(cache: &'a Cache, node: &Node) -> impl Iterator<Item = (&'a Volume, &'a VolumeAttributes)> {
    cache.volumes_on(&node.name).filter(|(volume, attrs)| {
        attrs.policy.on_node_retire == OnNodeRetire::Move
            && volume.phase != Phase::Released
            && cache.claim_of(volume).is_some()
            && !attrs.is_shared()
            && !is_given_up(cache, volume, attrs)
    })
}
