//! `trash` and `orphans`.

use holdfast_proto::ObjectName;
use holdfast_view::{query::Question, trash::Row};
use k8s_openapi::jiff::Timestamp;
use kube::Client;

use super::{Kind, Leftover};
use crate::{
    PluginError,
    console::warn,
    load,
    output::{Column, Output, age, or_none, size, span},
    snapshots,
    tenant::{self, Need},
};

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Trash,
    Orphans,
}

impl From<Leftover<'_>> for Row {
    fn from(it: Leftover<'_>) -> Self {
        let at = (it.place, it.disk_status);
        if let Kind::Trashed(entry) = it.kind {
            return Self::of_entry(at, entry);
        }
        let since = it.time().and_then(|time| Timestamp::from_second(time).ok());
        Self { used_bytes: it.bytes, since, ..Self::new(it.name(), at, it.record()) }
    }
}

/// Without a namespace, it lists all.
pub async fn run(
    client: &Client,
    list: List,
    namespace: Option<&ObjectName>,
    output: Output,
) -> Result<(), PluginError> {
    let is_trash = list == List::Trash;
    if is_trash && let Some(own) = tenant::confined_to(client, namespace, Need::Reading).await? {
        return print(tenant::rows(client, own, Question::Trash {}).await?, list, false, output);
    }
    let mut cache = load::read(client).await?;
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
    rows.retain(|row| namespace.is_none() || row.namespace.as_ref() == namespace);
    let is_empty = rows.is_empty();
    print(rows, list, namespace.is_none(), output)?;

    if is_empty && total > 0 {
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

fn print(mut rows: Vec<Row>, list: List, with_namespace: bool, output: Output) -> Result<(), PluginError> {
    rows.sort_by_key(|row| (row.namespace.clone(), row.claim.clone(), row.since, row.until));
    let mut columns =
        Vec::from_iter(with_namespace.then(|| Column::new("NAMESPACE", |row: &Row| or_none(row.namespace.as_ref()))));
    columns.extend([
        Column::<Row>::new("CLAIM", |row| or_none(row.claim.as_ref())),
        Column::new("NAME", |row| row.name.clone()),
        Column::new("NODE", |row| format!("{}{}", row.node, if row.present { "" } else { "(absent)" })),
        Column::wide("PATH", |row| row.pool_path.to_string()),
        Column::wide("CLASS", |row| or_none(row.class.as_ref())),
        Column::new("REQUESTED", |row| or_none(row.requested_bytes.map(size))),
        Column::new("USED", |row| or_none(row.used_bytes.map(size))),
        Column::new("AGE", |row| or_none(row.since.map(|it| age(it.as_second())))),
    ]);
    if list == List::Trash {
        let left = |row: &Row| or_none(row.until.map(|it| span(it.as_second() - Timestamp::now().as_second())));
        columns.push(Column::new("EXPIRES-IN", left));
    }
    if rows.iter().any(|row| row.old_copy || row.replaced) {
        columns.push(Column::new("NOTE", |row: &Row| {
            let replaced = row.replaced.then_some("replaced by a restore");
            or_none(row.old_copy.then_some("old copy, from before a move, failover or rollback").or(replaced))
        }));
    }
    output.print(if list == List::Trash { "deleted volumes" } else { "orphans" }, &rows, &columns)
}
