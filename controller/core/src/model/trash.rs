//! A deleted volume that is kept.

use std::time::Duration;

use holdfast_types::{VolumeName, rpc};
use serde::{Deserialize, Serialize};

use super::{Orphan, figure};
use crate::settings::ENDLESS;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrashEntry {
    pub id: VolumeName,
    pub record: Orphan,
    /// This and `until` are in seconds since 1970.
    pub since: i64,
    pub until: i64,
    /// Whether autoscalers must leave its node, as they had to while it was an idle volume.
    #[serde(default)]
    pub protects_node: bool,
    /// What it takes of the disk, once that has been measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// When its claim was created. One with no such time belongs to no tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_created: Option<i64>,
    /// Its claim was deleted to make way for an earlier one of its name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    /// It is known to be the last state of a deleted volume. Only an agent's report says so.
    #[serde(skip)]
    pub deleted: bool,
}

impl TrashEntry {
    pub fn checked(entry: rpc::Trashed) -> Option<Self> {
        let (id, record, keep) = (entry.id.parse().ok()?, Orphan::from_record(entry.volume?)?, entry.keep?);
        Some(Self {
            id,
            record,
            since: keep.since,
            until: keep.until,
            protects_node: keep.protects_node,
            bytes: entry.bytes.map(figure),
            claim_created: None,
            replaced: false,
            deleted: false,
        })
    }

    /// Nothing once it has expired.
    pub fn time_left(&self, now: i64) -> Option<Duration> {
        // `now` is rounded down, so only the next second is certain to be late enough.
        u64::try_from(self.until.saturating_sub(now)).ok().map(|left| Duration::from_secs(left + 1))
    }

    /// Every other old copy may have data that its volume lacks. An old primary or a standby never expires, and what a
    /// rollback has replaced is noted as its claim's.
    pub fn is_left_by_move(&self) -> bool {
        self.record.old_copy && self.term() < ENDLESS && self.claim_created.is_none()
    }

    /// For how long it is kept in all.
    pub fn term(&self) -> Duration {
        Duration::from_secs(self.until.abs_diff(self.since))
    }
}
