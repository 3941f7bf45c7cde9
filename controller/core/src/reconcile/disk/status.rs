//! Keeps a place's Disk object true.

use futures::future::join_all;
use holdfast_types::{
    VolumeName, is_unmounted,
    rpc::{self, call::Request, reply::Outcome},
};

use crate::{
    model::{Cache, DiskStatus, Orphan, Place, ProvisionerStatus, Report, TrashEntry, Volume, VolumeAttributes},
    runtime::{ApiError, CallError, Error, Event, Ports, Reason, State, Write},
};

/// Keeps the object far below the API server's size limit. The rest follows once these are dealt with.
const MAX_LISTED_ORPHANS: usize = 500;
const MAX_LISTED_TRASH: usize = 1100;

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    Write(Option<DiskStatus>),
    /// Writes this, once it has the records of these orphans.
    Describe(DiskStatus, Vec<VolumeName>),
}

pub async fn take(state: &State, ports: &impl Ports, place: &Place, report: Option<&Report>) -> Result<(), Error> {
    let step = decide(&state.cache(), place, report);
    let (mut disk_status, orphans) = match step {
        Step::Nothing => return Ok(()),
        Step::Write(disk_status) => {
            return Ok(ports.write(Write::DiskStatus(place.clone(), disk_status.map(Box::new))).await?);
        }
        Step::Describe(disk_status, orphans) => (disk_status, orphans),
    };
    let is_news = |name: &&VolumeName| {
        let cache = state.cache();
        let mut listed = cache.disks.get(place).into_iter().flat_map(|old| &old.orphans);
        !cache.volumes.contains_key(*name) && listed.all(|orphan| orphan.name != **name)
    };
    // A PV that was just written may not be in the cache yet.
    for volume in join_all(orphans.iter().filter(is_news).map(|name| ports.live_volume(name))).await {
        volume?.map_or(Ok(()), |_| Err(ApiError::Stale))?;
    }
    let call = rpc::Describe {
        disk: report.and_then(|report| report.disk_ref(place)),
        volumes: orphans.iter().map(VolumeName::to_string).collect(),
    };
    let Outcome::Described(described) = ports.call(&place.node, Request::Describe(call)).await? else {
        return Err(CallError::Nonsense.into());
    };
    disk_status.orphans = described.volumes.into_iter().take(orphans.len()).filter_map(Orphan::from_record).collect();
    date(&mut disk_status, state.cache().disks.get(place), ports.now());
    report.into_iter().for_each(|report| mark_old_copies(&mut disk_status, report));
    let message = format!(
        "Pool path {} holds {} volumes that no PV names. They are kept, and `kubectl holdfast orphans -A` lists them",
        place.path, disk_status.orphan_count
    );
    ports.write(Write::DiskStatus(place.clone(), Some(Box::new(disk_status)))).await?;
    if let Some(node) = state.cache().nodes.get(&place.node) {
        ports.notify(Event::warning(node, Reason::OrphansFound, message));
    }
    Ok(())
}

