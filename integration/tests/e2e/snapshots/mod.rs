//! Snapshots, and clones of a volume in use. The crashes and the snapshot API's coming and going are in
//! `whole_cluster`, and images and block volumes in `with_limits`.

pub mod groups;
mod instants;
mod lives;
mod refusals;
mod roll_back;
pub mod writer;

use anyhow::{Context, Result};
use holdfast_integration::{ClassDraft, Pool, Test, Volume, plugin, wait_for};
use serde_json::{Value, json};

/// A class whose pods may be paused for longer than any round takes, however busy the machine is.
pub fn patient<'t>(t: &'t Test, pool: &Pool) -> ClassDraft<'t> {
    t.class().pool(pool).parameter("maxPause", "10m").parameter("cleanup", "agent")
}

pub fn set_max_pause(volume: &Volume, time: &str) -> Result<()> {
    volume.patch(json!({"metadata": {"annotations": {"holdfast.storage/max-pause": time}}}))
}

/// Waits until the plugin lists just one of the test's snapshots, in this state, and returns its row.
pub fn wait_listed_as(t: &Test, state: &str) -> Result<Value> {
    let mut row = Value::Null;
    let listed = wait_for(&format!("a snapshot in the state {state}"), || {
        row = plugin::wait_listed("snapshots", t.namespace(), 1)?.remove(0);
        Ok((row["state"] == state).then(|| row.clone()))
    });
    listed.with_context(|| format!("the plugin lists {row}"))
}
