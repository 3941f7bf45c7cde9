//! Says what a pool path shows.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use holdfast_fs::ResolvedPath;
use holdfast_types::{
    Backend, MAX_SNAPSHOTS, PoolPath, VolumeName,
    rpc::{self, DiskReport},
};

use crate::{
    accounting::Allocation,
    disk::Disk,
    eligibility::{check_exclusive, check_inodes, check_place},
    error::StoreError,
    host::Host,
    limit::{self, LimitStatus},
    record::Record,
    record_dir::{RecordCache, RecordState},
};

/// Keeps a report well inside the message limit. The rest follows once these are dealt with.
pub const MAX_LISTED: usize = 500;
/// Of the entries of the trash that are next to expire.
const MAX_DUE: usize = 100;

/// What a pool path shows.
pub struct Inspection<'a> {
    /// It lacks what only the caller knows: usage, limits that could not be enforced, and erasures.
    pub report: DiskReport,
    /// The volumes, less the copies that are not committed.
    pub volumes: Vec<VolumeSize>,
    /// The disk, which is still locked, if Holdfast has used this path.
    pub disk: Option<Disk<'a>>,
}

/// The size of one volume.
#[derive(Debug)]
pub struct VolumeSize {
    /// The name of its PV.
    pub name: VolumeName,
    /// What its claim requests.
    pub bytes: u64,
    /// What enforces its hard limit, if it has one.
    pub backend: Option<Backend>,
    /// What that back end says, if the volume's directory is there.
    pub limit_status: Option<LimitStatus>,
}

/// Describes a pool path, after finishing there what a crash has interrupted.
pub fn inspect<'a>(
    host: &'a Host,
    path: &'a PoolPath,
    cache: &'a mut RecordCache,
) -> Result<Inspection<'a>, StoreError> {
    let resolved = ResolvedPath::new(&host.root, path)?;
    let obstacle = |backend| {
        let reason = limit::obstacle(backend, host, &resolved.nearest)?;
        Some(rpc::Obstacle { limit: rpc::Limit::from(backend).into(), reason })
    };
    let problem = |check: Result<(), StoreError>| check.err().map(|error| error.to_string()).unwrap_or_default();
    let writable = resolved.nearest.check_writable().map_err(StoreError::from);
    let is_writable = writable.is_ok();
    let mut report = DiskReport {
        mount_point: resolved.mount_point.clone(),
        unwritable: problem(writable.and_then(|()| check_inodes(&resolved.nearest, path))),
        misplaced: problem(check_place(&resolved, path)),
        not_exclusive: problem(check_exclusive(&resolved, path)),
        hidden_from_kubelet: host.kubelet.hides(&host.root, &[path.as_str(), &resolved.real_path]),
        volatile_type: resolved.nearest.volatile_type()?.unwrap_or_default().to_owned(),
        obstacles: Backend::ALL.into_iter().filter_map(obstacle).collect(),
        ..DiskReport::default()
    };
    let Some(mut disk) = Disk::open(host, path, &resolved, cache)? else {
        report.space = Some(host.accounts.update(path, &resolved.nearest, Allocation::default())?);
        return Ok(Inspection { report, volumes: Vec::new(), disk: None });
    };
    if is_writable {
        disk.replenish();
        disk.sweep_staging()?;
        if let Err(error) = disk.sweep_trash().and(disk.sweep_snapshots()).and(disk.sweep_standbys()) {
            tracing::warn!(%path, "cannot finish an interrupted step in the trash, of a snapshot or of a standby: {error}");
        }
    }
    disk.forget_limit_statuses();
    let size = |(record, _): (&Record, RecordState)| VolumeSize {
        name: record.name.clone(),
        bytes: record.bytes,
        backend: record.backend(),
        limit_status: disk.limit_status(record),
    };
    let volumes = disk.records.committed().map(size).collect();
    add_contents(&disk, &mut report)?;
    Ok(Inspection { report, volumes, disk: Some(disk) })
}

impl Disk<'_> {
    /// What the records say of those of these volumes that are here.
    pub fn describe_volumes(&self, names: &BTreeSet<String>) -> Vec<rpc::Volume> {
        let records = self.records.committed().filter(|(record, _)| names.contains(record.name.as_str()));
        records.map(|(record, _)| record.clone().into()).collect()
    }

    /// The IDs of the trash entries whose data these volumes were last given.
    pub fn restored_from(&self, names: &BTreeSet<String>) -> Vec<String> {
        let records = self.records.committed().filter(|(record, _)| names.contains(record.name.as_str()));
        records.filter_map(|(record, _)| Some(record.restored_from.as_ref()?.to_string())).collect()
    }

    /// What was noted of these volumes' claims when they last went to the trash.
    pub fn claim_notes(&self, names: &BTreeSet<String>) -> BTreeMap<String, rpc::ClaimNote> {
        let records = self.records.committed().filter(|(record, _)| names.contains(record.name.as_str()));
        records.filter_map(|(record, _)| Some((record.name.to_string(), record.claim_note.as_ref()?.whole()))).collect()
    }

    /// The volumes that were handed out, and for each whether its directory is gone.
    fn handed_out(&self) -> impl Iterator<Item = (&VolumeName, bool)> {
        let records = self.records.committed().filter(|(_, state)| *state == RecordState::HandedOut);
        let is_missing =
            |record: &Record| self.is_absent(&record.directory) && matches!(self.is_away(record), Ok(false));
        records.map(move |(record, _)| (&record.name, is_missing(record)))
    }
}

