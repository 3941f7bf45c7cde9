//! What Holdfast promises of snapshots.

use holdfast_core::model::{CopyId, Hold, Phase, snapshot::ContentState};
use holdfast_types::{NodeName, ObjectName, VolumeName};

use crate::{cluster::Cluster, invariants::promise, ledger::Milestone, node::host::place};

/// The UIDs of the pods that run with the volume.
pub fn writers_of(cluster: &Cluster, node: &NodeName, volume: &str) -> impl Iterator<Item = String> {
    let api = &cluster.api;
    let has_it = move |claim| api.claims.get(claim).is_some_and(|it| it.volume.as_deref() == Some(volume));
    let running = api.pods.values().filter(move |pod| pod.ready && pod.node.as_ref() == Some(node));
    running.filter(move |pod| pod.claims.iter().any(has_it)).map(|pod| pod.uid.clone())
}

/// A snapshot has just become whole.
pub fn check_whole(cluster: &mut Cluster, node: &NodeName, id: &VolumeName) {
    let copy = &cluster.shown_on(node).snapshots[id];
    let check = || {
        // No list can show a pod that has come and gone since the one before.
        let writer = cluster.api.pods.values().find(|pod| copy.unpaused.contains(&pod.uid));
        promise!(
            writer.is_none() || cluster.ledger.is_out_of_date,
            "snapshot {id} is torn by pod {:?}",
            writer.map(|it| &it.key)
        );
        let before = cluster.ledger.written_before.get(id.as_str()).filter(|(volume, _)| *volume == copy.data.volume);
        let may_lack = cluster.ledger.is_out_of_date || cluster.ledger.milestones.contains(&Milestone::RolledBack);
        promise!(
            may_lack || before.is_none_or(|(_, writes)| copy.data.writes >= *writes),
            "snapshot {id} lacks a write"
        );
        Ok(())
    };
    cluster.report(check());
    cluster.ledger.milestones.insert(if id.as_str().starts_with("clone") {
        Milestone::ClonedInUse
    } else {
        Milestone::Snapshotted
    });
}

/// A whole snapshot has just been condemned.
pub fn check_erased(cluster: &mut Cluster, id: &VolumeName) {
    let check = || {
        match id.as_str().strip_prefix("clone-") {
            Some(uid) => {
                let is_waiting = cluster
                    .api
                    .claims
                    .values()
                    .any(|it| it.version.uid == uid && it.request.is_some() && !it.terminating);
                promise!(!is_waiting || cluster.ledger.is_out_of_date, "the source of clone {uid} is erased too soon");
            }
            None => promise!(
                cluster.ledger.deleted_snapshots.contains(id.as_str()),
                "promise 1: nobody has deleted snapshot {id}"
            ),
        }
        Ok(())
    };
    cluster.report(check());
    cluster
        .ledger
        .milestones
        .extend(cluster.ledger.deleted_snapshots.contains(id.as_str()).then_some(Milestone::ErasedSnapshot));
}

/// A request is about to be refused.
pub fn check_refusal(cluster: &Cluster, name: &ObjectName) -> Result<(), String> {
    let request = &cluster.api.requests[name];
    let ticket = CopyId::RollBack(request.version.uid.clone()).to_string();
    let mut records = cluster.disks.iter().flat_map(|disk| &disk.records);
    let swapped = records.find(|(_, it)| it.restored_from.as_ref().is_some_and(|id| id.as_str() == ticket));
    let in_service = swapped.and_then(|(name, _)| cluster.api.volumes.get(name)).filter(|it| it.phase == Phase::Bound);
    let is_here =
        in_service.and_then(|it| it.attrs()).is_some_and(|it| it.is_at(&request.spec.place(), &request.spec.disk_id));
    promise!(!is_here || cluster.ledger.is_out_of_date, "rollback {name} has happened, and is refused");
    Ok(())
}

/// Long after the last action, for a node that runs.
pub fn audit(cluster: &Cluster, node: &NodeName) -> Result<(), String> {
    let (disk, api) = (cluster.shown_on(node), &cluster.api);
    let listed = api.disks.get(&place(node)).filter(|it| disk.id.as_ref() == Some(&it.disk_id));
    for (id, copy) in &disk.snapshots {
        let is_awaited = api.claims.values().any(|it| it.request.is_some() && it.clone_id().to_string() == id.as_str())
            || api
                .snapshots
                .contents
                .values()
                .any(|it| it.is_being_taken() && it.handle.as_ref().is_some_and(|it| it.id == *id));
        let is_listed = listed.is_none_or(|it| it.snapshots.iter().any(|it| it.id == *id));
        let is_kept = copy.listed.cut.is_some() && !id.as_str().starts_with("clone");
        promise!(if is_kept { is_listed } else { is_awaited }, "promise 2: snapshot {id} leaks on {node}");
    }
    Ok(())
}

/// Long after the last action. `is_told` says whether the object with this UID has had an Event of late.
pub fn check_outcome(cluster: &Cluster, is_told: impl Fn(&String) -> bool) -> Result<(), String> {
    let objects = &cluster.api.snapshots;
    for snapshot in objects.snapshots.values() {
        let Some(content) = objects.content_of(snapshot) else { continue };
        let (place, handle) = content.place.as_ref().zip(content.handle.as_ref()).unwrap();
        let (key, disk) = (&snapshot.key, cluster.disks.iter().find(|it| it.id.as_ref() == Some(&handle.disk)));
        let is_whole = disk.and_then(|it| it.snapshots.get(&handle.id)).is_some_and(|it| it.listed.cut.is_some());
        let is_up = cluster.hosts[&place.node].is_on;
        if content.terminating || content.state == ContentState::Unready {
            promise!(is_told(&snapshot.version.uid), "promise 6: snapshot {key} waits with no Event");
            let is_moving = cluster.api.moves.values().any(|it| !it.status.phase.has_ended());
            let may_wait = !is_up || is_moving || snapshot.group_name().is_some() || cluster.ledger.is_out_of_date;
            let is_unbound = || {
                content.volume.as_ref().is_some_and(|name| {
                    cluster
                        .api
                        .volumes
                        .get(name)
                        .is_none_or(|it| it.attrs().is_none_or(|attrs| !cluster.is_usable(it, attrs)))
                })
            };
            promise!(may_wait || !content.terminating && is_unbound(), "promise 5: snapshot {key} never ends");
        } else if content.state == ContentState::Ready {
            promise!(is_whole || cluster.ledger.is_out_of_date, "snapshot {key} is ready, and has no data");
        }
    }
    for claim in cluster.api.claims.values().filter(|it| it.terminating) {
        let content = objects.snapshots.get(&claim.key).and_then(|it| objects.content_of(it));
        let is_over = content.is_some_and(|it| it.state != ContentState::Unready);
        promise!(
            !is_over || claim.holds.iter().all(|it| *it == Hold::Cloning),
            "a snapshot that is over holds claim {}",
            claim.key
        );
    }
    Ok(())
}
