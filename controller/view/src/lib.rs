//! What people are shown, as pure functions of the cache. For an administrator, the plugin calls them on what it has
//! read. For a tenant, the controller does, in answer to a [`query`].
#![allow(missing_docs, reason = "only Holdfast's own crates use it")]

pub mod explain;
pub mod protection;
pub mod query;
pub mod snapshots;
pub mod trash;
pub mod volumes;
pub mod words;
