//! What a user can learn of a claim's standby: from the plugin's list, and from the Event of a failover.

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{Claim, Node, Test, plugin, wait_for};

/// Waits until each claim of the test has a whole standby of `since` or later, on `node` if that is given.
/// Returns the oldest instant.
pub fn wait_standbys(t: &Test, node: Option<Node>, since: Timestamp) -> Result<Timestamp> {
    wait_for(&format!("standbys on {node:?} of {since} or later"), || {
        let instant = |row: &Value| {
            let standby = Some(&row["standby"]).filter(|it| node.is_none_or(|node| it["node"] == node.0))?;
            standby["instant"].as_str()?.parse::<Timestamp>().ok()
        };
        let oldest = plugin::list("volumes", t.namespace())?.iter().map(instant).min().flatten();
        let found = oldest.filter(|it| *it >= since);
        if found.is_none() {
            // The plugin reads the whole cluster.
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        Ok(found)
    })
}

/// Waits for the Event that says that the claim has failed over to `node`, and gives the instant that it names.
pub fn wait_failed_over(claim: &Claim, node: Node) -> Result<Timestamp> {
    let message = claim.events().warning("FailedOver", &[&format!("standby on node {node}.")])?;
    let instant = message.split_once("the data of ").and_then(|(_, rest)| rest.split_once(',')?.0.parse().ok());
    instant.with_context(|| format!("the Event names no instant: {message}"))
}
