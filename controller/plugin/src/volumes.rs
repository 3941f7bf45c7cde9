//! `volumes`: one row for each of Holdfast's PVs.

use std::cmp::Reverse;

use holdfast_core::model::Cache;
use holdfast_proto::{NodeName, ObjectName};
use holdfast_view::{
    query::Question,
    volumes::{Row, row},
};
use kube::Client;

use crate::{
    PluginError, install, load,
    output::{Column, Output, age, or_none, size, span},
    tenant::{self, Need},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The order of the rows. The largest comes first.
    #[arg(long, default_value = "claim")]
    sort_by: SortOrder,
    /// List only the volumes on this node.
    #[arg(long)]
    node: Option<NodeName>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum SortOrder {
    Claim,
    Node,
    Requested,
    /// The bytes that it holds.
    Used,
    /// The part of its request that it holds.
    Percent,
}

/// Without a namespace, it lists all.
pub async fn run(client: &Client, namespace: Option<&ObjectName>, options: &Options) -> Result<(), PluginError> {
    let mut rows = match tenant::confined_to(client, namespace, Need::Reading).await? {
        Some(own) => tenant::rows(client, own, Question::Volumes {}).await?,
        None => {
            let cache = load::read(client).await?;
            install::warn_if_stale(client).await;
            rows(&cache)
        }
    };
    sort(&mut rows, options.sort_by);
    rows.retain(|row| namespace.is_none_or(|it| row.namespace.as_ref() == Some(it)));
    rows.retain(|row| options.node.is_none() || row.node == options.node);
    let mut columns: Vec<Column<Row>> = vec![
        Column::new("NAMESPACE", |row: &Row| or_none(row.namespace.as_ref())),
        Column::new("CLAIM", |row| or_none(row.claim.as_ref())),
        Column::new("NODE", |row| or_none(row.node.as_ref())),
        Column::new("REQUESTED", |row| size(row.requested_bytes)),
        Column::new("USED", |row| or_none(row.used_bytes.map(size))),
        Column::new("USE%", |row| or_none(row.used_percent.map(|it| format!("{it}%")))),
        Column::new("LIMIT", |row| row.limit.map_or("none".to_owned(), |it| it.to_string())),
        Column::new("HEALTH", |row| row.health.clone()),
        Column::new("PATH", |row| or_none(row.path.as_ref())),
    ];
    // Scripts that count the columns are disturbed only where someone has asked for a standby.
    columns.extend(rows.iter().any(|row| row.standby.is_some()).then(|| {
        Column::new("STANDBY", |row: &Row| {
            or_none(row.standby.as_ref().map(|it| it.age_seconds.map_or("none".to_owned(), span)))
        })
    }));
    columns.extend([
        Column::wide("VOLUME", |row: &Row| row.volume.to_string()),
        Column::wide("CLASS", |row| row.class.clone()),
        Column::wide("INODES", |row| or_none(row.inodes)),
        Column::wide("AGE", |row| age(row.created)),
        Column::wide("STANDBY-NODE", |row| or_none(row.standby.as_ref().and_then(|it| it.node.as_ref()))),
        Column::wide("ON-DELETE", |row| or_none(row.on_delete.as_ref())),
        Column::wide("ON-NODE-LOSS", |row| or_none(row.on_node_loss.as_ref())),
    ]);
    let plural = namespace.map_or("volumes".to_owned(), |it| format!("volumes of namespace {it}"));
    options.output.print(&plural, &rows, &columns[usize::from(namespace.is_some())..])
}

pub fn rows(cache: &Cache) -> Vec<Row> {
    cache.volumes.values().filter_map(|volume| row(cache, volume)).collect()
}

fn sort(rows: &mut [Row], order: SortOrder) {
    rows.sort_by(|a, b| (&a.namespace, &a.claim).cmp(&(&b.namespace, &b.claim)));
    match order {
        SortOrder::Claim => {}
        SortOrder::Node => rows.sort_by(|a, b| a.node.cmp(&b.node)),
        SortOrder::Requested => rows.sort_by_key(|row| Reverse(row.requested_bytes)),
        SortOrder::Used => rows.sort_by_key(|row| Reverse(row.used_bytes)),
        SortOrder::Percent => rows.sort_by_key(|row| Reverse((row.used_percent, row.used_bytes))),
    }
}

#[cfg(test)]
mod tests {
    use holdfast_core::testing::cluster::*;

    use super::*;

    fn summary(cache: &Cache, order: SortOrder) -> Vec<String> {
        let line = |row: &Row| format!("{} {} {}", or_none(row.claim.as_ref()), or_none(row.used_percent), row.health);
        let mut rows = rows(cache);
        sort(&mut rows, order);
        rows.iter().map(line).collect()
    }

    #[test]
    fn the_fullest_comes_first_by_bytes_or_by_share() {
        let mut cache = cache();
        bind(&mut cache, "large", "10Gi");
        bind(&mut cache, "small", "1Gi");
        bind(&mut cache, "new", "1Gi");
        survey(&mut cache, |it| it.usage = usage(&[("large", 5 << 30), ("small", 2 << 30)]));
        assert_eq!(
            summary(&cache, SortOrder::Used),
            ["large 50 Healthy", "small 200 VolumeOverRequest", "new - Healthy"]
        );
        assert_eq!(summary(&cache, SortOrder::Percent)[0], "small 200 VolumeOverRequest");
    }

    #[test]
    fn the_last_figure_outlasts_the_agent() {
        let mut cache = cache();
        bind(&mut cache, "db", "1Gi");
        survey(&mut cache, |it| (it.usage, it.current) = (usage(&[("db", 1 << 29)]), false));
        assert_eq!(summary(&cache, SortOrder::Claim), ["db 50 NoAgent"]);
    }
}
