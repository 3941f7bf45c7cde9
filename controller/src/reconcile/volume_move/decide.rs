//! The next step of a move.

use std::time::Duration;

use holdfast_proto::{NodeName, VolumeName};
use tokio::time::Instant;

use crate::{
    model::{CopyLocation, Holder, Home, Move, MovePhase, MoveStatus, ObjectKey, Stage, Stance, Volume, World},
    reconcile::{
        QUIET_WAIT, REMINDER, Write,
        placement::{self, Placing, Wish},
    },
};

/// Room on a node wakes no move.
const RECHECK_ROOM: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub enum Step {
    /// Only the journal changes. If even that is as it was, the move waits this long.
    Note(Box<MoveStatus>, Duration),
    Do(Vec<Write>),
    RejectPlaceholder(Write),
    /// Replaces the PV by one for which the kubelet makes no empty directory.
    Convert(VolumeName),
    Copy,
    Commit,
    Replace,
    Clean,
    Undo,
}

fn note(status: MoveStatus) -> Step {
    Step::Note(Box::new(status), REMINDER)
}

/// Why a volume cannot be moved at all. It completes "because".
pub fn obstacle(world: &World, volume: &Volume, home: &Home) -> Option<String> {
    let has_scripts = world.scripts().is_some_and(|it| it.has(Stage::Setup) || it.has(Stage::Teardown));
    Some(match &home.guest {
        Some(guest) if guest.is_shared => "it is on a file system that all nodes share".to_owned(),
        Some(guest) if guest.is_scripted || has_scripts => "scripts of your own make or remove it".to_owned(),
        Some(guest) if matches!(world.stance(&guest.provisioner), Stance::Yielded(_) | Stance::NotServed) => {
            format!("Holdfast does not serve {} at present", guest.provisioner)
        }
        _ if volume.pin.is_none() => "its PV is not pinned to a node; run `kubectl holdfast repair`".to_owned(),
        _ if volume.terminating => "its PV is being deleted".to_owned(),
        _ if home.is_in_flux() => "it is lost, and its claim is being made again".to_owned(),
        _ => return None,
    })
}

pub fn decide(world: &World, it: &Move, waited: Duration, now: Instant) -> Step {
    let status = &it.status;
    match status.phase {
        MovePhase::Waiting | MovePhase::Switching if status.switch.is_some() => Step::Replace,
        MovePhase::Waiting | MovePhase::Copying | MovePhase::Copied
            if let Some(why) = called_off(world, it, waited) =>
        {
            note(status.give_up(false, why))
        }
        MovePhase::Waiting => begin(world, it, waited, now).unwrap_or_else(|why| match waited {
            // The cache may not have seen the claim or the node yet.
            _ if waited < QUIET_WAIT => Step::Note(Box::new(status.clone()), QUIET_WAIT - waited),
            _ => note(status.give_up(true, why)),
        }),
        MovePhase::Copying | MovePhase::Copied if let Some(why) = overtaken(world, it) => {
            note(status.give_up(false, why))
        }
        MovePhase::Copying => Step::Copy,
        MovePhase::Copied => match it.spec.claims().skip(1).find(|claim| !is_ready_to_switch(world, it, claim)) {
            Some(claim) => note(
                status.enter(MovePhase::Copied, format!("Waiting for the move of claim {claim}, which goes with it")),
            ),
            None => Step::Commit,
        },
        MovePhase::Switching | MovePhase::Cleaning => Step::Clean,
        MovePhase::Cancelling => Step::Undo,
        MovePhase::Succeeded | MovePhase::Cancelled | MovePhase::Failed | MovePhase::Unreadable => note(status.clone()),
    }
}

/// The moves that were made together with this one.
fn fellows<'a>(world: &'a World, it: &'a Move) -> impl Iterator<Item = &'a Move> {
    let is_fellow = |other: &&Move| other.spec.together == it.spec.together && other.created.abs_diff(it.created) <= 60;
    it.spec
        .claims()
        .skip(1)
        .filter_map(move |claim| world.moves_of(&claim).filter(is_fellow).max_by_key(|it| it.created))
}

