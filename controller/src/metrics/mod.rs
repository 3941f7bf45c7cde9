//! What Prometheus is told. Reconcilers count in a `Counters`; gauges are read off the cache at each scrape, so that
//! a series ends with its object.

mod endpoint;
mod exposition;
mod gauges;
#[cfg(test)]
pub mod tests;

pub use endpoint::Endpoint;
