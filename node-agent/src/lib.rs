//! Holdfast's node agent: all that touches a disk.
//!
//! From the outside in: [`link`] holds the stream to the controller, [`Agent`] parses each call and queues it
//! for its pool path, `disk` knows what Holdfast keeps in a pool path, `limit` holds volumes to their size,
//! `transfer` copies them, and `fs` makes the system calls.

mod account;
mod admission;
mod agent;
mod amend;
mod disk;
mod error;
mod examine;
mod fs;
pub mod helper;
mod host;
mod impression;
mod inspect;
mod lane;
mod limit;
pub mod link;
mod lookups;
mod permit;
pub mod probe;
mod reclaim;
mod request;
mod strays;
#[cfg(test)]
mod tests;
mod transfer;
mod upkeep;

pub use agent::Agent;
pub use fs::FsError;
