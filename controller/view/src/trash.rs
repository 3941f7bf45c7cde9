//! One row for data that has no PV.

use holdfast_core::model::{Cache, DiskStatus, Orphan, Place, TrashEntry};
use holdfast_types::{Backend, NodeName, ObjectName, PoolPath};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What only a record says is absent for a directory that has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub namespace: Option<ObjectName>,
    pub claim: Option<ObjectName>,
    pub class: Option<ObjectName>,
    pub access_modes: Vec<String>,
    pub limit: Option<Backend>,
    pub node: NodeName,
    pub pool_path: PoolPath,
    /// False while the disk is missing.
    pub present: bool,
    /// Its volume has gone on with another copy, as after a move.
    pub old_copy: bool,
    /// Its claim was deleted to make way for an earlier one of its name.
    pub replaced: bool,
    pub requested_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    /// When it was deleted, first listed as an orphan, or last changed.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// When its claim was created, if that was noted.
    pub claim_created: Option<Timestamp>,
    /// Why it could get no PV. It completes "because".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// Whether some entries are only counted.
pub fn is_cut_short(cache: &Cache) -> bool {
    cache.disks.values().any(|it| it.trash_count > it.trash.len())
}

impl Row {
    pub fn new(name: &str, (place, disk_status): (&Place, Option<&DiskStatus>), record: Option<&Orphan>) -> Self {
        Self {
            name: name.to_owned(),
            namespace: record.map(|it| it.claim_namespace.clone()),
            claim: record.map(|it| it.claim_name.clone()),
            class: record.map(|it| it.class.clone()),
            access_modes: record.map(|it| it.access_modes.clone()).unwrap_or_default(),
            limit: record.and_then(|it| it.limit),
            node: place.node.clone(),
            pool_path: place.path.clone(),
            present: disk_status.is_none_or(|it| it.present),
            old_copy: record.is_some_and(|it| it.old_copy),
            replaced: false,
            requested_bytes: record.map(|it| it.bytes),
            used_bytes: None,
            since: None,
            until: None,
            claim_created: None,
            obstacle: None,
        }
    }

    pub fn of_entry(at: (&Place, Option<&DiskStatus>), entry: &TrashEntry) -> Self {
        let [since, until] = [entry.since, entry.until].map(|time| Timestamp::from_second(time).ok());
        let row = Self::new(entry.id.as_str(), at, Some(&entry.record));
        let claim_created = entry.claim_created.and_then(|time| Timestamp::from_second(time).ok());
        Self { replaced: entry.replaced, used_bytes: entry.bytes, since, until, claim_created, ..row }
    }
}
