//! The record of a snapshot. It is part of the stored format.

use std::collections::BTreeMap;

use holdfast_fs::{Dir, FsError};
use holdfast_types::{VolumeName, rpc};
use serde::{Deserialize, Serialize};

use crate::{
    error::Unreadable,
    format::Stored,
    record::Record,
    trash_entry::{ids_in, read_beside},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotRecord {
    pub volume: Record,
    /// Of the object that it was taken for.
    pub namespace: String,
    pub name: String,
    /// Its data without the holes. Until it is synced, that is its volume's before the first round.
    pub bytes: u64,
    pub shares_blocks: bool,
    pub protects_node: bool,
    #[serde(flatten)]
    pub stage: SnapshotStage,
}

impl Stored for SnapshotRecord {}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", content = "cut", rename_all = "camelCase")]
pub enum SnapshotStage {
    /// Its files may be in any state.
    Filling,
    /// Its files are durable and of one instant, but the rest of its group may not be.
    Synced(Cut),
    /// Nothing writes to it again.
    Whole(Cut),
}

/// The instant that a snapshot or a standby holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cut {
    /// The same for all snapshots of a group.
    pub id: u64,
    /// In nanoseconds since 1970.
    pub at: i64,
    /// For how long the pods were paused.
    pub pause_micros: u64,
}

impl From<Cut> for rpc::Cut {
    fn from(Cut { id, at, pause_micros }: Cut) -> Self {
        Self { id, at, pause_micros }
    }
}

impl From<rpc::Cut> for Cut {
    fn from(rpc::Cut { id, at, pause_micros }: rpc::Cut) -> Self {
        Self { id, at, pause_micros }
    }
}

/// The snapshots that have a directory.
pub type SnapshotRecords = BTreeMap<VolumeName, Result<SnapshotRecord, Unreadable>>;

impl SnapshotRecord {
    pub fn is_whole(&self) -> bool {
        matches!(self.stage, SnapshotStage::Whole(_))
    }

    pub fn describe(&self, id: &VolumeName) -> rpc::Snapshot {
        let cut = match self.stage {
            SnapshotStage::Whole(cut) => Some(cut.into()),
            SnapshotStage::Filling | SnapshotStage::Synced(_) => None,
        };
        rpc::Snapshot {
            id: id.to_string(),
            volume: Some(self.volume.clone().into()),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            cut,
            bytes: self.bytes,
            shares_blocks: self.shares_blocks,
            protects_node: self.protects_node,
        }
    }
}

/// Reads the records that are new to `records`, or may have changed.
pub fn refresh(snapshots: Option<&Dir>, records: &mut SnapshotRecords) -> Result<(), FsError> {
    let Some(snapshots) = snapshots else {
        records.clear();
        return Ok(());
    };
    let ids = ids_in(snapshots)?;
    records.retain(|id, record| record.as_ref().is_ok_and(SnapshotRecord::is_whole) && ids.contains(id));
    for id in ids {
        records.entry(id).or_insert_with_key(|id| read_beside(snapshots, id));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{decode, encode};

    #[test]
    fn format_1_reads_and_writes_unchanged() {
        let volume = r#"{"name":"pvc-1","directory":"d","bytes":9,"claim":{"namespace":"shop","name":"db","uid":"1"},
            "class":"holdfast","parameters":{},"accessModes":[],"mountOptions":[]}"#;
        let cut = r#""cut":{"id":18446744073709551615,"at":1798697812000000001,"pauseMicros":7}"#;
        let taken = Cut { id: u64::MAX, at: 1_798_697_812_000_000_001, pause_micros: 7 };
        for (text, stage) in [
            (r#""stage":"filling""#.to_owned(), SnapshotStage::Filling),
            (format!(r#""stage":"synced",{cut}"#), SnapshotStage::Synced(taken)),
            (format!(r#""stage":"whole",{cut}"#), SnapshotStage::Whole(taken)),
        ] {
            let stored = format!(
                r#"{{"version":1,"volume":{volume},"namespace":"shop","name":"nightly","bytes":5,"sharesBlocks":true,
                "protectsNode":true,{text}}}"#
            );
            let record: SnapshotRecord = decode(stored.as_bytes(), String::new()).unwrap();
            let written = String::from_utf8(encode(&record).unwrap()).unwrap();
            let bare = |text: &str| text.split_whitespace().collect::<String>();
            assert_eq!((record.stage, bare(&written)), (stage, bare(&stored)));
        }
    }
}
