//! Has the cluster's scheduler choose the node that volumes move to, by giving it a placeholder pod.
//!
//! The placeholder can land only on a node that would do, or on a new one of the right kind, which an autoscaler adds
//! for it. Where it lands is checked all the same, since nodes change.

mod destination;
mod names;
mod request;
mod spec;
mod terms;

use std::{collections::BTreeMap, time::Duration};

use holdfast_types::{
    Backend, NodeName,
    rpc::{self, Limit},
};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use self::request::{ties, unbound};
use super::{
    claim::Ineligible,
    node_capacity::{Demand, offer, pin_and_pool, shortage},
};
use crate::{
    model::{
        Cache, Node, Placeholder, PlaceholderOwner, Pod, SchedulingConstraints, Volume, VolumeAttributes, short_hash,
    },
    runtime::Write,
    settings::quantity,
};

pub use self::{
    destination::{Destination, destination, has_arrived},
    request::PlacementRequest,
};
pub use names::unnaming;

/// For a new node to pull the image and report its disks.
const AGENT_IS_ABSENT: Duration = Duration::from_secs(5 * 60);
const MAX_NAMED_NODES: usize = 3;
/// So that no pod's needs can have placeholders made at the scheduler's speed.
pub const AFTER_REJECTION: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Placing {
    Chosen(NodeName),
    Do(Vec<Write>),
    /// Removes a placeholder whose node will not do. The next one waits for [`AFTER_REJECTION`].
    Reject(Write),
    Wait(String),
}

pub fn decide(cache: &Cache, wanted: &PlacementRequest<'_>, waited: Duration, now: Instant) -> Placing {
    if let Some((pod, field)) = wanted.pod.and_then(|(pod, needs)| Some((pod, needs.untestable.as_ref()?)))
        && wanted.only.is_none()
    {
        return Placing::Wait(format!(
            "Holdfast cannot choose a node that meets the {field} of pod {}. Name a node with `kubectl holdfast \
             move --to`",
            pod.key.name
        ));
    }
    let mut placeholders = cache.placeholders_of(&wanted.holder).filter_map(|pod| Some((pod, pod.placeholder()?)));
    let (current, surplus) = (placeholders.next(), placeholders.next());
    if let Some((pod, _)) = surplus {
        return Placing::Do(vec![removal(pod)]);
    }
    let verdicts = cache.nodes.values().filter_map(|node| Some((&node.name, check(cache, wanted, node, now).err()?)));
    let (ineligible, ties): (BTreeMap<_, _>, _) = (verdicts.collect(), ties(cache, wanted));
    let suits_pods = |node: &Node| {
        wanted.pods().all(|(_, needs)| needs.obstacle(node).is_none())
            && ties.iter().all(|pin| node.labels.get(&pin.key) == Some(&pin.value))
    };
    let is_fit = |node: &Node| !ineligible.contains_key(&node.name) && suits_pods(node);

    if let Some((pod, node)) = current.and_then(|(pod, _)| Some((pod, cache.nodes.get(pod.node.as_ref()?)?))) {
        return match ineligible.get(&node.name) {
            None if suits_pods(node) => Placing::Chosen(node.name.clone()),
            Some(Ineligible::Silent) if suits_pods(node) && (waited < AGENT_IS_ABSENT || is_new(node)) => {
                Placing::Wait(format!("Waiting for the agent on node {}", node.name))
            }
            Some(Ineligible::Source) => Placing::Reject(removal(pod)),
            // Its disk may yet be mounted, and an autoscaler would only add another like it.
            why if is_new(node) && !names::is_named(node) && !cache.nodes.values().any(is_fit) => {
                let why = why.map_or_else(|| "does not suit every pod".to_owned(), ToString::to_string);
                Placing::Wait(format!("No other node would do yet. The new node {} {why}", node.name))
            }
            _ => Placing::Reject(removal(pod)),
        };
    }

    // To shun a node whose agent has yet to start would have an autoscaler add one after another.
    let is_starting = |node: &Node| {
        matches!(ineligible.get(&node.name), Some(Ineligible::Silent))
            && is_new(node)
            && !cache.detached_at.contains_key(&node.name)
    };
    let nothing = SchedulingConstraints::default();
    let needs = wanted.pod.map_or(&nothing, |(_, needs)| needs);
    let would_do = |node: &Node| is_fit(node) || (is_starting(node) && suits_pods(node));
    let fence = names::fence(cache, &terms::of(cache, wanted), needs, would_do);
    if !fence.labels.is_empty() {
        return Placing::Do(fence.labels);
    }
    let spec = Box::new(spec::render(wanted.pod, wanted.company, fence.terms));
    let hash = short_hash(&serde_json::to_string(&spec).unwrap_or_default());
    let Some((pod, placeholder)) = current else {
        let placeholder = Placeholder { holder: wanted.holder.clone(), is_strict: true, hash };
        return Placing::Do(vec![Write::StartPlaceholder(placeholder, spec)]);
    };
    if placeholder.hash != hash {
        return Placing::Do(vec![removal(pod)]);
    }
    if let Some(node) = wanted.only {
        return Placing::Wait(format!(
            "Node {node} cannot take the pod yet. See the Events of placeholder pod {}",
            pod.key
        ));
    }
    let mut causes: Vec<_> = ineligible.iter().filter(|(_, why)| !matches!(why, Ineligible::Source)).collect();
    causes.sort_by_key(|(_, why)| {
        matches!(
            why,
            Ineligible::Retiring(_) | Ineligible::Topology(_) | Ineligible::NoPool(_) | Ineligible::NoBasePath
        )
    });
    let causes: String =
        causes.iter().take(MAX_NAMED_NODES).map(|(node, why)| format!(". Node {node} {why}")).collect();
    Placing::Wait(format!("No other node would do yet. See the Events of placeholder pod {}{causes}", pod.key))
}

