//! Ends a move or a clone at either end.

use std::sync::Arc;

use futures::future::join_all;
use holdfast_proto::{VolumeName, rpc};
use holdfast_store::Disk;

use crate::{error::Error, node::NodeState, queue::PoolQueue};

pub async fn abort(node: &NodeState, call: rpc::Abort) -> Result<(), Error> {
    let ticket: VolumeName = call.ticket.parse()?;
    let _lock = node.transfers.lock_ticket(&ticket).await;
    node.transfers.revocable.forget(&ticket);
    let (sent, received) = tokio::join!(node.transfers.outbound.end(&ticket), node.transfers.inbound.end(&ticket));
    sent.and(received)?;
    if call.disk.is_some() {
        let step = move |node: &NodeState, queue: &Arc<PoolQueue>, mut disk: Disk<'_>| {
            node.note_change(&queue.path);
            disk.abort(&ticket)
        };
        return node.on_disk(call.disk, step).await;
    }
    let aborts = node.queues().into_iter().map(|queue| {
        let ticket = ticket.clone();
        async move {
            let aborted = node.on_any_disk(&queue, move |mut disk| disk.abort(&ticket)).await;
            node.note_change(&queue.path);
            aborted.map(drop)
        }
    });
    join_all(aborts).await.into_iter().collect()
}
