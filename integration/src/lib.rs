//! The harness for tests of the shipped image and manifest on a lab cluster. `integration/test` runs them.
//!
//! Every call blocks. A test is a closure that gets a [`Test`], which owns a namespace and removes all that was made
//! through it, however the closure ends.
//!
//! ```no_run
//! use holdfast_integration::{SHARED_NODE, Test};
//!
//! Test::shared(|t| {
//!     let claim = t.claim("data", &t.class().create()?).create()?;
//!     t.pod("writer").on(SHARED_NODE).mount(&claim).run("echo hello >/data/file")?;
//!     assert_eq!(claim.volume()?.read("file")?, "hello");
//!     claim.delete_and_wait_erased()
//! })?;
//! # anyhow::Ok(())
//! ```
//!
//! | Start with | The test may |
//! |---|---|
//! | [`Test::shared`] | Run pods on [`SHARED_NODE`], and add pools, classes and disks |
//! | [`Test::with_own_node`] | Also disturb one other node, short of evicting a controller from it |
//! | [`Test::exclusive`] | Do anything |
//!
//! A pod that no volume pins must say where it may run, unless the test is exclusive: other nodes may be disturbed.

mod account;
mod admission;
mod api;
mod attach;
pub mod bench;
pub mod chart;
mod claim;
mod components;
mod config;
pub mod crash;
pub mod database;
mod disk;
mod disruptions;
mod events;
pub mod lab;
pub mod local_path;
mod moves;
mod node;
pub mod plugin;
mod pod;
mod pod_status;
pub mod product;
mod prohibition;
pub mod prometheus;
mod scribes;
pub mod snapshot;
pub mod soak;
mod standby_view;
mod stateful_set;
mod test;
mod volume;
mod wait;
mod watch;

pub use account::{Account, manuals_table};
pub use admission::Verdict;
pub use api::Objects;
pub use attach::{attach, token};
pub use claim::{Claim, ClaimDraft, Class, ClassDraft, SELECTED_NODE};
pub use config::{Config, Pool, PoolDraft};
pub use disk::Disk;
pub use events::Events;
pub use moves::VolumeMove;
pub use node::{HOSTNAME, NODES, Node, SHARED_NODE};
pub use pod::{Finished, PodDraft, TestPod};
pub use pod_status::{exit_code, node_of};
pub use scribes::Scribes;
pub use stateful_set::Replicas;
pub use test::{Test, Undo};
pub use volume::Volume;
pub use wait::{wait_for, wait_until};
pub use watch::PodWatch;
