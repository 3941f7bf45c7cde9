//! What an uninstall must wait for, takes off, and leaves behind.

use holdfast_core::{
    keys,
    model::{Cache, Move, MovePhase, ObjectKey, Origin, Place, Volume},
    reconcile::preview::protection_changes,
};
use holdfast_proto::{Backend, NodeName, ObjectName, VolumeName};

/// Something that only a running Holdfast would take off again.
#[derive(Debug, PartialEq)]
pub enum Mark {
    Volume(VolumeName),
    Claim(ObjectKey),
    Move(ObjectName),
    Content(ObjectName),
    Node(NodeName),
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Volume(name) => write!(f, "the finalizer of PV {name}"),
            Self::Claim(key) => write!(f, "the finalizer of claim {key}"),
            Self::Move(name) => write!(f, "the finalizer of VolumeMove {name}"),
            Self::Content(name) => write!(f, "the finalizer of VolumeSnapshotContent {name}"),
            Self::Node(name) => write!(f, "the annotations that keep autoscalers from node {name}"),
        }
    }
}

pub fn marks(cache: &Cache) -> Vec<Mark> {
    // Other provisioners put the same finalizer on their PVs.
    let volumes = cache.volumes.values().filter(|it| it.has_finalizer && !matches!(it.origin, Origin::Foreign(_)));
    let claims = cache.claims.values().filter(|it| it.is_copied()).map(|it| Mark::Claim(it.key.clone()));
    let moves = cache.moves.values().filter(|it| it.has_finalizer).map(|it| Mark::Move(it.name.clone()));
    let nodes = cache.nodes.values().filter(|it| {
        !protection_changes(it, &[]).is_empty()
            || it.labels.contains_key(keys::NODE_NAME)
            || it.has_taint(keys::EVICTING)
    });
    let volumes = volumes.map(|it| Mark::Volume(it.name.clone()));
    // The snapshot-controller puts it back on any other.
    let contents = cache
        .contents
        .values()
        .filter(|it| it.terminating && it.has_finalizer())
        .map(|it| Mark::Content(it.name.clone()));
    volumes.chain(claims).chain(moves).chain(contents).chain(nodes.map(|it| Mark::Node(it.name.clone()))).collect()
}

/// Each says what to do. With `is_removed`, there is no controller left to wait for.
pub fn obstacles(cache: &Cache, is_removed: bool) -> Vec<String> {
    let of_volume = |volume: &Volume| {
        let (name, claim) =
            (&volume.name, volume.claim.as_ref().map(|key| format!(" of claim {key}")).unwrap_or_default());
        match &volume.origin {
            Origin::Ours(attrs) if let Some(limit) = attrs.limit.filter(|it| Backend::is_loop(*it)) => Some(format!(
                "PV {name}{claim} is a loop file ({limit}), which only the agent mounts after a reboot. Copy its data \
                 out, and delete the claim and the PV"
            )),
            Origin::Ours(attrs) if attrs.is_in_flux() => {
                Some(format!("PV {name}{claim} is lost, and its claim is being made again. Let the controller finish"))
            }
            Origin::Unreadable(why) => Some(format!("PV {name}{claim} may need the agent, and cannot be read: {why}")),
            _ => None,
        }
    };
    let moves = cache.unfinished_moves().filter_map(|it| match (&it.name, it.status.phase, is_removed) {
        (name, phase, false) => Some(format!(
            "VolumeMove {name} is {phase:?}. Let the controller finish it, or cancel it with `kubectl delete volumemove \
             {name}`"
        )),
        (name, phase, true) => needs_controller(it).then(|| {
            format!(
                "VolumeMove {name} is {phase:?}, and no pod can use claim {} until it ends. Install Holdfast again, \
                 which finishes the move, and then run this again",
                it.spec.claim
            )
        }),
    });
    // Nothing has kept the Disk objects current since the removal.
    let transits = transits(cache).filter(|_| !is_removed);
    cache.volumes.values().filter_map(of_volume).chain(moves).chain(transits).collect()
}

/// Whether the volume is out of service for as long as no controller goes on from the journal.
fn needs_controller(it: &Move) -> bool {
    match it.status.phase {
        MovePhase::Waiting => !it.status.state().is_waiting(),
        phase => {
            matches!(phase, MovePhase::Copied | MovePhase::Switching | MovePhase::Cancelling | MovePhase::Unreadable)
        }
    }
}

