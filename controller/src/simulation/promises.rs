//! The promises, as checks on the truth. None of them asks the code under test.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use holdfast_proto::{NodeName, VolumeName};
use tokio::time::Instant;

use super::{
    leader::{CLASSES, GRACE, LONGEST_TRANSIT},
    machine::{Disk, GI, place},
    truth::Truth,
};
use crate::{
    keys,
    model::{Home, ObjectKey, Phase, Pod, Resize, Volume},
    reconcile::{REMINDER, Reason, Write},
    settings::OnNodeLoss,
};

/// How stale a live read can be when it is acted on: the transits of a few requests.
const LIVE: Duration = LONGEST_TRANSIT.saturating_mul(6);

/// What the checks remember.
#[derive(Default)]
pub struct Ledger {
    /// The first promise that was broken.
    pub broken: Option<String>,
    pub reasons: BTreeSet<Reason>,
    /// The last Event of each object, by its UID.
    pub told_at: BTreeMap<String, Instant>,
    /// The UIDs of claims.
    pub handed_back: BTreeSet<String>,
    pub forgotten: BTreeSet<VolumeName>,
    pub deleted_nodes: BTreeSet<NodeName>,
    /// When each PV was last Released with the policy Delete.
    due_at: BTreeMap<VolumeName, Instant>,
    /// When each PV's node or disk was first gone, and when last.
    absent: BTreeMap<VolumeName, (Instant, Instant)>,
    /// The volumes that a pod has written to.
    written: BTreeSet<VolumeName>,
    /// Those whose claim Holdfast has deleted.
    recreated: BTreeSet<VolumeName>,
    last_write: Option<Instant>,
}

impl Truth {
    pub fn is_absent(&self, home: &Home) -> bool {
        !self.api.nodes.contains_key(&home.place.node)
            || self.shown_on(&home.place.node).id.as_ref() != Some(&home.disk)
    }

    fn shown_on(&self, node: &NodeName) -> &Disk {
        &self.disks[self.machines[node].shown()]
    }

    fn disk_with(&self, home: &Home) -> &Disk {
        self.disks.iter().find(|disk| disk.id.as_ref() == Some(&home.disk)).unwrap()
    }

    fn homes(&self) -> impl Iterator<Item = (&Volume, &Home)> {
        self.api.volumes.values().map(|volume| (volume, volume.home().unwrap()))
    }

    /// Whether Holdfast and a pod can both use the volume.
    fn is_usable(&self, volume: &Volume, home: &Home) -> bool {
        let node = &home.place.node;
        !self.is_absent(home)
            && self.machines[node].is_on
            && volume.pin.as_ref().map(|pin| &pin.value) == self.api.nodes[node].0.labels.get(keys::HOSTNAME)
    }

    fn was_lost(&self, name: &VolumeName) -> bool {
        let now = Instant::now();
        self.ledger.forgotten.contains(name)
            || self.ledger.absent.get(name).is_some_and(|(first, last)| now - *first >= GRACE && now - *last <= LIVE)
    }

    fn report(&mut self, outcome: Result<(), String>) {
        if let (Err(promise), None) = (outcome, &self.ledger.broken) {
            self.trace(format_args!("!!! {promise}"));
            self.ledger.broken = Some(promise);
        }
    }
}

macro_rules! promise {
    ($holds:expr, $($words:tt)+) => {
        if !$holds {
            return Err(format!($($words)+));
        }
    };
}

fn is_due(volume: &Volume) -> bool {
    volume.phase == Phase::Released && volume.deletes
}

/// Notes the states that have lasted until now.
pub fn note_the_time(truth: &mut Truth) {
    let now = Instant::now();
    let absent: Vec<_> = truth.homes().filter(|(_, home)| truth.is_absent(home)).map(|it| it.0.name.clone()).collect();
    absent.into_iter().for_each(|name| truth.ledger.absent.entry(name).or_insert((now, now)).1 = now);
    truth.ledger.due_at.extend(truth.api.volumes.values().filter(|it| is_due(it)).map(|it| (it.name.clone(), now)));
}

