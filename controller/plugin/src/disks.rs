//! `disks`: one row for each pool path of each node.

use std::collections::BTreeSet;

use holdfast_core::{
    model::{Cache, Condition, Place, Volume, VolumeAttributes},
    reconcile::preview::{is_kept_by_standby, keepers, protects},
    settings::ProtectNode,
};
use holdfast_proto::{DiskId, NodeName, PoolPath, VolumeName};
use kube::Client;
use serde::Serialize;

use crate::{
    PluginError,
    console::bar,
    install, load,
    output::{Column, Output, or_none, size},
};

const BAR_WIDTH: usize = 10;
const MAX_NAMED_CLAIMS: usize = 3;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// List only the disks of this node.
    #[arg(long)]
    node: Option<NodeName>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Ready,
    /// Its node has the label that keeps new volumes away.
    Closed,
    /// It has left the config, and keeps its volumes.
    Retired,
    Full,
    Unusable,
    Missing,
    Faulty,
    NoAgent,
    NodeDown,
    NodeGone,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    node: NodeName,
    pool: Option<String>,
    path: PoolPath,
    capacity_bytes: Option<u64>,
    reserved_bytes: Option<u64>,
    free_bytes: Option<u64>,
    state: State,
    message: Option<String>,
    volumes: usize,
    orphans: usize,
    mount_point: Option<String>,
    disk_id: Option<DiskId>,
    /// The claims that keep autoscalers from removing the node.
    keeps_node: Vec<String>,
}

pub async fn run(client: &Client, options: &Options) -> Result<(), PluginError> {
    let mut cache = load::read(client).await?;
    install::warn_if_stale(client).await;
    let turns_on_pods = |attrs: &VolumeAttributes| match attrs.policy.protect_node() {
        ProtectNode::Always => !attrs.used,
        ProtectNode::WhileInUse => true,
        ProtectNode::Never => false,
    };
    if cache.volumes.values().filter_map(Volume::attrs).any(turns_on_pods) {
        load::add_pods(client, &mut cache, None).await?;
    }
    let is_meant = |place: &Place| options.node.as_ref().is_none_or(|node| *node == place.node);
    let rows: Vec<_> = places(&cache).into_iter().filter(is_meant).map(|place| row(&cache, place)).collect();
    let if_any = if rows.iter().any(|row| row.message.is_some()) { Column::new } else { Column::wide };
    let columns: [Column<Row>; _] = [
        Column::new("NODE", |row: &Row| row.node.to_string()),
        Column::new("POOL", |row| or_none(row.pool.as_ref())),
        Column::new("PATH", |row| row.path.to_string()),
        Column::new("CAPACITY", |row| or_none(row.capacity_bytes.map(size))),
        Column::new("RESERVED", |row| or_none(row.reserved_bytes.map(size))),
        Column::new("FREE", |row| or_none(row.free_bytes.map(size))),
        Column::new("USAGE", |row| or_none(usage_bar(row))),
        Column::new("STATE", |row| format!("{:?}", row.state)),
        Column::new("KEEPS-NODE", |row| abridged(&row.keeps_node)),
        Column::wide("VOLUMES", |row| row.volumes.to_string()),
        Column::wide("ORPHANS", |row| row.orphans.to_string()),
        Column::wide("MOUNT", |row| or_none(row.mount_point.as_ref())),
        if_any("MESSAGE", |row: &Row| or_none(row.message.as_ref())),
    ];
    options.output.print("disks", &rows, &columns)
}

/// Also those of nodes that are gone.
pub fn places(cache: &Cache) -> BTreeSet<Place> {
    let named = cache.volumes.values().filter_map(Volume::attrs).map(|attrs| &attrs.place).chain(cache.disks.keys());
    cache.nodes.keys().flat_map(|node| cache.places_on(node)).chain(named.cloned()).collect()
}

/// With the agent's reason, if it has given one.
pub fn state(cache: &Cache, place: &Place) -> (State, Option<String>) {
    let Some(node) = cache.nodes.get(&place.node) else { return (State::NodeGone, None) };
    if !node.ready {
        return (State::NodeDown, None);
    }
    let Some(survey) = cache.surveys.get(place).filter(|it| it.current) else { return (State::NoAgent, None) };
    let is_away = |(volume, attrs): (&Volume, &VolumeAttributes)| {
        let condition = Condition::of(cache, volume, attrs);
        !attrs.forgotten && (condition.is_absence() || matches!(condition, Condition::DiskMoved(_)))
    };
    let state = match () {
        () if survey.fault.is_some() => State::Faulty,
        () if cache.volumes_at(place).any(is_away) => State::Missing,
        () if survey.refusal.is_some() => State::Unusable,
        () if cache.pool_at(place).is_none() => State::Retired,
        () if !node.takes_new_volumes() => State::Closed,
        () if survey.free <= survey.reserved => State::Full,
        () => State::Ready,
    };
    (state, survey.fault.clone().or_else(|| survey.refusal.clone()))
}

