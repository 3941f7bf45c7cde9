//! Counts requests by the API server's own metrics.

use anyhow::{Result, ensure};

use crate::bench::rest;

/// Those of all clients since the API server started. Watches, Leases and health checks do not depend on volumes.
pub async fn served() -> Result<f64> {
    let metrics = rest::text("/metrics").await?;
    let series = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let ignored = [r#"verb="WATCH""#, r#",resource="leases""#, r#",resource="""#];
    let counted = series.filter(|line| !ignored.iter().any(|label| line.contains(label)));
    let total: f64 = counted.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
    ensure!(total > 0.0, "the API server's metrics have no apiserver_request_total");
    Ok(total)
}
