//! The next step for a PV.

use std::time::Duration;

use holdfast_types::NodeName;
use tokio::time::Instant;

use super::{
    adopt::{self, Adoption, MAX_STEWARDS},
    dataless,
    health::{explain, explain_size, explain_unpinned, other_copy, stand_in_warnings},
    restore::{self, PutBack},
};
use crate::{
    keys,
    model::{
        Annotations, Cache, Claim, Condition, Origin, Phase, Place, ProvisionerStatus, Stage, Volume, VolumeAttributes,
        takeover::ForeignVolume,
    },
    reconcile::node_loss,
    runtime::{Event, InvolvedObject, Next, QUIET_WAIT, REMINDER, Reason, Write, gate},
    settings::{Policy, ProtectNode},
};

/// No PV wakes another.
const RECHECK_OTHERS: Duration = Duration::from_secs(10);

/// `Abandon` may be acted on only when it was decided on a live read of the PV.
#[derive(Debug, PartialEq)]
pub enum Step {
    Wait {
        events: Vec<Event>,
        next: Next,
    },
    SetFinalizer(bool),
    Annotate(Annotations, Option<Event>),
    /// Asks the gate to let the data go.
    Release {
        attrs: VolumeAttributes,
        by_script: bool,
    },
    PutBack(PutBack),
    Nudge(Box<Write>),
    Adopt(Box<Adoption>),
    /// Removes a PV that was never adopted, and whose Node is gone.
    WriteOff(NodeName),
    /// Finds another agent to look after a volume on a shared file system.
    Repin(VolumeAttributes, Vec<Place>),
    /// Removes the PV of data that is lost.
    Abandon(VolumeAttributes, Event),
}

/// `claim` is the one with the UID that the PV names. `waited` is how long the PV has been waiting without a break.
pub fn decide(cache: &Cache, volume: &Volume, claim: Option<&Claim>, waited: Duration, now: Instant) -> Step {
    let warn = |reason, message| wait(vec![Event::warning(volume, reason, message)], waited, None);
    match &volume.origin {
        Origin::Foreign(Some(foreign))
            if cache.provisioner_status(&foreign.provisioner) == ProvisionerStatus::Served =>
        {
            take_over(cache, volume, foreign, waited)
        }
        Origin::Foreign(_) => wait(Vec::new(), waited, None),
        Origin::Ours(attrs) if cache.provisioner_status(attrs.provisioner()) != ProvisionerStatus::Served => {
            stand_aside(cache, volume, attrs, waited)
        }
        Origin::Ours(attrs)
            if let Some(places) =
                other_nodes(cache, attrs).filter(|_| !attrs.forgotten && !node_loss::is_wiped(cache, attrs)) =>
        {
            match waited {
                // The agent may only be restarting.
                _ if waited < QUIET_WAIT => Step::Wait { events: Vec::new(), next: Next::After(QUIET_WAIT - waited) },
                _ => Step::Repin(*attrs.clone(), places),
            }
        }
        Origin::Unreadable(_) if volume.has_finalizer && !volume.deletes => Step::SetFinalizer(false),
        Origin::Unreadable(why) if volume.is_due() => {
            warn(Reason::VolumeFailedDelete, format!("Nothing is erased, because {why}"))
        }
        Origin::Unreadable(why) => {
            warn(Reason::InvalidAnnotation, format!("Holdfast cannot manage this volume: {why}"))
        }
        Origin::Ours(_) if let Some(mark) = cache.binding_to_note(volume) => {
            Step::Annotate([(keys::BOUND, Some(mark))].into(), None)
        }
        Origin::Ours(attrs) if let Some(disk) = successor_disk(cache, attrs) => {
            Step::Annotate([(keys::DISK_ID, Some(disk))].into(), None)
        }
        // Its pod goes on in a directory that the kubelet makes, so the PV is adopted afresh.
        Origin::Ours(attrs) if volume.makes_stand_in && !volume.terminating && node_loss::is_wiped(cache, attrs) => {
            Step::Annotate([(keys::FORMAT, None)].into(), None)
        }
        Origin::Ours(attrs) if volume.is_due() => reclaim(cache, volume, attrs, claim, waited, now),
        Origin::Ours(attrs) => {
            finalizer_change(volume, claim).map_or_else(|| tend(cache, volume, attrs, waited), Step::SetFinalizer)
        }
    }
}

