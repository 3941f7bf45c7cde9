//! Finds the PVs and claims that the cache lacks. After a watch has stalled, or etcd was restored, that can be any.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{
    model::Change,
    runtime::{ApiError, Ports, State, memory::Unseen},
};

/// Lists take at most a fifth of the time, however many erasures ask for one.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(20);

/// From a list that began no earlier than `since`.
pub async fn unseen(state: &State, ports: &impl Ports, since: Instant) -> Result<Arc<Unseen>, ApiError> {
    let mut last = state.listing.0.lock().await;
    match &*last {
        Some((began, _, unseen)) if *began >= since => return Ok(Arc::clone(unseen)),
        Some((began, ended, _)) => sleep_until(*ended + LONGEST_REST.min(REST_FACTOR * (*ended - *began))).await,
        None => {}
    }
    let (began, mut unseen) = (Instant::now(), Unseen::default());
    let note = |change| match (change, state.cache()) {
        (Change::Volume(name, Some(live)), cache) if cache.volumes.get(&name) != Some(&live) => {
            unseen.volumes.push(live)
        }
        (Change::Claim(key, Some(live)), cache) if cache.claims.get(&key) != Some(&live) => unseen.claims.push(live),
        _ => {}
    };
    ports.live_claims_and_volumes(note).await?;
    Ok(Arc::clone(&last.insert((began, Instant::now(), Arc::new(unseen))).2))
}
