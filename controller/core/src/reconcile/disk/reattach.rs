//! Takes into use a disk to which someone has copied the volumes, as with `cp -a old/* new/`, which leaves out
//! `.holdfast`. The records are made again from the PVs.

use std::time::Duration;

use holdfast_types::{
    Backend, is_unmounted,
    rpc::{self, call::Request},
    text::quoted,
};

use crate::{
    model::{Cache, Condition, Orphan, Place, Report, Volume, VolumeAttributes},
    runtime::{ApiError, CallError, Error, Event, Ports, Reason, State, gate},
    settings::VolumeType,
};

/// The agent does not watch a path that shows no disk fill up with directories.
const RECHECK: Duration = Duration::from_secs(10);

/// Says when to look again.
pub async fn perform(
    state: &State,
    ports: &impl Ports,
    place: &Place,
    report: &Report,
) -> Result<Option<Duration>, Error> {
    let Some((volumes, orphans)) = awaited(&state.cache(), place, report) else { return Ok(None) };
    let directories = volumes.iter().map(|it| &it.1.directory).chain(orphans.iter().map(|it| &it.directory));
    let findings = match gate::examine(ports, place, directories, Vec::new(), false).await {
        Err(CallError::Outdated) => return Ok(None),
        findings => findings?,
    };
    let tell = |warning, reason, message| {
        let event = state.cache().nodes.get(&place.node).map(|node| Event::normal(node, reason, message));
        event.into_iter().for_each(|event| ports.notify(Event { warning, ..event }));
    };
    let lacking =
        volumes.iter().zip(&findings).find(|((volume, attrs), found)| !is_copy(&state.cache(), volume, attrs, found));
    if let Some(((volume, attrs), _)) = lacking {
        if findings.iter().any(|it| it.has_files) {
            let message = format!(
                "Pool path {} has some volumes' directories and no .holdfast, and no copy of {} of PV {}. It counts as a \
                 missing disk until that is copied too, with `cp -a`",
                place.path,
                quoted(attrs.directory.as_str()),
                volume.name
            );
            tell(true, Reason::PoolPathUnusable, message);
        }
        return Ok(Some(RECHECK));
    }

    let mut records = Vec::new();
    for (volume, attrs) in &volumes {
        let spec = ports.live_object(&volume.name).await?.and_then(|it| it.spec).ok_or(ApiError::Stale)?;
        let (access_modes, mount_options) =
            (spec.access_modes.unwrap_or_default(), spec.mount_options.unwrap_or_default());
        records.push(rpc::Volume { access_modes, mount_options, ..record(&state.cache(), volume, attrs) });
    }
    let copied =
        orphans.into_iter().zip(&findings[volumes.len()..]).filter(|(it, found)| found.exists && it.limit.is_none());
    records.extend(copied.map(|(orphan, _)| orphan.into_record()));
    let (count, old_disk) = (records.len(), volumes.first().map(|(_, attrs)| attrs.disk_ref()));
    let call = rpc::Reattach { old_disk, mount_point: report.mount_point.clone(), volumes: records };
    ports.call(&place.node, Request::Reattach(call)).await?;
    let message = format!(
        "Pool path {} holds a copy of its {count} volumes without .holdfast, so Holdfast has written their records \
         again. The trash has stayed on the old disk",
        place.path
    );
    tell(false, Reason::DiskCopied, message);
    for (volume, _) in volumes.iter().filter(|(_, attrs)| attrs.limit.is_some_and(|it| !it.is_loop())) {
        let message =
            "The volume's quota has stayed on the old disk. Move the volume to have its limit again".to_owned();
        ports.notify(Event::warning(volume, Reason::DiskCopied, message));
    }
    Ok(Some(RECHECK))
}

/// The PVs and the orphans of the one disk that the path should show, if it shows none.
#[allow(clippy::type_complexity, reason = "it is taken apart at once")]
fn awaited(cache: &Cache, place: &Place, report: &Report) -> Option<(Vec<(Volume, VolumeAttributes)>, Vec<Orphan>)> {
    let here =
        cache.volumes_at(place).filter(|(_, attrs)| report.disk.is_none() && !attrs.forgotten && !attrs.is_shared());
    let volumes: Vec<_> = here.map(|(volume, attrs)| (volume.clone(), attrs.clone())).collect();
    let disk = &volumes.first()?.1.disk;
    // What lies beneath a disk that is not mounted is older than that disk, or the kubelet has made it.
    let may_be_copy = |(_, attrs): &(Volume, VolumeAttributes)| {
        attrs.disk == *disk && !is_unmounted(&attrs.mount_point, &report.mount_point)
    };
    let orphans = cache.disks.get(place).filter(|it| it.disk_id == *disk).map(|it| it.orphans.clone());
    volumes.iter().all(may_be_copy).then(|| (volumes.clone(), orphans.unwrap_or_default()))
}

/// An empty directory from `mkdir` is none. Nor is one that the kubelet has made, which a pod may have filled.
fn is_copy(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes, found: &rpc::Finding) -> bool {
    match volume.makes_stand_in {
        true => found.was_copied && Condition::of(cache, volume, attrs) != Condition::MachineReplaced,
        false => found.was_copied || found.has_files,
    }
}

fn record(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> rpc::Volume {
    let class = cache.classes.get(&volume.class).filter(|it| it.parameters.is_ok());
    let mut parameters = class.map(|it| it.written_parameters.clone()).unwrap_or_default();
    let volume_type = if volume.is_host_path { VolumeType::HostPath } else { VolumeType::Local };
    parameters.insert("volumeType".into(), volume_type.to_string());
    parameters.extend(volume.pin.as_ref().map(|pin| ("nodeAffinityKey".into(), pin.key.clone())));
    rpc::Volume {
        directory: attrs.directory.to_string(),
        parameters,
        limit: Backend::code(attrs.limit),
        provisioner: attrs.local_path.as_ref().map(|local_path| local_path.provisioner.clone()).unwrap_or_default(),
        ..volume.record()
    }
}
