//! Which tasks read which things. Each function is called with the old state and with the new one.

use std::collections::BTreeSet;

use holdfast_types::{NodeName, ObjectName, VolumeName};

use crate::model::{
    Action, Cache, Claim, DiskRequest, DiskStatus, Move, ObjectKey, Origin, Pin, PlaceholderOwner, Pod, Report,
    Request, Task, Volume, VolumeAttributes,
};

type Tasks = BTreeSet<Task>;

pub fn claim(cache: &Cache, claim: &Claim, tasks: &mut Tasks) {
    if claim.request.is_some() || !claim.holds.is_empty() {
        tasks.insert(Task::Claim(claim.key.clone()));
    }
    tasks.extend(claim.original().map(Task::Claim).into_iter().chain(cache.snapshot_tasks_of(&claim.key)));
    movers(cache, &claim.key, tasks);
    if let Some(name) = claim.own_volume() {
        tasks.extend(cache.pending_at(&name).cloned().map(Task::Disk));
        scripts(cache, &name, tasks);
    }
    bound_volume(cache, claim, tasks);
    recovery(cache, &claim.key.namespace, tasks);
}

pub fn volume(cache: &Cache, volume: &Volume, tasks: &mut Tasks) {
    if let Origin::Foreign(foreign) = &volume.origin {
        if foreign.is_some() && cache.takeover.is_some() {
            tasks.insert(Task::Volume(volume.name.clone()));
            copies(cache, &volume.name, tasks);
        }
        return;
    }
    scripts(cache, &volume.name, tasks);
    tasks.insert(Task::Volume(volume.name.clone()));
    standby(volume, tasks);
    if let Some(node) = volume.attrs().map(|attrs| &attrs.place.node) {
        tasks.extend([Task::Node(node.clone()), Task::Capacity(Some(node.clone()))]);
        retirement(cache, tasks);
    }
    expansion(cache, volume, tasks);
    if let (Origin::Unreadable(_), Some(pin)) = (&volume.origin, &volume.pin) {
        tasks.extend(cache.nodes_with(pin).map(|node| Task::Node(node.name.clone())));
    }
    tasks.extend(cache.pending_at(&volume.name).cloned().map(Task::Disk));
    if let Some(key) = &volume.claim {
        tasks.extend(cache.snapshot_tasks_of(key).chain([Task::Claim(key.clone())]));
        movers(cache, key, tasks);
        let is_moved = volume.attrs().is_some_and(|attrs| attrs.moved_from.is_some());
        tasks.extend(cache.users(key).filter(|_| is_moved).map(|pod| Task::Pod(pod.key.clone())));
        recovery(cache, &key.namespace, tasks);
    }
}

pub fn standby(volume: &Volume, tasks: &mut Tasks) {
    if volume.attrs().is_some_and(|attrs| attrs.policy.has_standby() || !attrs.standbys.is_empty()) {
        tasks.insert(Task::Standby(volume.name.clone()));
    }
}

/// The disks and nodes that keep a standby or a mirror for as long as a PV asks for it.
pub fn standby_disks(cache: &Cache, name: &VolumeName, states: [Option<&Volume>; 2], tasks: &mut Tasks) {
    let [old, new] = states.map(|it| {
        let attrs = it?.attrs()?;
        Some((&attrs.place, &attrs.standbys, attrs.policy.has_standby(), attrs.policy.protect_node(), it?.phase))
    });
    let with_standbys =
        [old, new].into_iter().flatten().filter(|(_, standbys, is_on, ..)| *is_on || !standbys.is_empty());
    for (place, standbys, ..) in with_standbys.filter(|_| old != new) {
        tasks.extend(standbys.iter().flat_map(|it| [Task::Disk(it.place()), Task::Node(it.node.clone())]));
        tasks.extend([Task::Disk(place.clone()), Task::Standby(name.clone())]);
        retirement(cache, tasks);
    }
}

/// The PVs of which a disk has a copy that they do not name.
pub fn disk_status(cache: &Cache, disk_status: &DiskStatus, tasks: &mut Tasks) {
    let records = disk_status.orphans.iter().chain(disk_status.trash.iter().map(|entry| &entry.record));
    tasks.extend(records.filter(|it| cache.volumes.contains_key(&it.name)).map(|it| Task::Volume(it.name.clone())));
}

