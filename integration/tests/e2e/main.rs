//! The shipped image and manifest on a three-node lab cluster. `integration/test` runs these tests.
//!
//! Tests start in alphabetical order, and an exclusive one waits for all that are running. So `admission`, which has
//! the longest tests, comes first, and all exclusive ones are in `whole_cluster`, which comes last.

mod admission;
mod attach;
mod cleanup;
mod disks;
mod install;
mod node_loss;
mod nodes;
mod path_safety;
mod permissions;
mod placement;
mod provisioning;
mod refusals;
mod whole_cluster;

use anyhow::Result;
use holdfast_integration::{Claim, Node, Pool, Test, Volume};

/// The claim `data` with a volume in `pool`, which holds `file` with the word `precious`.
fn volume_with_data(t: &Test, pool: &Pool, node: Node) -> Result<(Claim, Volume)> {
    let (claim, volume) = t.claim("data", &t.class().pool(pool).create()?).provision(node)?;
    volume.write("file", "precious")?;
    Ok((claim, volume))
}

/// For comparison with lists that must be empty, so that a failure shows what was there.
const NONE: [&str; 0] = [];
