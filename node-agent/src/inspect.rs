//! Says what a pool path shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use holdfast_proto::{
    Backend,
    process::lock,
    rpc::{self, DiskReport},
};

use crate::{
    account::Share,
    disk::{Disk, check_exclusive, check_inodes, check_place},
    error::Error,
    fs::Site,
    host::Host,
    lane::Lane,
    limit,
    upkeep::needs_walks,
};

/// Keeps a report well inside the message limit. The rest follows once these are dealt with.
const MAX_LISTED: usize = 500;
/// Of the entries of the trash that are next to expire.
const MAX_DUE: usize = 100;

pub async fn inspect(host: &Arc<Host>, lane: &Arc<Lane>) -> Result<DiskReport, Error> {
    let (host, own_lane) = (Arc::clone(host), Arc::clone(lane));
    lane.run(move |index| {
        let (lane, site) = (&own_lane, Site::find(&host.root, &own_lane.path)?);
        let obstacle = |backend| {
            let reason = limit::obstacle(backend, &host, &site.nearest)?;
            Some(rpc::Obstacle { limit: rpc::Limit::from(backend).into(), reason })
        };
        let writable = site.nearest.check_writable().map_err(Error::from);
        let is_writable = writable.is_ok();
        let unwritable = writable.and_then(|()| check_inodes(&site.nearest, &lane.path)).err();
        let mut report = DiskReport {
            mount_point: site.mount_point.clone(),
            unwritable: unwritable.map(|error| error.to_string()).unwrap_or_default(),
            misplaced: check_place(&site, &lane.path).err().map(|error| error.to_string()).unwrap_or_default(),
            not_exclusive: check_exclusive(&site, &lane.path).err().map(|error| error.to_string()).unwrap_or_default(),
            volatile_type: site.nearest.volatile_type()?.unwrap_or_default().to_owned(),
            obstacles: Backend::ALL.into_iter().filter_map(obstacle).collect(),
            ..DiskReport::default()
        };
        let Some(mut disk) = Disk::open(&host, &lane.path, &site, index)? else {
            lock(&lane.upkeep.volumes).clear();
            report.space = Some(host.accounts.post(&lane.path, &site.nearest, Share::default())?);
            return Ok(report);
        };
        if is_writable {
            disk.restock();
            disk.sweep_staging()?;
            if let Err(error) = disk.sweep_trash() {
                tracing::warn!("{error}");
            }
        }
        disk.forget_readings();
        add_usage(&disk, lane, &mut report);
        report.disk_id = disk.id.to_string();
        report.space = Some(disk.post_share()?);
        report.pending = disk.records.pending().take(MAX_LISTED).cloned().map(Into::into).collect();
        let unreadable = disk.records.unreadable().chain(disk.unreadable_trash());
        report.unreadable_records = unreadable.take(MAX_LISTED).map(ToString::to_string).collect();
        report.erasures = lane.erasures(disk.condemned()?, |volume| disk.records.has(volume));
        for (volume, is_missing) in disk.handed_out() {
            report.volumes.push(volume.to_string());
            report.missing.extend(is_missing.then(|| volume.to_string()));
        }
        report.transits = transits(&disk);
        report.trash = trash(&disk);
        add_history(&disk, &mut report);
        report.trash_count = disk.trashed().count() as u64;
        report.trash_bytes = disk.trashed().filter_map(|(_, entry)| entry.bytes).fold(0, u64::saturating_add);
        Ok(report)
    })
    .await
}

/// What tells the controller that an object is older than the disk.
fn add_history(disk: &Disk<'_>, report: &mut DiskReport) {
    let listed: BTreeSet<&str> = report.trash.iter().map(|entry| entry.id.as_str()).collect();
    let records = || disk.records.at_home().map(|(record, _)| record);
    let entries = || disk.trashed().filter(|(id, _)| listed.contains(id.as_str()));
    let old_entries = entries().filter(|(_, entry)| entry.volume.old_copy).map(|(id, _)| id);
    let old_copies = records().filter(|it| it.old_copy).map(|it| &it.name).chain(old_entries);
    report.old_copies = old_copies.map(ToString::to_string).collect();
    report.deleted = entries().filter(|(_, entry)| entry.deleted).map(|(id, _)| id.to_string()).collect();
    let rebound = records().filter(|it| it.was_rebound());
    report.rebound =
        rebound.map(|it| (it.name.to_string(), format!("{}/{}", it.claim.namespace, it.claim.name))).collect();
    report.sharing = disk.sharing_a_directory().into_iter().map(ToString::to_string).collect();
    report.replaces = disk.replaces.as_ref().map(ToString::to_string).unwrap_or_default();
}

fn transits(disk: &Disk<'_>) -> Vec<rpc::Transit> {
    let transits = disk.records.readable().filter_map(|(record, _)| {
        let ticket = record.transit.as_ref()?.ticket().to_string();
        Some(rpc::Transit { volume: Some(record.clone().into()), ticket, sealed: record.is_sealed() })
    });
    transits.take(MAX_LISTED).collect()
}

fn trash(disk: &Disk<'_>) -> Vec<rpc::Trashed> {
    let (mut entries, mut chosen) = (Vec::from_iter(disk.trashed()), BTreeMap::new());
    entries.sort_by_key(|(_, entry)| entry.until);
    chosen.extend(entries.iter().take(MAX_DUE).chain(entries.iter().rev().take(MAX_LISTED)).copied());
    entries.sort_by_key(|(_, entry)| entry.since);
    chosen.extend(entries.iter().rev().take(MAX_LISTED).copied());
    let listed = chosen.into_iter().map(|(id, entry)| rpc::Trashed {
        id: id.to_string(),
        volume: Some(entry.volume.clone().into()),
        keep: Some(rpc::Keep { since: entry.since, until: entry.until, protects_node: entry.protects_node }),
        bytes: entry.bytes,
    });
    listed.collect()
}

/// Also tells the upkeep what each volume needs.
fn add_usage(disk: &Disk<'_>, lane: &Lane, report: &mut DiskReport) {
    // Before the lock, which a hung disk must not hold.
    let readings: Vec<_> = disk.records.at_home().map(|(record, _)| (record, disk.reading(record))).collect();
    let mut volumes = lock(&lane.upkeep.volumes);
    volumes.retain(|name, _| disk.records.has(name));
    for (record, reading) in readings {
        let (tended, volume) = (volumes.entry(record.name.clone()).or_default(), record.name.to_string());
        tended.needs_walks = needs_walks(record.backend());
        tended.needs_enforcing = reading.is_some_and(|reading| !reading.is_enforced);
        tended.fault.take_if(|_| !tended.needs_enforcing);
        if report.volume_faults.len() < MAX_LISTED {
            report.volume_faults.extend(tended.fault.clone().map(|fault| (volume.clone(), fault)));
        }
        let (counted, walked) = (reading.filter(|it| it.is_enforced).map(|it| it.used), tended.walked.map(|it| it.0));
        if let Some((bytes, inodes)) = counted.or(walked).zip(walked.or(counted)).map(|(a, b)| (a.bytes, b.inodes)) {
            let exceeds_request = record.limit.is_none() && bytes > record.bytes;
            report.usage.push(rpc::Usage { volume, bytes, inodes, exceeds_request });
        }
    }
}
