//! The next step for a PV.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    adopt::{self, Adoption, MAX_STEWARDS},
    health::{explain, explain_size, explain_unpinned, other_copy},
    put_back::{self, PutBack},
};
use crate::{
    keys,
    model::{Annotations, Claim, Condition, Home, Origin, Phase, Place, Stage, Stance, Volume, World},
    reconcile::loss,
    runtime::{Next, Notice, QUIET_WAIT, REMINDER, Reason, Subject, Write, gate},
    settings::ProtectNode,
};

/// No PV wakes another.
const RECHECK_OTHERS: Duration = Duration::from_secs(10);

/// `Abandon` may be acted on only when it was decided on a live read of the PV.
#[derive(Debug, PartialEq)]
pub enum Step {
    Wait {
        notices: Vec<Notice>,
        next: Next,
    },
    SetFinalizer(bool),
    Annotate(Annotations, Option<Notice>),
    /// Asks the gate to let the data go.
    Release {
        home: Home,
        by_script: bool,
    },
    PutBack(PutBack),
    Nudge(Box<Write>),
    Adopt(Box<Adoption>),
    /// Finds another agent to look after a volume on a shared file system.
    Rehome(Home, Vec<Place>),
    /// Removes the PV of data that is lost.
    Abandon(Home, Notice),
}

/// `claim` is the one with the UID that the PV names. `waited` is how long the PV has been waiting without a break.
pub fn decide(world: &World, volume: &Volume, claim: Option<&Claim>, waited: Duration, now: Instant) -> Step {
    let warn = |reason, message| wait(vec![Notice::warning(volume, reason, message)], waited, None);
    match &volume.origin {
        Origin::Foreign(Some(evidence)) if world.stance(&evidence.provisioner) == Stance::Served => adopt::plan(
            world, volume, evidence, now,
        )
        .map(Box::new)
        .map_or_else(
            |why| {
                wait([adopt::refusal(volume, &why)].into_iter().chain(unpinned(world, volume)).collect(), waited, None)
            },
            Step::Adopt,
        ),
        Origin::Foreign(_) => wait(Vec::new(), waited, None),
        Origin::Ours(home) if world.stance(home.provisioner()) != Stance::Served => {
            stand_aside(world, volume, home, waited)
        }
        Origin::Ours(home) if let Some(places) = other_stewards(world, home).filter(|_| !home.forgotten) => {
            match waited {
                // The agent may only be restarting.
                _ if waited < QUIET_WAIT => Step::Wait { notices: Vec::new(), next: Next::After(QUIET_WAIT - waited) },
                _ => Step::Rehome(*home.clone(), places),
            }
        }
        Origin::Unreadable(_) if volume.has_finalizer && !volume.deletes => Step::SetFinalizer(false),
        Origin::Unreadable(why) if volume.is_due() => {
            warn(Reason::VolumeFailedDelete, format!("Nothing is erased, because {why}"))
        }
        Origin::Unreadable(why) => {
            warn(Reason::InvalidAnnotation, format!("Holdfast cannot manage this volume: {why}"))
        }
        Origin::Ours(_) if let Some(mark) = world.binding_to_note(volume) => {
            Step::Annotate([(keys::BOUND, Some(mark))].into(), None)
        }
        Origin::Ours(home) if let Some(disk) = successor_disk(world, home) => {
            Step::Annotate([(keys::DISK_ID, Some(disk))].into(), None)
        }
        Origin::Ours(home) if volume.is_due() => reclaim(world, volume, home, claim, waited, now),
        Origin::Ours(home) => {
            finalizer_change(volume, claim).map_or_else(|| tend(world, volume, home, waited), Step::SetFinalizer)
        }
    }
}

/// The disk to which someone has copied the volume's.
fn successor_disk(world: &World, home: &Home) -> Option<String> {
    let report = world.reports.get(&home.place).filter(|report| report.replaces.as_ref() == Some(&home.disk))?;
    report.disk.as_ref().filter(|disk| **disk != home.disk).map(ToString::to_string)
}

/// For a PV that is Released, and that came from elsewhere.
fn never_bound(world: &World, volume: &Volume) -> Vec<Notice> {
    let message = format!(
        "PV {0} is Released, and was never seen Bound in this cluster, so it may come from a backup and nothing is erased. \
         To bind it to its claim, run `kubectl holdfast repair {0}`. If the data is not wanted, delete the PV and purge the \
         orphan",
        volume.name
    );
    let claim = volume.claim.as_ref().and_then(|key| world.claims.get(key));
    let claim = claim.filter(|it| it.volume.as_deref() == Some(volume.name.as_str()));
    let subjects = claim.map(Subject::from).into_iter().chain([Subject::from(volume)]);
    subjects.map(|subject| Notice::warning(subject, Reason::NeverBound, message.clone())).collect()
}

