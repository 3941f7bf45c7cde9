//! Ends what a move or a clone has left on a disk, once that is over or gone.

use holdfast_proto::VolumeName;

use crate::{
    model::{Claim, Move, ObjectKey, Place, Report, Transit, Volume, World},
    reconcile::{ApiError, Error, Ports, State, claim::clone_ticket, transfer},
};

fn is_wanted<'a>(
    name: &VolumeName,
    transit: &Transit,
    mut moves: impl Iterator<Item = &'a Move>,
    claim: Option<&Claim>,
) -> bool {
    let is_cloning =
        |claim: &Claim| claim.request.is_some() && !claim.terminating && claim.own_volume().as_ref() == Some(name);
    claim.is_some_and(|claim| is_cloning(claim) && clone_ticket(claim) == transit.ticket.as_str())
        || moves.any(|it| it.ticket() == transit.ticket.as_str() && !it.status.phase.has_ended())
}

/// Whether a pod that was left behind would start on the old copy of a volume that has moved.
fn is_awaited_in_vain(world: &World, place: &Place, name: &VolumeName, claim: &ObjectKey) -> bool {
    let home = world.volumes.get(name).and_then(Volume::home);
    home.is_some_and(|home| home.place.node != place.node)
        && world.users(claim).any(|pod| pod.holds_volumes() && pod.node.as_ref() == Some(&place.node))
}

pub async fn sweep(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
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
        let (moves, claim) = (ports.live_moves().await?, ports.live_claim(key).await?);
        if is_wanted(name, transit, moves.iter(), claim.as_ref()) {
            // The cache may never see it, and then nothing would wake this task.
            outcome = Err(ApiError::Stale.into());
        } else if let Err(setback) =
            transfer::abort(ports, &place.node, report.disk_ref(place), transit.ticket.as_str()).await
        {
            outcome = Err(setback.error.into());
        }
    }
    outcome
}
