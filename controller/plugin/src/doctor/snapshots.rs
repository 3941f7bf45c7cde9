//! Whether pods can be paused, and how the snapshots stand. All of it only warns, since volumes work without.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::{
    Cache,
    snapshot::{ContentState, SnapshotApi, SnapshotState},
};
use holdfast_proto::NodeName;
use k8s_openapi::jiff::Timestamp;

use super::{options::Options, verdicts::Verdicts};

const BINDING_SECONDS: i64 = 60;

pub fn check(cache: &Cache, options: &Options, attached: &BTreeSet<NodeName>, verdicts: &Verdicts) -> String {
    let surveys = cache.surveys.iter().filter(|(place, it)| it.current && attached.contains(&place.node));
    let obstacles: BTreeMap<_, _> =
        surveys.filter_map(|(place, it)| Some((&place.node, it.cannot_pause.as_ref()?))).collect();
    for (node, why) in &obstacles {
        verdicts.warn(format!(
            "On node {node}, a volume that is being written to gets no snapshot and no consistent clone, because {why}"
        ));
    }
    let pausing = format!("Nodes that can pause pods: {}", attached.len() - obstacles.len());
    if cache.snapshot_api != SnapshotApi::Served {
        return format!("{pausing}. The snapshot CRDs are not installed");
    }
    if cache.snapshot_classes.is_empty() {
        return format!("{pausing}. Snapshots are off; the chart value snapshots.enabled turns them on");
    }
    let contents =
        || cache.contents.values().filter(|it| it.place.as_ref().is_none_or(|place| options.has_node(&place.node)));
    for content in contents() {
        let (key, state) = (&content.snapshot, cache.state_of(content));
        let describe = format!("run `kubectl describe volumesnapshot {} -n {}`", key.name, key.namespace);
        let is_unbound = cache.snapshot_of(content).is_some_and(|it| !it.is_bound);
        match &content.state {
            ContentState::Failed(why) => verdicts.warn(format!("VolumeSnapshot {key} has failed. {why}")),
            _ if state == SnapshotState::Unavailable => {
                verdicts.warn(format!("No disk shows the data of VolumeSnapshot {key}; {describe}"))
            }
            _ if is_unbound && Timestamp::now().as_second().saturating_sub(content.created) > BINDING_SECONDS => {
                verdicts.warn(format!("VolumeSnapshot {key} is not bound; check that the snapshot-controller runs"));
            }
            _ => {}
        }
    }
    let orphans = cache.orphan_snapshots().values().filter(|(place, _)| options.has_node(&place.node)).count();
    if orphans > 0 {
        verdicts.warn(format!("{orphans} snapshots are orphans; `kubectl holdfast snapshots -A` lists them"));
    }
    format!(
        "{pausing}. Snapshots that are ready: {}",
        contents().filter(|it| cache.state_of(it) == SnapshotState::Ready).count()
    )
}
