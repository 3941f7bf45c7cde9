//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap, and expiry is measured on this process's monotonic clock, so clocks need
//! not agree. A lease does not fence: it spares work, and safety never rests on it.

use std::time::Duration;

use futures::StreamExt;
use holdfast_core::runtime::ApiError;
use holdfast_proto::Leader;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{request, stream::states};

const LEASE: Duration = Duration::from_secs(14);
/// The leader steps down this long after its last renewal, well before a standby may take over.
const STEP_DOWN: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(3);

pub struct Election {
    api: Api<Lease>,
    identity: String,
}

/// The Lease as this process last wrote it, and when that write began.
pub struct Held(Lease, Instant);

impl Election {
    pub fn new(client: &Client, identity: String) -> Self {
        Self { api: Api::default_namespaced(client.clone()), identity }
    }

    /// Waits until this process holds the lease.
    pub async fn win(&self) -> Held {
        let mut states = states(self.api.clone(), Leader::NAME);
        let (mut lease, mut seen_at) = (states.select_next_some().await, Instant::now());
        let mut not_before = Instant::now();
        loop {
            let is_free = holder(lease.as_ref()).is_none_or(|holder| holder == self.identity);
            let due = if is_free { not_before } else { not_before.max(seen_at + LEASE) };
            let newer = tokio::select! {
                newer = states.select_next_some() => Ok(newer),
                () = sleep_until(due) => match self.claim(lease.clone()).await {
                    Ok(held) => return held,
                    Err(error) => {
                        tracing::debug!("cannot take the lease: {error}");
                        not_before = Instant::now() + RETRY;
                        // The watch may be the reason that the lease looked expired.
                        self.read().await
                    }
                },
            };
            let version = |lease: &Option<Lease>| lease.as_ref().and_then(|it| it.metadata.resource_version.clone());
            match newer {
                Ok(newer) if version(&newer) != version(&lease) => (lease, seen_at) = (newer, Instant::now()),
                Ok(_) => {}
                Err(error) => tracing::warn!("cannot read the lease: {error}"),
            }
        }
    }

    /// Renews the lease, and returns once it is lost or in doubt.
    pub async fn keep(&self, mut held: Held) {
        loop {
            sleep_until(held.1 + RENEW_EVERY).await;
            match timeout_at(held.1 + STEP_DOWN, self.renew(held.0)).await {
                Ok(Some(renewed)) => held = renewed,
                Ok(None) | Err(_) => return,
            }
        }
    }

    /// Lets a standby take over at once. If this fails, the lease just expires.
    pub async fn resign(&self) {
        let release = async || {
            let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            attempt(self.api.replace(Leader::NAME, &PostParams::default(), &lease)).await.map(drop)
        };
        let outcome = match release().await {
            // A renewal that was cut off has landed between the read and the write.
            Err(ApiError::Stale) => release().await,
            outcome => outcome,
        };
        if let Err(error) = outcome {
            tracing::warn!("cannot give up the lease: {error}");
        }
    }

    async fn renew(&self, mut lease: Lease) -> Option<Held> {
        loop {
            match self.claim(Some(lease.clone())).await {
                Ok(held) => return Some(held),
                Err(error) => tracing::warn!("cannot renew the lease: {error}"),
            }
            sleep(RETRY).await;
            // A write whose answer was lost has changed the resource version.
            if let Ok(current) = self.read().await {
                lease = current.filter(|lease| self.holds(lease))?;
            }
        }
    }

    async fn claim(&self, seen: Option<Lease>) -> Result<Held, ApiError> {
        let (began, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let (exists, mut lease) = (seen.is_some(), seen.unwrap_or_default());
        let changes_hands = !self.holds(&lease);
        let spec = lease.spec.take().unwrap_or_default();
        lease.metadata.name = Some(Leader::NAME.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: LEASE.as_secs().try_into().ok(),
            acquire_time: if changes_hands { Some(now.clone()) } else { spec.acquire_time },
            renew_time: Some(now),
            lease_transitions: Some(
                spec.lease_transitions.unwrap_or(0).saturating_add((exists && changes_hands).into()),
            ),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let written = match exists {
            true => attempt(self.api.replace(Leader::NAME, &params, &lease)).await?,
            false => attempt(self.api.create(&params, &lease)).await?,
        };
        Ok(Held(written, began))
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        attempt(self.api.get_opt(Leader::NAME)).await
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(Some(lease)) == Some(&self.identity)
    }
}

fn holder(lease: Option<&Lease>) -> Option<&str> {
    lease?.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

async fn attempt<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    timeout(ATTEMPT_DEADLINE, request(call)).await.or(Err(ApiError::Timeout))?
}
