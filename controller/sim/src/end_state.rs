//! The promises about how a history ends.

use std::collections::BTreeSet;

use holdfast_core::{
    model::{DiskRequest, Move, MovePhase, Phase, PlaceholderOwner, Pod, Volume, VolumeAttributes},
    runtime::REMINDER,
    settings::OnNodeLoss,
};
use holdfast_types::NodeName;
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    evictions,
    invariants::{is_due, promise},
    node::{disk::Entry, host::place},
    setup::CLASSES,
    snapshot_checks, standby_outcome,
};

/// Long after the last action. Nodes stay as broken as they were left.
pub fn check_outcome(cluster: &mut Cluster, settled_at: Instant) {
    let is_told = |uid: &String| cluster.ledger.told_at.get(uid).is_some_and(|at| *at >= settled_at);
    let check = || {
        // After a restore, an old copy may be in the way of each attempt to leave a retiring node.
        let has_failed = |it: &Move| it.spec.retires.is_some() && it.status.phase == MovePhase::Failed;
        let tries_again = cluster.ledger.is_out_of_date && cluster.api.moves.values().any(has_failed);
        promise!(cluster.ledger.last_write.is_none_or(|at| at < settled_at) || tries_again, "a settled system writes");
        cluster.api.nodes.keys().filter(|node| cluster.hosts[*node].is_on).try_for_each(|node| audit(cluster, node))?;
        snapshot_checks::check_outcome(cluster, is_told)?;
        if cluster.ledger.is_out_of_date {
            return check_out_of_date(cluster, is_told);
        }
        for (volume, attrs) in cluster.with_attrs().filter(|(volume, _)| is_due(volume)) {
            let is_twin =
                |other: &Volume| other.attrs().is_none() && cluster.target_of(other) == cluster.target_of(volume);
            let can_be_erased = !cluster.is_absent(attrs)
                && cluster.hosts[&attrs.place.node].is_on
                && !cluster.api.volumes.values().any(is_twin);
            let is_lost = !cluster.api.nodes.contains_key(&attrs.place.node);
            promise!(
                !can_be_erased && !is_lost || is_moving(cluster, volume.name.as_str()),
                "promise 5: PV {} is never reclaimed",
                volume.name
            );
            promise!(is_told(&volume.version.uid), "promise 6: PV {} waits with no Event", volume.name);
        }
        for (volume, attrs) in cluster.with_attrs().filter(|(volume, _)| volume.phase == Phase::Bound) {
            let claim = cluster.api.claims.get(volume.claim.as_ref().unwrap()).filter(|claim| !claim.terminating);
            let Some((claim, growth)) = claim.and_then(|claim| Some((claim, claim.growth.as_ref()?))) else { continue };
            if is_moving(cluster, volume.name.as_str()) {
                continue;
            }
            let fits = growth.wanted.saturating_sub(volume.bytes) <= cluster.disk_with(attrs).room();
            promise!(!fits || !cluster.is_usable(volume, attrs), "promise 5: claim {} never grows", claim.key);
            promise!(is_told(&claim.version.uid), "promise 6: claim {} waits to grow with no Event", claim.key);
        }
        standby_outcome::check_outcome(cluster, is_told)?;
        check_capacities(cluster)?;
        evictions::check_taints(cluster)?;
        cluster.api.moves.values().try_for_each(|it| check_move(cluster, it))?;
        let waiting = cluster.api.pods.values().filter(|pod| pod.helper.is_none() && !pod.ready && !pod.terminating);
        // Its move was checked above.
        let is_for_move = |pod: &&Pod| {
            matches!(pod.placeholder().map(|it| &it.holder), Some(PlaceholderOwner::Move(name))
                if cluster.api.moves.get(name).is_some_and(|it| !it.status.phase.has_ended()))
        };
        for pod in waiting.filter(|pod| !is_for_move(pod)) {
            let claims = pod.claims.iter().filter_map(|key| cluster.api.claims.get(key));
            let uids: Vec<_> = claims.map(|claim| &claim.version.uid).collect();
            promise!(uids.len() == pod.claims.len(), "promise 5: pod {} waits for a claim that is gone", pod.key);
            promise!(
                is_told(&pod.uid) || uids.iter().any(|uid| is_told(uid)),
                "promise 6: pod {} waits with no Event",
                pod.key
            );
            let is_left_behind = is_told(&pod.uid) && pod.controller.is_none();
            let is_switching = cluster
                .api
                .moves
                .values()
                .any(|it| pod.claims.contains(&it.spec.claim) && !it.status.phase.has_ended());
            if !is_left_behind && !is_switching {
                check_wait(cluster, pod, &uids)?;
            }
        }
        Ok(())
    };
    cluster.report(check());
}

