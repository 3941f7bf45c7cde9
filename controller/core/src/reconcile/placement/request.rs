//! The volumes and pods that a node is sought for.

use std::collections::BTreeSet;

use holdfast_types::NodeName;

use crate::{
    model::{Cache, Class, Pin, PlaceholderOwner, Pod, Request, SchedulingConstraints, Volume, VolumeAttributes},
    settings::Parameters,
};

pub struct PlacementRequest<'a> {
    pub holder: PlaceholderOwner,
    /// The pod that is to run with the volumes, if one waits or runs.
    pub pod: Option<(&'a Pod, &'a SchedulingConstraints)>,
    /// The pods that will be made or scheduled again beside it.
    pub company: &'a [(&'a Pod, SchedulingConstraints)],
    pub volumes: Vec<(&'a Volume, &'a VolumeAttributes)>,
    /// The node is settled, and the question is whether the pods can run there.
    pub only: Option<&'a NodeName>,
}

impl<'a> PlacementRequest<'a> {
    pub fn pods(&self) -> impl Iterator<Item = (&'a Pod, &'a SchedulingConstraints)> + use<'a> {
        self.pod.into_iter().chain(self.company.iter().map(|(pod, needs)| (*pod, needs)))
    }
}

/// What the pods' other volumes, which stay, demand of a node.
pub fn ties<'a>(cache: &'a Cache, wanted: &PlacementRequest<'_>) -> Vec<&'a Pin> {
    let claims = wanted.pods().flat_map(|(pod, _)| &pod.claims);
    let volumes = claims.filter_map(|key| cache.volume_of(cache.claims.get(key)?));
    volumes
        .filter(|it| wanted.volumes.iter().all(|(own, _)| own.name != it.name))
        .filter_map(|it| it.pin.as_ref())
        .collect()
}

/// The pods' claims of the classes that Holdfast serves which have no volume yet, and so will be made on the same node.
pub fn unbound<'a>(cache: &'a Cache, wanted: &PlacementRequest<'_>) -> Vec<(&'a Request, &'a Class, &'a Parameters)> {
    let keys: BTreeSet<_> = wanted.pods().flat_map(|(pod, _)| &pod.claims).collect();
    let with_class = |key| {
        let request = cache.claims.get(key).filter(|claim| claim.volume.is_none())?.request.as_deref()?;
        let class = cache.classes.get(&request.class)?;
        Some((request, class, class.parameters.as_ref().ok().filter(|it| !it.is_shared())?))
    };
    keys.into_iter().filter_map(with_class).collect()
}

/// A local-path volume has no pool of its own, and goes by its class's.
pub fn pool_of_local_path_volume<'a>(
    cache: &'a Cache,
    volume: &Volume,
    attrs: &VolumeAttributes,
) -> Option<&'a String> {
    let class = cache.classes.get(&volume.class).filter(|_| attrs.local_path.is_some())?;
    Some(&class.parameters.as_ref().ok()?.pool)
}
