//! Ends what a move or a clone has left on a disk, once that is over or gone.

use holdfast_proto::VolumeName;

use crate::{
    model::{Claim, Move, Place, Report, Transit},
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
