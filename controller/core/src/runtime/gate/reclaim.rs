//! Whether the data of a Released PV may go.

use std::time::Duration;

use holdfast_types::rpc::{self, permit::Call};
use tokio::time::Instant;

use super::{
    Permit,
    denial::{Denial, named_by},
    evidence::others,
    live_list,
};
use crate::{
    model::{Cache, Claim, ClaimNote, Volume, VolumeAttributes},
    runtime::{ApiError, Ports, State},
    settings::Cleanup,
};

/// A cache that has just seen a PV turn Released has seen every PV from before that. Later, it proves nothing.
const CACHE_IS_FRESH_FOR: Duration = Duration::from_secs(10);

/// Why the data of a due PV stays. It completes "because". `live` are claims that the cache may lack.
pub fn objection<'a>(
    cache: &'a Cache,
    volume: &Volume,
    attrs: &VolumeAttributes,
    live: &[&'a Claim],
) -> Option<String> {
    let name = volume.name.as_str();
    // A tenant can name any PV, and so must not be able to hold back another namespace's.
    let is_neighbour = |claim: &&Claim| volume.claim.as_ref().is_some_and(|key| key.namespace == claim.key.namespace);
    let waits = |claim: &&Claim| match claim.volume.as_deref() {
        // The phase lags when someone points a released PV at another claim.
        None => volume.claim_uid.as_ref() == Some(&claim.version.uid),
        Some(wanted) => wanted == name,
    };
    let cached = cache.claim_of(volume).into_iter().chain(cache.claims_naming(&volume.name));
    if let Some(claim) = live.iter().copied().chain(cached).filter(is_neighbour).find(waits) {
        return Some(format!(
            "claim {} waits for the volume. To bind the two, run `kubectl holdfast repair {name}`; to erase the data, \
             delete the claim",
            claim.key
        ));
    }
    if let Some(it) = cache.move_under_way(&volume.name) {
        return Some(format!("VolumeMove {} has not ended", it.name));
    }
    if let Some(inner) = cache.pool_path_in(&attrs.place, &attrs.directory).filter(|_| attrs.local_path.is_some()) {
        return Some(format!("its directory holds the pool path {inner}; move that, or set this PV to Retain"));
    }
    let other = cache.foreign_user(&attrs.place, &attrs.path()).or_else(|| cache.unrecorded_twin(volume, attrs))?;
    Some(format!("{}, or set this one to Retain", named_by(&other.name)))
}

pub async fn authorize(state: &State, ports: &impl Ports, cached: &Volume, waited: Duration) -> Result<Permit, Denial> {
    let attrs = cached.attrs().ok_or(ApiError::Stale)?;
    // A later call only learns that the erasing has ended.
    let is_in_place = state.cache().reports.get(&attrs.place).is_none_or(|report| report.holds(&cached.name));
    let unseen = match is_in_place && waited > CACHE_IS_FRESH_FOR {
        true => live_list::unseen(state, ports, Instant::now()).await?,
        false => Default::default(),
    };
    let claim = match &cached.claim {
        Some(key) => ports.live_claim(key).await?,
        None => None,
    };
    // The PV is read last, as it has the last word.
    let volume = ports.live_volume(&cached.name).await?.filter(|live| live == cached && live.is_due());
    let (volume, cache) = (volume.ok_or(ApiError::Stale)?, state.cache());
    if let Some(why) = objection(&cache, &volume, attrs, &Vec::from_iter(claim.iter().chain(&unseen.claims))) {
        return Err(Denial::Kept(why));
    }
    let release = rpc::Release {
        disk: Some(attrs.disk_ref()),
        volume: volume.name.to_string(),
        directory: attrs.directory.to_string(),
        keep: attrs.policy.keep(ports.now()),
        erase: attrs.policy.cleanup == Cleanup::Agent,
        claim_namespace: volume.claim.as_ref().map(|key| key.namespace.to_string()).unwrap_or_default(),
        claim_name: volume.claim.as_ref().map(|key| key.name.to_string()).unwrap_or_default(),
        ..rpc::Release::default()
    };
    let others = others(&cache, (&attrs.place, &attrs.disk), Some(&volume.name), &unseen.volumes);
    let mut permit = Permit::new(&attrs.place.node, Call::Release(release), others);
    // A claim that still stands was given another volume while this one was being made.
    let was_never_its = claim.is_some_and(|it| volume.claim_uid.as_ref() == Some(&it.version.uid));
    permit.terms.claim_note = ClaimNote::on(&volume).map(|note| {
        // The mark of a restore that was interrupted counts for nothing once its entry is gone.
        let is_there = |id| cache.entry_named(&id).is_some() || cache.claims_naming(&id).next().is_some();
        let replaced = was_never_its || note.replaced_by().is_some_and(is_there);
        note.for_agent(&attrs.policy, replaced)
    });
    permit.terms.claim_uid = volume.claim_uid.unwrap_or_default();
    Ok(permit)
}

/// It needs no live read, since it names the PV itself as one that leads to the directory, and so can erase nothing.
pub fn authorize_question(volume: &Volume) -> Result<Permit, Denial> {
    let (attrs, name) = (volume.attrs().ok_or(ApiError::Stale)?, volume.name.to_string());
    let (disk, directory) = (Some(attrs.disk_ref()), attrs.directory.to_string());
    let itself = rpc::NamedPath { volume: name.clone(), path: format!("{}/{directory}", attrs.place.path) };
    let release = rpc::Release { disk, volume: name, directory, ..rpc::Release::default() };
    let mut permit = Permit::new(&attrs.place.node, Call::Release(release), vec![itself]);
    permit.needs_terms = true;
    Ok(permit)
}
