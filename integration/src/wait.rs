//! Waiting on conditions.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Long enough for a loaded machine, and for the product's own one-minute deadlines to pass.
const PATIENCE: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(200);

/// Asks `probe` until it has a value. An error from it ends the wait. `what` completes "waiting for".
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_at_most(PATIENCE, &format!("for {what}"), probe)
}

/// Asks `holds` until it says yes. An error from it ends the wait. `what` completes "waiting until".
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_at_most(PATIENCE, &format!("until {what}"), || Ok(holds()?.then_some(())))
}

pub(crate) fn wait_at_most<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().with_context(|| format!("while waiting {what}"))? {
            return Ok(value);
        }
        ensure!(start.elapsed() < limit, "timed out after {limit:?} of waiting {what}");
        std::thread::sleep(INTERVAL);
    }
}
