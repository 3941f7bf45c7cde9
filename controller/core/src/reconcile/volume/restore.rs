//! Takes a volume out of the trash when its PV and claim are Bound again, as after a restore of etcd.

use holdfast_types::{
    DiskId, VolumeName,
    rpc::{self, amend::Change},
};

use crate::{
    model::{Cache, Phase, Place, Volume},
    runtime::{ApiError, Error, Event, InvolvedObject, Next, Ports, Reason},
};

#[derive(Debug, PartialEq)]
pub struct PutBack {
    place: Place,
    disk: DiskId,
    id: VolumeName,
}

/// Only an entry that is known to be the volume's last state is put back unasked, and only in its own namespace.
pub fn plan(cache: &Cache, volume: &Volume) -> Option<PutBack> {
    let claim = cache.claim_of(volume).filter(|it| volume.phase == Phase::Bound && !it.terminating)?;
    let (place, entry) = cache.lacks_data(volume).then(|| cache.trash_of(&volume.name))??;
    let report = cache.reports.get(place).filter(|it| it.trash.get(&entry.id).is_some_and(|it| it.deleted))?;
    let is_only_copy = cache.orphan_of(&volume.name).is_none_or(|(_, orphan)| orphan.old_copy);
    (is_only_copy && entry.record.claim_namespace == claim.key.namespace && !report.holds(&volume.name))
        .then(|| Some(PutBack { place: place.clone(), disk: report.disk.clone()?, id: entry.id.clone() }))?
}

pub async fn perform(ports: &impl Ports, volume: &Volume, PutBack { place, disk, id }: PutBack) -> Result<Next, Error> {
    let claim = ports.live_claim(volume.claim.as_ref().ok_or(ApiError::Stale)?).await?;
    let claim = claim.filter(|it| volume.claim_uid.as_ref() == Some(&it.version.uid)).ok_or(ApiError::Stale)?;
    ports.live_volume(&volume.name).await?.filter(|live| live == volume).ok_or(ApiError::Stale)?;
    if let Err(error) = ports.amend((&place, &disk), &id, Change::PutBack(rpc::Done {})).await {
        let message = format!("The volume's data is in the trash of {place} as {id}, and cannot be put back: {error}");
        ports.notify(Event::warning(&claim, Reason::VolumeInTrash, message));
        return Err(error.into());
    }
    let message = format!("The claim is Bound again, so its data is taken out of the trash of {place}");
    for subject in [InvolvedObject::from(&claim), InvolvedObject::from(volume)] {
        ports.notify(Event::normal(subject, Reason::RestoredFromTrash, message.clone()));
    }
    Ok(Next::After(crate::runtime::REMINDER))
}