/// For a guest whose provisioner's name is not Holdfast's to act under now.
fn stand_aside(world: &World, volume: &Volume, home: &Home, waited: Duration) -> Step {
    let (name, stance) = (home.provisioner(), world.stance(home.provisioner()));
    let why = match stance {
        // Some of its releases would never take the finalizer off.
        Stance::Yielded(_) | Stance::NotServed if volume.has_finalizer && home.replacement.is_none() => {
            return Step::SetFinalizer(false);
        }
        Stance::Yielded(pod) => format!("pod {pod} serves {name}"),
        Stance::NotServed => format!("Holdfast does not serve {name}; set the chart value localPath.enabled"),
        _ => format!("the settings for {name} cannot be read; check the chart value localPath.namespace"),
    };
    let notice = Notice::warning(volume, Reason::CleanupWaiting, format!("Holdfast erases nothing, because {why}"));
    let is_stuck = volume.is_due() && !matches!(stance, Stance::Yielded(_));
    wait(is_stuck.then_some(notice).into_iter().collect(), waited, None)
}

/// Where else to look for a shared volume that its node does not show.
fn other_stewards(world: &World, home: &Home) -> Option<Vec<Place>> {
    let is_unreported = world.agents.contains(&home.place.node) && !world.reports.contains_key(&home.place);
    let nodes = (home.is_shared() && !world.shows(home) && !is_unreported).then(|| world.stewards(&home.place.path))?;
    let others = nodes.into_iter().filter(|node| node.name != home.place.node).take(MAX_STEWARDS);
    Some(others.map(|node| Place { node: node.name.clone(), path: home.place.path.clone() }).collect())
}

fn unpinned(world: &World, volume: &Volume) -> Vec<Notice> {
    let subjects = [Some(Subject::from(volume)), world.claim_of(volume).map(Subject::from)].into_iter().flatten();
    subjects.filter_map(|it| Some(Notice::warning(it, Reason::NotPinned, explain_unpinned(volume)?))).collect()
}

/// Warns, once the wait is no longer a short one.
fn wait(notices: Vec<Notice>, waited: Duration, recheck: Option<Duration>) -> Step {
    let (notices, next) = match notices {
        notices if notices.is_empty() => (notices, Next::Never),
        _ if waited < QUIET_WAIT => (Vec::new(), Next::After(QUIET_WAIT - waited)),
        notices => (notices, Next::After(REMINDER)),
    };
    Step::Wait { notices, next: next.or_sooner(recheck) }
}

/// Keeps a PV's annotations true, and its claim's owner informed.
fn tend(world: &World, volume: &Volume, home: &Home, waited: Duration) -> Step {
    let claim = world.claim_of(volume).filter(|_| volume.phase == Phase::Bound);
    if let Some(Claim { key, version, .. }) = claim.filter(|claim| claim.is_lost) {
        let write =
            Write::NudgeClaim { claim: key.clone(), version: version.clone(), volume_uid: volume.version.uid.clone() };
        return Step::Nudge(Box::new(write));
    }
    let subject = claim.map_or_else(|| Subject::from(volume), Subject::from);
    let (mut annotations, mut notice) = (Annotations::new(), None);
    if let Some((node, report)) =
        world.nodes.get(&home.place.node).zip(world.reports.get(&home.place)).filter(|_| world.shows(home))
    {
        // These say what "as before" means at the next incident.
        let facts = [
            (keys::NODE_UID, &home.node_uid, &node.uid),
            (keys::MACHINE_ID, &home.machine_id, &node.machine_id),
            (keys::MOUNT_POINT, &home.mount_point, &report.mount_point),
        ];
        let changed = facts.into_iter().filter(|(_, old, new)| old != new && !new.is_empty());
        annotations.extend(changed.map(|(key, _, new)| (key, Some(new.clone()))));
        if home.forgotten {
            annotations.insert(keys::FORGOTTEN, None);
        }
        if home.takes_old_copy && !report.old_copies.contains(&volume.name) {
            annotations.insert(keys::TAKES_OLD_COPY, None);
        }
        if !home.is_in_flux() && (home.forgotten || (!home.node_uid.is_empty() && home.node_uid != node.uid)) {
            let message = format!(
                "Node {} is back with disk {}. The data is as it was, and nothing needs doing",
                node.name, home.disk
            );
            notice = Some(Notice::normal(subject.clone(), Reason::NodeReturned, message));
        }
    }
    if !home.used
        && home.policy.protect_node() != ProtectNode::Never
        && world.users_at_home(volume, home).next().is_some()
    {
        annotations.insert(keys::USED, Some("true".to_owned()));
    }
    if let Some((guest, scripts)) = home.guest.as_ref().zip(world.scripts())
        && guest.is_scripted != scripts.has(Stage::Teardown)
    {
        annotations.insert(keys::SCRIPTED, (!guest.is_scripted).then(|| "true".to_owned()));
    }
    if !annotations.is_empty() {
        return Step::Annotate(annotations, notice);
    }
    if let Some(plan) = put_back::plan(world, volume) {
        return Step::PutBack(plan);
    }
    // With the policy Retain it may as well be one that is kept on purpose.
    if volume.is_released_unproven() && (volume.deletes || world.claims_naming(&volume.name).next().is_some()) {
        return wait(never_bound(world, volume), waited, None);
    }
    let condition = Condition::of(world, volume, home);
    let with_hint = |(reason, message)| (reason, format!("{message}{}", other_copy(world, &condition, volume)));
    let trouble = explain(&condition, volume, home).map(with_hint).or_else(|| explain_size(world, volume, home));
    let trouble =
        trouble.filter(|_| claim.is_some()).map(|(reason, message)| Notice::warning(subject, reason, message));
    let slip = home.slip.clone().map(|slip| Notice::warning(volume, Reason::InvalidAnnotation, slip));
    wait(trouble.into_iter().chain(slip).chain(unpinned(world, volume)).collect(), waited, None)
}

