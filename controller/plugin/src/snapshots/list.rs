//! `snapshots`.

use holdfast_core::model::{
    Cache, ObjectKey, Place,
    snapshot::{Handle, SnapshotRecord, SnapshotState},
};
use holdfast_proto::{NodeName, ObjectName, PoolPath};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::{
    PluginError, load,
    output::{Column, Output, age, or_none, size},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    namespace: &'a ObjectName,
    /// Of its VolumeSnapshot or, for an orphan, of the one that it was taken for.
    name: &'a ObjectName,
    claim: Option<ObjectName>,
    state: &'static str,
    node: Option<&'a NodeName>,
    pool_path: Option<&'a PoolPath>,
    handle: Option<String>,
    restore_bytes: Option<u64>,
    data_bytes: Option<u64>,
    shares_blocks: Option<bool>,
    pause_micros: Option<u64>,
    taken: Option<String>,
    #[serde(skip)]
    seconds: Option<i64>,
}

impl<'a> Row<'a> {
    fn new(
        key: &'a ObjectKey,
        state: SnapshotState,
        place: Option<&'a Place>,
        handle: Option<&Handle>,
        record: Option<&SnapshotRecord>,
    ) -> Self {
        let taken = record.and_then(|it| it.taken);
        let time = taken.and_then(|it| Timestamp::from_nanosecond(it.at.into()).ok());
        Self {
            namespace: &key.namespace,
            name: &key.name,
            claim: record.map(|it| it.claim.clone()),
            state: state.into(),
            node: place.map(|it| &it.node),
            pool_path: place.map(|it| &it.path),
            handle: handle.map(ToString::to_string),
            restore_bytes: record.map(|it| it.size),
            data_bytes: record.map(|it| it.bytes),
            shares_blocks: record.map(|it| it.shares_blocks),
            pause_micros: taken.map(|it| it.pause_micros),
            taken: time.map(|it| it.to_string()),
            seconds: time.map(Timestamp::as_second),
        }
    }
}

fn rows(cache: &Cache) -> Vec<Row<'_>> {
    let named = cache.contents.values().map(|it| {
        let row =
            Row::new(&it.snapshot, cache.state_of(it), it.place.as_ref(), it.handle.as_ref(), cache.record_of(it));
        let asked_for = || Some(cache.snapshot_of(it)?.claim()?.name);
        Row { claim: row.claim.clone().or_else(asked_for), ..row }
    });
    let orphans = cache.orphan_snapshots().into_iter();
    let orphans = orphans
        .map(|(handle, (place, it))| Row::new(&it.owner, SnapshotState::Orphan, Some(place), Some(&handle), Some(it)));
    named.chain(orphans).collect()
}

/// Without a namespace, it lists all.
pub async fn run(client: &Client, namespace: Option<&ObjectName>, output: Output) -> Result<(), PluginError> {
    let mut cache = load::read(client).await?;
    super::add(client, &mut cache).await?;
    let mut rows = rows(&cache);
    rows.retain(|row| namespace.is_none_or(|it| it == row.namespace));
    rows.sort_by_key(|row| (row.namespace, row.claim.clone(), row.taken.is_none(), row.seconds, row.name));

    let mut columns = Vec::from_iter(
        namespace.is_none().then(|| Column::new("NAMESPACE", |row: &Row<'_>| row.namespace.to_string())),
    );
    columns.extend([
        Column::<Row<'_>>::new("NAME", |row| row.name.to_string()),
        Column::new("CLAIM", |row| or_none(row.claim.as_ref())),
        Column::new("STATE", |row| row.state.to_owned()),
        Column::new("NODE", |row| or_none(row.node)),
        Column::wide("PATH", |row| or_none(row.pool_path)),
        Column::new("SIZE", |row| or_none(row.data_bytes.map(size))),
        Column::wide("SHARED", |row| or_none(row.shares_blocks)),
        Column::wide("PAUSE", |row| or_none(row.pause_micros.map(|it| format!("{}ms", it.div_ceil(1000))))),
        Column::new("AGE", |row| or_none(row.seconds.map(age))),
        Column::wide("HANDLE", |row| or_none(row.handle.as_ref())),
    ]);
    output.print(
        &namespace.map_or("snapshots".to_owned(), |it| format!("snapshots of namespace {it}")),
        &rows,
        &columns,
    )
}