fn take_over(cache: &Cache, volume: &Volume, foreign: &ForeignVolume, waited: Duration) -> Step {
    let lost = cache.lost_node_of_foreign(volume, foreign).filter(|_| dataless::is_unwanted(cache, volume, waited));
    let grace_left = Policy::default().node_loss_grace.saturating_sub(waited);
    match (adopt::plan(cache, volume, foreign), lost) {
        (Ok(adoption), _) => Step::Adopt(Box::new(adoption)),
        (Err(_), Some(node)) if grace_left.is_zero() => Step::WriteOff(node),
        (Err(why), _) => {
            let events = [adopt::refusal(volume, &why)].into_iter().chain(unpinned(cache, volume)).collect();
            wait(events, waited, Some(grace_left).filter(|left| volume.phase == Phase::Released && !left.is_zero()))
        }
    }
}

/// The disk to which someone has copied the volume's.
fn successor_disk(cache: &Cache, attrs: &VolumeAttributes) -> Option<String> {
    let report = cache.reports.get(&attrs.place).filter(|report| report.replaces.as_ref() == Some(&attrs.disk))?;
    report.disk.as_ref().filter(|disk| **disk != attrs.disk).map(ToString::to_string)
}

/// For a PV that is Released, and that came from elsewhere.
fn never_bound(cache: &Cache, volume: &Volume) -> Vec<Event> {
    let message = format!(
        "PV {0} is Released, and was never seen Bound in this cluster, so it may come from a backup and nothing is erased. \
         To bind it to its claim, run `kubectl holdfast repair {0}`. If the data is not wanted, delete the PV and purge the \
         orphan",
        volume.name
    );
    let claim = volume.claim.as_ref().and_then(|key| cache.claims.get(key));
    let claim = claim.filter(|it| it.volume.as_deref() == Some(volume.name.as_str()));
    let subjects = claim.map(InvolvedObject::from).into_iter().chain([InvolvedObject::from(volume)]);
    subjects.map(|subject| Event::warning(subject, Reason::NeverBound, message.clone())).collect()
}

/// For a local-path volume whose provisioner's name is not Holdfast's to act under now.
fn stand_aside(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes, waited: Duration) -> Step {
    let (name, provisioner_status) = (attrs.provisioner(), cache.provisioner_status(attrs.provisioner()));
    let why = match provisioner_status {
        // Some of its releases would never take the finalizer off.
        ProvisionerStatus::Yielded(_) | ProvisionerStatus::NotServed
            if volume.has_finalizer && attrs.replacement.is_none() =>
        {
            return Step::SetFinalizer(false);
        }
        ProvisionerStatus::Yielded(pod) => format!("pod {pod} serves {name}"),
        ProvisionerStatus::NotServed => {
            format!("Holdfast does not serve {name}; set the chart value localPath.enabled")
        }
        _ => format!("the settings for {name} cannot be read; check the chart value localPath.namespace"),
    };
    let event = Event::warning(volume, Reason::CleanupWaiting, format!("Holdfast erases nothing, because {why}"));
    let is_stuck = volume.is_due() && !matches!(provisioner_status, ProvisionerStatus::Yielded(_));
    wait(is_stuck.then_some(event).into_iter().collect(), waited, None)
}

/// Where else to look for a shared volume that its node does not show.
fn other_nodes(cache: &Cache, attrs: &VolumeAttributes) -> Option<Vec<Place>> {
    let is_unreported = cache.agents.contains(&attrs.place.node) && !cache.reports.contains_key(&attrs.place);
    let nodes = (attrs.is_shared() && !cache.shows(attrs) && !is_unreported)
        .then(|| cache.nodes_for_shared_path(&attrs.place.path))?;
    let others = nodes.into_iter().filter(|node| node.name != attrs.place.node).take(MAX_STEWARDS);
    Some(others.map(|node| Place { node: node.name.clone(), path: attrs.place.path.clone() }).collect())
}

fn unpinned(cache: &Cache, volume: &Volume) -> Vec<Event> {
    let subjects =
        [Some(InvolvedObject::from(volume)), cache.claim_of(volume).map(InvolvedObject::from)].into_iter().flatten();
    subjects.filter_map(|it| Some(Event::warning(it, Reason::NotPinned, explain_unpinned(volume)?))).collect()
}

