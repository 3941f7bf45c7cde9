//! Whether the source of a move may go.

use holdfast_types::rpc::{self, permit::Call};
use tokio::time::Instant;

use super::{
    Permit,
    denial::{Denial, named_by},
    evidence::others,
    live_list,
};
use crate::{
    model::{Move, MoveState, Phase},
    runtime::{ApiError, Ports, State},
};

pub async fn authorize(state: &State, ports: &impl Ports, it: &Move) -> Result<Permit, Denial> {
    let MoveState::Cleaning { copy, target } = it.status.state() else { return Err(ApiError::Stale.into()) };
    let (name, source) = (&copy.volume, &copy.source);
    let (place, kept) = (source.place(), |why: &str| Err(Denial::Kept(why.to_owned())));
    let (claim, volume) = (ports.live_claim(&it.spec.claim).await?, ports.live_volume(name).await?);
    let Some(volume) = volume else { return kept("the PV was deleted") };
    let Some(attrs) = volume.attrs().filter(|attrs| target.is(attrs)) else {
        return kept("the PV does not point to the new copy");
    };
    let claim = claim.filter(|claim| claim.volume.as_deref() == Some(name.as_str()));
    if claim.is_some_and(|claim| volume.phase != Phase::Bound || claim.is_lost) {
        return Err(Denial::NotYet(format!("Waiting for claim {} to be Bound again", it.spec.claim)));
    }
    match ports.look(&attrs.place).await.ok().filter(|report| report.disk.as_ref() == Some(&attrs.disk)) {
        Some(report) if report.has_data_of(name, &attrs.disk) => {}
        // The journal is older than the disks.
        Some(report) if !report.transits.contains_key(name) => return kept("the new copy is gone"),
        _ if it.terminating => return kept("no agent reports the new copy"),
        _ => {
            let why = format!("The old copy is kept until the agent on node {} reports the new copy", target.node);
            return Err(Denial::NotYet(why));
        }
    }
    // A later call only learns that the erasing has ended.
    let is_in_place = state.cache().reports.get(&place).is_some_and(|report| report.holds(name));
    let is_known = state.cache().reports.get(&place).is_some_and(|report| report.fault.is_none());
    let unseen = match is_in_place || (!is_known && state.cache().agents.contains(&source.node)) {
        true => live_list::unseen(state, ports, Instant::now()).await?,
        false => Default::default(),
    };
    let cache = state.cache();
    if let Some(other) = cache.foreign_user(&place, &place.path.join(&source.directory)) {
        return kept(&named_by(&other.name));
    }
    let release = rpc::Release {
        disk: source.disk_ref(),
        volume: name.to_string(),
        directory: source.directory.to_string(),
        ticket: copy.id.to_string(),
        keep: attrs.policy.keep(ports.now()),
        claim_namespace: it.spec.claim.namespace.to_string(),
        claim_name: it.spec.claim.name.to_string(),
        ..rpc::Release::default()
    };
    let others = others(&cache, (&place, &source.disk_id), Some(name), &unseen.volumes);
    Ok(Permit::new(&source.node, Call::Release(release), others))
}
