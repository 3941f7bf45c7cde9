//! Holdfast's controller: all that talks to the Kubernetes API and decides.
//!
//! Watches in `cluster` digest API objects into the `model`, and wake the reconcilers in `reconcile`. Each of those
//! asks a pure function for its next step, and performs it through `cluster` or through the streams in `agents`.
//! `settings` parses what admins write, and `local_path` translates another provisioner's settings.
//! `metrics` tells Prometheus how all that goes.
//! [`run`] does all this for as long as this replica holds the lease.
//! [`plugin`] is `kubectl holdfast`, which reads the cluster into the same model.

mod agents;
mod cluster;
#[cfg(test)]
mod frozen;
#[cfg(test)]
mod fuzz;
mod keys;
mod local_path;
#[cfg(test)]
mod manual;
mod metrics;
mod model;
pub mod plugin;
mod reconcile;
mod settings;
#[cfg(test)]
mod simulation;
mod term;

pub use term::{Options, RunError, run};
