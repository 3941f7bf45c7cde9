//! Whether the data of a Released PV may go.

use std::time::Duration;

use holdfast_types::rpc::{self, permit::Call};
use tokio::time::Instant;

use super::{Denial, Permit, listing, named_by, others};
use crate::{
    model::{Claim, Home, Volume, World},
    runtime::{ApiError, Ports, State},
    settings::Cleanup,
};

/// A cache that has just seen a PV turn Released has seen every PV from before that. Later, it proves nothing.
const CACHE_IS_FRESH_FOR: Duration = Duration::from_secs(10);

/// Why the data of a due PV stays. It completes "because". `live` are claims that the cache may lack.
pub fn objection<'a>(world: &'a World, volume: &Volume, home: &Home, live: &[&'a Claim]) -> Option<String> {
    let name = volume.name.as_str();
    // A tenant can name any PV, and so must not be able to hold back another namespace's.
    let is_neighbour = |claim: &&Claim| volume.claim.as_ref().is_some_and(|key| key.namespace == claim.key.namespace);
    let waits = |claim: &&Claim| match claim.volume.as_deref() {
        // The phase lags when someone points a released PV at another claim.
        None => volume.claim_uid.as_ref() == Some(&claim.version.uid),
        Some(wanted) => wanted == name,
    };
    let cached = world.claim_of(volume).into_iter().chain(world.claims_naming(&volume.name));
    if let Some(claim) = live.iter().copied().chain(cached).filter(is_neighbour).find(waits) {
        return Some(format!(
            "claim {} waits for the volume. To bind the two, run `kubectl holdfast repair {name}`; to erase the data, \
             delete the claim",
            claim.key
        ));
    }
    if let Some(it) = world.move_under_way(&volume.name) {
        return Some(format!("VolumeMove {} has not ended", it.name));
    }
    let other = world.foreign_user(&home.place, &home.path()).or_else(|| world.unrecorded_twin(volume, home))?;
    Some(format!("{}, or set this one to Retain", named_by(&other.name)))
}

pub async fn authorize(state: &State, ports: &impl Ports, cached: &Volume, waited: Duration) -> Result<Permit, Denial> {
    let home = cached.home().ok_or(ApiError::Stale)?;
    // A later call only learns that the erasing has ended.
    let is_in_place = state.world().reports.get(&home.place).is_none_or(|report| report.holds(&cached.name));
    let unseen = match is_in_place && waited > CACHE_IS_FRESH_FOR {
        true => listing::unseen(state, ports, Instant::now()).await?,
        false => Default::default(),
    };
    let claim = match &cached.claim {
        Some(key) => ports.live_claim(key).await?,
        None => None,
    };
    // The PV is read last, as it has the last word.
    let volume = ports.live_volume(&cached.name).await?.filter(|live| live == cached && live.is_due());
    let (volume, world) = (volume.ok_or(ApiError::Stale)?, state.world());
    if let Some(why) = objection(&world, &volume, home, &Vec::from_iter(claim.iter().chain(&unseen.claims))) {
        return Err(Denial::Kept(why));
    }
    let release = rpc::Release {
        disk: Some(home.disk_ref()),
        volume: volume.name.to_string(),
        directory: home.directory.to_string(),
        keep: home.policy.keep(ports.now()),
        erase: home.policy.cleanup == Cleanup::Agent,
        claim_namespace: volume.claim.as_ref().map(|key| key.namespace.to_string()).unwrap_or_default(),
        claim_name: volume.claim.as_ref().map(|key| key.name.to_string()).unwrap_or_default(),
        ..rpc::Release::default()
    };
    let others = others(&world, (&home.place, &home.disk), Some(&volume.name), &unseen.volumes);
    let mut permit = Permit::new(&home.place.node, Call::Release(release), others);
    permit.terms.claim_uid = volume.claim_uid.unwrap_or_default();
    Ok(permit)
}
