//! The node that the agent works on.

use std::path::PathBuf;

use holdfast_fs::KubeletView;
use holdfast_types::PoolPath;

use crate::accounting::SpaceAccounts;

/// What all pool paths of a node share.
#[derive(Debug)]
pub struct Host {
    /// Where the node's `/` is mounted.
    pub root: PathBuf,
    /// The agent has the privileges that hard limits need.
    pub(crate) has_limits: bool,
    pub(crate) accounts: SpaceAccounts,
    pub(crate) kubelet: KubeletView,
}

impl Host {
    /// `has_limits` says that the agent has the privileges that hard limits need.
    pub fn new(root: PathBuf, has_limits: bool) -> Self {
        Self { root, has_limits, accounts: SpaceAccounts::default(), kubelet: KubeletView::default() }
    }

    /// Whether the pool path's volumes are counted in the account of its file system yet.
    pub fn has_account(&self, path: &PoolPath) -> bool {
        self.accounts.knows(path)
    }
}
