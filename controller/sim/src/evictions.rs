//! The moves of replicas that run, and the promises about what those do to pods.

use holdfast_core::{
    keys::EVICTING,
    model::{Move, MovePhase, MoveSpec, MoveStatus, ObjectKey},
};

use crate::{api::Api, cluster::Cluster, invariants::promise, ledger::Milestone, setup::OLD_NODE};

/// `kubectl holdfast move --evict` for the claims of one replica. With no node, the scheduler chooses.
pub fn order(api: &mut Api, ordinal: i64, to: Option<&str>) {
    let claims = Vec::from_iter(api.stateful_set.iter().flat_map(|set| set.claims(ordinal)));
    let together: Vec<_> = claims.iter().filter(|_| claims.len() > 1).map(|it| it.name.clone()).collect();
    for claim in claims {
        let (to, together) = (to.map(|it| it.parse().unwrap()), together.clone());
        api.create_move(None, MoveSpec { to, together, evict: true, ..MoveSpec::of(claim) });
    }
}

/// Each pod that runs writes once more, even behind a partition.
pub fn write(cluster: &mut Cluster) {
    let running =
        cluster.api.pods.values().filter(|pod| pod.ready).flat_map(|pod| pod.claims.iter().map(move |it| (pod, it)));
    let mounted = running.filter_map(|(pod, claim)| {
        let volume = cluster.api.volumes.get(&cluster.api.claims.get(claim)?.volume.as_ref()?.parse().ok()?)?;
        let (node, directory) = cluster.target_of(volume).filter(|it| pod.node.as_ref() == Some(&it.0))?;
        cluster.is_usable(volume, volume.attrs()?).then(|| (volume.name.clone(), node, directory))
    });
    for (volume, node, directory) in mounted.collect::<Vec<_>>() {
        if let Some(data) = cluster.disk_of(&node).directories.get_mut(&directory).filter(|it| it.volume == volume) {
            data.writes += 1;
            *cluster.ledger.writes.entry(volume).or_default() += 1;
        }
    }
    for host in cluster.hosts.values() {
        let disk = &mut cluster.disks[host.shown()];
        for (_, data) in
            disk.directories.iter_mut().filter(|it| host.unseen_mounts.iter().flatten().any(|own| own == it.0))
        {
            data.writes += 1;
            let is_left = disk.records.get(&data.volume).is_some_and(|it| it.is_old_primary);
            *cluster.ledger.writes.entry(data.volume.clone()).or_default() += u32::from(!is_left);
        }
    }
}

/// Before a pod is evicted.
pub fn check(cluster: &mut Cluster, key: &ObjectKey) -> Result<(), String> {
    let (pod, moves) = (&cluster.api.pods[key], &cluster.api.moves);
    promise!(pod.controller.is_some(), "pod {key} is evicted, and nothing makes it again");
    let own = moves.values().filter(|it| it.status.eviction.as_ref().is_some_and(|it| it.pods.contains(&pod.uid)));
    let own: Vec<&Move> = own.collect();
    promise!(own.iter().all(|it| it.spec.evict), "pod {key} is evicted for a move that may not evict");
    // To delete its move gives up the wait for a replica.
    let is_awaited = |uids: &Vec<String>| moves.values().any(|it| uids.contains(&it.version.uid));
    let other = cluster.ledger.down.iter().find(|(other, uids)| *other != key && is_awaited(uids));
    let is_decided = own.iter().any(|it| it.status.phase == MovePhase::Evicting);
    promise!(
        other.is_none() || !is_decided || cluster.ledger.is_out_of_date,
        "pod {key} is evicted while {other:?} is down for a move"
    );
    let uids = own.iter().map(|it| it.version.uid.clone()).collect();
    cluster.ledger.down.insert(key.clone(), uids);
    Ok(())
}

pub fn note_progress(cluster: &mut Cluster, it: &Move, status: &MoveStatus) {
    let has_moved = status.phase == MovePhase::Succeeded && status.source.is_some();
    let reached = [
        (Milestone::MovedInRounds, has_moved && status.rounds.is_some() && !it.spec.evict),
        (Milestone::MovedAfterEviction, has_moved && status.eviction.is_some()),
        (Milestone::Retired, has_moved && it.spec.retires.is_some()),
        (Milestone::GaveUpAfterEviction, status.reason.contains("so that its pod can start again")),
    ];
    cluster.ledger.milestones.extend(reached.into_iter().filter(|(_, is_reached)| *is_reached).map(|(it, _)| it));
}

/// In the end, a taint is left only for a move that waits for a node which is away.
pub fn check_taints(cluster: &Cluster) -> Result<(), String> {
    for (name, _) in cluster.api.nodes.iter().filter(|(_, (node, _))| node.has_taint(EVICTING)) {
        let mut moves = cluster.api.moves.values().filter(|it| !it.status.phase.has_ended());
        promise!(moves.any(|it| it.status.source.as_ref().is_some_and(|it| it.node == *name)), "{name} stays tainted");
    }
    Ok(())
}

/// Whether a move that may evict has a cause to leave its pod running.
pub fn may_wait(cluster: &Cluster, it: &Move) -> bool {
    let replicas = || cluster.api.pods.values().filter(|pod| pod.controller.is_some());
    let wanted = cluster.api.stateful_set.as_ref().map_or(0, |set| set.ordinals.clone().count());
    let is_stuck = |other: &Move| other.name != it.name && !other.status.phase.has_ended();
    replicas().filter(|pod| pod.ready).count() < wanted
        || cluster.api.moves.values().any(is_stuck)
        || replicas().all(|pod| !pod.claims.contains(&it.spec.claim))
}

/// Whether no other node that is on, open and of the pool has room for the volumes of a move's group.
pub fn has_nowhere_to_go(cluster: &Cluster, it: &Move) -> bool {
    let is_own = |claim: &ObjectKey| it.spec.claims().any(|own| own == *claim);
    let own = Vec::from_iter(cluster.with_attrs().filter(|(volume, _)| volume.claim.as_ref().is_some_and(is_own)));
    let needed: u64 = own.iter().map(|(volume, _)| volume.bytes).sum();
    cluster.api.nodes.iter().all(|(name, (node, _))| {
        let is_open = cluster.hosts[name].is_on && node.takes_new_volumes() && node.taints.is_empty();
        let is_other = name.as_str() != OLD_NODE && own.iter().any(|(_, attrs)| attrs.place.node != *name);
        !(is_open && is_other && cluster.shown_on(name).check_room(needed).is_ok())
    })
}