fn is_ready_to_switch(world: &World, it: &Move, claim: &ObjectKey) -> bool {
    let is_copied = |other: &Move| other.status.phase == MovePhase::Copied || other.status.phase.is_committed();
    let home = world.claims.get(claim).and_then(|claim| world.bound_volume(claim)).map(|(_, home)| home);
    home.is_some_and(|home| Some(&home.place.node) == it.status.to.as_ref())
        || world
            .moves_of(claim)
            .any(|other| is_copied(other) && !other.status.phase.has_ended() && other.status.to == it.status.to)
}

/// Why the move is no longer wanted.
fn called_off(world: &World, it: &Move, waited: Duration) -> Option<String> {
    if it.terminating {
        return Some("The VolumeMove was deleted".to_owned());
    }
    // Once one has gone, the others must follow, or the pod could run nowhere.
    if fellows(world, it).any(|other| other.status.phase.is_committed()) {
        return None;
    }
    // An earlier group of the same claims may have ended just before this one was made.
    let has_given_up = |other: &&Move| {
        other.status.phase >= MovePhase::Cancelling && (waited >= QUIET_WAIT || other.created > it.created)
    };
    if let Some(other) = fellows(world, it).find(has_given_up) {
        return Some(format!("VolumeMove {}, which goes with it, has been given up", other.name));
    }
    let (_, home) = it.spec.follows.as_ref().and_then(|_| world.bound_volume(world.claims.get(&it.spec.claim)?))?;
    let source = world.nodes.get(&home.place.node)?;
    // A volume may go only for the sake of a pod that is evicted for another.
    let is_needed = it
        .spec
        .claims()
        .flat_map(|claim| world.waiting_users(&claim))
        .any(|(pod, needs)| world.keeps_from(pod, needs, source).is_some());
    (!is_needed).then(|| format!("No pod is kept from node {} any more", source.name))
}

/// What has happened since the copy began that ends it.
fn overtaken(world: &World, it: &Move) -> Option<String> {
    if let Some(pod) = world.users(&it.spec.claim).find(|pod| world.stops(it, pod)) {
        return Some(scheduled(&pod.key));
    }
    let (status, claim) = (&it.status, world.claims.get(&it.spec.claim).filter(|claim| !claim.terminating));
    let volume =
        claim.and_then(|claim| world.volume_of(claim)).filter(|volume| Some(&volume.name) == status.volume.as_ref());
    let ends = status.source.iter().map(|end| &end.node).chain(&status.to);
    match ends.into_iter().find(|node| !world.nodes.contains_key(*node)) {
        Some(node) => Some(format!("Node {node} is gone")),
        None => volume.is_none().then(|| "The claim or its PV was deleted".to_owned()),
    }
}

pub fn scheduled(pod: &ObjectKey) -> String {
    format!("Pod {pod} was scheduled with the volume, which stays where it was")
}