fn row(cache: &Cache, place: Place) -> Row {
    let (state, message) = state(cache, &place);
    // A path whose disk is away shows the figures of what lies beneath it.
    let survey = cache.surveys.get(&place).filter(|it| it.size > 0 && state != State::Missing);
    let is_here = |(volume, attrs): &(&Volume, &VolumeAttributes)| match Condition::of(cache, volume, attrs) {
        Condition::DiskMoved(to) if to.node != attrs.place.node => to == place || attrs.place == place,
        _ => attrs.place == place,
    };
    let keepers = cache.nodes.get(&place.node).into_iter().flat_map(|node| keepers(cache, node)).filter(is_here);
    let name = |volume: &Volume| volume.claim.as_ref().map_or_else(|| volume.name.to_string(), ToString::to_string);
    Row {
        pool: cache.pool_at(&place).map(|pool| pool.name.clone()),
        capacity_bytes: survey.map(|it| it.size),
        reserved_bytes: survey.map(|it| it.reserved),
        free_bytes: survey.map(|it| it.free),
        state,
        message,
        volumes: cache.volumes_at(&place).count(),
        orphans: cache.disks.get(&place).map_or(0, |it| it.orphan_count),
        mount_point: survey.map(|it| it.mount_point.clone()),
        disk_id: survey.and_then(|it| it.disk_id.clone()),
        keeps_node: Vec::from_iter(
            keepers
                .map(|(volume, _)| name(volume))
                .chain(copies_that_keep_node(cache, &place))
                .collect::<BTreeSet<_>>(),
        ),
        node: place.node,
        path: place.path,
    }
}

/// Each by its claim, and marked with its kind.
fn copies_that_keep_node(cache: &Cache, place: &Place) -> Vec<String> {
    let disk = cache.disks.get(place).filter(|it| it.present);
    let Some((node, disk)) = cache.nodes.get(&place.node).zip(disk) else { return Vec::new() };
    let trash = disk.trash.iter().filter(|it| protects(cache, node, it));
    let snapshots = cache.snapshots_on(&place.node).filter(|(at, it)| *at == place && it.protects_node);
    let standbys = disk.standbys.values().filter(|volume| is_kept_by_standby(cache, volume));
    let claim_of = |name: &VolumeName| Some(cache.volumes.get(name)?.claim.as_ref()?.to_string());
    trash
        .map(|it| format!("{}(trash)", it.record.claim()))
        .chain(snapshots.map(|(_, it)| format!("{}/{}(snapshot)", it.owner.namespace, it.claim)))
        .chain(standbys.map(|name| format!("{}(standby)", claim_of(name).unwrap_or_else(|| name.to_string()))))
        .collect()
}

fn usage_bar(row: &Row) -> Option<String> {
    let (whole, free) = row.capacity_bytes.zip(row.free_bytes)?;
    let used = whole.saturating_sub(free);
    Some(format!("{}{}%", bar(used, whole, BAR_WIDTH), (u128::from(used) * 100).checked_div(whole.into())?))
}

fn abridged(claims: &[String]) -> String {
    match claims.split_at_checked(MAX_NAMED_CLAIMS) {
        Some((named, rest)) if !rest.is_empty() => format!("{},+{}", named.join(","), rest.len()),
        _ => claims.join(","),
    }
}

#[cfg(test)]
mod tests {
    use holdfast_core::testing::cluster::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_volume_that_was_used_keeps_its_node() {
        let mut cache = cache();
        bind(&mut cache, "idle", "1Gi");
        bind(&mut cache, "db", "1Gi");
        pod(&mut cache, "db", json!({"spec": {"nodeName": "a"}}));
        let row = row(&cache, place());
        assert_eq!((row.state, row.volumes, abridged(&row.keeps_node).as_str()), (State::Ready, 2, "shop/db"));
        assert_eq!(usage_bar(&row).unwrap(), "[####------]40%");
    }

    #[test]
    fn the_trash_and_standbys_keep_a_node_too() {
        let mut cache = cache();
        bind(&mut cache, "far", "1Gi");
        trash(&mut cache, json!({"protectsNode": true}));
        let standby = ("standby-1".parse().unwrap(), "pvc-far".parse().unwrap());
        cache.disks.get_mut(&place()).unwrap().standbys.extend([standby]);
        assert_eq!(row(&cache, place()).keeps_node, ["shop/db(trash)", "shop/far(standby)"]);
    }

    #[test]
    fn a_missing_disk_has_no_figures() {
        let mut cache = cache();
        bind(&mut cache, "db", "1Gi");
        survey(&mut cache, |it| it.disk_id = None);
        let row = row(&cache, place());
        assert_eq!((row.state, row.free_bytes), (State::Missing, None));
    }
}