/// The copies that were under way when Holdfast was removed, as far as the cluster remembers.
pub fn interrupted(cache: &Cache) -> Vec<String> {
    let listed = cache.disks.iter().flat_map(|(place, disk)| disk.transits.keys().map(move |name| (place, name)));
    let warning = |(place, name): (&Place, &VolumeName)| match cache
        .volumes
        .get(name)
        .and_then(Volume::attrs)
        .is_some_and(|attrs| attrs.place == *place)
    {
        true => format!(
            "PV {name} was being moved. If its pod cannot start, it is still sealed at {place}; install Holdfast \
                 again to lift the seal"
        ),
        false => format!("A copy of volume {name} may stay at {place}, until Holdfast is installed again"),
    };
    listed.map(warning).collect()
}

/// What a move or a clone that is over has left on a disk, which only the controller and that node's agent can end.
fn transits(cache: &Cache) -> impl Iterator<Item = String> {
    let all = cache.disks.iter().flat_map(|(place, disk)| disk.transits.iter().map(move |it| (place, disk, it)));
    all.filter_map(|(place, disk, (name, ticket))| {
        let is_cloning = cache.unbound_claims().any(|it| it.own_volume().as_ref() == Some(name));
        if is_cloning || cache.unfinished_moves().any(|it| it.ticket() == *ticket) {
            return None;
        }
        let (node, volume) = (&place.node, cache.volumes.get(name));
        let claim = volume.and_then(|it| it.claim.as_ref()).map(|key| format!(" of claim {key}")).unwrap_or_default();
        match volume.and_then(Volume::attrs).filter(|attrs| attrs.is_at(place, &disk.disk_id)) {
            Some(attrs) if attrs.forgotten => None,
            Some(_) => Some(format!(
                "PV {name}{claim} is still sealed at {place}, by a move that is over ({ticket}), and no pod can use it \
                 so. Bring that node's agent back, and the controller lifts the seal. If the disk will not return, run \
                 `kubectl holdfast forget {node}`"
            )),
            None => disk.present.then(|| {
                format!(
                    "A copy of volume {name}{claim}, whole or partial, is left at {place} by a move or a clone that \
                     is over ({ticket}). Bring that node's agent back, and the controller cleans it up. If the node \
                     will not return, delete the Node"
                )
            }),
        }
    })
}

/// What stays on the disks, with nothing to erase it.
pub fn leftovers(cache: &Cache) -> Vec<String> {
    let with_attrs = || cache.volumes.values().filter_map(|volume| Some((volume, volume.attrs()?)));
    let due = with_attrs().filter(|(volume, _)| volume.is_due()).map(|(volume, attrs)| {
        format!("PV {} is not erased yet, so {} stays on node {}", volume.name, attrs.path(), attrs.place.node)
    });
    let orphans = cache.disks.iter().filter(|(_, it)| it.orphan_count > 0);
    let orphans = orphans.map(|(place, it)| {
        format!("Orphans that stay at {place}: {}. See `kubectl holdfast orphans -A`", it.orphan_count)
    });
    let clones = cache
        .unbound_claims()
        .filter(|it| it.original().is_some_and(|key| cache.claims.get(&key).is_some_and(|it| it.is_copied())));
    let clones =
        clones.map(|it| format!("The clone {} is not finished, and its partial copy stays on the disk", it.key));
    let kept = with_attrs().filter(|(volume, _)| !volume.is_due()).count();
    let kept = (kept > 0).then(|| {
        format!("Volumes that stay: {kept}. Pods can use them, but nothing erases them or keeps autoscalers from their nodes")
    });
    let trash = cache.disks.iter().filter(|(_, it)| it.trash_count > 0).map(|(place, it)| {
        format!(
            "Deleted volumes that stay in the trash at {place}: {}. See `kubectl holdfast trash -A`",
            it.trash_count
        )
    });
    let snapshots = cache.disks.iter().filter(|(_, it)| !it.snapshots.is_empty()).map(|(place, it)| {
        format!(
            "Snapshots that stay at {place}: {}. Nothing can restore them, and the deletion of one waits until Holdfast is \
             installed again or this command is run again",
            it.snapshots.len()
        )
    });
    let standbys = cache.disks.iter().filter(|(_, it)| !it.standbys.is_empty()).map(|(place, it)| {
        format!(
            "Standbys that stay at {place}: {}. They age, and nothing fails over to them. To free their room, first set \
             standbyEvery to 0s",
            it.standbys.len()
        )
    });
    due.chain(orphans).chain(trash).chain(snapshots).chain(standbys).chain(clones).chain(kept).collect()
}

