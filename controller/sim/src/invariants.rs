//! The promises, as checks on the cluster as it really is. None of them asks the code under test.

use std::time::Duration;

use holdfast_core::{
    keys,
    model::{MovePhase, ObjectKey, Phase, Pod, Resize, Volume, VolumeAttributes},
    runtime::Write,
    settings::OnNodeLoss,
};
use holdfast_types::{NodeName, VolumeName};
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    evictions,
    ledger::Milestone,
    node::disk::{Directory, Disk},
    setup::{GI, GRACE, LONGEST_TRANSIT},
    standby_checks,
};

/// How stale a live read can be when it is acted on: the transits of a few requests.
pub const LIVE_READ: Duration = LONGEST_TRANSIT.saturating_mul(6);
/// The same for the gate's lists, which other reads follow.
pub const LIVE: Duration = LONGEST_TRANSIT.saturating_mul(14);

impl Cluster {
    pub fn is_absent(&self, attrs: &VolumeAttributes) -> bool {
        !self.api.nodes.contains_key(&attrs.place.node)
            || self.shown_on(&attrs.place.node).id.as_ref() != Some(&attrs.disk)
    }

    pub fn shown_on(&self, node: &NodeName) -> &Disk {
        &self.disks[self.hosts[node].shown()]
    }

    pub fn disk_with(&self, attrs: &VolumeAttributes) -> &Disk {
        self.disks.iter().find(|disk| disk.id.as_ref() == Some(&attrs.disk)).unwrap()
    }

    pub fn with_attrs(&self) -> impl Iterator<Item = (&Volume, &VolumeAttributes)> {
        self.api.volumes.values().filter_map(|volume| Some((volume, volume.attrs()?)))
    }

    /// Whether Holdfast and a pod can both use the volume.
    pub fn is_usable(&self, volume: &Volume, attrs: &VolumeAttributes) -> bool {
        let node = &attrs.place.node;
        !self.is_absent(attrs)
            && self.hosts[node].is_on
            && volume.pin.as_ref().map(|pin| &pin.value) == self.api.nodes[node].0.labels.get(keys::HOSTNAME)
    }

    fn was_lost(&self, name: &VolumeName) -> bool {
        let now = Instant::now();
        self.ledger.forgotten.contains(name)
            || self
                .ledger
                .absent
                .get(name)
                .is_some_and(|(first, last)| now - *first >= GRACE && now - *last <= LIVE_READ)
    }

