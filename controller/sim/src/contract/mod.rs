//! One suite for the real agent and for the simulation's model of it, so that the two cannot drift apart.
//!
//! A case is written once, against two [`node::Node`]s, and states what it expects. It runs on two models and on two
//! real agents. Each run keeps a transcript of every reply, and of the node's report, records, strays and files after
//! every step. The two transcripts must be the same, but for what `transcript` leaves out. `random` does the same with
//! seeded sequences of calls, which state nothing. `coverage` fails if a request has no case.
//!
//! The model has these, and an agent on a temporary folder cannot be given them without privileges. They are compared
//! nowhere, and the end-to-end tests hold the real agent to them:
//!
//! - A disk that hangs, is full, is read-only or is unmounted. The cases lack room only by the pool's `overcommit`.
//! - A real mount. The cases write a mount table for the agent to read.
//! - A pause, and a cut that fails for want of one.
//! - A fault between the standbys of a group, while they receive one cut.
//! - Time: a transfer that is idle for 20 seconds, or forgotten after a minute.
//!
//! The model lacks these, so no history and no case has them:
//!
//! - Hard limits, scripts, several pool paths on a node, and usage figures.
//! - Crashes within a call, damaged records, malformed calls, and erasures that take time or fail.
//! - A folder above a volume's directory as a thing of its own, and the times that show a directory to be a copy.
//! - The limits on standbys and on the groups that send at once, and a mirror that is dropped for its room.
//! - A bare `Release`, `Purge` or `Abort`. Only an agent of an earlier release is sent one, and the model panics.

mod compare;
mod coverage;
mod gate;
mod kinds;
mod model;
mod moves;
mod node;
mod random;
mod real;
mod snapshots;
mod standbys;
mod stream;
mod subject;
mod transcript;
mod trash;
mod volumes;
