//! Waits for the cluster, for a while.

use std::time::Duration;

use tokio::time::Instant;

use crate::PluginError;

pub const POLL: Duration = Duration::from_millis(400);

/// Asks until there is an answer. Gives nothing if there is none in time.
pub async fn poll<T>(
    patience: Duration,
    ask: impl AsyncFn() -> Result<Option<T>, PluginError>,
) -> Result<Option<T>, PluginError> {
    let deadline = Instant::now() + patience;
    loop {
        match ask().await? {
            None if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            answer => return Ok(answer),
        }
    }
}
