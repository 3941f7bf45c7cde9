//! Which tasks read which things. Each function is called with the old state and with the new one.

use std::collections::BTreeSet;

use holdfast_types::{NodeName, ObjectName, VolumeName};

use crate::model::{Claim, Holder, Home, Inventory, Move, ObjectKey, Origin, Pin, Pod, Request, Task, Volume, World};

type Tasks = BTreeSet<Task>;

pub fn claim(world: &World, claim: &Claim, tasks: &mut Tasks) {
    if claim.request.is_some() || claim.is_held {
        tasks.insert(Task::Claim(claim.key.clone()));
    }
    tasks.extend(claim.original().map(Task::Claim));
    movers(world, &claim.key, tasks);
    if let Some(name) = claim.own_volume() {
        tasks.extend(world.pending_at(&name).cloned().map(Task::Disk));
        scripts(world, &name, tasks);
    }
    bound_volume(world, claim, tasks);
    recovery(world, &claim.key.namespace, tasks);
}

pub fn volume(world: &World, volume: &Volume, tasks: &mut Tasks) {
    if let Origin::Foreign(evidence) = &volume.origin {
        tasks.extend(evidence.as_ref().and(world.takeover.as_ref()).map(|_| Task::Volume(volume.name.clone())));
        return;
    }
    scripts(world, &volume.name, tasks);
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
        movers(world, key, tasks);
        let is_moved = volume.home().is_some_and(|home| home.moved_from.is_some());
        tasks.extend(world.users(key).filter(|_| is_moved).map(|pod| Task::Pod(pod.key.clone())));
        recovery(world, &key.namespace, tasks);
    }
}

/// The PVs of which a disk has a copy that they do not name.
pub fn inventory(world: &World, inventory: &Inventory, tasks: &mut Tasks) {
    let records = inventory.orphans.iter().chain(inventory.trash.iter().map(|entry| &entry.record));
    tasks.extend(records.filter(|it| world.volumes.contains_key(&it.name)).map(|it| Task::Volume(it.name.clone())));
}

