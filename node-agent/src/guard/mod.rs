//! Pauses pods for the last round of a copy, with the freezer of cgroup v2.
//!
//! The kernel never thaws a cgroup by itself, and a child would die with the agent's container. So a container of its
//! own, the guard, freezes and thaws, and touches no data. It thaws when the agent says so or goes, when the time is up,
//! and when it is stopped. It notes each pod before it freezes it, so that the agent or the next guard can do that too.

mod client;
mod freezer;
mod server;
#[cfg(test)]
mod tests;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use self::client::Pause;
pub use self::{freezer::Freezer, server::Server};

/// Enough for the UIDs of more pods than a node can run.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Opens a connection. The guard answers once the pods are frozen, and again once they are thawed.
#[derive(Serialize, Deserialize)]
struct Request {
    pods: Vec<String>,
    millis: u64,
}

/// Why pods were not paused from the start of a round to its end. Each message names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub(crate) enum PauseError {
    #[error(
        "the container guard of the node's holdfast-agent pod does not answer; check that pod, and that DaemonSet holdfast-agent is of this release"
    )]
    NoGuard,
    #[error(
        "the node has no cgroup v2, which Holdfast pauses pods with; boot it with systemd.unified_cgroup_hierarchy=1, or stop the pod"
    )]
    NoFreezer,
    #[error(
        "the pod with UID {0} has no process in a cgroup of its own; wait until it runs or has gone, or check that the kubelet and the container runtime have the same cgroup driver"
    )]
    NoCgroup(String),
    #[error("the pod with UID {0} is paused already; wait for what has paused it")]
    Frozen(String),
    #[error(
        "the guard cannot use the node's cgroups or its own notes: {0}; check the mounts of the container guard in DaemonSet holdfast-agent"
    )]
    System(String),
    #[error("a pod has not stopped in time, probably because it waits for a disk; raise maxPause")]
    TooSlowToStop,
    #[error("the time was up")]
    Expired,
    #[error("something else has let the pods go on; if this lasts, check for a program on the node that thaws cgroups")]
    Thawed,
}

impl From<io::Error> for PauseError {
    fn from(error: io::Error) -> Self {
        Self::System(error.to_string())
    }
}

/// A connection, on which each message is a line of JSON.
struct Line(BufReader<UnixStream>);

impl Line {
    fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_ref().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    fn receive<T: DeserializeOwned>(&mut self, patience: std::time::Duration) -> io::Result<T> {
        self.0.get_ref().set_read_timeout(Some(patience))?;
        let mut line = String::new();
        self.0.by_ref().take(MAX_LINE_BYTES).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}