#[cfg(test)]
mod tests {
    use holdfast_core::{
        model::{Change, MoveObject},
        testing::{cluster::*, fixtures},
    };
    use serde_json::json;

    use super::*;

    #[test]
    fn only_holdfasts_own_marks_are_taken_off() {
        let mut cache = cache();
        bind(&mut cache, "db", "1Gi");
        bind(&mut cache, "theirs", "1Gi");
        cache.volumes.get_mut(&"pvc-theirs".parse::<VolumeName>().unwrap()).unwrap().origin = Origin::Foreign(None);
        node(&mut cache, json!({"metadata": {"annotations": {keys::DO_NOT_REMOVE[0]: "true"}}}));
        assert_eq!(marks(&cache), [Mark::Volume("pvc-db".parse().unwrap())]);

        let own = json!({keys::DO_NOT_REMOVE[0]: "true", keys::PROTECTED_WITH: keys::DO_NOT_REMOVE[0]});
        node(&mut cache, json!({"metadata": {"annotations": own}}));
        claim(&mut cache, "original", json!({"metadata": {"finalizers": [keys::CLONING]}}));
        assert_eq!(marks(&cache)[1..], [Mark::Claim(key("original")), Mark::Node(place().node)]);
    }

    #[test]
    fn loop_files_are_in_the_way_and_quotas_are_not() {
        for (limit, path, count) in
            [("image", "/data/db/mnt/data", 1), ("block", "/data/db/mnt/data", 1), ("project", "/data/db", 0)]
        {
            let (mut cache, annotations) = (cache(), json!({keys::FORMAT: "2", keys::LIMIT: limit}));
            volume(
                &mut cache,
                "db",
                json!({"metadata": {"annotations": annotations}, "spec": {"local": {"path": path}}}),
            );
            let obstacles = obstacles(&cache, false);
            assert!(obstacles.len() == count && obstacles.iter().all(|it| it.contains("loop file")), "{obstacles:?}");
        }
    }

    #[test]
    fn a_seal_or_a_copy_that_outlasts_its_move_is_in_the_way_until_its_disk_is_given_up() {
        let mut cache = cache();
        let see = |cache: &mut Cache, present: bool| {
            let disk_status = json!({"diskId": holdfast_proto::DiskId::from_bits(1), "mountPoint": "/", "present": present,
                "orphanCount": 0, "orphans": [], "missing": [], "transits": {"pvc-db": "move-1", "pvc-new": "move-2"}});
            cache.disks.insert(place(), serde_json::from_value(disk_status).unwrap());
            obstacles(cache, false)
        };
        bind(&mut cache, "db", "1Gi");
        let found = see(&mut cache, true);
        assert!(found[0].starts_with("PV pvc-db of claim shop/db is still sealed at /data on node a"), "{found:?}");
        assert!(found[1].starts_with("A copy of volume pvc-new"), "{found:?}");
        assert_eq!(see(&mut cache, false), found[..1]);
        assert!(obstacles(&cache, true).is_empty() && interrupted(&cache)[0].starts_with("PV pvc-db was being moved"));
        volume(&mut cache, "db", json!({"metadata": {"annotations": {keys::FORGOTTEN: "true"}}}));
        assert_eq!(see(&mut cache, false), [""; 0]);
    }

    #[test]
    fn after_a_removal_only_a_move_that_keeps_its_volume_out_of_service_is_in_the_way() {
        for (fixture, count) in [("move-copying", 0), ("move-switching", 1)] {
            let (mut cache, it) = (cache(), fixtures::read::<MoveObject>(fixture).digest().unwrap());
            cache.apply(Change::Move(it.name.clone(), Some(Box::new(it))));
            assert_eq!((obstacles(&cache, false).len(), obstacles(&cache, true).len()), (1, count), "{fixture}");
        }
    }

    #[test]
    fn pending_cleanup_is_named() {
        let mut cache = cache();
        volume(&mut cache, "db", json!({"status": {"phase": "Released"}}));
        assert_eq!(leftovers(&cache)[0], "PV pvc-db is not erased yet, so /data/db stays on node a");
    }
}
