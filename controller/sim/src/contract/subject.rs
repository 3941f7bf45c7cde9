//! What the suite needs of an agent, real or modelled.

use std::pin::Pin;

use holdfast_types::rpc::{call::Request, reply::Outcome};

pub const MI: u64 = 1 << 20;

/// What each node can promise.
pub const ROOM: u64 = 8 * MI;

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// What pods, admins and bad luck do to a node. Each names a directory of the pool path.
#[derive(Clone, Copy, Debug)]
pub enum Deed<'a> {
    /// Makes it if it is not there.
    MakeDirectory(&'a str),
    /// Adds a file of one byte, if it is there.
    Write(&'a str),
    RemoveDirectory(&'a str),
    /// The first is made a symlink to the second.
    Symlink(&'a str, &'a str),
    /// A pod mounts the directory of this volume.
    StartPod(&'a str, &'a str),
    StopPod,
    RestartAgent,
    /// Holdfast is removed, and installed again.
    Reinstall,
}

/// A node's agent and its pool path, real or modelled.
pub trait Subject {
    fn answer(&mut self, request: Request) -> Pending<'_, Outcome>;

    fn undergo(&mut self, deed: Deed<'_>);

    /// The paths of the files that pods can see.
    fn files(&self) -> Vec<String>;
}