/// Warns, once the wait is no longer a short one.
fn wait(events: Vec<Event>, waited: Duration, recheck: Option<Duration>) -> Step {
    let (events, next) = match events {
        events if events.is_empty() => (events, Next::Never),
        _ if waited < QUIET_WAIT => (Vec::new(), Next::After(QUIET_WAIT - waited)),
        events => (events, Next::After(REMINDER)),
    };
    Step::Wait { events, next: next.or_sooner(recheck) }
}

/// Keeps a PV's annotations true, and its claim's owner informed.
fn tend(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes, waited: Duration) -> Step {
    let claim = cache.claim_of(volume).filter(|_| volume.phase == Phase::Bound);
    if let Some(Claim { key, version, .. }) = claim.filter(|claim| claim.is_lost) {
        let write =
            Write::NudgeClaim { claim: key.clone(), version: version.clone(), volume_uid: volume.version.uid.clone() };
        return Step::Nudge(Box::new(write));
    }
    let subject = claim.map_or_else(|| InvolvedObject::from(volume), InvolvedObject::from);
    let (mut annotations, mut event) = (Annotations::new(), None);
    if let Some((node, report)) =
        cache.nodes.get(&attrs.place.node).zip(cache.reports.get(&attrs.place)).filter(|_| cache.shows(attrs))
    {
        // These say what "as before" means at the next incident.
        let facts = [
            (keys::NODE_UID, &attrs.node_uid, &node.uid),
            (keys::MACHINE_ID, &attrs.machine_id, &node.machine_id),
            (keys::MOUNT_POINT, &attrs.mount_point, &report.mount_point),
        ];
        let changed = facts.into_iter().filter(|(_, old, new)| old != new && !new.is_empty());
        annotations.extend(changed.map(|(key, _, new)| (key, Some(new.clone()))));
        if attrs.forgotten {
            annotations.insert(keys::FORGOTTEN, None);
        }
        if attrs.takes_old_copy && !report.old_copies.contains(&volume.name) {
            annotations.insert(keys::TAKES_OLD_COPY, None);
        }
        if !attrs.is_in_flux() && (attrs.forgotten || (!attrs.node_uid.is_empty() && attrs.node_uid != node.uid)) {
            let message = format!(
                "Node {} is back with disk {}. The data is as it was, and no action is needed",
                node.name, attrs.disk
            );
            event = Some(Event::normal(subject.clone(), Reason::NodeReturned, message));
        }
    }
    if !attrs.used
        && attrs.policy.protect_node() != ProtectNode::Never
        && cache.users_on_source(volume, attrs).next().is_some()
    {
        annotations.insert(keys::USED, Some("true".to_owned()));
    }
    if let Some((local_path, scripts)) = attrs.local_path.as_ref().zip(cache.scripts())
        && local_path.is_scripted != scripts.has(Stage::Teardown)
    {
        annotations.insert(keys::SCRIPTED, (!local_path.is_scripted).then(|| "true".to_owned()));
    }
    if !annotations.is_empty() {
        return Step::Annotate(annotations, event);
    }
    if let Some(plan) = restore::plan(cache, volume) {
        return Step::PutBack(plan);
    }
    // With the policy Retain it may as well be one that is kept on purpose.
    if volume.is_released_unproven() && (volume.deletes || cache.claims_naming(&volume.name).next().is_some()) {
        return wait(never_bound(cache, volume), waited, None);
    }
    let condition = Condition::of(cache, volume, attrs);
    let with_hint = |(reason, message)| (reason, format!("{message}{}", other_copy(cache, &condition, volume)));
    let wiped = node_loss::is_wiped(cache, attrs).then(|| {
        let message = format!(
            "A restart has emptied {}, which is not on a disk, and the data is gone. Delete the claim to get a new volume",
            attrs.place
        );
        (Reason::DiskMissing, message)
    });
    let trouble = wiped.or_else(|| explain(&condition, volume, attrs).map(with_hint));
    let trouble = trouble.or_else(|| explain_size(cache, volume, attrs));
    let trouble = trouble.filter(|_| claim.is_some()).map(|(reason, message)| Event::warning(subject, reason, message));
    let slip = attrs.slip.clone().map(|slip| Event::warning(volume, Reason::InvalidAnnotation, slip));
    let advice = unpinned(cache, volume).into_iter().chain(stand_in_warnings(cache, volume));
    wait(trouble.into_iter().chain(slip).chain(advice).collect(), waited, None)
}

