//! What an uninstall must wait for, takes off, and leaves behind.

use holdfast_core::{
    model::{Cache, ObjectKey, Origin, Volume},
    reconcile::preview::protection_changes,
};
use holdfast_proto::{Backend, NodeName, ObjectName, VolumeName};

/// Something that only a running Holdfast would take off again.
#[derive(Debug, PartialEq)]
pub enum Mark {
    Volume(VolumeName),
    Claim(ObjectKey),
    Move(ObjectName),
    Node(NodeName),
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Volume(name) => write!(f, "the finalizer of PV {name}"),
            Self::Claim(key) => write!(f, "the finalizer of claim {key}"),
            Self::Move(name) => write!(f, "the finalizer of VolumeMove {name}"),
            Self::Node(name) => write!(f, "the annotations that keep autoscalers from node {name}"),
        }
    }
}

pub fn marks(cache: &Cache) -> Vec<Mark> {
    // Other provisioners put the same finalizer on their PVs.
    let volumes = cache.volumes.values().filter(|it| it.has_finalizer && !matches!(it.origin, Origin::Foreign(_)));
    let claims = cache.claims.values().filter(|it| it.is_held).map(|it| Mark::Claim(it.key.clone()));
    let moves = cache.moves.values().filter(|it| it.has_finalizer).map(|it| Mark::Move(it.name.clone()));
    let nodes = cache.nodes.values().filter(|it| {
        !protection_changes(it, false).is_empty() || it.labels.contains_key(holdfast_core::keys::NODE_NAME)
    });
    let volumes = volumes.map(|it| Mark::Volume(it.name.clone()));
    volumes.chain(claims).chain(moves).chain(nodes.map(|it| Mark::Node(it.name.clone()))).collect()
}

/// Each says what to do.
pub fn obstacles(cache: &Cache) -> Vec<String> {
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
    let moves = cache.unfinished_moves().map(|it| {
        format!(
            "VolumeMove {0} is {1:?}. Let the controller finish it, or cancel it with `kubectl delete volumemove {0}`",
            it.name, it.status.phase
        )
    });
    cache.volumes.values().filter_map(of_volume).chain(moves).chain(transits(cache)).collect()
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
        .filter(|it| it.original().is_some_and(|key| cache.claims.get(&key).is_some_and(|it| it.is_held)));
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
    due.chain(orphans).chain(trash).chain(clones).chain(kept).collect()
}

#[cfg(test)]
mod tests {
    use holdfast_core::{keys, testing::cluster::*};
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
            let obstacles = obstacles(&cache);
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
            obstacles(cache)
        };
        bind(&mut cache, "db", "1Gi");
        let found = see(&mut cache, true);
        assert!(found[0].starts_with("PV pvc-db of claim shop/db is still sealed at /data on node a"), "{found:?}");
        assert!(found[1].starts_with("A copy of volume pvc-new"), "{found:?}");
        assert_eq!(see(&mut cache, false), found[..1]);
        volume(&mut cache, "db", json!({"metadata": {"annotations": {keys::FORGOTTEN: "true"}}}));
        assert_eq!(see(&mut cache, false), [""; 0]);
    }

    #[test]
    fn pending_cleanup_is_named() {
        let mut cache = cache();
        volume(&mut cache, "db", json!({"status": {"phase": "Released"}}));
        assert_eq!(leftovers(&cache)[0], "PV pvc-db is not erased yet, so /data/db stays on node a");
    }
}
