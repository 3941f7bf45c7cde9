//! The shipped image and manifest on a three-node lab cluster. `integration/test` runs these tests.
//!
//! Tests start in alphabetical order, and an exclusive one waits for all that are running. So `admission`, which has
//! the longest tests, comes first, and all exclusive ones are in `whole_cluster`, which comes last but for `with_limits`. That
//! switches `limits.enabled` on for good.

mod admission;
mod attach;
mod capacity;
mod cleanup;
mod database_failover;
mod databases;
mod disks;
mod events;
mod examples;
mod gate;
mod install;
mod local_path;
mod metrics;
mod moves;
mod node_loss;
mod nodes;
mod path_safety;
mod permissions;
mod placement;
mod plugin;
mod provisioning;
mod refusals;
mod restored;
mod sick_disks;
mod sizes;
mod snapshots;
mod standby;
mod tenants;
mod trash;
mod whole_cluster;
mod with_limits;

use anyhow::Result;
use holdfast_integration::{Claim, Node, Pool, Test, Volume, wait_for};

/// The claim `data` with a volume in `pool`, which holds `file` with the word `precious`.
fn volume_with_data(t: &Test, pool: &Pool, node: Node) -> Result<(Claim, Volume)> {
    let (claim, volume) = t.claim("data", &t.class().pool(pool).create()?).provision(node)?;
    volume.write("file", "precious")?;
    Ok((claim, volume))
}

/// Waits until each of the test's claims has a PV or is handed back, and counts the former.
fn count_served(t: &Test, claims: &[Claim]) -> Result<usize> {
    wait_for("every claim to be served or handed back", || {
        let handed_back = claims.iter().filter(|claim| claim.selected_node().is_ok_and(|it| it.is_none())).count();
        Ok(Some(t.volume_names()?.len()).filter(|made| made + handed_back == claims.len()))
    })
}

/// For comparison with lists that must be empty, so that a failure shows what was there.
const NONE: [&str; 0] = [];