fn add_contents(disk: &Disk<'_>, report: &mut DiskReport) -> Result<(), StoreError> {
    report.disk_id = disk.id.to_string();
    report.space = Some(disk.update_account()?);
    report.pending = disk.records.pending().take(MAX_LISTED).cloned().map(Into::into).collect();
    let unreadable = disk.records.unreadable().chain(disk.unreadable_trash());
    let unreadable = unreadable.chain(disk.records.snapshots().values().filter_map(|it| it.as_ref().err()));
    let unreadable = unreadable.chain(disk.records.standbys().values().filter_map(|it| it.as_ref().err()));
    report.unreadable_records = unreadable.take(MAX_LISTED).map(ToString::to_string).collect();
    for (volume, is_missing) in disk.handed_out() {
        report.volumes.push(volume.to_string());
        report.missing.extend(is_missing.then(|| volume.to_string()));
    }
    report.transits = transits(disk);
    report.trash = trash(disk);
    let listed = BTreeSet::from_iter(report.trash.iter().map(|it| it.id.as_str()));
    let entries = disk.trashed().filter(|(id, _)| listed.contains(id.as_str()));
    report.claim_notes =
        entries.filter_map(|(id, it)| Some((id.to_string(), it.volume.claim_note.as_ref()?.without_text()))).collect();
    report.snapshots = disk.readable_snapshots().take(MAX_SNAPSHOTS).map(|(id, it)| it.describe(id)).collect();
    disk.report_standbys(report);
    add_history(disk, report);
    report.trash_count = disk.trashed().count() as u64;
    report.trash_bytes = disk.trashed().filter_map(|(_, entry)| entry.bytes).fold(0, u64::saturating_add);
    Ok(())
}

/// What tells the controller that an object is older than the disk.
fn add_history(disk: &Disk<'_>, report: &mut DiskReport) {
    let listed: BTreeSet<&str> = report.trash.iter().map(|entry| entry.id.as_str()).collect();
    let records = || disk.records.committed().map(|(record, _)| record);
    let entries = || disk.trashed().filter(|(id, _)| listed.contains(id.as_str()));
    let old_entries = entries().filter(|(_, entry)| entry.volume.old_copy).map(|(id, _)| id);
    let old_copies = records().filter(|it| it.old_copy).map(|it| &it.name).chain(old_entries);
    report.old_copies = old_copies.map(ToString::to_string).collect();
    report.deleted = entries().filter(|(_, entry)| entry.deleted).map(|(id, _)| id.to_string()).collect();
    let rebound = records().filter(|it| it.was_rebound());
    report.rebound = rebound.map(|it| (it.name.to_string(), it.claim.to_string())).collect();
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
    chosen.extend(in_turns(entries, |(_, entry)| (&entry.volume.claim.namespace, entry.since)).take(MAX_LISTED));
    let listed = chosen.into_iter().map(|(id, entry)| rpc::Trashed {
        id: id.to_string(),
        volume: Some(entry.volume.clone().into()),
        keep: Some(rpc::Keep { since: entry.since, until: entry.until, protects_node: entry.protects_node }),
        bytes: entry.bytes,
    });
    listed.collect()
}

/// Each namespace's latest comes first, then its second latest, and so on. So a busy one hides no other's.
fn in_turns<'a, T>(mut items: Vec<T>, of: impl Fn(&T) -> (&'a String, i64)) -> impl Iterator<Item = T> {
    items.sort_by_key(|it| Reverse(of(it).1));
    let mut counts = BTreeMap::<_, usize>::new();
    let mut turn = |it: &T| *counts.entry(of(it).0).and_modify(|count| *count += 1).or_default();
    let mut ranked = Vec::from_iter(items.into_iter().map(|it| (turn(&it), it)));
    ranked.sort_by_key(|it| it.0);
    ranked.into_iter().map(|it| it.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_namespace_hides_no_others_trash() {
        let (quiet, busy) = ("quiet".to_owned(), "busy".to_owned());
        let entries = [(&quiet, 1), (&quiet, 2)].into_iter().chain((3..1000).map(|since| (&busy, since)));
        let listed = in_turns(entries.collect(), |it| *it).take(5).map(|it| it.1);
        assert_eq!(Vec::from_iter(listed), [999, 2, 998, 1, 997]);
    }
}
