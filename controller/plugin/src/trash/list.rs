//! `trash` and `orphans`.

use holdfast_proto::{NodeName, ObjectName, PoolPath};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use super::{Kind, Leftover};
use crate::{
    PluginError,
    console::warn,
    load,
    output::{Column, Output, age, or_none, size, span},
    snapshots,
};

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Trash,
    Orphans,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    namespace: Option<&'a ObjectName>,
    claim: Option<&'a ObjectName>,
    class: Option<&'a ObjectName>,
    node: &'a NodeName,
    pool_path: &'a PoolPath,
    /// False while the disk is missing.
    present: bool,
    /// Its volume has gone on with another copy, as after a move.
    old_copy: bool,
    requested_bytes: Option<u64>,
    used_bytes: Option<u64>,
    since: Option<String>,
    until: Option<String>,
    #[serde(skip)]
    times: (Option<i64>, Option<i64>),
}

impl<'a> From<Leftover<'a>> for Row<'a> {
    fn from(it: Leftover<'a>) -> Self {
        let until = if let Kind::Trashed(entry) = it.kind { Some(entry.until) } else { None };
        let text = |time: Option<i64>| Some(Timestamp::from_second(time?).ok()?.to_string());
        Self {
            name: it.name(),
            namespace: it.record().map(|record| &record.claim_namespace),
            claim: it.record().map(|record| &record.claim_name),
            class: it.record().map(|record| &record.class),
            node: &it.place.node,
            pool_path: &it.place.path,
            present: it.disk_status.is_none_or(|disk_status| disk_status.present),
            old_copy: it.is_old_copy(),
            requested_bytes: it.record().map(|record| record.bytes),
            used_bytes: it.bytes,
            since: text(it.time()),
            until: text(until),
            times: (it.time(), until),
        }
    }
}

/// Without a namespace, it lists all.
pub async fn run(
    client: &Client,
    list: List,
    namespace: Option<&ObjectName>,
    output: Output,
) -> Result<(), PluginError> {
    let (mut cache, is_trash) = (load::read(client).await?, list == List::Trash);
    if !is_trash
        && cache.disks.values().any(|it| !it.snapshots.is_empty())
        && snapshots::add_if_allowed(client, &mut cache).await
    {
        let count = cache.orphan_snapshots().len();
        if count > 0 {
            warn(format!("{count} snapshots are orphans too; `kubectl holdfast snapshots -A` lists them"));
        }
    }
    let all = Leftover::matching(&cache, None, |it| matches!(it.kind, Kind::Trashed(_)) == is_trash);
    let (total, mut rows) = (all.len(), Vec::from_iter(all.into_iter().map(Row::from)));
    rows.retain(|row| namespace.is_none() || row.namespace == namespace);
    rows.sort_by_key(|row| (row.namespace, row.claim, row.times));

    let mut columns =
        Vec::from_iter(namespace.is_none().then(|| Column::new("NAMESPACE", |row: &Row<'_>| or_none(row.namespace))));
    columns.extend([
        Column::<Row<'_>>::new("CLAIM", |row| or_none(row.claim)),
        Column::new("NAME", |row| row.name.to_owned()),
        Column::new("NODE", |row| format!("{}{}", row.node, if row.present { "" } else { "(absent)" })),
        Column::wide("PATH", |row| row.pool_path.to_string()),
        Column::wide("CLASS", |row| or_none(row.class)),
        Column::new("REQUESTED", |row| or_none(row.requested_bytes.map(size))),
        Column::new("USED", |row| or_none(row.used_bytes.map(size))),
        Column::new("AGE", |row| or_none(row.times.0.map(age))),
    ]);
    if is_trash {
        let left = |row: &Row<'_>| or_none(row.times.1.map(|it| span(it.saturating_sub(Timestamp::now().as_second()))));
        columns.push(Column::new("EXPIRES-IN", left));
    }
    if rows.iter().any(|row| row.old_copy) {
        columns.push(Column::new("NOTE", |row: &Row<'_>| {
            or_none(row.old_copy.then_some("old copy, from before a move or failover"))
        }));
    }
    output.print(if is_trash { "deleted volumes" } else { "orphans" }, &rows, &columns)?;

    if rows.is_empty() && total > 0 {
        eprintln!("Other namespaces have {total}; add -A.");
    }
    let unlisted = cache.disks.values().map(|it| match list {
        List::Trash => it.trash_count.saturating_sub(it.trash.len()),
        List::Orphans => it.orphan_count.saturating_sub(it.orphans.len()),
    });
    match unlisted.fold(0, usize::saturating_add) {
        0 => {}
        count => eprintln!("{count} more are kept, and will be listed once some of these are gone."),
    }
    Ok(())
}