fn is_new(node: &Node) -> bool {
    Timestamp::now().as_second().abs_diff(node.created) < AGENT_IS_ABSENT.as_secs()
}

/// Removes a holder's placeholders.
pub fn dismissal(cache: &Cache, holder: &PlaceholderOwner) -> Vec<Write> {
    cache.placeholders_of(holder).map(removal).collect()
}

fn removal(pod: &Pod) -> Write {
    Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: true }
}

/// Whether a node could take all of the volumes, as far as its agent has reported.
fn check(cache: &Cache, wanted: &PlacementRequest<'_>, node: &Node, now: Instant) -> Result<(), Ineligible> {
    // The room there is the agent's to judge, which may have reserved it already.
    if let Some(only) = wanted.only {
        return if node.name == *only { Ok(()) } else { Err(Ineligible::NotNamed) };
    }
    let mut demands = Vec::new();
    for (volume, attrs) in &wanted.volumes {
        let pool = destination(cache, (volume, attrs), node, None)?.pool;
        let used =
            cache.reports.get(&attrs.place).and_then(|report| report.usage.get(&volume.name)).map_or(0, |it| it.bytes);
        // A local-path volume's size was never checked against any disk.
        let bytes = if attrs.local_path.is_some() { used } else { used.max(volume.bytes) };
        let limit = limit(cache, volume, attrs);
        offer(cache, &volume.class, limit, node, pool, now)?.ok_or(Ineligible::Silent)?;
        demands.push(Demand { pool, limit, bytes });
    }
    for (request, class, parameters) in unbound(cache, wanted) {
        let (_, pool) = pin_and_pool(cache, &request.class, class, parameters, node)?;
        let limit = if request.block { Limit::Block } else { parameters.limit.into() };
        offer(cache, &request.class, limit, node, pool, now)?.ok_or(Ineligible::Silent)?;
        let bytes = quantity::bytes(&request.size).ok().filter(|_| class.is_own()).unwrap_or_default();
        demands.push(Demand { pool, limit, bytes });
    }
    shortage(cache, &node.name, &demands, now).map_or(Ok(()), |it| Err(Ineligible::Full(it.room)))
}

/// The record of a volume on another node. The PV has the last word, since `told` is the old node's.
pub fn record(cache: &Cache, (volume, attrs): (&Volume, &VolumeAttributes), told: rpc::Volume) -> rpc::Volume {
    let of_pv = volume.record();
    rpc::Volume {
        directory: attrs.directory.to_string(),
        bytes: volume.bytes.max(told.bytes),
        provisioner: attrs.local_path.as_ref().map(|local_path| local_path.provisioner.clone()).unwrap_or_default(),
        class: if volume.class.is_empty() && !told.class.is_empty() { told.class } else { of_pv.class.clone() },
        limit: limit(cache, volume, attrs).into(),
        parameters: told.parameters,
        access_modes: told.access_modes,
        mount_options: told.mount_options,
        ..of_pv
    }
}

/// The limit that a volume must have on another node.
pub fn limit(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Limit {
    let wished = cache.classes.get(&volume.class).and_then(|class| Some(class.parameters.as_ref().ok()?.limit.into()));
    match attrs.limit {
        Some(backend) if backend != Backend::Block && wished.is_none_or(|it: Limit| it == Limit::Auto) => Limit::Auto,
        backend => Backend::code(backend).try_into().unwrap_or_default(),
    }
}