fn reclaim(world: &World, volume: &Volume, home: &Home, claim: Option<&Claim>, waited: Duration, now: Instant) -> Step {
    let objection = gate::objection_to_reclaim(world, volume, home, &Vec::from_iter(claim));
    let (place, condition) = (&home.place, Condition::of(world, volume, home));
    let time_left = loss::time_until_written_off(world, volume, home, now);
    let is_awaited = claim.is_some_and(|it| it.volume.as_ref().is_none_or(|name| name == volume.name.as_str()));
    if time_left == Some(Duration::ZERO) && !is_awaited && world.move_under_way(&volume.name).is_none() {
        let message = format!(
            "The disk at {place} is lost, so the PV is removed and nothing is erased. If the disk returns, its data is \
             listed as an orphan"
        );
        return Step::Abandon(home.clone(), Notice::warning(volume, Reason::VolumeAbandoned, message));
    }
    let is_elsewhere = condition.is_absence() || matches!(condition, Condition::DiskMoved(_));
    if is_awaited || (world.agents.contains(&place.node) && !is_elsewhere) {
        return release(world, volume, home, objection, waited);
    }
    let mut message = match explain(&condition, volume, home).filter(|_| is_elsewhere) {
        Some((_, message)) => message,
        None => format!(
            "The data is on node {}, whose agent is not attached. Check the node and its holdfast-agent pod",
            place.node
        ),
    };
    if time_left.is_some() {
        message = format!("{message}, and after {} the PV is removed", home.policy.grace_text());
    }
    wait(
        vec![Notice::warning(volume, Reason::CleanupWaiting, message)],
        waited,
        time_left.filter(|left| !left.is_zero()),
    )
}

fn release(world: &World, volume: &Volume, home: &Home, objection: Option<String>, waited: Duration) -> Step {
    let hold =
        |message| wait(vec![Notice::warning(volume, Reason::CleanupWaiting, message)], waited, Some(RECHECK_OTHERS));
    if let Some(why) = objection {
        return hold(format!("Nothing is erased, because {why}"));
    }
    let by_script = match (&home.guest, world.scripts()) {
        (Some(_), Some(scripts)) => scripts.has(Stage::Teardown),
        (Some(guest), None) if guest.is_scripted => {
            return hold("Its teardown script is in a ConfigMap that is missing or invalid; put that back".to_owned());
        }
        _ => false,
    };
    if by_script && !home.policy.keep_deleted_for.is_zero() {
        let key = keys::KEEP_DELETED_FOR;
        return hold(format!("The teardown script would not keep the data; to have it run, set {key} to 0s"));
    }
    Step::Release { home: home.clone(), by_script }
}

/// The finalizer is there so that a PV which is deleted before its claim is still cleaned up, and so that a
/// recreation keeps its journal.
fn finalizer_change(volume: &Volume, claim: Option<&Claim>) -> Option<bool> {
    // Kubernetes binds no PV that is being deleted, so a claim that still waits needs it out of the way.
    let is_awaited = volume.phase == Phase::Unbound && claim.is_some_and(|claim| !claim.terminating);
    let asks_for_nothing = volume.claim_uid.is_none() || volume.phase == Phase::Failed || volume.is_released_unproven();
    let can_be_released = !volume.terminating || !(asks_for_nothing || is_awaited);
    let holds_journal = volume.home().is_some_and(|home| home.replacement.is_some());
    match (volume.has_finalizer, holds_journal || (volume.deletes && can_be_released)) {
        (true, false) => Some(false),
        (false, true) if !volume.terminating => Some(true),
        _ => None,
    }
}