/// `report` is absent while nothing is known about the path.
fn decide(cache: &Cache, place: &Place, report: Option<&Report>) -> Step {
    let old = cache.disks.get(place);
    let write = |new: Option<DiskStatus>| if new.as_ref() == old { Step::Nothing } else { Step::Write(new) };
    let has_node = cache.nodes.contains_key(&place.node);
    let is_named = || {
        let is_configured = has_node && (cache.config.is_none() || cache.pool_at(place).is_some());
        is_configured || cache.volumes_at(place).next().is_some()
    };
    let is_faulty = cache.reports.get(place).is_some_and(|report| report.fault.is_some());
    if report.is_none() && has_node && !is_faulty {
        return write(old.map(|old| DiskStatus { transits: cache.transits_at(place, None), ..old.clone() }));
    }

    let shown = report.filter(|_| has_node).and_then(|report| Some((report, report.disk.as_ref()?)));
    let Some((report, disk)) = shown.filter(|(report, _)| !stands_in(cache, place, report)) else {
        let kept = old.filter(|old| {
            old.orphan_count + old.trash_count + old.snapshots.len() + old.standbys.len() > 0 || is_named()
        });
        return write(kept.map(|old| DiskStatus { present: false, ..old.clone() }));
    };
    let is_empty = report.volumes.is_empty()
        && report.pending.is_empty()
        && report.transits.is_empty()
        && report.trash.is_empty()
        && report.snapshots.is_empty()
        && report.standbys.is_empty()
        && report.mirrors.is_empty()
        && report.erasures.is_empty();
    if is_empty && report.unreadable_records.is_empty() && !is_named() {
        return write(None);
    }

    let is_orphan = |name: &&VolumeName| {
        let volume = cache.volumes.get(*name);
        let is_being_adopted = volume
            .and_then(Volume::foreign)
            .is_some_and(|it| cache.provisioner_status(&it.provisioner) == ProvisionerStatus::Served);
        // Its PV is about to get this disk's ID.
        let is_here = |attrs: &VolumeAttributes| {
            [Some(disk), report.replaces.as_ref()].into_iter().flatten().any(|it| attrs.is_at(place, it))
        };
        // Several nodes may have one folder for their base path.
        let is_a_neighbours = |attrs: &VolumeAttributes| {
            let is_there = cache.shows(attrs) || cache.disks.get(&attrs.place).is_none_or(|it| it.present);
            attrs.local_path.is_some() && attrs.disk == *disk && cache.nodes.contains_key(&attrs.place.node) && is_there
        };
        !is_being_adopted
            && cache.move_holding(name).is_none()
            && !cache.is_being_restored(name)
            && volume.and_then(Volume::attrs).is_none_or(|attrs| !is_here(attrs) && !is_a_neighbours(attrs))
    };
    let names: Vec<VolumeName> = report.volumes.iter().filter(is_orphan).take(MAX_LISTED_ORPHANS).cloned().collect();
    let mut trash: Vec<_> = report.trash.values().collect();
    trash.sort_by_key(|entry| std::cmp::Reverse(entry.since));
    let is_unnamed = |(name, claim): &(VolumeName, String)| {
        cache.volumes.get(name).and_then(|it| it.claim.as_ref()).is_none_or(|key| key.to_string() != *claim)
    };
    let mut new = DiskStatus {
        rebound: report.rebound.clone().into_iter().filter(is_unnamed).take(MAX_LISTED_ORPHANS).collect(),
        disk_id: disk.clone(),
        mount_point: report.mount_point.clone(),
        present: true,
        orphan_count: report.volumes.iter().filter(is_orphan).count(),
        orphans: Vec::new(),
        trash_count: usize::try_from(report.trash_count).unwrap_or(usize::MAX),
        trash: trash.into_iter().take(MAX_LISTED_TRASH).map(|it| TrashEntry { deleted: false, ..it.clone() }).collect(),
        transits: cache.transits_at(place, Some(report)),
        snapshots: report.snapshots.values().filter(|it| it.is_kept()).cloned().collect(),
        standbys: report.standbys.iter().map(|(id, it)| (id.clone(), it.volume.clone())).collect(),
        missing: names.iter().filter(|name| report.missing.contains(*name)).cloned().collect(),
    };
    match old.filter(|old| old.disk_id == *disk && old.orphans.iter().map(|orphan| &orphan.name).eq(&names)) {
        Some(old) => new.orphans.clone_from(&old.orphans),
        None if names.is_empty() => {}
        None => return Step::Describe(new, names),
    }
    mark_old_copies(&mut new, report);
    write(Some(new))
}

fn mark_old_copies(disk_status: &mut DiskStatus, report: &Report) {
    disk_status.orphans.iter_mut().for_each(|orphan| orphan.old_copy = report.old_copies.contains(&orphan.name));
}

/// Notes on each orphan since when it has been listed.
fn date(new: &mut DiskStatus, old: Option<&DiskStatus>, now: i64) {
    for orphan in &mut new.orphans {
        let earlier = old.into_iter().flat_map(|old| &old.orphans).find(|it| it.name == orphan.name);
        orphan.since = earlier.and_then(|it| it.since).or(Some(now));
    }
}

/// Whether the path shows what its disk was mounted on. The Disk object then goes on remembering that disk.
pub fn stands_in(cache: &Cache, place: &Place, report: &Report) -> bool {
    let is_beneath = |old: &DiskStatus| {
        report.disk.as_ref() != Some(&old.disk_id) && is_unmounted(&old.mount_point, &report.mount_point)
    };
    cache.disks.get(place).is_some_and(is_beneath)
        && !cache.volumes_at(place).any(|(_, attrs)| report.disk.as_ref() == Some(&attrs.disk))
}
