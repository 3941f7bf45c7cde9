//! Where volumes go.

use std::collections::BTreeMap;

use holdfast_types::{
    NodeName, PoolPath,
    rpc::{PoolRules, pool_rules::Reserve},
};

/// A call to make a volume names them all, and the agent examines each.
pub const MAX_PATHS_PER_ENTRY: usize = 256;

/// One entry of a pool. On each node, the first entry of a name that matches counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub nodes: Nodes,
    pub paths: Vec<PoolPath>,
    pub rules: PoolRules,
    /// The mount that its paths must lie on, unless this is empty.
    pub mount_point: String,
    /// What an autoscaler is told that a new node would offer, if the config says.
    pub new_node_room: Option<u64>,
}

/// The nodes that an entry is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Nodes {
    Labelled(BTreeMap<String, String>),
    Named(String),
    /// Every node shows the same files there.
    Sharing,
}

impl Pool {
    /// Also those of a path that has left the config.
    pub const DEFAULT_RULES: PoolRules = PoolRules {
        require_mount: false,
        ephemeral: false,
        reserve: Some(Reserve::ReserveShare(0.1)),
        overcommit: None,
        guest: false,
    };
    pub const LOCAL_PATH_RULES: PoolRules = PoolRules { reserve: None, guest: true, ..Self::DEFAULT_RULES };

    pub fn matches(&self, node: &NodeName, labels: &BTreeMap<String, String>) -> bool {
        match &self.nodes {
            Nodes::Labelled(needs) => needs.iter().all(|(key, value)| labels.get(key) == Some(value)),
            Nodes::Named(name) => name == node.as_str(),
            Nodes::Sharing => true,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.nodes == Nodes::Sharing
    }

    /// Whether no node can have both entries in effect.
    pub(super) fn never_meets(&self, other: &Self) -> bool {
        let (Nodes::Labelled(own), Nodes::Labelled(theirs)) = (&self.nodes, &other.nodes) else { return false };
        self.name == other.name || own.iter().any(|(key, value)| theirs.get(key).is_some_and(|it| it != value))
    }
}
