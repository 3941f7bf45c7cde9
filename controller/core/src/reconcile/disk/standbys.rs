//! Ends the standbys and mirrors on a disk that no PV asks for, and puts away a volume that has returned after a failover.

use holdfast_types::{DiskId, VolumeName, util::lock};

use crate::{
    model::{Cache, Orphan, Phase, Place, Report, Standby, VolumeAttributes},
    runtime::{
        Error, Event, InvolvedObject, Ports, Reason, State,
        gate::{self, Cause, Denial, Leftover, is_standby_named},
    },
};

/// Says whether anything waits for what will not wake this task.
pub async fn sweep(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<bool, Error> {
    let Some(disk) = &report.disk else { return Ok(false) };
    let (mirrors, standbys, orphans) = {
        let cache = state.cache();
        let is_at_rest = |volume: &VolumeName| cache.move_under_way(volume).is_none();
        let mirrors = report.mirrors.iter().filter(|(_, it)| !is_mirrored(&cache, (place, disk), it) && is_at_rest(it));
        let is_unnamed = |(id, it): &(&VolumeName, &Standby)| {
            is_at_rest(&it.volume) && cache.volumes.get(&it.volume).is_none_or(|it| !is_standby_named(it, place, id))
        };
        let standbys = report.standbys.iter().filter(is_unnamed);
        (Vec::from_iter(mirrors.map(|(id, _)| id)), Vec::from_iter(standbys), old_copies(&cache, (place, disk), report))
    };
    let mut outcomes = Vec::new();
    for id in mirrors {
        let discard = async {
            Ok(gate::authorize(state, ports, Cause::MirrorUnused(place, disk, id)).await?.carry_out(ports).await?)
        };
        outcomes.push(discard.await.map(drop));
    }
    for (id, standby) in standbys {
        outcomes.push(end_standby(state, ports, (place, disk), id, standby).await);
    }
    for orphan in orphans {
        outcomes.push(put_away(state, ports, (place, disk), &orphan).await);
    }
    outcomes.into_iter().try_fold(false, |waits, outcome| match outcome {
        Ok(()) => Ok(waits),
        Err(Denial::Kept(_) | Denial::NotYet(_)) => Ok(true),
        Err(Denial::Failed(error)) => Err(error),
    })
}

fn is_mirrored(cache: &Cache, (place, disk): (&Place, &DiskId), volume: &VolumeName) -> bool {
    let attrs = cache.volumes.get(volume).filter(|it| it.phase != Phase::Released).and_then(|it| it.attrs());
    // Several nodes may have one folder for their base path.
    let is_a_neighbours = |it: &VolumeAttributes| it.local_path.is_some() && it.disk == *disk;
    attrs.is_some_and(|it| it.policy.has_standby() && (it.is_at(place, disk) || is_a_neighbours(it)))
}

/// The orphans here whose PVs are in service with another copy, and have failed over from this disk or may fail over to
/// it. A failover that is given up leaves one of the second kind, which would be in the way of the next.
fn old_copies(cache: &Cache, (place, disk): (&Place, &DiskId), report: &Report) -> Vec<Orphan> {
    let is_superseded = |orphan: &&Orphan| {
        let attrs = cache.volumes.get(&orphan.name).and_then(|it| it.attrs());
        let has_standby_here = |attrs: &VolumeAttributes| attrs.standbys.iter().any(|it| it.place() == *place);
        attrs.is_some_and(|attrs| attrs.disk != *disk && (attrs.has_failed_over_from(disk) || has_standby_here(attrs)))
            && report.has_data_of(&orphan.name, disk)
            && report.old_copies.contains(&orphan.name)
    };
    let listed = cache.disks.get(place).filter(|it| it.disk_id == *disk).into_iter().flat_map(|it| &it.orphans);
    listed.filter(is_superseded).cloned().collect()
}

async fn end_standby(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    id: &VolumeName,
    standby: &Standby,
) -> Result<(), Denial> {
    let permit = gate::authorize(state, ports, Cause::StandbyUnnamed(place, disk, id, standby)).await?;
    let is_kept = permit.keeps_standby() && standby.generations().next().is_some();
    permit.carry_out(ports).await?;
    lock(&state.spent_standbys).remove(&(standby.volume.clone(), id.clone()));
    if let Some(node) = state.cache().nodes.get(&place.node).filter(|_| is_kept) {
        let message = format!(
            "No PV names the standby of claim {} at {}, and it may have data that no other copy has. It stays in the trash \
             until it is purged; see `kubectl holdfast trash -n {}`",
            standby.claim, place.path, standby.claim.namespace
        );
        ports.notify(Event::warning(node, Reason::StandbyKept, message));
    }
    Ok(())
}

/// Takes it out of its place, so that not even a PV from a backup can start a pod with it.
async fn put_away(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    orphan: &Orphan,
) -> Result<(), Denial> {
    let cause = Cause::Superseded(Leftover::orphan(place, disk, orphan));
    let outcome = async { Ok(gate::authorize(state, ports, cause).await?.carry_out(ports).await?) }.await;
    let fate = match &outcome {
        Ok(_) => "It stays in the trash until it is purged; see `kubectl holdfast trash`".to_owned(),
        Err(Denial::Kept(why) | Denial::NotYet(why)) => {
            format!("It is an orphan, and not in the trash yet, because {why}")
        }
        Err(Denial::Failed(_)) => return outcome.map(drop),
    };
    let cache = state.cache();
    if let Some(volume) = cache.volumes.get(&orphan.name) {
        let subject = cache.claim_of(volume).map_or_else(|| InvolvedObject::from(volume), InvolvedObject::from);
        ports.notify(if volume.attrs().is_some_and(|attrs| attrs.has_failed_over_from(disk)) {
            let message = format!(
                "The copy that the volume has failed over from is back, at {place}. It is not used, and may have writes \
                 that the volume lacks. {fate}"
            );
            Event::warning(subject, Reason::OldPrimaryKept, message)
        } else {
            let message = format!("An old copy of the volume at {place} would be in the way of a failover. {fate}");
            Event::warning(subject, Reason::StandbyKept, message)
        });
    }
    outcome.map(drop)
}