pub fn pod(cache: &Cache, pod: &Pod, tasks: &mut Tasks) {
    tasks.extend(pod.agent().map(|_| Task::Pod(pod.key.clone())));
    tasks.extend(pod.helper.iter().map(|helper| Task::Disk(helper.place.clone())));
    if let Some((run, _)) = pod.script().filter(|_| cache.is_for_scripts(&pod.key)) {
        tasks.extend([Task::Pod(pod.key.clone()), Task::Volume(run.volume.clone())]);
        tasks.extend(cache.pending_at(&run.volume).cloned().map(Task::Disk).chain(run.claim.clone().map(Task::Claim)));
    }
    if pod.provisioner().is_some() && cache.may_provision(&pod.key) {
        local_path_volumes(cache, tasks);
    }
    for claim in pod.claims.iter().filter_map(|key| cache.claims.get(key)) {
        tasks.extend(claim.request.as_ref().map(|_| Task::Claim(claim.key.clone())));
        bound_volume(cache, claim, tasks);
        movers(cache, &claim.key, tasks);
    }
    if !pod.claims.is_empty() && (pod.pending_since.is_some() || pod.role.is_some()) {
        tasks.insert(Task::Pod(pod.key.clone()));
    }
    if let Some(placeholder) = pod.placeholder() {
        let named = cache.nodes.values().filter(|node| node.labels.contains_key(crate::keys::NODE_NAME));
        tasks.extend(named.map(|node| Task::Node(node.name.clone())).chain([holder(&placeholder.holder)]));
    }
    tasks.extend(pod.node.clone().filter(|_| pod.is_hold()).map(Task::Node));
    if !pod.claims.is_empty() {
        recovery(cache, &pod.key.namespace, tasks);
        // The next replica's turn comes when this one is Ready.
        let waiting =
            cache.unfinished_moves().filter(|it| it.spec.evict && it.spec.claim.namespace == pod.key.namespace);
        tasks.extend(waiting.map(|it| Task::Move(it.name.clone())));
        retirement(cache, tasks);
    }
}

/// For a change of the Node, or of its agent's stream.
pub fn node(cache: &Cache, node: &NodeName, tasks: &mut Tasks) {
    claims(cache, |request| request.selected_node.as_deref() == Some(node.as_str()), tasks);
    tasks.extend([Task::Node(node.clone()), Task::Capacity(Some(node.clone()))]);
    tasks.extend(cache.places_on(node).into_iter().map(Task::Disk));
    tasks.extend(super::on_node(&cache.disks, node).flat_map(|(_, it)| cache.content_tasks_on(&it.disk_id)));
    tasks.extend(cache.pods_on(node).filter(|pod| pod.agent().is_some()).map(|pod| Task::Pod(pod.key.clone())));
    tasks.extend(cache.standbys_on(node).map(|(_, volume)| Task::Standby(volume.clone())));
    tasks.extend(super::on_node(&cache.surveys, node).map(|(place, _)| Task::Survey(place.clone())));
    if cache.takeover.is_some() {
        let is_waiting = |(_, attrs): &(&Volume, &VolumeAttributes)| !cache.shows(attrs);
        let labels = cache.nodes.get(node).map(|node| &node.labels);
        let may_be_here = |volume: &&Volume| {
            let selects =
                |pin: &Pin| pin.value == node.as_str() || labels.is_none_or(|it| it.get(&pin.key) == Some(&pin.value));
            volume.pin.as_ref().is_none_or(selects) || volume.foreign().is_some_and(|it| it.names(node))
        };
        let waiting =
            cache.foreign_volumes().filter(may_be_here).chain(cache.shared_volumes().filter(is_waiting).map(|it| it.0));
        tasks.extend(waiting.map(|volume| Task::Volume(volume.name.clone())));
    }
    for (volume, _) in cache.volumes_on(node) {
        tasks.insert(Task::Volume(volume.name.clone()));
        standby(volume, tasks);
        expansion(cache, volume, tasks);
        if let Some(claim) = &volume.claim {
            recovery(cache, &claim.namespace, tasks);
            movers(cache, claim, tasks);
        }
    }
    all_moves(cache, tasks);
}

/// For a change of a move's phase.
pub fn volume_move(cache: &Cache, it: &Move, tasks: &mut Tasks) {
    it.spec.claims().for_each(|claim| movers(cache, &claim, tasks));
    tasks.extend(cache.snapshot_tasks_of(&it.spec.claim));
    let ends = || it.status.source.iter().chain(&it.status.target);
    tasks.extend(ends().map(|end| Task::Disk(end.place())));
    tasks.extend(ends().map(|end| &end.node).chain(&it.status.to).cloned().map(Task::Node));
    // Other replicas may wait for it.
    tasks.extend(
        cache
            .unfinished_moves()
            .filter(|other| it.spec.evict && other.spec.evict)
            .map(|it| Task::Move(it.name.clone())),
    );
    retirement(cache, tasks);
    // A status that is back from a backup may not name the copy that its move has begun.
    let bound = cache.claims.get(&it.spec.claim).and_then(|claim| cache.volume_of(claim));
    tasks.extend(bound.into_iter().flat_map(|volume| cache.pending_at(&volume.name)).cloned().map(Task::Disk));
    if let Some(volume) = &it.status.volume {
        tasks.extend(cache.pending_at(volume).cloned().map(Task::Disk).chain([Task::Volume(volume.clone())]));
        copies(cache, volume, tasks);
        cache.volumes.get(volume).into_iter().for_each(|volume| {
            standby(volume, tasks);
            expansion(cache, volume, tasks);
        });
    }
    recovery(cache, &it.spec.claim.namespace, tasks);
}

pub fn disk_request(cache: &Cache, it: &DiskRequest, tasks: &mut Tasks) {
    tasks.insert(Task::Disk(it.spec.place()));
    if let Action::Restore { name, .. } | Action::BringBack { name, .. } = &it.spec.action {
        copies(cache, name, tasks);
    }
}

