//! Which tasks read which things.

use std::collections::BTreeSet;

use holdfast_proto::NodeName;

use super::{Change, Claim, Origin, Request, Task, World};

/// The tasks that read the thing that `change` names, as the world has that thing now. It is asked before and
/// after each change, so that both the old state and the new one are followed up.
pub fn concerned(world: &World, change: &Change) -> BTreeSet<Task> {
    let mut tasks = BTreeSet::new();
    match change {
        Change::Claim(key, _) => {
            let Some(claim) = world.claims.get(key) else { return tasks };
            tasks.extend(claim.request.as_ref().map(|_| Task::Claim(key.clone())));
            tasks.extend(world.volume_of(claim).filter(|it| it.is_due()).map(|it| Task::Volume(it.name.clone())));
            if let Some(name) = claim.own_volume() {
                tasks.extend(world.pending_at(&name).cloned().map(Task::Disk));
            }
        }
        Change::Volume(name, _) => {
            let Some(volume) = world.volumes.get(name).filter(|it| it.origin != Origin::Foreign) else { return tasks };
            tasks.insert(Task::Volume(name.clone()));
            tasks.extend(volume.claim.clone().map(Task::Claim));
            tasks.extend(world.pending_at(name).cloned().map(Task::Disk));
            // An agent may have attached before this PV was known.
            let unseen = volume.home().filter(|home| !world.reports.contains_key(&home.place));
            tasks.extend(unseen.map(|home| Task::Disk(home.place.clone())));
        }
        Change::Pod(key, _) => {
            let Some(pod) = world.pods.get(key) else { return tasks };
            let unbound = pod.claims.iter().filter_map(|key| world.claims.get(key)).filter(|it| it.request.is_some());
            tasks.extend(unbound.map(|claim| Task::Claim(claim.key.clone())));
            tasks.extend(pod.helper.iter().map(|helper| Task::Disk(helper.place.clone())));
        }
        Change::Node(node, _) | Change::Agent(node, _) => tasks.extend(on_node(world, node)),
        Change::Class(name, _) => tasks.extend(claims(world, |request| request.class == *name)),
        Change::Config(_) => {
            tasks.extend(claims(world, |request| request.assigned));
            tasks.extend(world.agents.iter().flat_map(|node| world.places_on(node)).map(Task::Disk));
        }
        // The disk's own task brings these in, and follows them up.
        Change::Report(..) => {}
    }
    tasks
}

fn claims(world: &World, concerns: impl Fn(&Request) -> bool) -> impl Iterator<Item = Task> {
    let concerned = move |claim: &&Claim| claim.request.as_deref().is_some_and(&concerns);
    world.unbound_claims().filter(concerned).map(|claim| Task::Claim(claim.key.clone()))
}

fn on_node(world: &World, node: &NodeName) -> impl Iterator<Item = Task> {
    let due = world.volumes_on(node).filter(|(volume, _)| volume.is_due());
    claims(world, |request| request.selected_node.as_deref() == Some(node.as_str()))
        .chain(due.map(|(volume, _)| Task::Volume(volume.name.clone())))
        .chain(world.places_on(node).into_iter().map(Task::Disk))
}
