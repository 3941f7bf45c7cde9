//! What becomes of a volume that an agent made, and that is not known to have a PV.

use holdfast_types::{
    DiskId, VolumeName,
    rpc::{self, call::Request},
};

use crate::{
    model::{Pending, Place, Report},
    runtime::{
        ApiError, CallError, Error, Ports, State,
        gate::{self, Cause, Denial, Verdict},
    },
};

pub async fn perform(state: &State, ports: &impl Ports, place: &Place, report: &Report) -> Result<(), Error> {
    let Some(disk) = &report.disk else { return Ok(()) };
    let mut outcome = Ok(());
    for (name, pending) in &report.pending {
        match settle(state, ports, (place, disk), name, pending).await {
            Ok(()) => {}
            // One stuck volume holds up no other.
            Err(error @ (Error::Call(CallError::Failed { .. }) | Error::Api(ApiError::Stale))) => outcome = Err(error),
            Err(error) => return Err(error),
        }
    }
    outcome
}

async fn settle(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    name: &VolumeName,
    pending: &Pending,
) -> Result<(), Error> {
    let verdict = {
        let cache = state.cache();
        gate::judge(disk, name, pending, cache.claims.get(&pending.claim), cache.volumes.get(name))
    };
    match verdict {
        Verdict::StillWanted => return Ok(()),
        // The script may yet make the directory.
        Verdict::Abandoned if state.cache().scripts_for(name).next().is_some() => return Ok(()),
        Verdict::Abandoned => {
            match gate::authorize(state, ports, Cause::NeverHandedOut { place, disk, name, pending }).await {
                Ok(permit) => return Ok(permit.carry_out(ports).await.map(drop)?),
                Err(Denial::Failed(error)) => return Err(error),
                Err(Denial::Kept(_) | Denial::NotYet(_)) => {}
            }
        }
        Verdict::HandedOut => {}
    }
    let call = rpc::Settle { disk: place.disk_ref(disk), volume: name.to_string(), handed_out: true };
    Ok(ports.call(&place.node, Request::Settle(call)).await.map(drop)?)
}
