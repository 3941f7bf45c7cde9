//! The next step of a move.

use std::time::Duration;

use holdfast_types::{NodeName, VolumeName};
use tokio::time::Instant;

use super::{
    evict,
    group::{self, has_dropped_out, is_ready_to_switch},
    node_choice::choose,
    turns,
};
use crate::{
    model::{
        Cache, CopyLocation, Ending, Eviction, Move, MoveState, MoveStatus, ObjectKey, Place, ProvisionerStatus, Read,
        Rounds, Stage, Switch, Volume, VolumeAttributes, VolumeCopy,
    },
    reconcile::placement::{self, Placing},
    runtime::{QUIET_WAIT, REMINDER, Write},
    settings::OnNodeRetire,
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
    PreCopy(&'a VolumeCopy, &'a Rounds),
    Evict(&'a VolumeCopy, &'a Eviction),
    /// With the UIDs of the holders that were evicted.
    Seal(&'a VolumeCopy, &'a [String]),
    /// With the size of the volume.
    Copy(&'a VolumeCopy, u64),
    Commit(&'a VolumeCopy, &'a CopyLocation),
    Admit(&'a VolumeCopy, &'a CopyLocation, &'a Switch),
    Switch(&'a VolumeCopy, &'a CopyLocation, &'a Switch),
    Clean(&'a VolumeCopy, &'a CopyLocation),
    Undo(&'a VolumeCopy, Ending),
    /// These two are a failover's.
    ChooseGeneration,
    TakeStandby(&'a VolumeCopy),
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

/// `seconds` is the time since 1970.
pub fn decide<'a>(cache: &Cache, it: &'a Move, waited: Duration, (now, seconds): (Instant, i64)) -> Step<'a> {
    let (status, is_failover) = (&it.status, it.spec.failover.is_some());
    match status.state() {
        MoveState::Waiting
        | MoveState::Rebinding { .. }
        | MoveState::PreCopying { .. }
        | MoveState::Evicting { .. }
        | MoveState::Sealing { .. }
        | MoveState::Copying { .. }
        | MoveState::Copied { .. }
            if let Some(why) = called_off(cache, it, waited) =>
        {
            note(status.cancel(why))
        }
        MoveState::Waiting if is_failover => Step::ChooseGeneration,
        MoveState::Evicting { copy, .. } | MoveState::Sealing { copy, .. } | MoveState::Copying { copy, .. }
            if is_failover =>
        {
            Step::TakeStandby(copy)
        }
        MoveState::Waiting | MoveState::Rebinding { .. } => {
            begin(cache, it, waited, now).unwrap_or_else(|why| match waited {
                // The cache may not have seen the claim or the node yet.
                _ if waited < QUIET_WAIT => Step::Note(Box::new(status.stored().clone()), QUIET_WAIT - waited),
                _ => note(status.fail(why)),
            })
        }
        MoveState::Converting { volume, switch } => Step::Convert(volume, switch),
        MoveState::PreCopying { copy, .. }
        | MoveState::Evicting { copy, .. }
        | MoveState::Sealing { copy, .. }
        | MoveState::Copying { copy, .. }
        | MoveState::Copied { copy, .. }
            if let Some(why) = overtaken(cache, it, copy).filter(|_| !is_failover) =>
        {
            note(status.cancel(why))
        }
        MoveState::Sealing { .. } | MoveState::Copying { .. } | MoveState::Copied { .. }
            if let Some(why) = evict::overdue(cache, it, seconds) =>
        {
            note(status.fail(why))
        }
        MoveState::PreCopying { copy, rounds } => Step::PreCopy(copy, rounds),
        MoveState::Evicting { copy, eviction } => Step::Evict(copy, eviction),
        MoveState::Sealing { copy, evicted } => Step::Seal(copy, evicted),
        MoveState::Copying { copy, total_bytes, .. } => Step::Copy(copy, *total_bytes),
        MoveState::Copied { copy, target } => {
            match it.spec.claims().skip(1).find(|claim| !is_ready_to_switch(cache, it, claim, &copy.to)) {
                // Nothing wakes a move that has become overdue.
                Some(claim) => Step::Note(Box::new(status.with_reason(group::waiting_for(&claim))), RECHECK_ROOM),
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
    // It would find that out only at its own switch, when this one may have gone.
    let is_stuck = |other: &Move| {
        let (volume, attrs) = cache.bound_volume(cache.claims.get(&other.spec.claim)?)?;
        let why = obstacle(cache, volume, attrs)?;
        Some(format!(
            "The volume must move together with that of claim {}, which cannot, because {why}",
            other.spec.claim
        ))
    };
    if let Some(why) = group::others(cache, it)
        .filter(|other| !other.status.state().is_waiting() && other.status.phase.is_before_switch())
        .find_map(is_stuck)
    {
        return Some(why);
    }
    if let Some(node) = it.spec.retires.as_ref().filter(|_| !group::has_evicted(cache, it)) {
        return may_stay(cache, it, node);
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

/// Why a volume need not leave this node after all.
fn may_stay(cache: &Cache, it: &Move, node: &NodeName) -> Option<String> {
    let (_, attrs) = cache.bound_volume(cache.claims.get(&it.spec.claim)?)?;
    let mut by_hand =
        cache.moves_of(&it.spec.claim).filter(|it| !it.spec.is_automatic() && !it.status.phase.has_ended());
    let why = if attrs.place.node != *node {
        format!("the volume has left node {node}")
    } else if let Some(other) = by_hand.next().filter(|_| it.status.state().is_waiting()) {
        format!("VolumeMove {} moves the claim", other.name)
    } else if attrs.policy.on_node_retire != OnNodeRetire::Move {
        "the volume's onNodeRetire is stay".to_owned()
    } else {
        cache.nodes.get(node).filter(|it| cache.stays(it)).map(|_| format!("node {node} does not retire"))?
    };
    Some(format!("The move is not needed any more, because {why}"))
}

/// What has happened since the copy began that ends it.
fn overtaken(cache: &Cache, it: &Move, copy: &VolumeCopy) -> Option<String> {
    // A live read has shown those gone, and the cache may lag.
    let was_evicted = |uid| it.status.eviction.as_ref().is_some_and(|eviction| eviction.pods.contains(uid));
    let mut users = cache.users(&it.spec.claim).filter(|pod| !was_evicted(&pod.uid));
    if let Some(pod) = users.find(|pod| copy.read.seals() && cache.stops(it, pod)) {
        return Some(scheduled(&pod.key));
    }
    let target = cache.nodes.get(&copy.to).filter(|_| copy.to != copy.source.node);
    // A whole copy goes on, since others of its group may have.
    if let Some(sign) = target.and_then(|node| cache.retirement(node)).filter(|_| it.status.state().target().is_none())
    {
        return Some(format!("The volume stays where it was, because node {} {sign}", copy.to));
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
    match copy.source.node == copy.to {
        true => format!("Copying the volume from {} to another path of node {}", copy.source.pool_path, copy.to),
        false => format!("Copying the volume from node {} to node {}", copy.source.node, copy.to),
    }
}

/// The error is why the move cannot be made.
fn begin(cache: &Cache, it: &Move, waited: Duration, now: Instant) -> Result<Step<'static>, String> {
    let wait = |why: String| Ok(Step::Note(Box::new(it.status.with_reason(why)), RECHECK_ROOM));
    if let Some(other) = cache
        .moves_of(&it.spec.claim)
        .find(|other| !other.status.phase.has_ended() && other.name != it.name && turns::rank(other) < turns::rank(it))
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
    if placement::has_arrived(cache, attrs, &it.spec) {
        let path = if it.spec.names_a_disk() { format!(", at {}", attrs.place.path) } else { String::new() };
        let reason = format!("The volume is already on node {}{path}", attrs.place.node);
        return Ok(note(it.status.enter(MoveState::Ended(Ending::AlreadyOn(attrs.place.node.clone())), reason)));
    }
    let check = |name: &NodeName| {
        let node = cache.nodes.get(name).ok_or_else(|| format!("There is no node {name}"))?;
        placement::destination(cache, (volume, attrs), node, Some(&it.spec))
            .map(drop)
            .map_err(|ineligible| format!("Node {name} {ineligible}"))
    };
    if cache.config.is_none() || cache.provisioner_status(attrs.provisioner()) != ProvisionerStatus::Served {
        return wait(
            "Waiting for a valid Holdfast configuration. Run `kubectl holdfast doctor` to see what is wrong".to_owned(),
        );
    }
    it.spec.to.iter().try_for_each(check)?;
    let holder = group::holders(cache, it).first().copied();
    // The next attempt takes this pod into account.
    if let Some(pod) = holder.filter(|_| it.spec.follows.is_some()) {
        return Ok(note(it.status.cancel(scheduled(&pod.key))));
    }
    if let Some(why) = turns::wait_to_begin(cache, it) {
        return wait(why);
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
    // Only rounds can start from files that are there.
    let read = if holder.is_some() || cache.standby_to_start_from(&volume, &to).is_some() {
        Read::Rounds
    } else {
        Read::Sealed
    };
    Ok(Step::Start(Box::new(VolumeCopy { id: it.copy_id(), volume, source, to, read })))
}
