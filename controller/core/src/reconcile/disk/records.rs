//! Keeps a disk's records in step with the cluster, since they are all that is left when its state is lost.

use std::collections::BTreeSet;

use holdfast_types::{
    DiskId, VolumeName,
    rpc::{self, amend::Change as Amendment, call::Request, reply::Outcome},
    text::quoted,
};

use crate::{
    model::{Cache, Change, Phase, Place, Report, Volume},
    runtime::{ApiError, CallError, Error, Event, Ports, Reason, State, gate},
};

/// Of each kind, in one run. The amendments cause the next.
const MAX_AMENDMENTS: usize = 100;

pub async fn perform(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
    let Some(disk) = &report.disk else { return Ok(()) };
    let followed = follow_bindings(state, ports, (place, disk), report).await;
    let marked = mark_old_copies(state, ports, (place, disk), report).await;
    match followed.and(marked).and(drop_superseded(state, ports, place, report).await) {
        // The agent's new stream wakes this task.
        Err(Error::Call(CallError::Outdated)) => Ok(()),
        outcome => outcome,
    }
}

/// The PVs that should have their data at a place.
pub fn expected(cache: &Cache, place: &Place) -> BTreeSet<VolumeName> {
    cache.volumes_at(place).filter(|(volume, _)| !volume.is_due()).map(|(volume, _)| volume.name.clone()).collect()
}

/// Counts as missing the volumes whose PV has come back to an old copy, while a later one is there.
pub fn add_superseded(cache: &Cache, place: &Place, report: &mut Report) {
    let is_superseded = |name: &&VolumeName| {
        let attrs = cache.volumes.get(*name).filter(|it| !it.is_due()).and_then(Volume::attrs);
        attrs.is_some_and(|attrs| {
            attrs.place == *place && report.disk.as_ref() == Some(&attrs.disk) && !attrs.takes_old_copy
        }) && cache.orphan_of(name).is_some_and(|(_, orphan)| !orphan.old_copy)
    };
    let superseded: Vec<_> = report.old_copies.iter().filter(is_superseded).cloned().collect();
    report.missing.extend(superseded);
}

/// Adds to a report the PVs of which its disk has no record. They were `expected` before the report was asked for, so
/// none of them is merely newer than it.
pub async fn add_unrecorded(
    state: &State,
    ports: &impl Ports,
    place: &Place,
    expected: &BTreeSet<VolumeName>,
    report: &mut Report,
) {
    let unrecorded: Vec<_> = {
        let cache = state.cache();
        let is_unknown = |name: &&VolumeName| !report.holds(name) && cache.move_under_way(name).is_none();
        let volumes = expected.iter().filter(is_unknown).filter_map(|name| cache.volumes.get(name));
        let placed = volumes.filter(|it| !it.is_due()).filter_map(|it| Some((it.name.clone(), it.attrs()?)));
        let here = placed.filter(|(_, attrs)| attrs.place == *place && report.disk.as_ref() == Some(&attrs.disk));
        here.map(|(name, attrs)| (name, attrs.directory.clone())).collect()
    };
    if unrecorded.is_empty() {
        return;
    }
    let findings = match gate::examine(ports, place, unrecorded.iter().map(|it| &it.1), Vec::new(), false).await {
        Ok(findings) => findings,
        Err(error) => return report.is_partial = !matches!(error, CallError::Outdated),
    };
    let cache = state.cache();
    for ((name, _), finding) in unrecorded.into_iter().zip(findings) {
        // The kubelet may have made an empty directory in its place.
        if !finding.exists
            || (!finding.has_files && (cache.orphan_of(&name).is_some() || cache.trash_of(&name).is_some()))
        {
            report.missing.insert(name);
        } else {
            let fault = "the disk has no record of this volume, so its directory may hold other data. Holdfast does not \
                         move or erase it. If the PV is from a backup, compare it with `kubectl holdfast orphans -A`";
            report.volume_faults.insert(name, fault.to_owned());
        }
    }
}

