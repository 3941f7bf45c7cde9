//! The next step of a move.

use std::time::Duration;

use holdfast_types::{NodeName, VolumeName};
use tokio::time::Instant;

use super::group::{self, has_dropped_out, is_ready_to_switch};
use crate::{
    model::{
        Cache, CopyLocation, Ending, Move, MoveState, MoveStatus, ObjectKey, Place, PlaceholderOwner,
        ProvisionerStatus, Read, Stage, Switch, Volume, VolumeAttributes, VolumeCopy,
    },
    reconcile::placement::{self, PlacementRequest, Placing},
    runtime::{QUIET_WAIT, REMINDER, Write},
};

/// Room on a node wakes no move.
const RECHECK_ROOM: Duration = Duration::from_secs(20);
const RECHECK_DISCARD: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Step<'a> {
    /// Only the status changes. If even that is as it was, the move waits this long.
    Note(Box<MoveStatus>, Duration),
    Do(Vec<Write>),
    RejectPlaceholder(Write),
    /// Plans to replace the PV by one for which the kubelet makes no empty directory.
    PlanConversion(VolumeName),
    Convert(&'a VolumeName, &'a Switch),
    Start(Box<VolumeCopy>),
    /// With the UIDs of the pods that were evicted.
    Seal(&'a VolumeCopy, &'a [String]),
    /// With the size of the volume.
    Copy(&'a VolumeCopy, u64),
    Commit(&'a VolumeCopy, &'a CopyLocation),
    Admit(&'a VolumeCopy, &'a CopyLocation, &'a Switch),
    Switch(&'a VolumeCopy, &'a CopyLocation, &'a Switch),
    Clean(&'a VolumeCopy, &'a CopyLocation),
    Undo(&'a VolumeCopy, Ending),
}

fn note(status: MoveStatus) -> Step<'static> {
    Step::Note(Box::new(status), REMINDER)
}

/// Why a volume cannot be moved at all. It completes "because".
pub fn obstacle(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Option<String> {
    let has_scripts = cache.scripts().is_some_and(|it| it.has(Stage::Setup) || it.has(Stage::Teardown));
    Some(match &attrs.local_path {
        Some(local_path) if local_path.is_shared => "it is on a file system that all nodes share".to_owned(),
        Some(local_path) if local_path.is_scripted || has_scripts => {
            "custom setup or teardown scripts manage its directory".to_owned()
        }
        Some(local_path)
            if matches!(
                cache.provisioner_status(&local_path.provisioner),
                ProvisionerStatus::Yielded(_) | ProvisionerStatus::NotServed
            ) =>
        {
            format!("Holdfast does not serve {} at present", local_path.provisioner)
        }
        // A move needs a PV whose directory the kubelet looks for.
        Some(_) if cache.is_hidden_from_kubelet(&attrs.place) => {
            "the kubelet cannot see its base path; bind that into the kubelet's container".to_owned()
        }
        _ if volume.pin.is_none() => "its PV is not pinned to a node; run `kubectl holdfast repair`".to_owned(),
        _ if volume.terminating => "its PV is being deleted".to_owned(),
        _ if attrs.is_in_flux() => "its data is lost, and its claim is being recreated".to_owned(),
        _ => return None,
    })
}

pub fn decide<'a>(cache: &Cache, it: &'a Move, waited: Duration, now: Instant) -> Step<'a> {
    let status = &it.status;
    match status.state() {
        MoveState::Waiting
        | MoveState::Rebinding { .. }
        | MoveState::Sealing { .. }
        | MoveState::Copying { .. }
        | MoveState::Copied { .. }
            if let Some(why) = called_off(cache, it, waited) =>
        {
            note(status.cancel(why))
        }
        MoveState::Waiting | MoveState::Rebinding { .. } => {
            begin(cache, it, waited, now).unwrap_or_else(|why| match waited {
                // The cache may not have seen the claim or the node yet.
                _ if waited < QUIET_WAIT => Step::Note(Box::new(status.stored().clone()), QUIET_WAIT - waited),
                _ => note(status.fail(why)),
            })
        }
        MoveState::Converting { volume, switch } => Step::Convert(volume, switch),
        MoveState::Sealing { copy, .. } | MoveState::Copying { copy, .. } | MoveState::Copied { copy, .. }
            if let Some(why) = overtaken(cache, it, copy) =>
        {
            note(status.cancel(why))
        }
        MoveState::Sealing { copy, evicted } => Step::Seal(copy, evicted),
        MoveState::Copying { copy, total_bytes, .. } => Step::Copy(copy, *total_bytes),
        MoveState::Copied { copy, target } => {
            match it.spec.claims().skip(1).find(|claim| !is_ready_to_switch(cache, claim, &copy.to)) {
                Some(claim) => note(status.with_reason(group::waiting_for(&claim))),
                None => Step::Commit(copy, target),
            }
        }
        MoveState::Admitting { copy, target, switch } => Step::Admit(copy, target, switch),
        MoveState::Switching { copy, target, switch } => Step::Switch(copy, target, switch),
        MoveState::Cleaning { copy, target } => Step::Clean(copy, target),
        MoveState::Cancelling { copy, failed } => Step::Undo(copy, Ending::given_up(*failed)),
        MoveState::Ended(_) | MoveState::Unreadable => note(status.stored().clone()),
    }
}

/// Why the move is no longer wanted.
fn called_off(cache: &Cache, it: &Move, waited: Duration) -> Option<String> {
    if it.terminating {
        return Some(super::deletion::REASON.to_owned());
    }
    // Once one has gone, the others must follow, or the pod could run nowhere.
    if group::others(cache, it).any(|other| other.status.phase.is_committed()) {
        return None;
    }
    // An earlier group of the same claims may have ended just before this one was made.
    let is_out = |other: &&Move| has_dropped_out(other) && (waited >= QUIET_WAIT || other.created > it.created);
    if let Some(other) = group::others(cache, it).find(is_out) {
        return Some(format!(
            "The volume must move together with that of VolumeMove {0}, which does not go on. Run `kubectl get \
             volumemove {0}` to see why",
            other.name
        ));
    }
    let (_, attrs) = it.spec.follows.as_ref().and_then(|_| cache.bound_volume(cache.claims.get(&it.spec.claim)?))?;
    let source = cache.nodes.get(&attrs.place.node)?;
    // A volume may go only for the sake of a pod that is evicted for another.
    let is_needed = it
        .spec
        .claims()
        .flat_map(|claim| cache.waiting_users(&claim))
        .any(|(pod, needs)| cache.keeps_from(pod, needs, source).is_some());
    (!is_needed).then(|| {
        format!("The move is not needed any more, because no waiting pod is unable to run on node {}", source.name)
    })
}

/// What has happened since the copy began that ends it.
fn overtaken(cache: &Cache, it: &Move, copy: &VolumeCopy) -> Option<String> {
    if let Some(pod) = cache.users(&it.spec.claim).find(|pod| cache.stops(it, pod)) {
        return Some(scheduled(&pod.key));
    }
    let claim = cache.claims.get(&it.spec.claim).filter(|claim| !claim.terminating);
    let volume = claim.and_then(|claim| cache.volume_of(claim)).filter(|volume| volume.name == copy.volume);
    match [&copy.source.node, &copy.to].into_iter().find(|node| !cache.nodes.contains_key(*node)) {
        Some(node) => Some(format!("Node {node} was deleted during the move")),
        None => volume.is_none().then(|| format!("Claim {} or its PV was deleted during the move", it.spec.claim)),
    }
}

pub fn scheduled(pod: &ObjectKey) -> String {
    format!("The volume stays where it was, because pod {pod} was scheduled with it")
}

pub fn copying(copy: &VolumeCopy) -> String {
    format!("Copying the volume from node {} to node {}", copy.source.node, copy.to)
}

/// The error is why the move cannot be made.
fn begin(cache: &Cache, it: &Move, waited: Duration, now: Instant) -> Result<Step<'static>, String> {
    let wait = |why: String| Ok(Step::Note(Box::new(it.status.with_reason(why)), RECHECK_ROOM));
    let rank = |it: &Move| (it.status.state().is_waiting(), it.created, it.name.clone());
    if let Some(other) = cache
        .moves_of(&it.spec.claim)
        .find(|other| !other.status.phase.has_ended() && other.name != it.name && rank(other) < rank(it))
    {
        return wait(format!("Waiting for VolumeMove {}, which moves the same claim, to end", other.name));
    }
    let claim = cache.claims.get(&it.spec.claim).filter(|claim| !claim.terminating);
    let claim = claim.ok_or_else(|| format!("There is no claim {}", it.spec.claim))?;
    let Some((volume, attrs)) = cache.bound_volume(claim) else {
        // Its PV has just been replaced.
        let is_rebinding = matches!(it.status.state(), MoveState::Rebinding { .. })
            || cache.volume_of(claim).is_some_and(|volume| volume.attrs().is_some());
        return if is_rebinding && claim.volume.is_some() {
            wait(format!("Waiting for claim {} to be Bound", claim.key))
        } else {
            Err(format!("Claim {} is not bound to a Holdfast volume", claim.key))
        };
    };
    obstacle(cache, volume, attrs).map_or(Ok(()), |why| Err(format!("The volume cannot be moved, because {why}")))?;
    if it.spec.to.as_ref() == Some(&attrs.place.node) {
        let reason = format!("The volume is already on node {}", attrs.place.node);
        return Ok(note(it.status.enter(MoveState::Ended(Ending::AlreadyOn(attrs.place.node.clone())), reason)));
    }
    let check = |name: &NodeName| {
        let node = cache.nodes.get(name).ok_or_else(|| format!("There is no node {name}"))?;
        placement::destination(cache, volume, attrs, node)
            .map(drop)
            .map_err(|ineligible| format!("Node {name} {ineligible}"))
    };
    if cache.config.is_none() || cache.provisioner_status(attrs.provisioner()) != ProvisionerStatus::Served {
        return wait(
            "Waiting for a valid Holdfast configuration. Run `kubectl holdfast doctor` to see what is wrong".to_owned(),
        );
    }
    it.spec.to.iter().try_for_each(check)?;
    if let Some(pod) = it.spec.claims().flat_map(|claim| cache.users(&claim)).find(|pod| cache.stops(it, pod)) {
        return match it.spec.follows {
            // The next attempt takes this pod into account.
            Some(_) => Ok(note(it.status.cancel(scheduled(&pod.key)))),
            None => wait(format!(
                "Waiting for pod {} to finish or be deleted, because it uses the volume. This move evicts no pods",
                pod.key
            )),
        };
    }
    if !cache.nodes.contains_key(&attrs.place.node) {
        return Err(format!("The volume cannot be moved, because its node {} was deleted", attrs.place.node));
    }
    if !cache.shows(attrs) {
        return wait(format!("Waiting for the agent on node {} to report the volume's disk", attrs.place.node));
    }
    let to = match it.spec.to.clone().map_or_else(|| choose(cache, it, waited, now), Placing::Chosen) {
        Placing::Chosen(to) => to,
        Placing::Do(writes) => return Ok(Step::Do(writes)),
        Placing::Reject(write) => return Ok(Step::RejectPlaceholder(write)),
        Placing::Wait(why) => return wait(why),
    };
    check(&to)?;
    if !cache.agents.contains(&to) {
        return wait(format!("Waiting for the agent on node {to} to connect"));
    }
    // A move that was deleted just now has left that to the task of the disk.
    let has_earlier_copy = |place: &Place| {
        place.node == to && cache.reports.get(place).is_some_and(|report| report.transits.contains_key(&volume.name))
    };
    if cache.pending_at(&volume.name).any(has_earlier_copy) {
        let reason = format!("Waiting for node {to} to discard an earlier move's copy of the volume");
        return Ok(Step::Note(Box::new(it.status.with_reason(reason)), RECHECK_DISCARD));
    }
    if volume.makes_stand_in {
        return Ok(Step::PlanConversion(volume.name.clone()));
    }
    let (volume, source) = (volume.name.clone(), CopyLocation::of(attrs));
    Ok(Step::Start(Box::new(VolumeCopy { id: it.copy_id(), volume, source, to, read: Read::Sealed })))
}

/// The first of a group asks the scheduler for all of them.
fn choose(cache: &Cache, it: &Move, waited: Duration, now: Instant) -> Placing {
    if let Some(to) =
        group::others(cache, it).filter(|other| !has_dropped_out(other)).find_map(|other| other.status.to.clone())
    {
        return Placing::Chosen(to);
    }
    if let Some(first) = it.spec.together.first().filter(|first| **first != it.spec.claim.name) {
        return Placing::Wait(format!(
            "Waiting for the move of claim {first} to choose a node, since both must move together"
        ));
    }
    let volumes = it.spec.claims().filter_map(|key| cache.bound_volume(cache.claims.get(&key)?)).collect();
    let pod = cache.waiting_users(&it.spec.claim).min_by_key(|(_, needs)| needs.leans_on_another());
    placement::decide(
        cache,
        &PlacementRequest { holder: PlaceholderOwner::Move(it.name.clone()), pod, company: &[], volumes },
        waited,
        now,
    )
}
