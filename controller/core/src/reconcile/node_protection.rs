//! Keeps autoscalers from removing a node that holds data. They see no reason to keep one whose volumes are idle,
//! and Karpenter ignores a local PV's hostname affinity even while a pod uses it.

use std::time::Duration;

use holdfast_types::{NodeName, VolumeName};

use super::{node_hold, placement};
use crate::{
    keys::{DELAY_DELETION, DO_NOT_REMOVE, PROTECTED_WITH},
    model::{Annotations, Cache, Condition, Move, Node, Origin, TrashEntry, Volume, VolumeAttributes, on_node},
    runtime::{Error, Next, Ports, State, Write},
    settings::ProtectNode,
};

pub async fn reconcile(state: &State, ports: &impl Ports, name: &NodeName, waited: Duration) -> Result<Next, Error> {
    // First, since a workload may be waiting for it.
    let held = node_hold::reconcile(state, ports, name).await;
    let is_settled = {
        let cache = state.cache();
        cache.nodes.get(name).is_none_or(|node| decide(&cache, node).is_empty())
    };
    // The cache has no resource version, and whose annotation it is must be judged on what is there now.
    if !is_settled && let Some((node, version)) = ports.live_node(name).await? {
        let annotations = decide(&state.cache(), &node);
        if !annotations.is_empty() {
            ports.write(Write::AnnotateNode { node: node.name, version, annotations }).await?;
        }
    }
    let (unnaming, recheck) = placement::unnaming(&state.cache(), name, waited);
    if let Some(write) = unnaming {
        ports.write(write).await?;
    }
    held.map(|()| Next::Never.or_sooner(recheck))
}

fn decide(cache: &Cache, node: &Node) -> Annotations {
    // A typo in a PV's annotations, or a rollback, must not expose its node.
    let is_in_doubt = || {
        let unreadable = cache.volumes.values().filter(|volume| matches!(volume.origin, Origin::Unreadable(_)));
        node.annotations.contains_key(PROTECTED_WITH)
            && unreadable
                .filter_map(|volume| volume.pin.as_ref())
                .any(|pin| node.labels.get(&pin.key) == Some(&pin.value))
    };
    // While its PV is being replaced, only the journal says where a volume is.
    let is_awaited = |it: &Move| it.status.to.as_ref() == Some(&node.name) && it.status.phase.needs_target_node();
    let is_needed = keepers(cache, node).next().is_some()
        || cache.unfinished_moves().any(is_awaited)
        || cache.trash_on(&node.name).any(|entry| protects(cache, node, entry))
        || cache.snapshots_on(&node.name).any(|(_, snapshot)| snapshot.protects_node)
        || cache.standbys_on(&node.name).any(|(_, volume)| is_kept_by_standby(cache, volume));
    let keeps = if is_needed || is_in_doubt() { &DO_NOT_REMOVE[..] } else { &[] };
    changes(node, &[keeps, node_hold::is_wanted(cache, node).then_some(DELAY_DELETION).as_slice()].concat())
}

/// One with no PV is on its way to the trash.
pub fn is_kept_by_standby(cache: &Cache, volume: &VolumeName) -> bool {
    cache
        .volumes
        .get(volume)
        .and_then(Volume::attrs)
        .is_none_or(|attrs| attrs.policy.protect_node() != ProtectNode::Never)
}

/// What a move has left behind does not keep a node that the volume has left so that it can go.
pub fn protects(cache: &Cache, node: &Node, entry: &TrashEntry) -> bool {
    entry.protects_node && !(entry.is_left_by_move() && cache.retirement(node).is_some())
}

/// The volumes for whose sake the node must stay.
pub fn keepers<'a>(cache: &'a Cache, node: &'a Node) -> impl Iterator<Item = (&'a Volume, &'a VolumeAttributes)> {
    let has_come_here = |(volume, attrs): &(&Volume, &VolumeAttributes)| matches!(Condition::of(cache, volume, attrs), Condition::DiskMoved(place) if place.node == node.name);
    let volumes = cache.volumes_on(&node.name).chain(
        cache.volumes_shown_by(&node.name).filter(|(_, attrs)| attrs.place.node != node.name).filter(has_come_here),
    );
    // Their PVs are from before they moved here.
    let orphans = on_node(&cache.disks, &node.name).flat_map(|(_, it)| &it.orphans).filter(|it| !it.old_copy);
    let misplaced = orphans.filter_map(|it| cache.volumes.get(&it.name)).filter(|it| cache.lacks_data(it));
    volumes
        .chain(misplaced.filter_map(|it| Some((it, it.attrs()?))))
        .filter(|(volume, attrs)| needs_node(cache, volume, attrs))
}

fn needs_node(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> bool {
    let mut users = cache.users_on_source(volume, attrs);
    let is_wanted = match attrs.policy.protect_node() {
        ProtectNode::Always => attrs.used || users.next().is_some(),
        ProtectNode::WhileInUse => users.any(|pod| !pod.finished),
        ProtectNode::Never => false,
    };
    is_wanted && !is_given_up(cache, volume, attrs)
}

/// A disk that is only unmounted may come back, if its machine is kept.
pub fn is_given_up(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> bool {
    (volume.is_due() && attrs.policy.keep_deleted_for.is_zero())
        || attrs.forgotten
        || attrs.replacement.is_some()
        || Condition::of(cache, volume, attrs) == Condition::MachineReplaced
}

/// Sets the `wanted` annotations, and clears the others. One that someone else set, or has changed since, is theirs.
pub fn changes(node: &Node, wanted: &[&str]) -> Annotations {
    let listed = node.annotations.get(PROTECTED_WITH);
    let (mut changes, mut ours) = (Annotations::new(), Vec::new());
    for key in DO_NOT_REMOVE.into_iter().chain([DELAY_DELETION]) {
        let (value, protect) = (node.annotations.get(key), wanted.contains(&key));
        let is_ours =
            value.is_some_and(|it| it == "true") && listed.is_some_and(|list| list.split(',').any(|it| it == key));
        if protect && (is_ours || value.is_none()) {
            ours.push(key);
        }
        if protect && value.is_none() || !protect && is_ours {
            changes.insert(key, protect.then(|| "true".to_owned()));
        }
    }
    let list = (!ours.is_empty()).then(|| ours.join(","));
    if list.as_ref() != listed {
        changes.insert(PROTECTED_WITH, list);
    }
    changes
}
