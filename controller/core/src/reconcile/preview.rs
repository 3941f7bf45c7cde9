//! The pure decisions that the plugin shows, so that it never has an opinion of its own.

pub use super::{
    claim::{Refusal, event as claim_event, prospects, validate},
    node_protection::{changes as protection_changes, is_kept_by_standby, keepers, protects},
    pod::event as pod_event,
    restore::obstacle as obstacle_to_restoring,
    volume::health,
    wishes::{overruling, term_when_replaced},
};
