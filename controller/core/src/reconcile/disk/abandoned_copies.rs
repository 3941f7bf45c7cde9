//! Lifts the seals and erases the copies on a disk whose move or clone has ended or is gone.

use holdfast_types::VolumeName;

use crate::{
    model::{ObjectKey, Place, Report, Volume, World},
    runtime::{
        ApiError, Error, Ports, State,
        gate::{self, Cause, Denial, is_wanted},
    },
};

/// Whether a pod that was left behind would start on the old copy of a volume that has moved.
fn is_awaited_in_vain(world: &World, place: &Place, name: &VolumeName, claim: &ObjectKey) -> bool {
    let home = world.volumes.get(name).and_then(Volume::home);
    home.is_some_and(|home| home.place.node != place.node)
        && world.users(claim).any(|pod| pod.holds_volumes() && pod.node.as_ref() == Some(&place.node))
}

pub async fn sweep(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
    let Some(disk) = &report.disk else { return Ok(()) };
    let mut outcome = Ok(());
    for (name, transit) in &report.transits {
        let key = &transit.made_for.claim;
        let seems_wanted = {
            let world = state.world();
            is_wanted(name, transit, world.unfinished_moves(), world.claims.get(key))
        };
        if seems_wanted {
            continue;
        }
        if is_awaited_in_vain(&state.world(), place, name, key) {
            outcome = Err(ApiError::Stale.into());
            continue;
        }
        let ended = match gate::authorize(state, ports, Cause::Unowned { place, disk, name, transit }).await {
            Ok(permit) => permit.carry_out(ports).await.map(drop).map_err(Error::Call),
            Err(Denial::Failed(error)) => Err(error),
            Err(Denial::Kept(_) | Denial::NotYet(_)) => Ok(()),
        };
        outcome = outcome.and(ended);
    }
    outcome
}
