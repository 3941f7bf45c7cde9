//! Which tasks read which things. Each function is called with the old state and with the new one.

use std::collections::BTreeSet;

use holdfast_proto::{NodeName, ObjectName};

use crate::model::{Claim, Origin, Pod, Request, Task, Volume, World};

type Tasks = BTreeSet<Task>;

pub fn claim(world: &World, claim: &Claim, tasks: &mut Tasks) {
    if claim.request.is_some() {
        tasks.insert(Task::Claim(claim.key.clone()));
    }
    if let Some(name) = claim.own_volume() {
        tasks.extend(world.pending_at(&name).cloned().map(Task::Disk));
    }
    bound_volume(world, claim, tasks);
    recovery(world, &claim.key.namespace, tasks);
}

pub fn volume(world: &World, volume: &Volume, tasks: &mut Tasks) {
    if volume.origin == Origin::Foreign {
        return;
    }
    tasks.insert(Task::Volume(volume.name.clone()));
    if let Some(node) = volume.home().map(|home| &home.place.node) {
        tasks.extend([Task::Node(node.clone()), Task::Capacity(Some(node.clone()))]);
    }
    expansion(world, volume, tasks);
    if let (Origin::Unreadable(_), Some(pin)) = (&volume.origin, &volume.pin) {
        tasks.extend(world.nodes_with(pin).map(|node| Task::Node(node.name.clone())));
    }
    tasks.extend(world.pending_at(&volume.name).cloned().map(Task::Disk));
    if let Some(key) = &volume.claim {
        tasks.insert(Task::Claim(key.clone()));
        recovery(world, &key.namespace, tasks);
    }
}

pub fn pod(world: &World, pod: &Pod, tasks: &mut Tasks) {
    tasks.extend(pod.helper.iter().map(|helper| Task::Disk(helper.place.clone())));
    for claim in pod.claims.iter().filter_map(|key| world.claims.get(key)) {
        tasks.extend(claim.request.as_ref().map(|_| Task::Claim(claim.key.clone())));
        bound_volume(world, claim, tasks);
    }
    if !pod.claims.is_empty() {
        recovery(world, &pod.key.namespace, tasks);
    }
}

/// For a change of the Node, or of its agent's stream.
pub fn node(world: &World, node: &NodeName, tasks: &mut Tasks) {
    claims(world, |request| request.selected_node.as_deref() == Some(node.as_str()), tasks);
    tasks.extend([Task::Node(node.clone()), Task::Capacity(Some(node.clone()))]);
    tasks.extend(world.places_on(node).into_iter().map(Task::Disk));
    for (volume, _) in world.volumes_on(node) {
        tasks.insert(Task::Volume(volume.name.clone()));
        expansion(world, volume, tasks);
        volume.claim.iter().for_each(|claim| recovery(world, &claim.namespace, tasks));
    }
}

pub fn config(world: &World, tasks: &mut Tasks) {
    claims(world, |request| request.assigned, tasks);
    tasks.extend(world.agents.iter().flat_map(|node| world.places_on(node)).map(Task::Disk));
    tasks.extend(world.inventories.keys().cloned().map(Task::Disk));
    tasks.extend(world.absent_since.keys().cloned().map(Task::Volume));
    all_recoveries(world, tasks);
    all_capacities(world, tasks);
}

pub fn all_capacities(world: &World, tasks: &mut Tasks) {
    let published = world.capacities.keys().map(|key| key.node.clone());
    tasks.extend(world.nodes.keys().cloned().map(Some).chain(published).chain([None]).map(Task::Capacity));
}

fn expansion(world: &World, volume: &Volume, tasks: &mut Tasks) {
    if world.claim_of(volume).is_some_and(|claim| claim.growth.is_some()) {
        tasks.insert(Task::Expansion(volume.name.clone()));
    }
}

pub fn claims(world: &World, concerns: impl Fn(&Request) -> bool, tasks: &mut Tasks) {
    let concerned = world.unbound_claims().filter(|claim| claim.request.as_deref().is_some_and(&concerns));
    tasks.extend(concerned.map(|claim| Task::Claim(claim.key.clone())));
}

pub fn recovery(world: &World, namespace: &ObjectName, tasks: &mut Tasks) {
    if world.troubled(namespace).next().is_some() {
        tasks.insert(Task::Recovery(namespace.clone()));
    }
}

pub fn all_recoveries(world: &World, tasks: &mut Tasks) {
    tasks.extend(world.troubled_namespaces().cloned().map(Task::Recovery));
}

fn bound_volume(world: &World, claim: &Claim, tasks: &mut Tasks) {
    if let Some((volume, home)) = world.volume_of(claim).and_then(|volume| Some((volume, volume.home()?))) {
        tasks.extend([Task::Volume(volume.name.clone()), Task::Node(home.place.node.clone())]);
        expansion(world, volume, tasks);
    }
}
