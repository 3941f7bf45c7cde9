//! What becomes of a volume that an agent made, and that is not known to have a PV.

use holdfast_proto::{
    DiskId, VolumeName,
    wire::{self, call::Request},
};

use crate::{
    model::{Claim, Origin, Pending, Place, Report, Volume},
    reconcile::{ApiError, CallError, Error, Ports, State},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    HandedOut,
    /// Its claim can still bind, and some leader may be about to write the PV.
    StillWanted,
    /// No claim can ever reach it. Only the verdict on live reads may be acted on.
    Abandoned,
}

pub async fn perform(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
    let Some(disk) = &report.disk else { return Ok(()) };
    let mut outcome = Ok(());
    for (name, pending) in &report.pending {
        let mut verdict = {
            let world = state.world();
            judge(disk, name, pending, world.claims.get(&pending.claim), world.volumes.get(name))
        };
        if verdict == Verdict::Abandoned && state.world().scripts_for(name).next().is_some() {
            // The script may yet make the directory.
            continue;
        }
        if verdict == Verdict::Abandoned {
            // The claim first: once it is gone or bound, a PV that is written later can never bind.
            let (claim, volume) = (ports.live_claim(&pending.claim).await?, ports.live_volume(name).await?);
            verdict = judge(disk, name, pending, claim.as_ref(), volume.as_ref());
            if verdict == Verdict::StillWanted {
                // The cache may never see a claim that is short-lived, and then nothing would wake this task.
                outcome = Err(ApiError::Stale.into());
            }
        }
        if verdict != Verdict::StillWanted {
            let handed_out = verdict == Verdict::HandedOut;
            let call = wire::Settle { disk: report.disk_ref(place), volume: name.to_string(), handed_out };
            match ports.call(&place.node, Request::Settle(call)).await {
                Ok(_) => {}
                // One stuck volume holds up no other.
                Err(error @ CallError::Failed { .. }) => outcome = Err(error.into()),
                Err(error) => return Err(error.into()),
            }
        }
    }
    outcome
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
    match claim.filter(|claim| claim.version.uid == pending.claim_uid).map(|claim| claim.volume.as_deref()) {
        Some(None) => Verdict::StillWanted,
        // The claim has had a PV of this name, which may have been this volume's.
        Some(Some(bound)) if bound == name.as_str() && volume.is_none() => Verdict::HandedOut,
        Some(Some(_)) | None => Verdict::Abandoned,
    }
}
