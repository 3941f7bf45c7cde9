//! Says what a pool path shows.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    sync::Arc,
};

use holdfast_proto::wire::DiskReport;

use crate::{disk::Disk, error::Error, fs::Site, lane::Lane};

/// Keeps a report well inside the message limit. The rest follows once these are dealt with.
const MAX_LISTED: usize = 500;

pub async fn inspect(host: &Arc<Path>, lane: &Arc<Lane>) -> Result<DiskReport, Error> {
    let (host, own_lane) = (Arc::clone(host), Arc::clone(lane));
    lane.run(move |index| {
        let site = Site::find(&host, &own_lane.path)?;
        let mut report = DiskReport {
            mount_point: site.mount_point.clone(),
            unwritable: site.nearest.check_writable().err().map(|error| error.to_string()).unwrap_or_default(),
            ..DiskReport::default()
        };
        let Some(disk) = Disk::open(&site, index)? else { return Ok(report) };
        if report.unwritable.is_empty() {
            disk.sweep_staging()?;
        }
        report.disk_id = disk.id.to_string();
        report.pending = disk.records.pending().take(MAX_LISTED).cloned().map(Into::into).collect();
        report.unreadable_records = disk.records.unreadable().take(MAX_LISTED).map(ToString::to_string).collect();
        report.erasures = own_lane.erasures(disk.condemned()?, |volume| disk.records.has(volume));
        for (volume, is_missing) in disk.handed_out() {
            report.volumes.push(volume.to_string());
            report.missing.extend(is_missing.then(|| volume.to_string()));
        }
        Ok(report)
    })
    .await
}

/// Differs when the controller would learn something new.
pub fn fingerprint(report: &Result<DiskReport, Error>) -> u64 {
    let mut hasher = DefaultHasher::new();
    format!("{report:?}").hash(&mut hasher);
    hasher.finish()
}
