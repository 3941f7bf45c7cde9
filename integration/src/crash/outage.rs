//! Parts of the cluster that fail for a while.

use anyhow::Result;

use crate::lab::lab;
use crate::node::Node;
use crate::product;
use crate::test::{Test, Undo};

/// A failure that lasts until it is ended.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    /// A node loses its processes and mounts, and keeps its files.
    PowerCut(Node),
    /// A node runs on, and reaches nothing.
    Partition(Node),
    /// The API server is killed.
    Api,
}

impl Outage {
    /// Begins it for an exclusive test. Undoing it does not wait for the product, but the test's end does.
    pub fn during(self, test: &Test) -> Result<Undo> {
        test.restore_later(product::wait_for_controllers);
        if let Self::PowerCut(node) | Self::Partition(node) = self {
            test.restore_later(move || product::wait_for_agent(node).map(drop));
        }
        let undo = test.restore_later(move || self.end());
        self.begin()?;
        Ok(undo)
    }

    pub(crate) fn begin(self) -> Result<()> {
        match self {
            Self::PowerCut(node) => lab(&["stop-node", node.0]),
            Self::Partition(node) => lab(&["partition", node.0, "on"]),
            Self::Api => lab(&["stop-api"]),
        }
        .map(drop)
    }

    pub(crate) fn end(self) -> Result<()> {
        match self {
            Self::PowerCut(node) => lab(&["start-node", node.0]),
            Self::Partition(node) => lab(&["partition", node.0, "off"]),
            Self::Api => lab(&["start-api"]),
        }
        .map(drop)
    }
}
