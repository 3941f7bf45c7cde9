//! `volumes`: one row for each of Holdfast's PVs.

use std::cmp::Reverse;

use holdfast_core::{
    model::{Condition, Home, Origin, Phase, Volume, World},
    reconcile::preview::health,
    runtime::Reason,
};
use holdfast_proto::{Backend, NodeName, ObjectName, VolumeName};
use kube::Client;
use serde::Serialize;

use crate::{
    PluginError, install,
    output::{Column, Output, age, or_none, size},
    snapshot,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The order of the rows. The largest comes first.
    #[arg(long, default_value = "claim")]
    sort_by: Order,
    /// Only the volumes on this node.
    #[arg(long)]
    node: Option<NodeName>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Order {
    Claim,
    Node,
    Requested,
    /// The bytes that it holds.
    Used,
    /// The part of its request that it holds.
    Percent,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: Option<ObjectName>,
    claim: Option<ObjectName>,
    volume: VolumeName,
    class: String,
    node: Option<NodeName>,
    path: Option<String>,
    requested_bytes: u64,
    used_bytes: Option<u64>,
    used_percent: Option<u64>,
    inodes: Option<u64>,
    limit: Option<Backend>,
    health: String,
    message: Option<String>,
    /// In seconds since 1970.
    created: i64,
}

/// Without a namespace, it lists all.
pub async fn run(client: &Client, namespace: Option<&ObjectName>, options: &Options) -> Result<(), PluginError> {
    let world = snapshot::read(client).await?;
    install::warn_if_stale(client).await;
    let mut rows = rows(&world, options.sort_by);
    rows.retain(|row| namespace.is_none_or(|it| row.namespace.as_ref() == Some(it)));
    rows.retain(|row| options.node.is_none() || row.node == options.node);
    let columns: [Column<Row>; _] = [
        Column::new("NAMESPACE", |row: &Row| or_none(row.namespace.as_ref())),
        Column::new("CLAIM", |row| or_none(row.claim.as_ref())),
        Column::new("NODE", |row| or_none(row.node.as_ref())),
        Column::new("REQUESTED", |row| size(row.requested_bytes)),
        Column::new("USED", |row| or_none(row.used_bytes.map(size))),
        Column::new("USE%", |row| or_none(row.used_percent.map(|it| format!("{it}%")))),
        Column::new("LIMIT", |row| row.limit.map_or("none".to_owned(), |it| it.to_string())),
        Column::new("HEALTH", |row| row.health.clone()),
        Column::new("PATH", |row| or_none(row.path.as_ref())),
        Column::wide("VOLUME", |row| row.volume.to_string()),
        Column::wide("CLASS", |row| row.class.clone()),
        Column::wide("INODES", |row| or_none(row.inodes)),
        Column::wide("AGE", |row| age(row.created)),
    ];
    let plural = namespace.map_or("volumes".to_owned(), |it| format!("volumes of namespace {it}"));
    options.output.print(&plural, &rows, &columns[usize::from(namespace.is_some())..])
}

fn rows(world: &World, order: Order) -> Vec<Row> {
    let mut rows: Vec<_> = world.volumes.values().filter_map(|volume| row(world, volume)).collect();
    rows.sort_by(|a, b| (&a.namespace, &a.claim).cmp(&(&b.namespace, &b.claim)));
    match order {
        Order::Claim => {}
        Order::Node => rows.sort_by(|a, b| a.node.cmp(&b.node)),
        Order::Requested => rows.sort_by_key(|row| Reverse(row.requested_bytes)),
        Order::Used => rows.sort_by_key(|row| Reverse(row.used_bytes)),
        Order::Percent => rows.sort_by_key(|row| Reverse((row.used_percent, row.used_bytes))),
    }
    rows
}

fn row(world: &World, volume: &Volume) -> Option<Row> {
    let (health, message) = match &volume.origin {
        Origin::Foreign(_) => return None,
        Origin::Ours(home) => health_of(world, volume, home),
        Origin::Unreadable(why) => ("InvalidAnnotation".to_owned(), Some(why.clone())),
    };
    let home = volume.home();
    let usage = home.and_then(|home| world.surveys.get(&home.place)?.usage.get(&volume.name));
    Some(Row {
        namespace: volume.claim.as_ref().map(|key| key.namespace.clone()),
        claim: volume.claim.as_ref().map(|key| key.name.clone()),
        volume: volume.name.clone(),
        class: volume.class.clone(),
        node: home.filter(|home| !home.is_shared()).map(|home| home.place.node.clone()),
        path: volume.path(),
        requested_bytes: volume.bytes,
        used_bytes: usage.map(|it| it.bytes),
        used_percent: usage.and_then(|it| it.bytes.saturating_mul(100).checked_div(volume.bytes)),
        inodes: usage.map(|it| it.inodes),
        limit: home.and_then(|home| home.limit),
        health,
        message,
        created: volume.created,
    })
}

/// Trouble has the name of its Event.
fn health_of(world: &World, volume: &Volume, home: &Home) -> (String, Option<String>) {
    let condition = Condition::of(world, volume, home);
    let plain = |word: &str| (word.to_owned(), None);
    let trouble = health::explain(&condition, volume, home)
        .or_else(|| Some((Reason::NotPinned, health::explain_unpinned(volume)?)))
        .or_else(|| health::explain_size(world, volume, home));
    match trouble {
        _ if world.move_under_way(&volume.name).is_some() => plain("Moving"),
        _ if volume.is_due() && matches!(condition, Condition::Healthy) => plain("Deleting"),
        _ if volume.deletes && volume.is_released_unproven() => plain("NeverBound"),
        Some((reason, message)) => {
            (format!("{reason:?}"), Some(message + &health::other_copy(world, &condition, volume)))
        }
        None if condition == Condition::Unknown => plain("NoAgent"),
        None if volume.phase == Phase::Bound => plain("Healthy"),
        None => plain(&format!("{:?}", volume.phase)),
    }
}

#[cfg(test)]
mod tests {
    use holdfast_core::testing::cluster::*;

    use super::*;

    fn summary(world: &World, order: Order) -> Vec<String> {
        let line = |row: &Row| format!("{} {} {}", or_none(row.claim.as_ref()), or_none(row.used_percent), row.health);
        rows(world, order).iter().map(line).collect()
    }

    #[test]
    fn the_fullest_comes_first_by_bytes_or_by_share() {
        let mut world = world();
        bind(&mut world, "large", "10Gi");
        bind(&mut world, "small", "1Gi");
        bind(&mut world, "new", "1Gi");
        survey(&mut world, |it| it.usage = usage(&[("large", 5 << 30), ("small", 2 << 30)]));
        assert_eq!(summary(&world, Order::Used), ["large 50 Healthy", "small 200 VolumeOverRequest", "new - Healthy"]);
        assert_eq!(summary(&world, Order::Percent)[0], "small 200 VolumeOverRequest");
    }

    #[test]
    fn the_last_figure_outlasts_the_agent() {
        let mut world = world();
        bind(&mut world, "db", "1Gi");
        survey(&mut world, |it| (it.usage, it.current) = (usage(&[("db", 1 << 29)]), false));
        assert_eq!(summary(&world, Order::Claim), ["db 50 NoAgent"]);
    }
}
