//! Reports on a pool path and on its volumes.

use std::collections::BTreeSet;

use holdfast_proto::{process::lock, rpc};

use crate::{error::Error, fingerprint::ReportFingerprint, monitor, node::NodeState, report};

pub async fn inspect(node: &NodeState, call: rpc::Inspect) -> Result<rpc::DiskReport, Error> {
    let queue = node.queue(&call.pool_path.parse()?);
    let report = report::inspect(node, &queue).await;
    *lock(&queue.reported) = Some(ReportFingerprint::of(&report));
    // After a reboot, pods wait for this.
    let node = node.clone();
    tokio::spawn(async move { monitor::enforce_limits(&node, &queue).await });
    report
}

pub async fn describe(node: &NodeState, call: rpc::Describe) -> Result<rpc::Described, Error> {
    let names: BTreeSet<String> = call.volumes.into_iter().collect();
    node.on_disk(call.disk, move |_, _, disk| {
        Ok(rpc::Described {
            volumes: disk.describe_volumes(&names),
            restored_from: disk.restored_from(&names),
            claim_notes: disk.claim_notes(&names),
        })
    })
    .await
}
