//! Has the scheduler choose another node for a pod whose selected one has no base path that takes its volume.

use std::time::Duration;

use tokio::time::Instant;

use super::plan::Plan;
use crate::{
    model::{Cache, Claim, PlaceholderOwner, Pod},
    reconcile::{
        claim::misdirected,
        placement::{self, PlacementRequest, Placing},
    },
    runtime::{Event, QUIET_WAIT, Reason, Write},
};

/// The label that a node is given for a placeholder wakes no pod.
const RECHECK_WRITE: Duration = Duration::from_millis(500);

/// Gives nothing for any other pod.
pub fn decide(cache: &Cache, pod: &Pod, waited: Duration) -> Option<Plan> {
    let ((claim, from), mut needs) = (misdirected(cache, pod)?, pod.needs_anywhere()?);
    // No data is at stake yet, and a node that may not do is better than one that cannot.
    needs.untestable = None;
    let holder = PlaceholderOwner::Pod(pod.key.clone());
    let wanted = PlacementRequest { only: None, holder, pod: Some((pod, &needs)), company: &[], volumes: Vec::new() };
    let plan = Plan { keeps_placeholder: true, recheck: Some(QUIET_WAIT), ..Plan::default() };
    Some(match placement::decide(cache, &wanted, waited, Instant::now()) {
        Placing::Chosen(to) => {
            let is_affected = |it: &&Claim| {
                let request = it.request.as_ref().filter(|request| cache.classes.contains_key(&request.class));
                request.is_some_and(|it| it.selected_node.as_deref() == Some(from.name.as_str()))
            };
            let mut claims: Vec<_> =
                pod.claims.iter().filter_map(|key| cache.claims.get(key)).filter(is_affected).collect();
            // The others wait only while this one does.
            claims.sort_by_key(|it| it.key == claim.key);
            let select = |it: &Claim| Write::SelectNode {
                claim: it.key.clone(),
                version: it.version.clone(),
                node: Some(to.clone()),
            };
            Plan { writes: claims.into_iter().map(select).collect(), ..plan }
        }
        Placing::Do(writes) => Plan { writes, recheck: Some(RECHECK_WRITE), ..plan },
        Placing::Reject(write) => Plan { writes: vec![write], pause: Some(placement::AFTER_REJECTION), ..plan },
        Placing::Wait(_) if waited < 2 * QUIET_WAIT => plan,
        Placing::Wait(why) => {
            let message = format!("Node {} cannot take the volume. {why}", from.name);
            let event = Some(Event::warning(claim, Reason::ProvisioningFailed, message));
            Plan { event, recheck: Some(10 * QUIET_WAIT), ..plan }
        }
    })
}
