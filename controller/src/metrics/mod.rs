//! What Prometheus is told. Reconcilers count in a `Tally`; gauges are read off the world at each scrape, so that
//! a series ends with its object.

mod endpoint;
mod exposition;
mod readings;
#[cfg(test)]
pub mod tests;

pub use endpoint::Endpoint;
