//! What an uninstall must wait for, takes off, and leaves behind.

use holdfast_core::{
    model::{ObjectKey, Origin, Volume, World},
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

pub fn marks(world: &World) -> Vec<Mark> {
    // Other provisioners put the same finalizer on their PVs.
    let volumes = world.volumes.values().filter(|it| it.has_finalizer && !matches!(it.origin, Origin::Foreign(_)));
    let claims = world.claims.values().filter(|it| it.is_held).map(|it| Mark::Claim(it.key.clone()));
    let moves = world.moves.values().filter(|it| it.has_finalizer).map(|it| Mark::Move(it.name.clone()));
    let nodes = world.nodes.values().filter(|it| {
        !protection_changes(it, false).is_empty() || it.labels.contains_key(holdfast_core::keys::NODE_NAME)
    });
    let volumes = volumes.map(|it| Mark::Volume(it.name.clone()));
    volumes.chain(claims).chain(moves).chain(nodes.map(|it| Mark::Node(it.name.clone()))).collect()
}

/// Each says what to do.
pub fn obstacles(world: &World) -> Vec<String> {
    let of_volume = |volume: &Volume| {
        let (name, claim) =
            (&volume.name, volume.claim.as_ref().map(|key| format!(" of claim {key}")).unwrap_or_default());
        match &volume.origin {
            Origin::Ours(home) if let Some(limit) = home.limit.filter(|it| Backend::is_loop(*it)) => Some(format!(
                "PV {name}{claim} is a loop file ({limit}), which only the agent mounts after a reboot. Copy its data \
                 out, and delete the claim and the PV"
            )),
            Origin::Ours(home) if home.is_in_flux() => {
                Some(format!("PV {name}{claim} is lost, and its claim is being made again. Let the controller finish"))
            }
            Origin::Unreadable(why) => Some(format!("PV {name}{claim} may need the agent, and cannot be read: {why}")),
            _ => None,
        }
    };
    let moves = world.unfinished_moves().map(|it| {
        format!(
            "VolumeMove {0} is {1:?}. Let the controller finish it, or cancel it with `kubectl delete volumemove {0}`",
            it.name, it.status.phase
        )
    });
    world.volumes.values().filter_map(of_volume).chain(moves).chain(transits(world)).collect()
}

/// What a move or a clone that is over has left on a disk, which only the controller and that node's agent can end.
fn transits(world: &World) -> impl Iterator<Item = String> {
    let all = world.inventories.iter().flat_map(|(place, disk)| disk.transits.iter().map(move |it| (place, disk, it)));
    all.filter_map(|(place, disk, (name, ticket))| {
        let is_cloning = world.unbound_claims().any(|it| it.own_volume().as_ref() == Some(name));
        if is_cloning || world.unfinished_moves().any(|it| it.ticket() == *ticket) {
            return None;
        }
        let (node, volume) = (&place.node, world.volumes.get(name));
        let claim = volume.and_then(|it| it.claim.as_ref()).map(|key| format!(" of claim {key}")).unwrap_or_default();
        match volume.and_then(Volume::home).filter(|home| home.is_at(place, &disk.disk_id)) {
            Some(home) if home.forgotten => None,
            Some(_) => Some(format!(
                "PV {name}{claim} is still sealed at {place}, by a move that is over ({ticket}), and no pod can use it \
                 so. Bring that node's agent back, and the controller lifts the seal. If the disk will not return, run \
                 `kubectl holdfast forget {node}`"
            )),
            None => disk.present.then(|| {
                format!(
                    "A copy of volume {name}{claim}, whole or partial, is left at {place} by a move or a clone that is \
                     over ({ticket}). Bring that node's agent back, and the controller deals with it. If the node will \
                     not return, delete the Node"
                )
            }),
        }
    })
}

/// What stays on the disks, with nothing to erase it.
pub fn leftovers(world: &World) -> Vec<String> {
    let homes = || world.volumes.values().filter_map(|volume| Some((volume, volume.home()?)));
    let due = homes().filter(|(volume, _)| volume.is_due()).map(|(volume, home)| {
        format!("PV {} is not erased yet, so {} stays on node {}", volume.name, home.path(), home.place.node)
    });
    let orphans = world.inventories.iter().filter(|(_, it)| it.orphan_count > 0);
    let orphans = orphans.map(|(place, it)| {
        format!("Orphans that stay at {place}: {}. See `kubectl holdfast orphans -A`", it.orphan_count)
    });
    let clones = world
        .unbound_claims()
        .filter(|it| it.original().is_some_and(|key| world.claims.get(&key).is_some_and(|it| it.is_held)));
    let clones =
        clones.map(|it| format!("The clone {} is not finished, and its partial copy stays on the disk", it.key));
    let kept = homes().filter(|(volume, _)| !volume.is_due()).count();
    let kept = (kept > 0).then(|| {
        format!("Volumes that stay: {kept}. Pods can use them, but nothing erases them or keeps autoscalers from their nodes")
    });
    let trash = world.inventories.iter().filter(|(_, it)| it.trash_count > 0).map(|(place, it)| {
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
        let mut world = world();
        bind(&mut world, "db", "1Gi");
        bind(&mut world, "theirs", "1Gi");
        world.volumes.get_mut(&"pvc-theirs".parse::<VolumeName>().unwrap()).unwrap().origin = Origin::Foreign(None);
        node(&mut world, json!({"metadata": {"annotations": {keys::DO_NOT_REMOVE[0]: "true"}}}));
        assert_eq!(marks(&world), [Mark::Volume("pvc-db".parse().unwrap())]);

        let own = json!({keys::DO_NOT_REMOVE[0]: "true", keys::PROTECTED_WITH: keys::DO_NOT_REMOVE[0]});
        node(&mut world, json!({"metadata": {"annotations": own}}));
        claim(&mut world, "original", json!({"metadata": {"finalizers": [keys::CLONING]}}));
        assert_eq!(marks(&world)[1..], [Mark::Claim(key("original")), Mark::Node(place().node)]);
    }

    #[test]
    fn loop_files_are_in_the_way_and_quotas_are_not() {
        for (limit, path, count) in
            [("image", "/data/db/mnt/data", 1), ("block", "/data/db/mnt/data", 1), ("project", "/data/db", 0)]
        {
            let (mut world, annotations) = (world(), json!({keys::FORMAT: "2", keys::LIMIT: limit}));
            volume(
                &mut world,
                "db",
                json!({"metadata": {"annotations": annotations}, "spec": {"local": {"path": path}}}),
            );
            let obstacles = obstacles(&world);
            assert!(obstacles.len() == count && obstacles.iter().all(|it| it.contains("loop file")), "{obstacles:?}");
        }
    }

    #[test]
    fn a_seal_or_a_copy_that_outlasts_its_move_is_in_the_way_until_its_disk_is_given_up() {
        let mut world = world();
        let see = |world: &mut World, present: bool| {
            let inventory = json!({"diskId": holdfast_proto::DiskId::from_bits(1), "mountPoint": "/", "present": present,
                "orphanCount": 0, "orphans": [], "missing": [], "transits": {"pvc-db": "move-1", "pvc-new": "move-2"}});
            world.inventories.insert(place(), serde_json::from_value(inventory).unwrap());
            obstacles(world)
        };
        bind(&mut world, "db", "1Gi");
        let found = see(&mut world, true);
        assert!(found[0].starts_with("PV pvc-db of claim shop/db is still sealed at /data on node a"), "{found:?}");
        assert!(found[1].starts_with("A copy of volume pvc-new"), "{found:?}");
        assert_eq!(see(&mut world, false), found[..1]);
        volume(&mut world, "db", json!({"metadata": {"annotations": {keys::FORGOTTEN: "true"}}}));
        assert_eq!(see(&mut world, false), [""; 0]);
    }

    #[test]
    fn pending_cleanup_is_named() {
        let mut world = world();
        volume(&mut world, "db", json!({"status": {"phase": "Released"}}));
        assert_eq!(leftovers(&world)[0], "PV pvc-db is not erased yet, so /data/db stays on node a");
    }
}