pub fn note_write(truth: &mut Truth, write: &Write) {
    match write {
        // The next arm says why a node may go on being chosen, and found too small.
        Write::Capacity(..) if truth.api.claims.values().any(|claim| claim.request.is_some()) => {}
        // As long as the scheduler chooses a node that will not do, the claim is handed back.
        Write::SelectNode { version, .. } => drop(truth.ledger.handed_back.insert(version.uid.clone())),
        _ => truth.ledger.last_write = Some(Instant::now()),
    }
}

/// After every step.
pub fn check_state(truth: &mut Truth) {
    note_the_time(truth);
    let check = || {
        for (volume, home) in truth.homes().filter(|(volume, _)| volume.phase == Phase::Bound) {
            let size = truth.disk_with(home).records.get(&volume.name).map(|(record, _)| record.bytes);
            promise!(size.is_some(), "promise 3: {} is Bound and has no directory", volume.name);
            promise!(size >= Some(volume.bytes), "PV {} is larger than its volume", volume.name);
            promise!(size.is_some_and(|it| it % GI == 0), "promise 8: {} is grown for another's claim", volume.name);
        }
        Ok(())
    };
    truth.report(check());
}

pub fn check_condemned(truth: &mut Truth, name: &VolumeName) {
    let check = || {
        let is_requested = truth.ledger.due_at.get(name).is_some_and(|at| at.elapsed() <= LIVE);
        promise!(is_requested, "promise 1: {name} is erased, and its PV is not Released with the policy Delete");
        promise!(!truth.ledger.recreated.contains(name), "promise 1: {name} is erased because it was lost");
        Ok(())
    };
    truth.report(check());
}

pub fn check_mount(truth: &mut Truth, wanted: &VolumeName, found: &VolumeName, had_data: bool) {
    let is_first_use = truth.ledger.written.insert(wanted.clone());
    let check = || {
        promise!(found == wanted, "promise 3: the pod of {wanted} gets the files of {found}");
        promise!(had_data || is_first_use, "promise 3: the pod of {wanted} gets an empty stand-in");
        Ok(())
    };
    truth.report(check());
}

/// Before a write of Holdfast's takes effect.
pub fn check_write(truth: &mut Truth, write: &Write) {
    let outcome = match write {
        Write::RemoveClaim { claim, .. } => check_claim_removal(truth, claim),
        Write::RemoveVolume { volume, .. } => check_volume_removal(truth, &truth.api.volumes[volume]),
        Write::MarkClaim { claim, state: Resize::Done(bytes), .. } => {
            let has_them = truth.homes().any(|(it, _)| it.claim.as_ref() == Some(claim) && it.bytes >= *bytes);
            has_them.then_some(()).ok_or_else(|| format!("claim {claim} is said to be larger than its PV"))
        }
        Write::RemovePod { pod, .. } => check_pod_removal(truth, &truth.api.pods[pod]),
        _ => Ok(()),
    };
    truth.report(outcome);
}

fn check_claim_removal(truth: &mut Truth, key: &ObjectKey) -> Result<(), String> {
    let claim = &truth.api.claims[key];
    let own = truth.homes().find(|(volume, _)| volume.claim_uid.as_ref() == Some(&claim.version.uid));
    let (volume, home) = own.ok_or_else(|| format!("promise 8: claim {key} is deleted, and no PV names it"))?;
    let replica = |key: &ObjectKey| key.name.as_str().split_once("-db-").map(|(_, ordinal)| ordinal.to_owned());
    promise!(replica(key).is_some(), "claim {key} is deleted, and nothing makes it again");
    promise!(home.policy.on_node_loss == OnNodeLoss::Recreate, "claim {key} is deleted under onNodeLoss keep");
    promise!(!volume.deletes, "promise 1: claim {key} is deleted while its PV has the policy Delete");
    // Once one claim of a replica has gone, the others must follow.
    let is_sibling = |other: &Volume| other.claim.as_ref().and_then(replica) == replica(key);
    let has_begun = truth.homes().any(|(other, _)| is_sibling(other) && truth.ledger.recreated.contains(&other.name));
    promise!(has_begun || truth.was_lost(&volume.name), "claim {key} is deleted, and its volume is not lost");
    let name = volume.name.clone();
    truth.ledger.recreated.insert(name);
    Ok(())
}

