//! What the gate asks of the cache and of agents before it decides.

use holdfast_types::{
    DiskId, RelativePath, VolumeName,
    rpc::{self, call::Request, reply::Outcome},
};

use crate::{
    model::{Cache, Place, Volume},
    runtime::{CallError, Ports},
};

/// The paths of the PVs that may be at a place, but for `own`.
pub fn others(
    cache: &Cache,
    (place, disk): (&Place, &DiskId),
    own: Option<&VolumeName>,
    unseen: &[Volume],
) -> Vec<rpc::NamedPath> {
    cache.volumes_near(place, disk, unseen).filter(|it| Some(&it.name) != own).filter_map(named_path).collect()
}

pub fn named_path(volume: &Volume) -> Option<rpc::NamedPath> {
    Some(rpc::NamedPath { volume: volume.name.to_string(), path: volume.path()? })
}

/// What the agent finds at each of these directories. It finds nothing if the pool path is absent.
pub async fn examine(
    ports: &impl Ports,
    place: &Place,
    directories: impl IntoIterator<Item = &RelativePath>,
    others: Vec<rpc::NamedPath>,
    with_mounts: bool,
) -> Result<Vec<rpc::Finding>, CallError> {
    let directories: Vec<_> = directories.into_iter().map(ToString::to_string).collect();
    let count = directories.len();
    let call = rpc::Examine { pool_path: place.path.to_string(), directories, others, with_mounts };
    let Outcome::Examined(rpc::Examined { mut findings }) = ports.call(&place.node, Request::Examine(call)).await?
    else {
        return Err(CallError::Nonsense);
    };
    findings.resize(count, rpc::Finding::default());
    Ok(findings)
}

/// Whether the volume's agent shows its record and its directory now.
pub async fn has_data(ports: &impl Ports, volume: &Volume) -> bool {
    let Some(attrs) = volume.attrs() else { return false };
    ports.look(&attrs.place).await.is_ok_and(|report| report.has_data_of(&volume.name, &attrs.disk))
}
