//! `volumes`: one row for each of Holdfast's PVs.

use std::cmp::Reverse;

use holdfast_core::{
    model::{Cache, Condition, Origin, Phase, Volume, VolumeAttributes},
    reconcile::preview::health,
    runtime::Reason,
    settings::duration_text,
};
use holdfast_proto::{Backend, NodeName, ObjectName, VolumeName};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::{
    PluginError, install, load,
    output::{Column, Output, age, or_none, size, span},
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
    standby: Option<StandbyCell>,
    health: String,
    message: Option<String>,
    /// In seconds since 1970.
    created: i64,
}

/// Of a volume that is to have a standby. The last two are absent until one is whole and within reach.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct StandbyCell {
    every: String,
    node: Option<NodeName>,
    instant: Option<String>,
    age_seconds: Option<i64>,
}

/// Without a namespace, it lists all.
pub async fn run(client: &Client, namespace: Option<&ObjectName>, options: &Options) -> Result<(), PluginError> {
    let cache = load::read(client).await?;
    install::warn_if_stale(client).await;
    let mut rows = rows(&cache, options.sort_by);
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
        Column::new("STANDBY", |row| {
            or_none(row.standby.as_ref().map(|it| it.age_seconds.map_or("none".to_owned(), span)))
        }),
        Column::wide("VOLUME", |row| row.volume.to_string()),
        Column::wide("CLASS", |row| row.class.clone()),
        Column::wide("INODES", |row| or_none(row.inodes)),
        Column::wide("AGE", |row| age(row.created)),
        Column::wide("STANDBY-NODE", |row| or_none(row.standby.as_ref().and_then(|it| it.node.as_ref()))),
    ];
    let plural = namespace.map_or("volumes".to_owned(), |it| format!("volumes of namespace {it}"));
    options.output.print(&plural, &rows, &columns[usize::from(namespace.is_some())..])
}

fn rows(cache: &Cache, order: SortOrder) -> Vec<Row> {
    let mut rows: Vec<_> = cache.volumes.values().filter_map(|volume| row(cache, volume)).collect();
    rows.sort_by(|a, b| (&a.namespace, &a.claim).cmp(&(&b.namespace, &b.claim)));
    match order {
        SortOrder::Claim => {}
        SortOrder::Node => rows.sort_by(|a, b| a.node.cmp(&b.node)),
        SortOrder::Requested => rows.sort_by_key(|row| Reverse(row.requested_bytes)),
        SortOrder::Used => rows.sort_by_key(|row| Reverse(row.used_bytes)),
        SortOrder::Percent => rows.sort_by_key(|row| Reverse((row.used_percent, row.used_bytes))),
    }
    rows
}

fn row(cache: &Cache, volume: &Volume) -> Option<Row> {
    let (health, message) = match &volume.origin {
        Origin::Foreign(_) => return None,
        Origin::Ours(attrs) => health_of(cache, volume, attrs),
        Origin::Unreadable(why) => ("InvalidAnnotation".to_owned(), Some(why.clone())),
    };
    let attrs = volume.attrs();
    let usage = attrs.and_then(|attrs| cache.surveys.get(&attrs.place)?.usage.get(&volume.name));
    Some(Row {
        namespace: volume.claim.as_ref().map(|key| key.namespace.clone()),
        claim: volume.claim.as_ref().map(|key| key.name.clone()),
        volume: volume.name.clone(),
        class: volume.class.clone(),
        node: attrs.filter(|attrs| !attrs.is_shared()).map(|attrs| attrs.place.node.clone()),
        path: volume.path(),
        requested_bytes: volume.bytes,
        used_bytes: usage.map(|it| it.bytes),
        used_percent: usage.and_then(|it| it.bytes.saturating_mul(100).checked_div(volume.bytes)),
        inodes: usage.map(|it| it.inodes),
        limit: attrs.and_then(|attrs| attrs.limit),
        standby: attrs.and_then(|attrs| standby(cache, volume, attrs)),
        health,
        message,
        created: volume.created,
    })
}

fn standby(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Option<StandbyCell> {
    let generation =
        (attrs.policy.has_standby() || !attrs.standbys.is_empty()).then(|| cache.own_generation(volume))?;
    Some(StandbyCell {
        every: duration_text(attrs.policy.standby_every),
        node: generation.as_ref().map(|it| &it.standby).or(attrs.standbys.first()).map(|it| it.node.clone()),
        instant: generation.as_ref().map(|it| it.instant()),
        age_seconds: generation.map(|it| Timestamp::now().as_second().saturating_sub(it.seconds()).max(0)),
    })
}

/// Trouble has the name of its Event.
fn health_of(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> (String, Option<String>) {
    let condition = Condition::of(cache, volume, attrs);
    let plain = |word: &str| (word.to_owned(), None);
    let trouble = health::explain(&condition, volume, attrs)
        .or_else(|| Some((Reason::NotPinned, health::explain_unpinned(volume)?)))
        .or_else(|| health::explain_size(cache, volume, attrs));
    match trouble {
        _ if cache.move_under_way(&volume.name).is_some() => plain("Moving"),
        _ if volume.is_due() && matches!(condition, Condition::Healthy) => plain("Deleting"),
        _ if volume.deletes && volume.is_released_unproven() => plain("NeverBound"),
        Some((reason, message)) => {
            (format!("{reason:?}"), Some(message + &health::other_copy(cache, &condition, volume)))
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

    fn summary(cache: &Cache, order: SortOrder) -> Vec<String> {
        let line = |row: &Row| format!("{} {} {}", or_none(row.claim.as_ref()), or_none(row.used_percent), row.health);
        rows(cache, order).iter().map(line).collect()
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