fn reclaim(
    cache: &Cache,
    volume: &Volume,
    attrs: &VolumeAttributes,
    claim: Option<&Claim>,
    waited: Duration,
    now: Instant,
) -> Step {
    let objection = gate::objection_to_reclaim(cache, volume, attrs, &Vec::from_iter(claim));
    let (place, condition) = (&attrs.place, Condition::of(cache, volume, attrs));
    let time_left = node_loss::time_until_written_off(cache, volume, attrs, now);
    let is_awaited = claim.is_some_and(|it| it.volume.as_ref().is_none_or(|name| name == volume.name.as_str()));
    if time_left == Some(Duration::ZERO) && !is_awaited && cache.move_under_way(&volume.name).is_none() {
        let message = match node_loss::is_wiped(cache, attrs) {
            true => format!("A restart has emptied {place}, so the PV is removed with nothing to erase"),
            false => format!(
                "The disk at {place} is lost, so the PV is removed and nothing is erased. If the disk returns, its \
                 data is listed as an orphan"
            ),
        };
        return Step::Abandon(attrs.clone(), Event::warning(volume, Reason::VolumeAbandoned, message));
    }
    let is_elsewhere = condition.is_absence() || matches!(condition, Condition::DiskMoved(_));
    if is_awaited || (cache.agents.contains(&place.node) && !is_elsewhere) {
        return release(cache, volume, attrs, objection, waited);
    }
    let mut message = match explain(&condition, volume, attrs).filter(|_| is_elsewhere) {
        Some((_, message)) => message,
        None => format!(
            "The data is on node {}, whose agent is not attached. Check the node and its holdfast-agent pod",
            place.node
        ),
    };
    if time_left.is_some() {
        message = format!("{message}, and after {} the PV is removed", attrs.policy.grace_text());
    }
    wait(
        vec![Event::warning(volume, Reason::CleanupWaiting, message)],
        waited,
        time_left.filter(|left| !left.is_zero()),
    )
}

fn release(
    cache: &Cache,
    volume: &Volume,
    attrs: &VolumeAttributes,
    objection: Option<String>,
    waited: Duration,
) -> Step {
    let hold =
        |message| wait(vec![Event::warning(volume, Reason::CleanupWaiting, message)], waited, Some(RECHECK_OTHERS));
    if let Some(why) = objection {
        return hold(format!("Nothing is erased, because {why}"));
    }
    let by_script = match (&attrs.local_path, cache.scripts()) {
        (Some(_), Some(scripts)) if let Some(why) = scripts.obstacle(Stage::Teardown) => {
            return hold(format!("Nothing is erased, because {why}"));
        }
        (Some(_), Some(scripts)) => scripts.has(Stage::Teardown),
        (Some(local_path), None) if local_path.is_scripted => {
            return hold("Its teardown script is in a ConfigMap that is missing or invalid; put that back".to_owned());
        }
        _ => false,
    };
    if by_script && !attrs.policy.keep_deleted_for.is_zero() {
        let key = keys::KEEP_DELETED_FOR;
        return hold(format!("The teardown script would not keep the data; to have it run, set {key} to 0s"));
    }
    Step::Release { attrs: attrs.clone(), by_script }
}

/// The finalizer is there so that a PV which is deleted before its claim is still cleaned up, and so that a
/// recreation keeps its journal.
fn finalizer_change(volume: &Volume, claim: Option<&Claim>) -> Option<bool> {
    // Kubernetes binds no PV that is being deleted, so a claim that still waits needs it out of the way.
    let is_awaited = volume.phase == Phase::Unbound && claim.is_some_and(|claim| !claim.terminating);
    let asks_for_nothing = volume.claim_uid.is_none() || volume.phase == Phase::Failed || volume.is_released_unproven();
    let can_be_released = !volume.terminating || !(asks_for_nothing || is_awaited);
    let holds_journal = volume.attrs().is_some_and(|attrs| attrs.replacement.is_some());
    match (volume.has_finalizer, holds_journal || (volume.deletes && can_be_released)) {
        (true, false) => Some(false),
        (false, true) if !volume.terminating => Some(true),
        _ => None,
    }
}
