//! Copies a volume to another node, or within this one.
//!
//! A [`Source`] is walked and turned into frames, a TLS connection to a [`Listener`] carries those, and a [`Receiver`]
//! checks them and builds the copy. Within one node the source calls the receiver directly. All of that blocks, and
//! runs as a [`Job`] under a [`Lease`].
//!
//! Two things keep the copy of a volume in use up to date in rounds: [`Mirrors`] on the volume's own disk, for a
//! snapshot, and [`Rounds`] through a receiver, for a move. A standby needs both, and a [`Link`].
//!
//! The engine knows nothing of records or pool paths. It is given open data, and tells its progress through a [`Save`].
//! Only this crate decides whether an attempt resumes: it does if the source is sealed, and has not changed up to the
//! checkpoint.

mod attributes;
mod channel;
mod checkpointer;
mod classify;
mod codec;
mod constants;
mod describe;
mod error;
mod file_writer;
mod frame;
mod job;
mod lease;
mod link;
mod listener;
mod mirror;
mod receiver;
mod rounds;
mod sender;
mod sink;
mod stamps;
mod sums;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;
mod tree_writer;
mod walk;

pub use channel::parse_address;
pub use checkpointer::Save;
pub use classify::classify;
pub use error::CopyError;
pub use job::Job;
pub use lease::{Lease, LeaseGuard};
pub use link::Link;
pub use listener::Listener;
pub use mirror::{Mirrors, Round};
pub use receiver::Receiver;
pub use rounds::{RoundFigures, Rounds};
pub use sender::Source;
pub use throttle::Throttle;
pub use tls::TlsIdentity;
pub use walk::{fingerprint, measure};
