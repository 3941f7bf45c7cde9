//! The agent as its users see it.

use std::{convert::Infallible, net::IpAddr, path::Path};

use futures::future::join_all;
use holdfast_fs::{Dir, FsError};
use holdfast_proto::{
    PoolPath,
    rpc::{call::Request, reply::Outcome},
    wire,
};
use holdfast_store::Host;

use crate::{guard::Freezer, handlers, monitor, node::NodeState};

/// The disks of one node. Clones share them.
#[derive(Clone, Debug)]
pub struct Agent {
    pub(crate) node: NodeState,
}

impl Agent {
    /// An agent for the node whose `/` is mounted at `host_root`. Hard limits need it to be privileged.
    pub fn new(host_root: &Path, has_limits: bool) -> Result<Self, FsError> {
        Dir::at(host_root)?;
        Ok(Self { node: NodeState::new(Host::new(host_root.to_owned(), has_limits)) })
    }

    /// Lets it receive volumes from other nodes, on this address of its own.
    pub fn with_pod_ip(mut self, pod_ip: Option<IpAddr>) -> Self {
        self.node.pod_ip = pod_ip;
        self
    }

    /// Lets it have pods paused, by the guard that shares this freezer's directory.
    pub fn with_freezer(mut self, freezer: Freezer) -> Self {
        self.node.freezer = Some(freezer.into());
        self
    }

    /// Performs one call, in the types that never change.
    pub async fn answer(&self, request: Option<wire::call::Request>) -> wire::reply::Outcome {
        self.perform(request.and_then(wire::call::Request::into_rpc)).await.into()
    }

    /// Performs one call, in the types of this release. `None` stands for a call that this release does not know.
    pub async fn perform(&self, request: Option<Request>) -> Outcome {
        handlers::dispatch(&self.node, request).await
    }

    /// Waits for a pool path that the controller should inspect again.
    pub async fn next_change(&self) -> PoolPath {
        self.node.next_change().await
    }

    /// Notices what no call causes: a disk that comes, goes or fills, or a directory that someone removes.
    pub async fn keep_up(&self) -> Infallible {
        monitor::run(&self.node).await
    }

    /// Makes no more seals. If no agent will follow, it also ends the moves that are still being copied, and puts their
    /// volumes back in service. `is_final` is awaited only if there is such a move.
    pub async fn stop(&self, is_final: impl Future<Output = bool>) {
        let (node, seals) = (&self.node, self.node.transfers.revocable.close());
        if seals.is_empty() || !is_final.await {
            return;
        }
        let revocations = seals.into_iter().map(async |(ticket, (disk, volume))| {
            // The call that makes the seal may still be under way.
            let _lock = node.transfers.lock_ticket(&ticket).await;
            let (name, own) = (volume.clone(), ticket.clone());
            match node.on_disk(disk, move |_, _, mut disk| disk.revoke(&name, &own)).await {
                Ok(true) => tracing::info!(%volume, %ticket, "ended a move, because Holdfast is being removed"),
                Ok(false) => {}
                Err(error) => {
                    tracing::error!(%volume, %ticket, "a volume stays sealed until Holdfast is installed again: {error}")
                }
            }
        });
        join_all(revocations).await;
    }
}

#[cfg(test)]
mod tests {
    use holdfast_proto::rpc;

    use super::*;

    #[tokio::test]
    async fn a_call_of_a_later_release_is_refused_in_words() {
        let agent = Agent::new(Path::new("/"), false).unwrap();
        let Outcome::Failure(failure) = agent.perform(None).await else { panic!("it was accepted") };
        assert!(failure.kind() == rpc::FailureKind::Invalid && failure.message.contains("upgrade"));
    }
}
