//! Settles, expands and adopts volumes, and restores them from the trash.

use std::sync::Arc;

use holdfast_proto::rpc;
use holdfast_store::{Claim, StoreError, parse_candidate};

use crate::{error::Error, node::NodeState};

pub async fn settle(node: &NodeState, call: rpc::Settle) -> Result<(), Error> {
    let volume = call.volume.parse()?;
    node.on_disk(call.disk, move |node, queue, mut disk| {
        disk.settle(&volume, call.handed_out).map(|()| node.note_change(&queue.path))
    })
    .await
}

pub async fn expand(node: &NodeState, call: rpc::Expand) -> Result<(), Error> {
    let (volume, rules) = (call.volume.parse()?, call.rules.ok_or(StoreError::MissingField("the pool's rules"))?);
    node.open_accounts(&call.neighbours).await?;
    node.on_disk(call.disk, move |node, queue, mut disk| {
        if queue.is_erasing(&volume) {
            return Err(StoreError::DirectoryMissing(volume));
        }
        disk.expand(&volume, call.bytes, &rules).map(|()| node.note_change(&queue.path))
    })
    .await
}

pub async fn adopt(node: &NodeState, call: rpc::Adopt) -> Result<rpc::Created, Error> {
    let record = call.volume.ok_or(StoreError::MissingField("a volume"))?.try_into()?;
    let candidate = parse_candidate(call.candidate.ok_or(StoreError::MissingField("a pool path"))?)?;
    let (host, queue) = (Arc::clone(&node.host), node.queue(&candidate.path));
    queue.run(move |cache| holdfast_store::adopt(&host, cache, &candidate, &record)).await
}

pub async fn restore(node: &NodeState, call: rpc::Restore) -> Result<(), Error> {
    let (id, claim) =
        (call.id.parse()?, Claim { namespace: call.claim_namespace, name: call.claim_name, uid: String::new() });
    node.on_disk(call.disk, move |node, queue, mut disk| {
        node.note_change(&queue.path);
        disk.restore(&id, claim)
    })
    .await
}