pub fn pod(world: &World, pod: &Pod, tasks: &mut Tasks) {
    tasks.extend(pod.agent().map(|_| Task::Pod(pod.key.clone())));
    tasks.extend(pod.helper.iter().map(|helper| Task::Disk(helper.place.clone())));
    if let Some((run, _)) = pod.script().filter(|_| world.is_for_scripts(&pod.key)) {
        tasks.extend([Task::Pod(pod.key.clone()), Task::Volume(run.volume.clone())]);
        tasks.extend(world.pending_at(&run.volume).cloned().map(Task::Disk).chain(run.claim.clone().map(Task::Claim)));
    }
    if pod.provisioner().is_some() && world.may_provision(&pod.key) {
        guests(world, tasks);
    }
    for claim in pod.claims.iter().filter_map(|key| world.claims.get(key)) {
        tasks.extend(claim.request.as_ref().map(|_| Task::Claim(claim.key.clone())));
        bound_volume(world, claim, tasks);
        movers(world, &claim.key, tasks);
    }
    if !pod.claims.is_empty() && (pod.pending_since.is_some() || pod.role.is_some()) {
        tasks.insert(Task::Pod(pod.key.clone()));
    }
    if let Some(placeholder) = pod.placeholder() {
        let named = world.nodes.values().filter(|node| node.labels.contains_key(crate::keys::NODE_NAME));
        tasks.extend(named.map(|node| Task::Node(node.name.clone())).chain([holder(&placeholder.holder)]));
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
    tasks.extend(world.pods_on(node).filter(|pod| pod.agent().is_some()).map(|pod| Task::Pod(pod.key.clone())));
    tasks.extend(super::on_node(&world.surveys, node).map(|(place, _)| Task::Survey(place.clone())));
    if world.takeover.is_some() {
        let is_waiting = |(_, home): &(&Volume, &Home)| !world.shows(home);
        let labels = world.nodes.get(node).map(|node| &node.labels);
        let may_be_here = |volume: &&Volume| {
            let selects =
                |pin: &Pin| pin.value == node.as_str() || labels.is_none_or(|it| it.get(&pin.key) == Some(&pin.value));
            volume.pin.as_ref().is_none_or(selects) || volume.evidence().is_some_and(|it| it.names(node))
        };
        let waiting =
            world.foreign_volumes().filter(may_be_here).chain(world.shared_volumes().filter(is_waiting).map(|it| it.0));
        tasks.extend(waiting.map(|volume| Task::Volume(volume.name.clone())));
    }
    for (volume, _) in world.volumes_on(node) {
        tasks.insert(Task::Volume(volume.name.clone()));
        expansion(world, volume, tasks);
        if let Some(claim) = &volume.claim {
            recovery(world, &claim.namespace, tasks);
            movers(world, claim, tasks);
        }
    }
    all_moves(world, tasks);
}

/// For a change of a move's phase.
pub fn volume_move(world: &World, it: &Move, tasks: &mut Tasks) {
    it.spec.claims().for_each(|claim| movers(world, &claim, tasks));
    let ends = || it.status.source.iter().chain(&it.status.target);
    tasks.extend(ends().map(|end| Task::Disk(end.place())).chain(it.status.to.clone().map(Task::Node)));
    if let Some(volume) = &it.status.volume {
        tasks.extend(world.pending_at(volume).cloned().map(Task::Disk).chain([Task::Volume(volume.clone())]));
        world.volumes.get(volume).into_iter().for_each(|volume| expansion(world, volume, tasks));
    }
    recovery(world, &it.spec.claim.namespace, tasks);
}

pub fn all_moves(world: &World, tasks: &mut Tasks) {
    tasks.extend(world.unfinished_moves().map(|it| Task::Move(it.name.clone())).chain(world.holders().map(holder)));
}

/// The moves of a claim, and the pods that might want one.
fn movers(world: &World, claim: &ObjectKey, tasks: &mut Tasks) {
    let unfinished = world.moves_of(claim).filter(|it| !it.status.phase.has_ended());
    let fellows = unfinished.flat_map(|it| it.spec.claims()).flat_map(|claim| world.moves_of(&claim));
    tasks.extend(world.moves_of(claim).chain(fellows).map(|it| Task::Move(it.name.clone())));
    tasks.extend(world.waiting_users(claim).map(|(pod, _)| Task::Pod(pod.key.clone())));
}

fn holder(holder: &Holder) -> Task {
    match holder {
        Holder::Move(name) => Task::Move(name.clone()),
        Holder::Pod(key) => Task::Pod(key.clone()),
    }
}

pub fn config(world: &World, tasks: &mut Tasks) {
    guests(world, tasks);
    all_moves(world, tasks);
    tasks.extend(world.surveys.keys().cloned().map(Task::Survey));
    tasks.extend(world.agents.iter().flat_map(|node| world.places_on(node)).map(Task::Disk));
    tasks.extend(world.inventories.keys().cloned().map(Task::Disk));
    tasks.extend(world.absent_since.keys().cloned().map(Task::Volume));
    all_recoveries(world, tasks);
    all_capacities(world, tasks);
}

/// For a change of who serves which name.
fn guests(world: &World, tasks: &mut Tasks) {
    claims(world, |request| !request.provisioner.is_empty(), tasks);
    let is_guest = |volume: &&Volume| volume.evidence().is_some() || volume.home().is_some_and(|it| it.guest.is_some());
    for volume in world.volumes.values().filter(is_guest) {
        tasks.insert(Task::Volume(volume.name.clone()));
        expansion(world, volume, tasks);
    }
    tasks.extend(
        world
            .pods
            .values()
            .filter(|pod| pod.role.is_some() && pod.created().is_none())
            .map(|pod| Task::Pod(pod.key.clone())),
    );
}

fn scripts(world: &World, volume: &VolumeName, tasks: &mut Tasks) {
    tasks.extend(world.scripts_for(volume).map(|pod| Task::Pod(pod.key.clone())));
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