fn check_volume_removal(truth: &Truth, volume: &Volume) -> Result<(), String> {
    let name = &volume.name;
    promise!(volume.phase == Phase::Released, "PV {name} is removed, and is not Released");
    let is_given_up = truth.was_lost(name) || truth.ledger.recreated.contains(name);
    let has_data = truth.disk_with(volume.home().unwrap()).holds(name);
    promise!(is_given_up || !has_data, "promise 2: PV {name} is removed, and its data is neither erased nor lost");
    Ok(())
}

fn check_pod_removal(truth: &Truth, pod: &Pod) -> Result<(), String> {
    let has_lost_a_claim = pod.claims.iter().any(|key| truth.api.claims.get(key).is_none_or(|claim| claim.terminating));
    let is_harmless = pod.helper.is_some() || (pod.controller.is_some() && (has_lost_a_claim || !pod.ready));
    promise!(is_harmless, "pod {} is deleted, and is not stuck", pod.key);
    Ok(())
}

/// Long after the last action. Nodes stay as broken as they were left.
pub fn check_outcome(truth: &mut Truth, settled_at: Instant) {
    let is_told = |uid: &String| truth.ledger.told_at.get(uid).is_some_and(|at| *at >= settled_at);
    let check = || {
        promise!(truth.ledger.last_write.is_none_or(|at| at < settled_at), "a settled system writes");
        truth.api.nodes.keys().filter(|node| truth.machines[*node].is_on).try_for_each(|node| audit(truth, node))?;
        for (volume, home) in truth.homes().filter(|(volume, _)| is_due(volume)) {
            let can_be_erased = !truth.is_absent(home) && truth.machines[&home.place.node].is_on;
            let is_lost = !truth.api.nodes.contains_key(&home.place.node);
            promise!(!can_be_erased && !is_lost, "promise 5: PV {} is never reclaimed", volume.name);
            promise!(is_told(&volume.version.uid), "promise 6: PV {} waits with no Event", volume.name);
        }
        for (volume, home) in truth.homes().filter(|(volume, _)| volume.phase == Phase::Bound) {
            let claim = truth.api.claims.get(volume.claim.as_ref().unwrap()).filter(|claim| !claim.terminating);
            let Some((claim, growth)) = claim.and_then(|claim| Some((claim, claim.growth.as_ref()?))) else { continue };
            let fits = growth.wanted.saturating_sub(volume.bytes) <= truth.disk_with(home).room();
            promise!(!fits || !truth.is_usable(volume, home), "promise 5: claim {} never grows", claim.key);
            promise!(is_told(&claim.version.uid), "promise 6: claim {} waits to grow with no Event", claim.key);
        }
        check_capacities(truth)?;
        let waiting = truth.api.pods.values().filter(|pod| pod.helper.is_none() && !pod.ready && !pod.terminating);
        for pod in waiting {
            let claims = pod.claims.iter().filter_map(|key| truth.api.claims.get(key));
            let uids: Vec<_> = claims.map(|claim| &claim.version.uid).collect();
            promise!(uids.len() == pod.claims.len(), "promise 5: pod {} waits for a claim that is gone", pod.key);
            promise!(uids.iter().any(|uid| is_told(uid)), "promise 6: pod {} waits with no Event", pod.key);
            check_wait(truth, pod, &uids)?;
        }
        Ok(())
    };
    truth.report(check());
}

/// The scheduler hears of no room that is not there, and of all the room on a node to which nothing has happened.
fn check_capacities(truth: &Truth) -> Result<(), String> {
    let is_quiet = truth.api.claims.values().all(|claim| claim.request.is_none());
    for (node, capacity) in truth.api.capacities.iter().filter_map(|(key, it)| Some((key.node.as_ref()?, it))) {
        promise!(truth.api.nodes.contains_key(node), "the capacity of {node} outlasts its Node");
        let room = if truth.machines[node].is_on { truth.shown_on(node).room() } else { 0 };
        let is_true = capacity.largest.abs_diff(room) <= room / 20 || (capacity.largest == 0 && node.as_str() != "c");
        promise!(is_true || !is_quiet, "{node} has room for {room}, and offers {}", capacity.largest);
    }
    let on_c =
        truth.api.capacities.keys().filter(|key| key.node.as_ref().is_some_and(|node| node.as_str() == "c")).count();
    promise!(on_c == if truth.api.publishes_capacity { CLASSES.len() } else { 0 }, "c has {on_c} capacity objects");
    Ok(())
}

