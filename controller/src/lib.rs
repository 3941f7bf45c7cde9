//! Holdfast's controller, put together from its parts.
//!
//! `holdfast-core` decides, and `holdfast-k8s` talks to the API server. Here, `agents` holds the streams of the node
//! agents, `metrics` serves Prometheus, `self_service` answers tenants, and [`run`] does all that for as long as this
//! replica holds the Lease. [`plugin`] is `kubectl holdfast`.

mod agents;
mod leader;
#[cfg(test)]
mod manual;
mod metrics;
mod self_service;

pub use holdfast_plugin as plugin;
pub use leader::{Options, RunError, run};