/// Has the record of each PV that may have been bound anew name its claim. Each is compared once in a term.
async fn follow_bindings(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    report: &Report,
) -> Result<(), Error> {
    let due: Vec<Volume> = {
        let cache = state.cache();
        let is_due = |it: &&Volume| {
            let is_rebound = report.rebound.contains_key(&it.name);
            let has_had_it = match it.phase {
                Phase::Bound => true,
                // One that was never seen Bound may be older than a record which has followed another.
                Phase::Released => !it.is_due() && it.claim_uid.is_some() && !(is_rebound && it.is_released_unproven()),
                _ => false,
            };
            has_had_it
                && (!it.is_as_provisioned() || is_rebound)
                && report.volumes.contains(&it.name)
                && (!report.old_copies.contains(&it.name) || it.attrs().is_some_and(|attrs| attrs.takes_old_copy))
                && !cache.is_compared(it)
        };
        let here = cache.volumes_at(place).filter(|(_, attrs)| attrs.disk == *disk).map(|(volume, _)| volume);
        here.filter(is_due).cloned().collect()
    };
    if due.is_empty() {
        return Ok(());
    }
    let call =
        rpc::Describe { disk: report.disk_ref(place), volumes: due.iter().map(|it| it.name.to_string()).collect() };
    let Outcome::Described(described) = ports.call(&place.node, Request::Describe(call)).await? else {
        return Err(CallError::Nonsense.into());
    };
    let mut outcome = Ok(());
    for record in &described.volumes {
        let Some(volume) = due.iter().find(|it| it.name.as_str() == record.name) else { continue };
        let is_right =
            volume.claim_uid.as_ref() == Some(&record.claim_uid) && !report.old_copies.contains(&volume.name);
        match if is_right { Ok(()) } else { rebind(ports, (place, disk), volume, record).await } {
            Ok(()) => state.observe(Change::Compared(volume.name.clone(), volume.binding_mark())),
            Err(Error::Call(CallError::Failed { kind: rpc::FailureKind::InUse, .. })) => {
                let (namespace, name) = (&record.claim_namespace, &record.claim_name);
                let message = format!(
                    "The PV is older than its disk. The volume has been given to claim {} since, and holds that \
                     claim's data, so nothing is erased. Stop its pods, and bind the PV to that claim again",
                    quoted(&format!("{namespace}/{name}"))
                );
                ports.notify(Event::warning(volume, Reason::VolumeRebound, message));
            }
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

async fn rebind(ports: &impl Ports, at: (&Place, &DiskId), volume: &Volume, record: &rpc::Volume) -> Result<(), Error> {
    let live = ports.live_volume(&volume.name).await?;
    let live = live.filter(|it| it.phase == volume.phase && it.binding_mark() == volume.binding_mark());
    let (claim, claim_uid) = live.and_then(|it| it.claim.zip(it.claim_uid)).ok_or(ApiError::Stale)?;
    let (claim_namespace, claim_name) = (claim.namespace.to_string(), claim.name.to_string());
    let has_changed_hands = (&claim_namespace, &claim_name) != (&record.claim_namespace, &record.claim_name);
    let binding = rpc::Binding { claim_namespace, claim_name, claim_uid, class: volume.class.clone() };
    ports.amend(at, &volume.name, Amendment::Rebind(binding)).await?;
    if has_changed_hands {
        let (namespace, name) = (&record.claim_namespace, &record.claim_name);
        let message =
            format!("The volume has the data of claim {namespace}/{name}. Its record names claim {claim} now");
        ports.notify(Event::normal(volume, Reason::VolumeRebound, message));
    }
    Ok(())
}

/// Marks the orphans and the entries of the trash whose PV is in service with another copy.
async fn mark_old_copies(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    report: &Report,
) -> Result<(), Error> {
    let is_served_elsewhere = |volume: &Volume, name: &VolumeName| {
        let is_here = volume.name == *name && volume.attrs().is_none_or(|attrs| attrs.disk == *disk);
        volume.phase == Phase::Bound && !is_here
    };
    let due: Vec<(VolumeName, VolumeName)> = {
        let cache = state.cache();
        let entries = report.trash.values().filter(|it| !it.deleted).map(|it| (&it.id, &it.record.name));
        let is_due = |(name, volume): &(&VolumeName, &VolumeName)| {
            cache.volumes.get(*volume).is_some_and(|it| is_served_elsewhere(it, name) && cache.shows_data(it))
                && !report.old_copies.contains(*name)
                && !report.transits.contains_key(*volume)
                && cache.move_under_way(volume).is_none()
        };
        let all = report.volumes.iter().map(|name| (name, name)).chain(entries);
        all.filter(is_due).take(MAX_AMENDMENTS).map(|(name, volume)| (name.clone(), volume.clone())).collect()
    };
    for (name, volume) in due {
        let live = ports.live_volume(&volume).await?.filter(|it| is_served_elsewhere(it, &name));
        let attrs = live.as_ref().and_then(Volume::attrs).ok_or(ApiError::Stale)?;
        if ports
            .look(&attrs.place)
            .await
            .is_ok_and(|it| it.has_data_of(&volume, &attrs.disk) && !it.old_copies.contains(&volume))
        {
            ports.amend((place, disk), &name, Amendment::MarkOldCopy(rpc::Done {})).await?;
        }
    }
    Ok(())
}

/// Removes the records that have no PV, and whose directory a later volume has taken over.
pub async fn drop_superseded(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
    let Some(disk) = &report.disk else { return Ok(()) };
    let (heirs, stale): (Vec<_>, Vec<_>) = {
        let cache = state.cache();
        // A Released PV may be the earlier of the two, and back from a backup.
        let phase = |name: &VolumeName| cache.volumes.get(name).map(|it| it.phase);
        let with = |wanted| report.sharing.iter().filter(|name| phase(name) == wanted).collect();
        (with(Some(Phase::Bound)), with(None))
    };
    let heirs = rpc::Heirs { volumes: heirs.iter().map(ToString::to_string).collect() };
    for name in stale.into_iter().filter(|_| !heirs.volumes.is_empty()).take(MAX_AMENDMENTS) {
        if ports.live_volume(name).await?.is_none() {
            ports.amend((place, disk), name, Amendment::DropRecord(heirs.clone())).await?;
        }
    }
    Ok(())
}
