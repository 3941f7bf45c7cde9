//! Counts requests by the API server's own metrics.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::bench::rest;

/// Those of all clients since the API server started, by resource and verb, with the conflicts apart. Watches, Leases and
/// health checks do not depend on volumes.
pub async fn served() -> Result<BTreeMap<String, f64>> {
    let metrics = rest::text("/metrics").await?;
    let series = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let ignored = [r#"verb="WATCH""#, r#",resource="leases""#, r#",resource="""#];
    let counted = series.filter(|line| !ignored.iter().any(|label| line.contains(label)));
    let mut counts = BTreeMap::new();
    for line in counted {
        let label = |name: &str| {
            line.split_once(&format!(",{name}=\"")).and_then(|it| it.1.split('"').next()).unwrap_or_default()
        };
        let resource = [label("resource"), label("subresource")].join("/");
        let outcome = if line.contains(r#"code="409""#) { ", in conflict" } else { "" };
        let kind = format!("{} {}{outcome}", resource.trim_end_matches('/'), label("verb"));
        *counts.entry(kind).or_default() += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    ensure!(!counts.is_empty(), "the API server's metrics have no apiserver_request_total");
    Ok(counts)
}
