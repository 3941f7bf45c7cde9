//! The pure decisions that the plugin shows, so that it never has an opinion of its own.

pub use super::{
    claim::{Refusal, notice as claim_notice, prospects, screen},
    node::{changes as protection_changes, keepers},
    pod::notice as pod_notice,
    volume::health,
};
