//! Where on a node a volume would go, whatever the state of its disks.

use holdfast_types::PoolPath;

use super::request::pool_of_local_path_volume;
use crate::{
    keys::HOSTNAME,
    model::{Cache, MoveSpec, Node, Place, Volume, VolumeAttributes},
    reconcile::claim::Ineligible,
    settings::Pool,
};

pub struct Destination<'a> {
    pub pool: &'a Pool,
    /// Those that the agent may choose from.
    pub paths: Vec<PoolPath>,
}

/// `spec` may name a pool or a path, and only then may the node be the volume's own.
pub fn destination<'a>(
    cache: &'a Cache,
    (volume, attrs): (&Volume, &VolumeAttributes),
    node: &'a Node,
    spec: Option<&MoveSpec>,
) -> Result<Destination<'a>, Ineligible> {
    if node.name != attrs.place.node {
        check_open(cache, volume, node)?;
    } else if !spec.is_some_and(MoveSpec::names_a_disk) {
        return Err(Ineligible::Source);
    }
    let place = |path: &PoolPath| Place { node: node.name.clone(), path: path.clone() };
    let to_path = spec.and_then(|it| it.to_path.as_ref());
    let name = match (spec.and_then(|it| it.to_pool.clone()), to_path) {
        (Some(name), _) => name,
        (None, Some(path)) => cache.pool_at(&place(path)).ok_or_else(|| Ineligible::NoPath(path.clone()))?.name.clone(),
        (None, None) => own_pool(cache, volume, attrs, node),
    };
    let pool =
        cache.pool(&name, node).filter(|it| !it.paths.is_empty() && it.rules.guest == attrs.local_path.is_some());
    let pool =
        pool.ok_or_else(|| if attrs.local_path.is_some() { Ineligible::NoBasePath } else { Ineligible::NoPool(name) })?;
    let is_meant = |path: &&PoolPath| to_path.is_none_or(|it| it == *path) && place(path) != attrs.place;
    let paths: Vec<_> = pool.paths.iter().filter(is_meant).cloned().collect();
    if paths.is_empty() {
        return Err(Ineligible::Disk(format!("pool {} has no such other path there", pool.name)));
    } else if paths.iter().any(|path| cache.is_hidden_from_kubelet(&place(path))) {
        return Err(Ineligible::Disk("its kubelet cannot see the pool path; bind that into its container".to_owned()));
    }
    let pin = cache.pin_to(node, volume.pin.as_ref().map_or(HOSTNAME, |pin| &pin.key))?;
    let rival = |path| cache.rival(&place(path), Some(&pin), &attrs.directory);
    match paths.iter().filter_map(rival).find(|other| other.name != volume.name) {
        Some(other) => Err(Ineligible::Disk(format!("the directory of volume {} is in the way", other.name))),
        None => Ok(Destination { pool, paths }),
    }
}

/// Whether the volume is where the move is to take it.
pub fn has_arrived(cache: &Cache, attrs: &VolumeAttributes, spec: &MoveSpec) -> bool {
    let is_in = |name: &String| {
        let pool = cache.nodes.get(&attrs.place.node).and_then(|node| cache.pool(name, node));
        pool.is_some_and(|pool| pool.paths.contains(&attrs.place.path))
    };
    spec.to.as_ref() == Some(&attrs.place.node)
        && spec.to_path.as_ref().is_none_or(|path| *path == attrs.place.path)
        && spec.to_pool.as_ref().is_none_or(is_in)
}

fn check_open(cache: &Cache, volume: &Volume, node: &Node) -> Result<(), Ineligible> {
    match cache.retirement(node) {
        Some(sign) => Err(Ineligible::Retiring(sign)),
        None if !node.takes_new_volumes() => Err(Ineligible::closed(node)),
        None if cache.classes.get(&volume.class).is_some_and(|class| !class.allows(&node.labels)) => {
            Err(Ineligible::Topology(volume.class.clone()))
        }
        None => Ok(()),
    }
}

fn own_pool(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes, node: &Node) -> String {
    let noted = attrs.pool.as_ref().filter(|it| attrs.local_path.is_none() && cache.pool(it, node).is_some());
    let name = pool_of_local_path_volume(cache, volume, attrs).or(noted);
    name.or(cache.pool_at(&attrs.place).map(|pool| &pool.name)).or(attrs.pool.as_ref()).cloned().unwrap_or_default()
}
