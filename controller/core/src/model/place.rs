//! A pool path on a node.

use std::fmt;

use holdfast_types::{DiskId, NodeName, PoolPath, rpc};

use super::short_hash;

/// A pool path on a node, whichever disk it shows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub node: NodeName,
    pub path: PoolPath,
}

impl Place {
    /// For a call that must reach this disk and no other.
    pub fn disk_ref(&self, disk: &DiskId) -> Option<rpc::DiskRef> {
        Some(rpc::DiskRef { pool_path: self.path.to_string(), id: disk.to_string() })
    }

    /// Tells places apart in the names of objects, where a path cannot stand.
    pub fn hash(&self) -> String {
        short_hash(&format!("{}{}", self.node, self.path))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on node {}", self.path, self.node)
    }
}
