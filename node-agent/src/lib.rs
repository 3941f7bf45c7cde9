//! Holdfast's node agent, which answers the controller's calls on one node.
//!
//! From the outside in: [`link`] holds the stream to the controller, [`Agent`] hands each call to its function in
//! `handlers`, and that queues the work for its pool path. `monitor` does what no call asks for, and [`guard`] pauses
//! pods. The work itself is in
//! three crates: `holdfast-store` knows what is kept in a pool path, `holdfast-copy` copies volumes, and `holdfast-fs`
//! makes the system calls.

mod agent;
mod error;
mod fingerprint;
pub mod guard;
mod handlers;
pub mod helper;
pub mod link;
mod monitor;
mod monitor_state;
mod name_locks;
mod node;
mod path_lookups;
pub mod probe;
mod queue;
pub mod removal;
mod report;
mod snapshots;
mod standbys;
#[cfg(test)]
mod tests;
mod transfers;

pub use agent::Agent;
pub use holdfast_fs::FsError;