/// Every claim that lacks its data is told so, and none that is Bound waits for data that its disk has in the trash.
fn check_out_of_date(cluster: &Cluster, is_told: impl Fn(&String) -> bool) -> Result<(), String> {
    for (volume, attrs) in cluster.with_attrs().filter(|(volume, attrs)| cluster.is_usable(volume, attrs)) {
        let disk = cluster.disk_with(attrs);
        if volume.phase == Phase::Released && volume.deletes {
            promise!(is_told(&volume.version.uid), "promise 6: PV {} waits with no Event", volume.name);
        }
        if volume.phase == Phase::Bound
            && !disk.records.contains_key(&volume.name)
            && !is_moving(cluster, volume.name.as_str())
        {
            let is_kept = disk.trash.values().any(|it| it.is_deleted && it.data.volume == volume.name);
            let has_other_copy = cluster.disks.iter().any(|it| it.records.contains_key(&volume.name));
            let may_wait = !is_kept || has_other_copy || disk.is_taken(attrs.directory.as_str());
            promise!(may_wait, "promise 5: {} is never put back from the trash", volume.name);
            promise!(
                volume.claim_uid.as_ref().is_some_and(&is_told),
                "promise 6: {} has no data and no Event",
                volume.name
            );
        }
    }
    Ok(())
}

fn is_moving(cluster: &Cluster, volume: &str) -> bool {
    let unfinished = cluster.api.moves.values().filter(|it| !it.status.phase.has_ended());
    let unfinished = unfinished.filter(|it| it.status.phase != MovePhase::PreCopying);
    unfinished.filter_map(|it| it.status.volume.as_ref()).any(|name| name.as_str() == volume)
}

/// A move may wait only for a pod, for an earlier move, for room, or for a node or disk that is away.
fn check_move(cluster: &Cluster, it: &Move) -> Result<(), String> {
    let unfinished = || {
        cluster.api.moves.values().filter(|other| other.spec.claim == it.spec.claim && !other.status.phase.has_ended())
    };
    let is_used = cluster.api.pods.values().any(|pod| pod.node.is_some() && pod.claims.contains(&it.spec.claim));
    let is_away = |node: &NodeName| !cluster.hosts[node].is_on || !cluster.api.nodes.contains_key(node);
    let mut ends = it.status.source.iter().chain(&it.status.target);
    let is_broken = it.spec.to.iter().any(is_away)
        || ends.any(|end| is_away(&end.node) || cluster.shown_on(&end.node).id.as_ref() != Some(&end.disk_id))
        || cluster
            .with_attrs()
            .any(|(volume, attrs)| volume.claim.as_ref() == Some(&it.spec.claim) && !cluster.is_usable(volume, attrs));
    let waits_for_pod = if it.spec.evict { evictions::may_wait(cluster, it) } else { is_used };
    let may_wait = is_broken
        || (it.status.phase.leaves_volume_in_service() && (waits_for_pod || unfinished().count() > 1))
        || (it.status.phase == MovePhase::Waiting && it.spec.to.is_none() && evictions::has_nowhere_to_go(cluster, it));
    promise!(
        it.status.phase.has_ended() || may_wait,
        "promise 5: {} stays {:?}: {}",
        it.name,
        it.status.phase,
        it.status.reason
    );
    Ok(())
}

/// The scheduler hears of no room that is not there, and of all the room on a node to which nothing has happened.
fn check_capacities(cluster: &Cluster) -> Result<(), String> {
    let is_quiet = cluster.api.claims.values().all(|claim| claim.request.is_none());
    for (node, capacity) in cluster.api.capacities.iter().filter_map(|(key, it)| Some((key.node.as_ref()?, it))) {
        promise!(cluster.api.nodes.contains_key(node), "the capacity of {node} outlasts its Node");
        let room = if cluster.hosts[node].is_on { cluster.shown_on(node).room() } else { 0 };
        let is_true = capacity.largest.abs_diff(room) <= room / 20 || (capacity.largest == 0 && node.as_str() != "c");
        promise!(is_true || !is_quiet, "{node} has room for {room}, and offers {}", capacity.largest);
    }
    let on_c =
        cluster.api.capacities.keys().filter(|key| key.node.as_ref().is_some_and(|node| node.as_str() == "c")).count();
    promise!(on_c == if cluster.api.publishes_capacity { CLASSES.len() } else { 0 }, "c has {on_c} capacity objects");
    Ok(())
}

