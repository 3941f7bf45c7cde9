//! Evicts the pods that hold a volume which follows another.
//!
//! Their owner makes them again at once, and the scheduler may put those on the same node. So the seal comes first, and
//! stays: the new pods cannot mount the volume, and are no reason to give up or to evict again.

use super::decide::scheduled;
use crate::{
    model::{Move, MoveState, MoveStatus, VolumeCopy},
    runtime::{ApiError, Event, Ports, Reason, State, Write},
};

/// For a volume that is sealed. Returns `None` once the pods that had it before are gone.
pub async fn evict(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    copy: &VolumeCopy,
    evicted: &[String],
) -> Result<Option<MoveStatus>, ApiError> {
    let (mut holders, mut evicted) = (ports.live_users(&it.spec.claim).await?, evicted.to_vec());
    holders.retain(|pod| pod.holds_volumes());
    let blocker = {
        let cache = state.cache();
        let of_group = it.spec.claims().skip(1).flat_map(|claim| cache.users(&claim));
        holders.iter().chain(of_group).find(|pod| cache.stops(it, pod)).map(|pod| scheduled(&pod.key))
    };
    if let Some(why) = blocker {
        return Ok(Some(it.status.cancel(why)));
    }
    if evicted.is_empty() {
        for pod in holders.iter().filter(|pod| !pod.terminating) {
            match ports.write(Write::EvictPod { pod: pod.key.clone(), uid: pod.uid.clone(), dry_run: false }).await {
                Err(error @ ApiError::Refused(_)) => {
                    return Ok(Some(it.status.fail(format!("Pod {} cannot be evicted, because {error}", pod.key))));
                }
                outcome => outcome?,
            }
            let message = format!(
                "This pod was evicted for VolumeMove {}, so that the volume of claim {} can follow a waiting pod",
                it.name, it.spec.claim.name
            );
            ports.notify(Event::normal(pod, Reason::HolderEvicted, message));
        }
        evicted = holders.iter().map(|pod| pod.uid.clone()).collect();
    }
    let awaited = holders.iter().find(|pod| evicted.contains(&pod.uid));
    let reason = awaited.map(|pod| format!("Waiting for the evicted pod {} to terminate", pod.key));
    Ok(reason.map(|reason| it.status.enter(MoveState::Sealing { copy: copy.clone(), evicted }, reason)))
}
