//! One row for each snapshot.

use holdfast_core::model::{
    Cache, ObjectKey, Place,
    snapshot::{Content, Handle, SnapshotRecord, SnapshotState},
};
use holdfast_types::{NodeName, ObjectName, PoolPath};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: ObjectName,
    /// Of its VolumeSnapshot or, for an orphan, of the one that it was taken for.
    pub name: ObjectName,
    pub claim: Option<ObjectName>,
    pub state: String,
    pub node: Option<NodeName>,
    pub pool_path: Option<PoolPath>,
    pub handle: Option<String>,
    pub restore_bytes: Option<u64>,
    pub data_bytes: Option<u64>,
    pub shares_blocks: Option<bool>,
    pub pause_micros: Option<u64>,
    pub taken: Option<Timestamp>,
}

impl Row {
    fn new(
        key: &ObjectKey,
        state: SnapshotState,
        place: Option<&Place>,
        handle: Option<&Handle>,
        record: Option<&SnapshotRecord>,
    ) -> Self {
        let taken = record.and_then(|it| it.taken);
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            claim: record.map(|it| it.claim.clone()),
            state: <&str>::from(state).to_owned(),
            node: place.map(|it| it.node.clone()),
            pool_path: place.map(|it| it.path.clone()),
            handle: handle.map(ToString::to_string),
            restore_bytes: record.map(|it| it.size),
            data_bytes: record.map(|it| it.bytes),
            shares_blocks: record.map(|it| it.shares_blocks),
            pause_micros: taken.map(|it| it.pause_micros),
            taken: taken.and_then(|it| Timestamp::from_nanosecond(it.at.into()).ok()),
        }
    }

    pub fn of(cache: &Cache, it: &Content) -> Self {
        let row =
            Self::new(&it.snapshot, cache.state_of(it), it.place.as_ref(), it.handle.as_ref(), cache.record_of(it));
        let asked_for = || Some(cache.snapshot_of(it)?.claim()?.name);
        Self { claim: row.claim.clone().or_else(asked_for), ..row }
    }
}

/// Those of the orphans too.
pub fn rows(cache: &Cache) -> Vec<Row> {
    let orphans = cache.orphan_snapshots().into_iter();
    let orphans = orphans
        .map(|(handle, (place, it))| Row::new(&it.owner, SnapshotState::Orphan, Some(place), Some(&handle), Some(it)));
    cache.contents.values().map(|it| Row::of(cache, it)).chain(orphans).collect()
}