fn audit(truth: &Truth, node: &NodeName) -> Result<(), String> {
    let disk = truth.shown_on(node);
    promise!(disk.erasing.is_empty(), "promise 5: {:?} is never erased on {node}", disk.erasing);
    let orphans = truth.api.inventories.get(&place(node)).filter(|it| disk.id.as_ref() == Some(&it.disk_id));
    // Those beneath a disk that is not mounted have an Event, while the Disk object remembers that disk.
    let told_at = truth.ledger.told_at.get(&truth.api.nodes[node].0.uid);
    let is_told_of = truth.machines[node].mounted.is_none() && told_at.is_some_and(|at| at.elapsed() <= REMINDER);
    for (name, (record, handed_out)) in &disk.records {
        let has_pv = truth.homes().any(|(volume, home)| volume.name == *name && disk.id.as_ref() == Some(&home.disk));
        let is_listed =
            orphans.map_or(!has_pv && is_told_of, |it| it.orphans.iter().any(|orphan| orphan.name == *name));
        let is_awaited = truth.api.claims.values().any(|it| it.version.uid == record.claim_uid && it.volume.is_none());
        promise!(*handed_out || is_awaited, "promise 5: {name} stays pending on {node}");
        promise!(
            !handed_out || has_pv != is_listed,
            "promise 2: {name} on {node} has a PV: {has_pv}, is listed: {is_listed}"
        );
    }
    Ok(())
}

/// A pod may wait only for a node that is broken, and a replica not even then if that is the one loss.
fn check_wait(truth: &Truth, pod: &Pod, claim_uids: &[&String]) -> Result<(), String> {
    let own: Vec<_> =
        truth.homes().filter(|it| it.0.claim_uid.as_ref().is_some_and(|it| claim_uids.contains(&it))).collect();
    let is_blocked = own.iter().any(|(volume, home)| !truth.is_usable(volume, home));
    // Its one claim may be held up by a directory of the same name, and the second of two by the node of the first.
    let has_all = own.len() == claim_uids.len();
    promise!(is_blocked || !has_all, "promise 7: pod {} waits, and its volumes are fine", pod.key);

    let bound = truth.homes().filter(|(volume, home)| volume.phase == Phase::Bound && !truth.is_usable(volume, home));
    let troubled: BTreeSet<_> = bound.map(|(_, home)| &home.place.node).collect();
    let is_loss = |(_, home): &(&Volume, &Home)| {
        let node = &home.place.node;
        truth.is_absent(home) && (truth.machines[node].is_on || !truth.api.nodes.contains_key(node))
    };
    // One of three is within the default share, and one of two is not.
    let is_one_of_three = truth.ledger.deleted_nodes.iter().all(|node| troubled.contains(node));
    let is_alone = troubled.len() == 1 && is_one_of_three && truth.homes().all(|(_, home)| home.replacement.is_none());
    let is_owed = pod.controller.is_some() && is_alone && own.iter().any(is_loss) && !has_earlier_loss(truth, pod);
    // One with a volume left on that node, or with a PV that an admin has deleted, is left to a person.
    let is_owed = is_owed && own.iter().all(|(volume, home)| truth.is_absent(home) && !volume.terminating);
    promise!(!is_owed, "replica {} is never recreated", pod.key);
    Ok(())
}

/// Whether a replica that comes before this one is lost too.
fn has_earlier_loss(truth: &Truth, pod: &Pod) -> bool {
    let is_waiting = |other: &&Pod| other.controller.is_some() && !other.ready && other.key < pod.key;
    truth.api.pods.values().any(|other| is_waiting(&other))
}
