//! The controller's picture of the cluster. Any part of it may be stale.

mod apply;
mod change;
mod copies;
mod foreign;
mod index;
mod moves;
mod pools;
mod provisioner_status;
mod query;
mod retirement;
mod snapshots;
mod standbys;
mod takeover;
mod transits;
mod wake;

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::{DiskId, NodeName, ObjectName, PoolPath, VolumeName};
use tokio::time::Instant;

use self::index::Index;
use super::{
    Capacity, CapacityKey, Claim, Class, DiskRequest, DiskStatus, Move, Node, ObjectKey, Pin, Place, PlaceholderOwner,
    Pod, Report, StandbyFigures, StatefulSet, Survey, Volume,
    snapshot::{Content, Snapshot, SnapshotApi, SnapshotClass},
};
use crate::{model::takeover::Takeover, settings::Config};

pub use self::{
    change::{Change, Crowding},
    provisioner_status::ProvisionerStatus,
    standbys::Fellow,
};

/// The maps are for reading. [`Cache::apply`] changes them, and keeps the indexes true.
#[derive(Debug, Default)]
pub struct Cache {
    pub claims: BTreeMap<ObjectKey, Claim>,
    pub volumes: BTreeMap<VolumeName, Volume>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub pods: BTreeMap<ObjectKey, Pod>,
    pub classes: BTreeMap<String, Class>,
    pub stateful_sets: BTreeMap<ObjectKey, StatefulSet>,
    pub disks: BTreeMap<Place, DiskStatus>,
    pub capacities: BTreeMap<CapacityKey, Capacity>,
    pub publishes_capacity: bool,
    pub crowded: BTreeMap<(NodeName, String), Crowding>,
    pub config: Option<Config>,
    /// Absent until the other provisioner's ConfigMap and classes have been read.
    pub takeover: Option<Box<Takeover>>,
    pub surveys: BTreeMap<Place, Survey>,
    pub moves: BTreeMap<ObjectName, Box<Move>>,
    pub requests: BTreeMap<ObjectName, Box<DiskRequest>>,
    pub snapshot_api: SnapshotApi,
    pub snapshots: BTreeMap<ObjectKey, Box<Snapshot>>,
    /// Those of Holdfast's driver, as are the classes.
    pub contents: BTreeMap<ObjectName, Box<Content>>,
    pub snapshot_classes: BTreeMap<ObjectName, SnapshotClass>,
    pub agents: BTreeSet<NodeName>,
    /// When each node's last stream ended.
    pub detached_at: BTreeMap<NodeName, Instant>,
    /// Only those from the stream that is attached now.
    pub reports: BTreeMap<Place, Report>,
    /// A new leader starts these clocks again, which can only delay a loss.
    pub absent_since: BTreeMap<VolumeName, Instant>,
    /// The cached PVs that this leader has removed. To look at one again would only repeat the live reads.
    pub reclaimed: BTreeSet<VolumeName>,
    /// The cached PVs whose data this leader has had condemned, and that have not changed since.
    pub condemned: BTreeSet<VolumeName>,

    /// The Nodes that have joined since the last absence began, and may be its replacements.
    pub newcomers: BTreeSet<NodeName>,

    /// Of the volumes that are to have a standby.
    pub standby_figures: BTreeMap<VolumeName, StandbyFigures>,
    /// By NodeClaim.
    drifts: BTreeMap<ObjectName, NodeName>,
    drifts_by_node: Index<NodeName, ObjectName>,
    are_drifts_known: bool,
    /// The Nodes that retire, and those whose label for that has no known value.
    retiring: BTreeSet<NodeName>,
    /// By claim, a pod that has ended while its volume was about to move, until there is another.
    former_users: BTreeMap<ObjectKey, Pod>,

    /// The bindings that this leader has seen, of the PVs that do not prove theirs.
    seen_bound: BTreeMap<VolumeName, String>,
    /// The bindings that this leader has compared with the volumes' records.
    compared: BTreeMap<VolumeName, String>,

    unbound: BTreeSet<ObjectKey>,
    /// The claims that name a volume which was not made for them. Most need no entry.
    claims_by_volume: Index<VolumeName, ObjectKey>,
    unreadable: BTreeSet<VolumeName>,
    nodes_by_hostname: Index<String, NodeName>,
    volumes_by_node: Index<NodeName, VolumeName>,
    volumes_by_disk: Index<DiskId, VolumeName>,
    volumes_by_pin: Index<Pin, VolumeName>,
    troubled_by_namespace: Index<ObjectName, VolumeName>,
    pods_by_claim: Index<ObjectKey, ObjectKey>,
    pods_by_node: Index<NodeName, ObjectKey>,
    pending_places: Index<VolumeName, Place>,
    /// Those on a node's path that are not Holdfast's.
    foreign: BTreeSet<VolumeName>,
    /// Those that `matchFields` fails to pin.
    unpinned: BTreeSet<VolumeName>,
    shared_by_path: Index<PoolPath, VolumeName>,
    pods_by_provisioner: Index<String, ObjectKey>,
    scripts_by_volume: Index<VolumeName, ObjectKey>,
    placeholders: Index<PlaceholderOwner, ObjectKey>,
    moves_by_claim: Index<ObjectKey, ObjectName>,
    unfinished_moves: BTreeSet<ObjectName>,
    /// Only those that are not ready.
    snapshots_by_claim: Index<ObjectKey, ObjectKey>,
    contents_by_disk: Index<DiskId, ObjectName>,
}

/// The entries of one node. Places sort by node, so this does not grow with the cluster.
pub fn on_node<'a, V>(
    map: &'a BTreeMap<Place, V>,
    node: &NodeName,
) -> impl Iterator<Item = (&'a Place, &'a V)> + use<'a, V> {
    let (first, node) = (Place { node: node.clone(), path: PoolPath::before_all() }, node.clone());
    map.range(first..).take_while(move |(place, _)| place.node == node)
}

/// Returns the old state, if the new one differs.
fn replace<K: Ord + Clone, V: PartialEq>(map: &mut BTreeMap<K, V>, key: &K, new: Option<V>) -> Option<Option<V>> {
    (map.get(key) != new.as_ref()).then(|| match new {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    })
}

fn set<K: Ord + Clone>(set: &mut BTreeSet<K>, key: &K, member: bool) {
    if member {
        set.insert(key.clone());
    } else {
        set.remove(key);
    }
}