/// The disks with a record of the volume. None lists it as an orphan while it is moved, restored or adopted.
pub fn copies(cache: &Cache, volume: &VolumeName, tasks: &mut Tasks) {
    let has_copy = |it: &Report| {
        it.volumes.contains(volume)
            || it.standbys.values().map(|it| &it.volume).chain(it.mirrors.values()).any(|it| it == volume)
    };
    let reports = cache.reports.iter().filter(|(_, report)| has_copy(report));
    tasks.extend(reports.map(|(place, _)| Task::Disk(place.clone())));
}

pub fn all_moves(cache: &Cache, tasks: &mut Tasks) {
    tasks.extend(cache.unfinished_moves().map(|it| Task::Move(it.name.clone())).chain(cache.holders().map(holder)));
    retirement(cache, tasks);
}

pub fn retirement(cache: &Cache, tasks: &mut Tasks) {
    tasks.extend(cache.retiring_nodes().next().map(|_| Task::Retirement));
}

/// The moves of a claim, and the pods that might want one.
fn movers(cache: &Cache, claim: &ObjectKey, tasks: &mut Tasks) {
    let unfinished = cache.moves_of(claim).filter(|it| !it.status.phase.has_ended());
    let fellows = unfinished.flat_map(|it| it.spec.claims()).flat_map(|claim| cache.moves_of(&claim));
    tasks.extend(cache.moves_of(claim).chain(fellows).map(|it| Task::Move(it.name.clone())));
    tasks.extend(cache.waiting_users(claim).map(|(pod, _)| Task::Pod(pod.key.clone())));
}

fn holder(holder: &PlaceholderOwner) -> Task {
    match holder {
        PlaceholderOwner::Move(name) => Task::Move(name.clone()),
        PlaceholderOwner::Pod(key) => Task::Pod(key.clone()),
    }
}

pub fn config(cache: &Cache, tasks: &mut Tasks) {
    local_path_volumes(cache, tasks);
    all_moves(cache, tasks);
    tasks.extend(cache.surveys.keys().cloned().map(Task::Survey));
    tasks.extend(cache.agents.iter().flat_map(|node| cache.places_on(node)).map(Task::Disk));
    tasks.extend(cache.disks.keys().cloned().map(Task::Disk));
    tasks.extend(cache.absent_since.keys().cloned().map(Task::Volume));
    all_recoveries(cache, tasks);
    all_capacities(cache, tasks);
}

/// For a change of who serves which name.
fn local_path_volumes(cache: &Cache, tasks: &mut Tasks) {
    claims(cache, |request| !request.provisioner.is_empty(), tasks);
    let is_local_path =
        |volume: &&Volume| volume.foreign().is_some() || volume.attrs().is_some_and(|it| it.local_path.is_some());
    for volume in cache.volumes.values().filter(is_local_path) {
        tasks.insert(Task::Volume(volume.name.clone()));
        expansion(cache, volume, tasks);
    }
    tasks.extend(
        cache
            .pods
            .values()
            .filter(|pod| pod.role.is_some() && pod.created().is_none())
            .map(|pod| Task::Pod(pod.key.clone())),
    );
}

fn scripts(cache: &Cache, volume: &VolumeName, tasks: &mut Tasks) {
    tasks.extend(cache.scripts_for(volume).map(|pod| Task::Pod(pod.key.clone())));
}

pub fn all_capacities(cache: &Cache, tasks: &mut Tasks) {
    let published = cache.capacities.keys().map(|key| key.node.clone());
    tasks.extend(cache.nodes.keys().cloned().map(Some).chain(published).chain([None]).map(Task::Capacity));
}

fn expansion(cache: &Cache, volume: &Volume, tasks: &mut Tasks) {
    if cache.claim_of(volume).is_some_and(|claim| claim.growth.is_some()) {
        tasks.insert(Task::Expansion(volume.name.clone()));
    }
}

pub fn claims(cache: &Cache, concerns: impl Fn(&Request) -> bool, tasks: &mut Tasks) {
    let concerned = cache.unbound_claims().filter(|claim| claim.request.as_deref().is_some_and(&concerns));
    tasks.extend(concerned.map(|claim| Task::Claim(claim.key.clone())));
}

pub fn recovery(cache: &Cache, namespace: &ObjectName, tasks: &mut Tasks) {
    if cache.troubled(namespace).next().is_some() {
        tasks.extend([Task::Recovery(namespace.clone()), Task::Failover(namespace.clone())]);
    }
}

pub fn all_recoveries(cache: &Cache, tasks: &mut Tasks) {
    cache.troubled_namespaces().for_each(|namespace| recovery(cache, namespace, tasks));
}

fn bound_volume(cache: &Cache, claim: &Claim, tasks: &mut Tasks) {
    if let Some((volume, attrs)) = cache.volume_of(claim).and_then(|volume| Some((volume, volume.attrs()?))) {
        tasks.extend([Task::Volume(volume.name.clone()), Task::Node(attrs.place.node.clone())]);
        standby(volume, tasks);
        expansion(cache, volume, tasks);
    }
}
