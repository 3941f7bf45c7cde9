//! Whether a volume or a copy that was never put into service may go.

use holdfast_proto::{
    DiskId, NodeName, VolumeName,
    rpc::{self, permit::Call},
};

use super::{Denial, Permit, has_data, others};
use crate::{
    model::{Claim, Move, Origin, Pending, Place, Transit, Volume},
    reconcile::{ApiError, Ports, State},
};

/// What becomes of a pending volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    HandedOut,
    /// Its claim can still bind, and some leader may be about to write the PV.
    StillWanted,
    /// No claim can ever reach it.
    Abandoned,
}

/// `claim` and `volume` are the objects that bear the pending volume's names.
pub fn judge(
    disk: &DiskId,
    name: &VolumeName,
    pending: &Pending,
    claim: Option<&Claim>,
    volume: Option<&Volume>,
) -> Verdict {
    let is_elsewhere = |volume: &Volume| matches!(&volume.origin, Origin::Ours(home) if home.disk != *disk);
    if volume.is_some_and(|volume| !is_elsewhere(volume)) {
        return Verdict::HandedOut;
    }
    match claim.map(|claim| (claim.volume.as_deref(), claim.version.uid == pending.claim_uid)) {
        Some((None, true)) => Verdict::StillWanted,
        // The claim, or the one that it was saved from, has had a PV of this name, which may have been this volume's.
        Some((Some(bound), _)) if bound == name.as_str() && volume.is_none() => Verdict::HandedOut,
        _ => Verdict::Abandoned,
    }
}

/// The agent rolls back only a volume that is empty.
pub async fn authorize_rollback(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    name: &VolumeName,
    pending: &Pending,
) -> Result<Permit, Denial> {
    // The claim first: once it is gone or bound, a PV that is written later can never bind.
    let (claim, volume) = (ports.live_claim(&pending.claim).await?, ports.live_volume(name).await?);
    match judge(disk, name, pending, claim.as_ref(), volume.as_ref()) {
        Verdict::HandedOut => Err(Denial::Kept("it was handed out".to_owned())),
        // The cache may never see a claim that is short-lived, and then nothing would wake the caller.
        Verdict::StillWanted => Err(ApiError::Stale.into()),
        Verdict::Abandoned => {
            let call = rpc::Settle { disk: place.disk_ref(disk), volume: name.to_string(), handed_out: false };
            Ok(Permit::new(&place.node, Call::Settle(call), others(&state.world(), (place, disk), Some(name), &[])))
        }
    }
}

/// Whether a move or a clone still needs its seal or its copy. `claim` is the one that the volume was made for.
pub fn is_wanted<'a>(
    name: &VolumeName,
    transit: &Transit,
    mut moves: impl Iterator<Item = &'a Move>,
    claim: Option<&Claim>,
) -> bool {
    let is_cloning =
        |claim: &Claim| claim.request.is_some() && !claim.terminating && claim.own_volume().as_ref() == Some(name);
    claim.is_some_and(|claim| is_cloning(claim) && claim.clone_ticket() == transit.ticket.as_str())
        || moves.any(|it| it.ticket() == transit.ticket.as_str() && !it.status.phase.has_ended())
}

pub async fn authorize_sweep(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    name: &VolumeName,
    transit: &Transit,
) -> Result<Permit, Denial> {
    let (moves, claim) = (ports.live_moves().await?, ports.live_claim(&transit.made_for.claim).await?);
    if is_wanted(name, transit, moves.iter(), claim.as_ref()) {
        // The cache may never see it, and then nothing would wake the caller.
        return Err(ApiError::Stale.into());
    }
    let ticket = transit.ticket.as_str();
    let is_sealed = state.world().reports.get(place).is_some_and(|report| report.holds(name));
    let moved = (ticket.starts_with(Move::TICKET) && !is_sealed).then_some(name);
    authorize_abort(state, ports, &place.node, place.disk_ref(disk), ticket, moved).await
}

/// A part of a copy is of no use. A move's whole copy is the only one if its source has been lost meanwhile.
pub async fn authorize_abort(
    state: &State,
    ports: &impl Ports,
    node: &NodeName,
    disk: Option<rpc::DiskRef>,
    ticket: &str,
    moved: Option<&VolumeName>,
) -> Result<Permit, Denial> {
    let mut permit = Permit::new(node, Call::Abort(rpc::Abort { disk, ticket: ticket.to_owned() }), Vec::new());
    if let Some(name) = moved {
        permit.terms.keep_whole_copy = match ports.live_volume(name).await? {
            Some(volume) => !has_data(ports, &volume).await,
            None => !state.world().reports.iter().any(|(place, it)| place.node != *node && it.volumes.contains(name)),
        };
    }
    Ok(permit)
}
