//! The pods that must be paused for a copy of one instant. They are listed live before the cut, and again after it.

use std::collections::BTreeSet;

use holdfast_types::NodeName;

use crate::{
    model::{ObjectKey, Pod, Volume, VolumeAttributes},
    runtime::{ApiError, Ports, State, cut_attempts::NamedPods},
};

/// A claim whose volume is copied.
#[derive(Clone)]
pub struct Written {
    claim: ObjectKey,
    pub node: NodeName,
    /// Pods on other nodes can write to it.
    is_shared: bool,
}

impl Written {
    pub fn new(claim: ObjectKey, (volume, attrs): (&Volume, &VolumeAttributes)) -> Self {
        Self { claim, node: attrs.place.node.clone(), is_shared: attrs.is_shared() || volume.pin.is_none() }
    }
}

/// The inner error says why no cut can be made, and completes "because".
pub async fn name(
    state: &State,
    ports: &impl Ports,
    claims: &[Written],
) -> Result<Result<NamedPods, String>, ApiError> {
    let mut pods = NamedPods::default();
    // One that the cache learns of later may be newer than the live list, and not over.
    let cached = |it: &Written| Vec::from_iter(state.cache().users(&it.claim).map(|pod| pod.uid.clone()));
    let known: BTreeSet<_> = claims.iter().flat_map(cached).collect();
    let counts = |pod: &Pod| pod.node.is_some() && (!pod.finished || known.contains(&pod.uid));
    for (it, pod) in users(state, ports, claims).await?.into_iter().filter(|(_, pod)| counts(pod)) {
        if !pod.finished && pod.node.as_ref() == Some(&it.node) {
            pods.to_pause.entry(it.node.clone()).or_default().insert(pod.uid.clone());
        } else if !pod.finished && it.is_shared {
            return Ok(Err(format!(
                "pod {} uses claim {} from another node than {}, where its writes cannot be paused; stop that pod",
                pod.key.name, it.claim.name, it.node
            )));
        }
        pods.scheduled.insert(pod.uid);
    }
    Ok(Ok(pods))
}

/// Why a cut is void, if a pod has come since `before`. It completes "because".
pub async fn newcomer(
    state: &State,
    ports: &impl Ports,
    claims: &[Written],
    before: &NamedPods,
) -> Result<Option<String>, ApiError> {
    let is_new = |pod: &Pod| pod.node.is_some() && !before.scheduled.contains(&pod.uid);
    let pod = users(state, ports, claims).await?.into_iter().map(|(_, pod)| pod).find(is_new);
    Ok(pod
        .map(|pod| format!("pod {} has started meanwhile; wait until no more pods start with the claim", pod.key.name)))
}

/// The live list lacks the pods that have finished, and one may have run only for a moment.
async fn users<'a>(
    state: &State,
    ports: &impl Ports,
    claims: &'a [Written],
) -> Result<Vec<(&'a Written, Pod)>, ApiError> {
    let mut users = Vec::new();
    for it in claims {
        let live = ports.live_users(&it.claim).await?;
        let is_listed = |pod: &Pod| live.iter().any(|it| it.uid == pod.uid);
        let ended = Vec::from_iter(state.cache().users(&it.claim).filter(|pod| !is_listed(pod)).cloned());
        let ended = ended.into_iter().map(|pod| Pod { finished: true, ..pod });
        users.extend(live.into_iter().chain(ended).map(|pod| (it, pod)));
    }
    Ok(users)
}
