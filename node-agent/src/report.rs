//! Adds to the store's report of a pool path what the agent has measured and is erasing.

use std::sync::Arc;

use holdfast_proto::{
    process::lock,
    rpc::{self, DiskReport},
};
use holdfast_store::{Disk, Inspection, MAX_LISTED, VolumeSize};

use crate::{error::Error, monitor_state::needs_walks, node::NodeState, queue::PoolQueue};

pub async fn inspect(node: &NodeState, queue: &Arc<PoolQueue>) -> Result<DiskReport, Error> {
    let (host, own_queue, cannot_pause) = (Arc::clone(&node.host), Arc::clone(queue), lock(&node.cannot_pause).clone());
    queue
        .run(move |cache| {
            let queue = &own_queue;
            let Inspection { mut report, volumes, disk } = holdfast_store::inspect(&host, &queue.path, cache)?;
            report.cannot_pause = cannot_pause;
            let Some(disk) = disk else {
                lock(&queue.monitor.volumes).clear();
                return Ok(report);
            };
            add_usage(&disk, volumes, queue, &mut report);
            report.erasures = queue.erasures(disk.pending_erasures()?, |volume| disk.has_record(volume));
            Ok(report)
        })
        .await
}

/// Also tells the monitor what each volume needs.
fn add_usage(disk: &Disk<'_>, sizes: Vec<VolumeSize>, queue: &PoolQueue, report: &mut DiskReport) {
    // Nothing here touches the disk, which might hang while the lock is held.
    let mut volumes = lock(&queue.monitor.volumes);
    volumes.retain(|name, _| disk.has_record(name));
    for VolumeSize { name, bytes: requested, backend, limit_status } in sizes {
        let (monitored, volume) = (volumes.entry(name.clone()).or_default(), name.to_string());
        monitored.needs_walks = needs_walks(backend);
        monitored.needs_enforcing = limit_status.is_some_and(|limit_status| !limit_status.is_enforced);
        monitored.fault.take_if(|_| !monitored.needs_enforcing);
        if report.volume_faults.len() < MAX_LISTED {
            report.volume_faults.extend(monitored.fault.clone().map(|fault| (volume.clone(), fault)));
        }
        let (counted, walked) =
            (limit_status.filter(|it| it.is_enforced).map(|it| it.used), monitored.walked.map(|it| it.0));
        if let Some((bytes, inodes)) = counted.or(walked).zip(walked.or(counted)).map(|(a, b)| (a.bytes, b.inodes)) {
            let exceeds_request = backend.is_none() && bytes > requested;
            report.usage.push(rpc::Usage { volume, bytes, inodes, exceeds_request });
        }
    }
}