fn audit(cluster: &Cluster, node: &NodeName) -> Result<(), String> {
    let disk = cluster.shown_on(node);
    promise!(disk.erasing.is_empty(), "promise 5: {:?} is never erased on {node}", disk.erasing);
    snapshot_checks::audit(cluster, node)?;
    standby_outcome::audit(cluster, node)?;
    let orphans = cluster.api.disks.get(&place(node)).filter(|it| disk.id.as_ref() == Some(&it.disk_id));
    // Those beneath a disk that is not mounted have an Event, while the Disk object remembers that disk.
    let told_at = cluster.ledger.told_at.get(&cluster.api.nodes[node].0.uid);
    let is_told_of = cluster.hosts[node].mounted.is_none() && told_at.is_some_and(|at| at.elapsed() <= REMINDER);
    for transit in disk.transits() {
        let is_wanted =
            cluster.api.moves.values().any(|it| it.ticket() == transit.ticket && !it.status.phase.has_ended());
        let is_wanted = is_wanted
            || cluster
                .api
                .claims
                .values()
                .any(|it| it.request.is_some() && it.clone_id().to_string() == transit.ticket);
        let is_asked_for =
            |it: &DiskRequest| it.answer.is_none() && transit.ticket == format!("rollback-{}", it.version.uid);
        let is_wanted = is_wanted || cluster.api.requests.values().any(is_asked_for);
        promise!(is_wanted, "promise 5: {} is never undone on {node}", transit.ticket);
    }
    // These wait for a purge.
    let is_kept = |it: &Entry| cluster.has_standbys && it.record.is_old_copy && it.keep.until > i32::MAX.into();
    for (id, entry) in disk.trash.iter().filter(|(_, entry)| !is_kept(entry)) {
        let is_named = cluster.api.volumes.values().any(|it| it.name == entry.data.volume || it.attrs().is_none());
        let is_awaited = cluster.api.claims.values().any(|it| it.volume.as_deref() == Some(id.as_str()));
        promise!(
            is_named || is_awaited || cluster.ledger.is_out_of_date,
            "promise 5: {id} never leaves the trash on {node}"
        );
    }
    for (name, record) in disk.records.iter().filter(|(name, _)| !is_moving(cluster, name.as_str())) {
        let has_pv =
            cluster.with_attrs().any(|(volume, attrs)| volume.name == *name && disk.id.as_ref() == Some(&attrs.disk));
        let is_listed =
            orphans.map_or(!has_pv && is_told_of, |it| it.orphans.iter().any(|orphan| orphan.name == *name));
        let is_awaited =
            cluster.api.claims.values().any(|it| it.version.uid == record.volume.claim_uid && it.volume.is_none());
        promise!(record.handed_out || is_awaited, "promise 5: {name} stays pending on {node}");
        promise!(
            !record.handed_out || has_pv != is_listed,
            "promise 2: {name} on {node} has a PV: {has_pv}, is listed: {is_listed}"
        );
    }
    Ok(())
}

/// A pod may wait only for a node that is broken, and a replica not even then if that is the one loss.
fn check_wait(cluster: &Cluster, pod: &Pod, claim_uids: &[&String]) -> Result<(), String> {
    let own: Vec<_> =
        cluster.with_attrs().filter(|it| it.0.claim_uid.as_ref().is_some_and(|it| claim_uids.contains(&it))).collect();
    let is_blocked = own.iter().any(|(volume, attrs)| !cluster.is_usable(volume, attrs));
    // Its one claim may be held up by a directory of the same name, and the second of two by the node of the first.
    let has_all = own.len() == claim_uids.len();
    // A PV that is deleted between the switches of a group stays behind, and `--alone` leaves the others.
    let is_parted = |it: &Volume| it.terminating || cluster.ledger.standbys.has_failed_over_alone(&it.name);
    let is_apart = own.iter().any(|it| it.1.place.node != own[0].1.place.node) && own.iter().any(|it| is_parted(it.0));
    promise!(is_blocked || is_apart || !has_all, "promise 7: pod {} waits, and its volumes are fine", pod.key);

    let bound = cluster
        .with_attrs()
        .filter(|(volume, attrs)| volume.phase == Phase::Bound && !cluster.is_usable(volume, attrs));
    let troubled: BTreeSet<_> = bound.map(|(_, attrs)| &attrs.place.node).collect();
    let is_loss = |(_, attrs): &(&Volume, &VolumeAttributes)| {
        let node = &attrs.place.node;
        cluster.is_absent(attrs) && (cluster.hosts[node].is_on || !cluster.api.nodes.contains_key(node))
    };
    // One of three is within the default share, and one of two is not.
    let is_one_of_three = cluster.ledger.deleted_nodes.iter().all(|node| troubled.contains(node));
    let is_alone =
        troubled.len() == 1 && is_one_of_three && cluster.with_attrs().all(|(_, attrs)| attrs.replacement.is_none());
    let is_owed = pod.controller.is_some() && is_alone && own.iter().any(is_loss) && !has_earlier_loss(cluster, pod);
    let is_owed = is_owed && own.iter().all(|(_, attrs)| attrs.policy.on_node_loss == OnNodeLoss::Recreate);
    // One with a volume left on that node, or with a PV that an admin has deleted, is left to a person.
    let is_owed = is_owed && own.iter().all(|(volume, attrs)| cluster.is_absent(attrs) && !volume.terminating);
    // So is one of which another disk has a copy.
    let mut orphans = cluster.api.disks.values().filter(|it| it.present).flat_map(|it| &it.orphans);
    let has_copy = orphans.any(|it| !it.old_copy && own.iter().any(|(volume, _)| volume.name == it.name));
    promise!(!is_owed || has_copy, "replica {} is never recreated", pod.key);
    Ok(())
}

/// Whether a replica that comes before this one is lost too.
fn has_earlier_loss(cluster: &Cluster, pod: &Pod) -> bool {
    let is_waiting = |other: &&Pod| other.controller.is_some() && !other.ready && other.key < pod.key;
    cluster.api.pods.values().any(|other| is_waiting(&other))
}
