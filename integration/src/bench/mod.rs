//! The benchmarks. Each prints its progress to standard error and gives its results as Markdown. None judges them.

mod agent;
mod erase;
mod moving;
mod process;
mod report;
mod rest;
mod rig;
mod scale;
mod snapshot;
mod speed;
mod standby;
mod timeline;
mod tree;

use anyhow::Result;

use crate::api::connection;

/// Measures Holdfast on a lab cluster.
#[derive(clap::Parser)]
#[command(name = "holdfast-bench")]
pub enum Benchmark {
    /// Time claims and reclaims of some StorageClasses, beside a stand-in that touches no disk.
    Speed(speed::Options),
    /// Measure the controller among many volumes, pods and nodes. This uses the cluster up.
    Scale(scale::Options),
    /// Measure one agent that holds many volumes.
    Agent(agent::Options),
    /// Time the erasing of many files against rm -rf. This needs no cluster.
    Erase(erase::Options),
    /// Time a move between two nodes against rsync over ssh.
    Move(moving::Options),
    /// Measure the downtime of PostgreSQL in a move, beside a cold move and two passes of rsync.
    LiveMove(moving::live::Options),
    /// Measure snapshots of a volume in use against cp, on XFS, btrfs and ext4.
    Snapshot(snapshot::Options),
    /// Measure what a standby costs a pod, the network and the agents, and how soon it takes over.
    Standby(standby::Options),
}

impl Benchmark {
    /// Runs it to its end, and returns the results.
    pub fn run(&self) -> Result<String> {
        match self {
            Self::Speed(options) => on_cluster(speed::run(options)),
            Self::Scale(options) => on_cluster(scale::run(options)),
            Self::Agent(options) => on_cluster(agent::run(options)),
            Self::Erase(options) => erase::run(options),
            Self::Move(options) => on_cluster(moving::run(options)),
            Self::LiveMove(options) => moving::live::run(options),
            Self::Snapshot(options) => snapshot::run(options),
            Self::Standby(options) => standby::run(options),
        }
    }
}

/// Sockets and watches are served by another thread, so a benchmark may block without delaying a time stamp.
fn on_cluster(benchmark: impl Future<Output = Result<String>>) -> Result<String> {
    connection()?.runtime.block_on(benchmark)
}
