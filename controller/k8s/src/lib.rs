//! The controller's dealings with the API server: its watches, its writes, its Events and its Lease.
#![allow(missing_docs, reason = "only Holdfast's own crates use it")]

mod api;
mod client;
pub mod config_map;
pub mod crd;
pub mod election;
mod events;
#[cfg(test)]
mod frozen;
mod helper_pod;
pub mod leader_object;
pub mod local_path;
mod node_claims;
pub mod snapshots;
pub mod stream;
pub mod watch;
mod watch_events;
mod watchable;

pub use api::{Agents, Cluster, only, rehearse_replacement, taints};
pub use client::{apply, create_raw, request, set_deadline};
pub use events::Events;
pub use helper_pod::HelperTemplate;
pub use watchable::Watchable;
