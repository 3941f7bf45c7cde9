//! The node that the agent works on.

use std::path::PathBuf;

use crate::{account::Accounts, lookups::Lookups};

#[derive(Debug)]
pub struct Host {
    /// Where the node's `/` is mounted.
    pub root: PathBuf,
    /// The agent has the privileges that hard limits need.
    pub has_limits: bool,
    pub accounts: Accounts,
    pub lookups: Lookups,
}

impl Host {
    pub fn new(root: PathBuf, has_limits: bool) -> Self {
        Self { root, has_limits, accounts: Accounts::default(), lookups: Lookups::default() }
    }
}
