//! What the tests of several crates share.
#![allow(clippy::unwrap_used, reason = "only tests use it")]

pub mod cluster;
pub mod fixtures;
