//! The controllers' Lease, and who holds it.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::json;

use super::Process;
use crate::api::{Objects, call};
use crate::product::{self, Component, NAMESPACE};
use crate::wait::wait_until;

const NAME: &str = "holdfast-controller";

/// The Lease as it is now.
pub fn lease() -> Result<Lease> {
    Objects::within(NAMESPACE).get(NAME)
}

/// The pod that a Lease names.
pub fn holder(lease: &Lease) -> Option<String> {
    lease.spec.as_ref()?.holder_identity.clone().filter(|name| !name.is_empty())
}

/// Waits until the holder of the Lease runs.
pub fn leader() -> Result<Process> {
    Process::wait(Component::Controller, "a leader", |pod| Ok(holder(&lease()?) == Some(pod.name_any())))
}

/// Waits until a controller runs while another holds the Lease.
pub fn standby() -> Result<Process> {
    Process::wait(Component::Controller, "a standby", |pod| {
        Ok(holder(&lease()?).is_some_and(|name| name != pod.name_any()))
    })
}

/// Frees the Lease of a dead leader, which spares a test the wait for its expiry.
pub fn expire(dead: &Process) -> Result<()> {
    wait_until("the dead leader holds the Lease no more", || {
        let lease = lease()?;
        let free = json!({"metadata": {"resourceVersion": lease.resource_version()}, "spec": {"holderIdentity": null}});
        Ok(holder(&lease) != Some(dead.name()) || Objects::<Lease>::within(NAMESPACE).patch(NAME, free).is_ok())
    })
}

/// Each holder since `earlier`, up to the first successor. `None` is a time when the Lease was free.
pub fn succession(earlier: &Lease) -> Result<Vec<Option<String>>> {
    let api = Objects::<Lease>::within(NAMESPACE).api()?;
    let version = earlier.resource_version().context("the Lease has no version")?;
    call(async {
        let mut changes =
            api.watch(&WatchParams::default().fields(&format!("metadata.name={NAME}")), &version).await?.boxed();
        let mut holders = vec![holder(earlier)];
        while let Some(change) = changes.try_next().await? {
            let WatchEvent::Modified(lease) = change else { continue };
            holders.push(holder(&lease));
            holders.dedup();
            if holder(&lease).is_some() && holders.len() > 1 {
                return Ok(holders);
            }
        }
        bail!("the watch of the Lease ended after {holders:?}")
    })?
}

/// Waits until the holder of the Lease, and no other replica, takes calls from agents.
pub fn wait_for_sole_leader() -> Result<()> {
    product::wait_for_controllers()?;
    let port = product::leader()?.address.parse::<SocketAddr>()?.port();
    wait_until("only the holder of the Lease serves", || {
        let mut serving = Vec::new();
        for pod in Component::Controller.ready_pods()? {
            if let Some(process) = Process::of(pod)?
                && process.listens_on(port)?
            {
                serving.push(Some(process.name()));
            }
        }
        Ok(serving == [holder(&lease()?)])
    })
}
