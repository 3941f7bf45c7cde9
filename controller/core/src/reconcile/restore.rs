//! Gives an orphan or an entry of the trash to a claim, for a DiskRequest. Every step may be repeated.

use std::time::Duration;

use holdfast_types::{
    ObjectName, VolumeName,
    rpc::{self, amend::Change, call::Request, reply::Outcome},
};

use super::disk_request::Stop;
use crate::{
    model::{Cache, Claim, ClaimNote, NewVolume, ObjectKey, Orphan, Place, Report, RequestSpec, Sighting, TrashEntry},
    runtime::{ApiError, CallError, Error, Event, Ports, Reason, State, Write, gate},
    settings::ENDLESS,
};

/// Leaves the PV to whoever has asked, and gives the record for it.
pub async fn ready(ports: &impl Ports, spec: &RequestSpec, name: &VolumeName, key: &ObjectKey) -> Result<Orphan, Stop> {
    let claim = ports.live_claim(key).await?;
    // A claim that is back from a backup names the volume as that was called, and its name for it cannot be changed.
    if let Some(awaited) = claim.as_ref().and_then(|it| it.volume.as_ref()).filter(|it| *it != name.as_str())
        && let Some(entry) = ports.look(&spec.place()).await?.trash.remove(name)
        && entry.record.name.as_str() == awaited
    {
        ports.amend((&spec.place(), &spec.disk_id), name, Change::PutBack(rpc::Done {})).await?;
        return Ok(record_of(ports, spec, &entry.record.name).await?.0);
    }
    gate::check_unnamed(ports, &spec.disk_id, name).await?;
    let call = rpc::Restore {
        disk: spec.disk_ref(),
        id: name.to_string(),
        claim_namespace: key.namespace.to_string(),
        claim_name: key.name.to_string(),
    };
    ports.call(&spec.node, Request::Restore(call)).await?;
    let (mut record, note) = record_of(ports, spec, name).await?;
    note.iter().for_each(|note| note.amend(&mut record.parameters));
    if let Some((claim, note)) = claim.filter(|it| it.volume.as_deref() == Some(name.as_str())).zip(note) {
        label(ports, &claim, note).await?;
    }
    Ok(record)
}

/// The data matters more than its labels, so a refusal of those stops nothing.
async fn label(ports: &impl Ports, claim: &Claim, note: ClaimNote) -> Result<(), ApiError> {
    let Some(metadata) = note.lacking_in(claim) else { return Ok(()) };
    match ports.write(Write::LabelClaim { claim: claim.key.clone(), version: claim.version.clone(), metadata }).await {
        Err(error @ ApiError::Refused(_)) => {
            let message = format!("The claim's earlier labels and annotations are not set, because {error}");
            ports.notify(Event::warning(claim, Reason::MetadataNotRestored, message));
            Ok(())
        }
        written => written,
    }
}

/// Makes the PV too, for the claim of this UID alone.
pub async fn bring_back(
    state: &State,
    ports: &impl Ports,
    spec: &RequestSpec,
    name: &VolumeName,
    (key, uid): (&ObjectKey, &String),
    keep: Duration,
) -> Result<(), Stop> {
    if ports.live_volume(name).await?.is_some_and(|it| it.claim_uid.as_ref() == Some(uid)) {
        return Ok(());
    }
    let waits = |it: &Claim| it.version.uid == *uid && it.volume.as_deref() == Some(name.as_str()) && !it.terminating;
    if !ports.live_claim(key).await?.is_some_and(|it| waits(&it)) {
        return Err(Stop::Refused(format!("claim {key} no longer waits for it; run the command again")));
    }
    // Whatever would keep it from a PV must leave it in the trash.
    let place = &spec.place();
    if let Some(entry) = ports.look(place).await?.trash.remove(name)
        && let Some(why) = obstacle(&state.cache(), place, &entry)
    {
        return Err(Stop::Refused(why));
    }
    let is_volume = |report: &Report| report.disk.as_ref() == Some(&spec.disk_id) && report.volumes.contains(name);
    let record = match ready(ports, spec, name, key).await {
        // It has left the trash, and nobody could ask for it again.
        Err(Stop::Rejected(error)) if is_volume(&ports.look(place).await?) => Err(Stop::Failed(error.into())),
        other => other,
    }?;
    let mut volume = volume_for(&state.cache(), place, &record, key).map_err(Stop::Refused)?;
    if volume.attrs.disk != spec.disk_id {
        return Err(ApiError::Stale.into());
    }
    (volume.terms.claim_uid, volume.terms.deletes) = (Some(uid.clone()), true);
    volume.attrs.policy.keep_deleted_for = keep.min(ENDLESS);
    Ok(ports.write(Write::CreateVolume(Box::new(volume))).await?)
}

/// Tells the claim why its PV is late.
pub fn tell_of_wait(state: &State, ports: &impl Ports, claim: &ObjectKey, request: &ObjectName, error: &Error) {
    if let Some(claim) = state.cache().claims.get(claim) {
        let message = format!(
            "The restore waits, because {error}. It goes on by itself. If an administrator deletes DiskRequest {request}, \
             the data is listed in the trash or as an orphan"
        );
        ports.notify(Event::warning(claim, Reason::ProvisioningFailed, message));
    }
}

/// Why an entry could get no PV. It completes "because".
pub fn obstacle(cache: &Cache, place: &Place, entry: &TrashEntry) -> Option<String> {
    let Ok(directory) = entry.id.as_str().parse() else { return Some("its name is no directory's".to_owned()) };
    let record = Orphan { name: entry.id.clone(), directory, ..entry.record.clone() };
    volume_for(cache, place, &record, &record.claim()).err()
}

fn volume_for(cache: &Cache, place: &Place, record: &Orphan, claim: &ObjectKey) -> Result<NewVolume, String> {
    let (node, disk_status) =
        cache.nodes.get(&place.node).zip(cache.disks.get(place)).ok_or("its node or disk is gone")?;
    Sighting { node, place, disk_status, record }.new_volume(cache, claim.clone())
}

pub async fn record_of(
    ports: &impl Ports,
    spec: &RequestSpec,
    name: &VolumeName,
) -> Result<(Orphan, Option<ClaimNote>), Stop> {
    let call = rpc::Describe { disk: spec.disk_ref(), volumes: vec![name.to_string()] };
    let Outcome::Described(described) = ports.call(&spec.node, Request::Describe(call)).await? else {
        return Err(CallError::Nonsense.into());
    };
    let note = described.claim_notes.get(name.as_str()).and_then(|it| ClaimNote::parse(&it.text));
    let record = described.volumes.into_iter().filter_map(Orphan::from_record).find(|it| it.name == *name);
    Ok((record.ok_or_else(|| Stop::Refused("the disk no longer has it".to_owned()))?, note))
}
