//! What Prometheus is told. Reconcilers count in a [`Tally`]; gauges are read off the world at each scrape, so that
//! a series ends with its object.

mod endpoint;
mod exposition;
mod labels;
mod readings;
mod tally;
#[cfg(test)]
pub mod tests;

pub use endpoint::Endpoint;
#[cfg(test)]
pub use labels::DiskState;
pub use labels::{Cause, Operation};
pub use tally::Tally;