    pub fn report(&mut self, outcome: Result<(), String>) {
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

pub(crate) use promise;

pub fn is_due(volume: &Volume) -> bool {
    volume.phase == Phase::Released && volume.deletes
}

/// Notes the states that have lasted until now.
pub fn note_the_time(cluster: &mut Cluster) {
    let now = Instant::now();
    let absent: Vec<_> =
        cluster.with_attrs().filter(|(_, attrs)| cluster.is_absent(attrs)).map(|it| it.0.name.clone()).collect();
    absent.into_iter().for_each(|name| cluster.ledger.absent.entry(name).or_insert((now, now)).1 = now);
    if cluster.has_standbys {
        let is_seen = |(volume, attrs): &(&Volume, &VolumeAttributes)| {
            let disk = cluster.shown_on(&attrs.place.node);
            cluster.hosts[&attrs.place.node].is_on
                && disk.id.as_ref() == Some(&attrs.disk)
                && disk.records.contains_key(&volume.name)
        };
        let seen = Vec::from_iter(cluster.with_attrs().filter(is_seen).map(|it| (it.0.name.clone(), now)));
        cluster.ledger.seen_at.extend(seen);
        let is_gone = |node: &NodeName| !cluster.api.nodes.contains_key(node);
        let has_lost_both =
            |it: &VolumeAttributes| is_gone(&it.place.node) && it.standbys.first().is_some_and(|it| is_gone(&it.node));
        let has_lost_both = cluster.with_attrs().any(|(_, attrs)| has_lost_both(attrs));
        cluster.ledger.milestones.extend(has_lost_both.then_some(Milestone::LostBothNodes));
    }
    cluster.ledger.due_at.extend(cluster.api.volumes.values().filter(|it| is_due(it)).map(|it| (it.name.clone(), now)));
}

pub fn note_write(cluster: &mut Cluster, write: &Write) {
    if let Write::MarkMove { name, status, .. } = write
        && let Some(it) = cluster.api.moves.get(name).cloned()
    {
        evictions::note_progress(cluster, &it, status);
    }
    match write {
        // The next arm says why a node may go on being chosen, and found too small.
        Write::RehearseReplacement(_) | Write::EvictPod { dry_run: true, .. } => {}
        Write::MarkMove { name, status, .. }
            if status.phase == MovePhase::Succeeded && name.as_str().starts_with("follow") =>
        {
            cluster.ledger.milestones.insert(Milestone::Followed);
        }
        Write::Capacity(..) | Write::HoldClaim { .. }
            if cluster.api.claims.values().any(|claim| claim.request.is_some()) => {}
        // The instants of standbys go on for ever.
        Write::Survey(place, Some(survey)) if !survey.standbys.is_empty() => {
            let mut survey = (**survey).clone();
            survey.standbys.values_mut().flat_map(|it| &mut it.whole).for_each(|it| it.at = 0);
            if cluster.ledger.surveys.insert(place.clone(), survey.clone()) != Some(survey) {
                cluster.ledger.last_write = Some(Instant::now());
            }
        }
        // As long as the scheduler chooses a node that will not do, the claim is handed back.
        Write::SelectNode { version, .. } => drop(cluster.ledger.handed_back.insert(version.uid.clone())),
        _ => cluster.ledger.last_write = Some(Instant::now()),
    }
}

/// After every step.
pub fn check_state(cluster: &mut Cluster) {
    note_the_time(cluster);
    let check = || {
        for (volume, attrs) in
            cluster.with_attrs().filter(|(it, _)| it.phase == Phase::Bound && !cluster.ledger.is_out_of_date)
        {
            let size = cluster.disk_with(attrs).records.get(&volume.name).map(|record| record.volume.bytes);
            promise!(size.is_some(), "promise 3: {} is Bound and has no directory", volume.name);
            promise!(size >= Some(volume.bytes), "PV {} is larger than its volume", volume.name);
            promise!(size.is_some_and(|it| it % GI == 0), "promise 8: {} is grown for another's claim", volume.name);
        }
        Ok(())
    };
    cluster.report(check());
}

pub fn check_condemned(cluster: &mut Cluster, name: &VolumeName) {
    let check = || {
        let is_requested = cluster.ledger.due_at.get(name).is_some_and(|at| at.elapsed() <= LIVE_READ);
        promise!(is_requested, "promise 1: {name} is erased, and its PV is not Released with the policy Delete");
        promise!(!cluster.ledger.recreated.contains(name), "promise 1: {name} is erased because it was lost");
        Ok(())
    };
    cluster.report(check());
    cluster.ledger.reclaimed.insert(name.clone());
}

pub fn check_mount(cluster: &mut Cluster, wanted: &VolumeName, found: &Directory) {
    let writes = cluster.ledger.writes.entry(wanted.clone()).or_default();
    let before = std::mem::replace(writes, *writes + 1);
    let check = || {
        if cluster.ledger.is_out_of_date {
            return Ok(());
        }
        promise!(found.volume == *wanted, "promise 3: the pod of {wanted} gets the files of {}", found.volume);
        promise!(found.writes == before, "promise 3: the pod of {wanted} finds {} of {before} writes", found.writes);
        Ok(())
    };
    cluster.report(check());
}

pub fn check_old_copy_condemned(cluster: &mut Cluster, name: &VolumeName, old: &Directory) {
    let check = || {
        let Some((_, attrs)) = cluster.with_attrs().find(|(volume, _)| volume.name == *name) else { return Ok(()) };
        let (disk, latest) = (cluster.disk_with(attrs), cluster.ledger.writes.get(name).copied().unwrap_or(0));
        let copy = disk.directories.get(attrs.directory.as_str()).or(disk.sealed.get(name).map(|it| &it.1));
        let has_all = |writes| if cluster.ledger.is_out_of_date { writes >= old.writes } else { writes == latest };
        let is_whole = copy.is_some_and(|copy| copy.volume == *name && has_all(copy.writes));
        let is_late = cluster.ledger.rolled_back_at.is_some_and(|at| at.elapsed() <= LIVE);
        promise!(
            is_whole || is_late || cluster.ledger.due_at.contains_key(name),
            "promise 1: the old copy of {name} is erased, and its PV names no whole one"
        );
        Ok(())
    };
    cluster.report(check());
}

pub fn check_whole_copy_condemned(cluster: &mut Cluster, name: &VolumeName) {
    let source = cluster
        .with_attrs()
        .find(|(volume, _)| volume.name == *name)
        .map(|(_, attrs)| &cluster.hosts[&attrs.place.node]);
    let has_been_lost =
        source.is_some_and(|it| !it.is_on && it.off_since.elapsed() > LIVE) && !cluster.ledger.is_out_of_date;
    cluster.report(if has_been_lost {
        Err(format!("promise 1: a whole copy of {name} is erased, and its source is lost"))
    } else {
        Ok(())
    });
}

/// Before a write of Holdfast's takes effect.
pub fn check_write(cluster: &mut Cluster, write: &Write) {
    let outcome = match write {
        Write::RemoveClaim { claim, .. } => check_claim_removal(cluster, claim),
        Write::RemoveVolume { volume, .. } => check_volume_removal(cluster, &cluster.api.volumes[volume]),
        Write::MarkClaim { claim, state: Resize::Done(bytes), .. } => {
            let has_them = cluster.with_attrs().any(|(it, _)| it.claim.as_ref() == Some(claim) && it.bytes >= *bytes);
            has_them.then_some(()).ok_or_else(|| format!("claim {claim} is said to be larger than its PV"))
        }
        Write::AnswerRequest { name, answer, .. } if !answer.done => {
            crate::snapshot_checks::check_refusal(cluster, name)
        }
        Write::EvictPod { pod, .. } => evictions::check(cluster, pod),
        Write::RemovePod { pod, .. } => check_pod_removal(cluster, &cluster.api.pods[pod]),
        _ => standby_checks::check_write(cluster, write),
    };
    // One that was decided before a restore of etcd rests on reads of the state that was lost.
    if cluster.ledger.rolled_back_at.is_none_or(|at| at.elapsed() > LIVE_READ) {
        cluster.report(outcome);
    }
}

fn check_claim_removal(cluster: &mut Cluster, key: &ObjectKey) -> Result<(), String> {
    let claim = &cluster.api.claims[key];
    let own = cluster.with_attrs().find(|(volume, _)| volume.claim_uid.as_ref() == Some(&claim.version.uid));
    let (volume, attrs) = own.ok_or_else(|| format!("promise 8: claim {key} is deleted, and no PV names it"))?;
    let replica = |key: &ObjectKey| standby_checks::replica_of(key).map(str::to_owned);
    promise!(replica(key).is_some(), "claim {key} is deleted, and nothing makes it again");
    promise!(attrs.policy.on_node_loss == OnNodeLoss::Recreate, "claim {key} is deleted under onNodeLoss keep");
    promise!(!volume.deletes, "promise 1: claim {key} is deleted while its PV has the policy Delete");
    // Once one claim of a replica has gone, the others must follow.
    let is_sibling = |other: &Volume| other.claim.as_ref().and_then(replica) == replica(key);
    let has_begun =
        cluster.with_attrs().any(|(other, _)| is_sibling(other) && cluster.ledger.recreated.contains(&other.name));
    promise!(has_begun || cluster.was_lost(&volume.name), "claim {key} is deleted, and its volume is not lost");
    let name = volume.name.clone();
    cluster.ledger.recreated.insert(name);
    Ok(())
}

fn check_volume_removal(cluster: &Cluster, volume: &Volume) -> Result<(), String> {
    let name = &volume.name;
    promise!(volume.phase == Phase::Released, "PV {name} is removed, and is not Released");
    let is_given_up = cluster.was_lost(name) || cluster.ledger.recreated.contains(name);
    let has_data = cluster.disk_with(volume.attrs().unwrap()).holds(name);
    promise!(is_given_up || !has_data, "promise 2: PV {name} is removed, and its data is neither erased nor lost");
    Ok(())
}

fn check_pod_removal(cluster: &Cluster, pod: &Pod) -> Result<(), String> {
    let has_lost_a_claim =
        pod.claims.iter().any(|key| cluster.api.claims.get(key).is_none_or(|claim| claim.terminating));
    let is_harmless = pod.helper.is_some()
        || pod.placeholder().is_some()
        || (pod.controller.is_some() && (has_lost_a_claim || !pod.ready || standby_checks::may_delete(cluster, pod)));
    promise!(is_harmless, "pod {} is deleted, and is not stuck", pod.key);
    Ok(())
}
