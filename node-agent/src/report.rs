//! Adds to the store's report of a pool path what the agent has measured and is erasing.

use std::sync::Arc;

use holdfast_proto::{
    process::lock,
    rpc::{self, DiskReport},
};
use holdfast_store::{Disk, Host, Inspection, MAX_LISTED, VolumeSize};

use crate::{error::Error, monitor_state::needs_walks, queue::Lane};

pub async fn inspect(host: &Arc<Host>, lane: &Arc<Lane>) -> Result<DiskReport, Error> {
    let (host, own_lane) = (Arc::clone(host), Arc::clone(lane));
    lane.run(move |index| {
        let lane = &own_lane;
        let Inspection { mut report, volumes, disk } = holdfast_store::inspect(&host, &lane.path, index)?;
        let Some(disk) = disk else {
            lock(&lane.upkeep.volumes).clear();
            return Ok(report);
        };
        add_usage(&disk, volumes, lane, &mut report);
        report.erasures = lane.erasures(disk.condemned()?, |volume| disk.has_record(volume));
        Ok(report)
    })
    .await
}

/// Also tells the upkeep what each volume needs.
fn add_usage(disk: &Disk<'_>, sizes: Vec<VolumeSize>, lane: &Lane, report: &mut DiskReport) {
    // Nothing here touches the disk, which might hang while the lock is held.
    let mut volumes = lock(&lane.upkeep.volumes);
    volumes.retain(|name, _| disk.has_record(name));
    for VolumeSize { name, bytes: requested, backend, reading } in sizes {
        let (tended, volume) = (volumes.entry(name.clone()).or_default(), name.to_string());
        tended.needs_walks = needs_walks(backend);
        tended.needs_enforcing = reading.is_some_and(|reading| !reading.is_enforced);
        tended.fault.take_if(|_| !tended.needs_enforcing);
        if report.volume_faults.len() < MAX_LISTED {
            report.volume_faults.extend(tended.fault.clone().map(|fault| (volume.clone(), fault)));
        }
        let (counted, walked) = (reading.filter(|it| it.is_enforced).map(|it| it.used), tended.walked.map(|it| it.0));
        if let Some((bytes, inodes)) = counted.or(walked).zip(walked.or(counted)).map(|(a, b)| (a.bytes, b.inodes)) {
            let exceeds_request = backend.is_none() && bytes > requested;
            report.usage.push(rpc::Usage { volume, bytes, inodes, exceeds_request });
        }
    }
}
