//! Ends a move or a clone at either end.

use std::sync::Arc;

use futures::future::join_all;
use holdfast_proto::{VolumeName, rpc};
use holdfast_store::Disk;

use crate::{error::Error, node::NodeState, queue::Lane};

pub async fn abort(node: &NodeState, call: rpc::Abort) -> Result<(), Error> {
    let ticket: VolumeName = call.ticket.parse()?;
    let _turn = node.transfers.turn(&ticket).await;
    let (sent, received) = tokio::join!(node.transfers.outbound.end(&ticket), node.transfers.inbound.end(&ticket));
    sent.and(received)?;
    if call.disk.is_some() {
        let step = move |node: &NodeState, lane: &Arc<Lane>, mut disk: Disk<'_>| {
            node.note_change(&lane.path);
            disk.abort(&ticket)
        };
        return node.on_disk(call.disk, step).await;
    }
    let aborts = node.lanes().into_iter().map(|lane| {
        let ticket = ticket.clone();
        async move {
            let aborted = node.on_any_disk(&lane, move |mut disk| disk.abort(&ticket)).await;
            node.note_change(&lane.path);
            aborted.map(drop)
        }
    });
    join_all(aborts).await.into_iter().collect()
}
