//! Lifts the seals and erases the copies on a disk whose move, clone or snapshot has ended or is gone.

use holdfast_types::VolumeName;

use crate::{
    model::{Cache, ObjectKey, Place, Report, Volume, snapshot::Handle},
    runtime::{
        ApiError, Error, Ports, State,
        gate::{self, Cause, Denial, is_snapshot_wanted, is_wanted},
    },
};

/// Whether a pod that was left behind would start on the old copy of a volume that has moved.
fn is_awaited_in_vain(cache: &Cache, place: &Place, name: &VolumeName, claim: &ObjectKey) -> bool {
    let attrs = cache.volumes.get(name).and_then(Volume::attrs);
    attrs.is_some_and(|attrs| attrs.place.node != place.node)
        && cache.users(claim).any(|pod| pod.holds_volumes() && pod.node.as_ref() == Some(&place.node))
}

pub async fn sweep(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
    let Some(disk) = &report.disk else { return Ok(()) };
    let mut outcome = Ok(());
    for (name, transit) in &report.transits {
        let key = &transit.made_for.claim;
        let seems_wanted = {
            let cache = state.cache();
            is_wanted(
                name,
                transit,
                cache.unfinished_moves(),
                cache.requests.values().map(AsRef::as_ref),
                cache.claims.get(key),
            )
        };
        if seems_wanted {
            continue;
        }
        if is_awaited_in_vain(&state.cache(), place, name, key) {
            outcome = Err(ApiError::Stale.into());
            continue;
        }
        outcome = outcome.and(end(state, ports, Cause::Unowned { place, disk, name, transit }).await);
    }
    for record in report.snapshots.values() {
        let seems_wanted = {
            let (cache, handle) = (state.cache(), Handle { disk: disk.clone(), id: record.id.clone() });
            is_snapshot_wanted(record, cache.contents_naming(&handle), cache.claims.get(&record.owner))
        };
        if !seems_wanted {
            outcome = outcome.and(end(state, ports, Cause::SnapshotUnowned(place, disk, record)).await);
        }
    }
    outcome
}

async fn end(state: &State, ports: &impl Ports, cause: Cause<'_>) -> Result<(), Error> {
    match gate::authorize(state, ports, cause).await {
        Ok(permit) => permit.carry_out(ports).await.map(drop).map_err(Error::Call),
        Err(Denial::Failed(error)) => Err(error),
        Err(Denial::Kept(_) | Denial::NotYet(_)) => Ok(()),
    }
}
