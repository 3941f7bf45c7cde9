//! The machine behind a Node, and which disk its pool path shows.

use holdfast_core::model::Place;
use holdfast_types::NodeName;
use tokio::time::Instant;

use super::registry::Transfers;
use crate::setup::POOL_PATH;

const MOUNT_POINT: &str = "/mnt/data";

pub struct Host {
    pub id: String,
    pub is_on: bool,
    pub off_since: Instant,
    /// While it only seems to be off, the directories that its pods go on writing to.
    pub unseen_mounts: Option<Vec<String>>,
    /// Until then, its disk answers nothing.
    pub hung_until: Instant,
    /// The leader that its agent has a stream to.
    pub leader: Option<u64>,
    /// What the pool path leads to while no disk is mounted.
    pub root_disk: usize,
    pub mounted: Option<usize>,
    /// The first disk that a host of this name had.
    pub first_disk: usize,
    /// In its agent's memory.
    pub transfers: Transfers,
}

pub fn place(node: &NodeName) -> Place {
    Place { node: node.clone(), path: POOL_PATH.parse().unwrap() }
}

impl Host {
    pub fn shown(&self) -> usize {
        self.mounted.unwrap_or(self.root_disk)
    }

    pub fn mount_point(&self) -> String {
        if self.mounted.is_some() { MOUNT_POINT } else { "/" }.to_owned()
    }

    pub fn restart_agent(&mut self) {
        self.transfers = Transfers::default();
    }
}
