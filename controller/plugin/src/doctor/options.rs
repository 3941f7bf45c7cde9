//! The flags of `doctor`.

use std::time::Duration;

use holdfast_proto::NodeName;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Check only this node.
    #[arg(long)]
    pub node: Option<NodeName>,
    /// Check only this pool, and its classes.
    #[arg(long)]
    pub pool: Option<String>,
    /// How many seconds an agent may take to start, and each step of a test volume.
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,
}

impl Options {
    pub fn has_node(&self, name: &NodeName) -> bool {
        self.node.as_ref().is_none_or(|it| it == name)
    }

    pub fn has_pool(&self, name: &str) -> bool {
        self.pool.as_ref().is_none_or(|it| it == name)
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }
}
