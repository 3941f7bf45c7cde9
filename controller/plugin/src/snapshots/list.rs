//! `snapshots`.

use holdfast_proto::ObjectName;
use holdfast_view::{
    query::Question,
    snapshots::{Row, rows},
};
use kube::Client;

use crate::{
    PluginError, load,
    output::{Column, Output, age, or_none, size},
    tenant::{self, Need},
};

/// Without a namespace, it lists all.
pub async fn run(client: &Client, namespace: Option<&ObjectName>, output: Output) -> Result<(), PluginError> {
    let mut rows = match tenant::confined_to(client, namespace, Need::Snapshots).await? {
        Some(own) => tenant::rows(client, own, Question::Snapshots {}).await?,
        None => {
            let mut cache = load::read(client).await?;
            super::add(client, &mut cache).await?;
            rows(&cache)
        }
    };
    rows.retain(|row| namespace.is_none_or(|it| *it == row.namespace));
    rows.sort_by_key(|row| {
        (row.namespace.clone(), row.claim.clone(), row.taken.is_none(), row.taken, row.name.clone())
    });

    let mut columns =
        Vec::from_iter(namespace.is_none().then(|| Column::new("NAMESPACE", |row: &Row| row.namespace.to_string())));
    columns.extend([
        Column::<Row>::new("NAME", |row| row.name.to_string()),
        Column::new("CLAIM", |row| or_none(row.claim.as_ref())),
        Column::new("STATE", |row| row.state.clone()),
        Column::new("NODE", |row| or_none(row.node.as_ref())),
        Column::wide("PATH", |row| or_none(row.pool_path.as_ref())),
        Column::new("SIZE", |row| or_none(row.data_bytes.map(size))),
        Column::wide("SHARED", |row| or_none(row.shares_blocks)),
        Column::wide("PAUSE", |row| or_none(row.pause_micros.map(|it| format!("{}ms", it.div_ceil(1000))))),
        Column::new("AGE", |row| or_none(row.taken.map(|it| age(it.as_second())))),
        Column::wide("HANDLE", |row| or_none(row.handle.as_ref())),
    ]);
    output.print(
        &namespace.map_or("snapshots".to_owned(), |it| format!("snapshots of namespace {it}")),
        &rows,
        &columns,
    )
}
