//! Holdfast's node agent: all that touches a disk.
//!
//! From the outside in: [`link`] holds the stream to the controller, [`Agent`] parses each call and queues it
//! for its pool path, `disk` knows what Holdfast keeps in a pool path, and `fs` makes the system calls.

mod agent;
mod disk;
mod error;
mod fs;
pub mod helper;
mod inspect;
mod lane;
pub mod link;
mod request;

pub use agent::Agent;
pub use fs::FsError;
