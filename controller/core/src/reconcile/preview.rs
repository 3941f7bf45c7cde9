//! The pure decisions that the plugin shows, so that it never has an opinion of its own.

pub use super::{
    claim::{Refusal, event as claim_event, prospects, validate},
    node_protection::{changes as protection_changes, keepers},
    pod::event as pod_event,
    volume::health,
};
