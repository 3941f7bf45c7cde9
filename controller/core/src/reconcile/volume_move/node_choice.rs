//! Asks the scheduler, for a move, which node can take its volumes and their pods.

use std::time::Duration;

use holdfast_types::NodeName;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use tokio::time::Instant;

use super::{group, turns};
use crate::{
    keys::HOSTNAME,
    model::{Cache, Move, MovePhase, PlaceholderOwner, Pod, SchedulingConstraints},
    reconcile::placement::{self, PlacementRequest, Placing},
    runtime::{ApiError, Ports, Write},
};

/// Only this one replica of a StatefulSet has its value of this label.
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// For this long, a node must suit a pod that has ended.
const POD_IS_EXPECTED: Duration = Duration::from_mins(5);

/// It keeps the room of a pod that waits, or will be evicted.
pub fn needs_placeholder(cache: &Cache, it: &Move) -> bool {
    match it.status.phase {
        // The node that it has now might go to the replica before.
        MovePhase::Waiting => turns::wait_to_begin(cache, it).is_none(),
        MovePhase::PreCopying => it.spec.evict,
        phase => phase.is_before_switch(),
    }
}

/// Removes a placeholder whose node will not do, and gives the scheduler a rest.
pub async fn reject(ports: &impl Ports, removal: Write) -> Result<(), ApiError> {
    ports.write(removal).await?;
    tokio::time::sleep(placement::AFTER_REJECTION).await;
    Ok(())
}

/// The first of a group asks for all of them.
pub fn choose(cache: &Cache, it: &Move, waited: Duration, now: Instant) -> Placing {
    let mut others = group::others(cache, it).filter(|other| !group::has_dropped_out(other));
    if let Some(to) = others.find_map(|other| other.status.to.clone()) {
        return Placing::Chosen(to);
    }
    match it.spec.together.first().filter(|first| **first != it.spec.claim.name) {
        Some(first) => Placing::Wait(format!(
            "Waiting for the move of claim {first} to choose a node, since both must move together"
        )),
        None => ask(cache, it, None, waited, now),
    }
}

/// With `only`, whether the pods can run on that node.
pub fn ask(cache: &Cache, it: &Move, only: Option<&NodeName>, waited: Duration, now: Instant) -> Placing {
    let volumes = it.spec.claims().filter_map(|key| cache.bound_volume(cache.claims.get(&key)?)).collect();
    let mut running: Vec<_> =
        group::holders(cache, it).into_iter().filter_map(|pod| Some((pod, successor(pod)?))).collect();
    if running.is_empty() && cache.waiting_users(&it.spec.claim).next().is_none() {
        // Between one pod's end and the scheduler's verdict on the next, any node would seem to do.
        let former =
            cache.former_user(&it.spec.claim).filter(|_| waited < POD_IS_EXPECTED && it.spec.follows.is_none());
        let mut pods = cache.users(&it.spec.claim).filter(|pod| pod.node.is_none()).chain(former);
        running.extend(pods.find_map(|pod| Some((pod, successor(pod)?))));
    }
    running.sort_by_key(|(_, needs)| needs.leans_on_another());
    let (pod, company) = match running.split_first() {
        Some(((pod, needs), others)) => (Some((*pod, needs)), others),
        None => (cache.waiting_users(&it.spec.claim).min_by_key(|(_, needs)| needs.leans_on_another()), &[][..]),
    };
    let holder = PlaceholderOwner::Move(it.name.clone());
    placement::decide(cache, &PlacementRequest { holder, pod, company, volumes, only }, waited, now)
}

/// What the pod that takes this one's place will ask of a node. It need not keep out of this one's zone.
fn successor(pod: &Pod) -> Option<SchedulingConstraints> {
    let mut needs = pod.needs_anywhere()?;
    let Some(name) = needs.labels.get(POD_NAME) else { return Some(needs) };
    let (key, operator, values) = (POD_NAME.to_owned(), "NotIn".to_owned(), Some(vec![name.clone()]));
    let others = LabelSelectorRequirement { key, operator, values };
    let apart = needs.affinity.pod_anti_affinity.iter_mut();
    let terms = apart.flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter_mut().flatten());
    for selector in terms.filter(|term| term.topology_key != HOSTNAME).filter_map(|term| term.label_selector.as_mut()) {
        selector.match_expressions.get_or_insert_default().push(others.clone());
    }
    Some(needs)
}