/// The error is why the move cannot be made.
fn begin(world: &World, it: &Move, waited: Duration, now: Instant) -> Result<Step, String> {
    let wait = |why: String| Ok(Step::Note(Box::new(it.status.enter(MovePhase::Waiting, why)), RECHECK_ROOM));
    let rank =
        |it: &Move| (it.status.phase == MovePhase::Waiting && it.status.switch.is_none(), it.created, it.name.clone());
    if let Some(other) = world
        .moves_of(&it.spec.claim)
        .find(|other| !other.status.phase.has_ended() && other.name != it.name && rank(other) < rank(it))
    {
        return wait(format!("VolumeMove {} of the same claim is first", other.name));
    }
    let claim = world.claims.get(&it.spec.claim).filter(|claim| !claim.terminating);
    let claim = claim.ok_or_else(|| format!("There is no claim {}", it.spec.claim))?;
    let Some((volume, home)) = world.bound_volume(claim) else {
        // Its PV has just been replaced.
        let is_rebinding =
            it.status.volume.is_some() || world.volume_of(claim).is_some_and(|volume| volume.home().is_some());
        return if is_rebinding && claim.volume.is_some() {
            wait("Waiting for the claim to be Bound".to_owned())
        } else {
            Err(format!("Claim {} is not bound to a volume of Holdfast's", claim.key))
        };
    };
    obstacle(world, volume, home).map_or(Ok(()), |why| Err(format!("The volume cannot be moved, because {why}")))?;
    if it.spec.to.as_ref() == Some(&home.place.node) {
        return Ok(note(MoveStatus {
            to: it.spec.to.clone(),
            ..it.status.enter(MovePhase::Succeeded, format!("The volume is on node {} already", home.place.node))
        }));
    }
    let check = |name: &NodeName| {
        let node = world.nodes.get(name).ok_or_else(|| format!("There is no node {name}"))?;
        placement::berth(world, volume, home, node).map(drop).map_err(|unfit| format!("Node {name} {unfit}"))
    };
    if world.config.is_none() || world.stance(home.provisioner()) != Stance::Served {
        return wait("Waiting for a valid config".to_owned());
    }
    it.spec.to.iter().try_for_each(check)?;
    if let Some(pod) = it.spec.claims().flat_map(|claim| world.users(&claim)).find(|pod| world.stops(it, pod)) {
        return match it.spec.follows {
            // The next attempt takes this pod into account.
            Some(_) => Ok(note(it.status.give_up(false, scheduled(&pod.key)))),
            None => wait(format!("Waiting for pod {} to end or be deleted; a move by hand evicts none", pod.key)),
        };
    }
    if !world.nodes.contains_key(&home.place.node) {
        return Err(format!("Node {}, which has the volume, is gone", home.place.node));
    }
    if !world.shows(home) {
        return wait(format!("Waiting for the agent on node {} to see the volume's disk", home.place.node));
    }
    let to = match it.spec.to.clone().map_or_else(|| choose(world, it, waited, now), Placing::Chosen) {
        Placing::Chosen(to) => to,
        Placing::Do(writes) => return Ok(Step::Do(writes)),
        Placing::Reject(write) => return Ok(Step::RejectPlaceholder(write)),
        Placing::Wait(why) => return wait(why),
    };
    check(&to)?;
    if !world.agents.contains(&to) {
        return wait(format!("Waiting for the agent on node {to}"));
    }
    if volume.makes_stand_in {
        return Ok(Step::Convert(volume.name.clone()));
    }
    let reason = format!("Copying from node {} to node {to}", home.place.node);
    let status = it.status.enter(MovePhase::Copying, reason);
    Ok(note(MoveStatus {
        volume: Some(volume.name.clone()),
        source: Some(CopyLocation::of(home)),
        to: Some(to),
        ..status
    }))
}

/// The first of a group asks the scheduler for all of them.
fn choose(world: &World, it: &Move, waited: Duration, now: Instant) -> Placing {
    if let Some(to) = fellows(world, it)
        .filter(|other| other.status.phase < MovePhase::Cancelling)
        .find_map(|other| other.status.to.clone())
    {
        return Placing::Chosen(to);
    }
    if let Some(first) = it.spec.together.first().filter(|first| **first != it.spec.claim.name) {
        return Placing::Wait(format!("Waiting for the move of claim {first}, which goes with it, to choose a node"));
    }
    let volumes = it.spec.claims().filter_map(|key| world.bound_volume(world.claims.get(&key)?)).collect();
    let pod = world.waiting_users(&it.spec.claim).min_by_key(|(_, needs)| needs.leans_on_another());
    placement::decide(world, &Wish { holder: Holder::Move(it.name.clone()), pod, company: &[], volumes }, waited, now)
}
