//! The API server: versions, preconditions, and deletion that waits for finalizers.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    keys,
    model::{
        Annotations, Capacity, CapacityKey, Change, Claim, DiskRequest, DiskStatus, Hold, Move, MoveSpec, Node,
        ObjectKey, Place, Pod, Request, SchedulingConstraints, Stamp, StatefulSet, Version, Volume,
    },
};
use holdfast_types::{NodeName, ObjectName, VolumeName};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeStatus},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    setup::{LOCAL_PATH, LOCAL_PATH_CLASS},
    snapshots::SnapshotObjects,
};

pub const TENANT: &str = "tenant";

#[derive(Clone, Default)]
pub struct Api {
    pub claims: BTreeMap<ObjectKey, Claim>,
    pub volumes: BTreeMap<VolumeName, Volume>,
    pub nodes: BTreeMap<NodeName, (Node, Version)>,
    pub pods: BTreeMap<ObjectKey, Pod>,
    pub disks: BTreeMap<Place, DiskStatus>,
    pub capacities: BTreeMap<CapacityKey, Capacity>,
    pub moves: BTreeMap<ObjectName, Move>,
    pub publishes_capacity: bool,
    pub stateful_set: Option<StatefulSet>,
    /// Those that no watch has been sent yet.
    pub changes: Vec<Change>,
    /// PVs are stored whole, so that what the controller writes and reads of them is under test too.
    pub objects: BTreeMap<VolumeName, PersistentVolume>,
    /// What each placeholder asks of a node.
    pub needs: BTreeMap<ObjectKey, SchedulingConstraints>,
    pub requests: BTreeMap<ObjectName, DiskRequest>,
    pub snapshots: SnapshotObjects,
    /// The volumes whose claim has been deleted, as far as this state of the cluster goes.
    pub given_up: BTreeSet<VolumeName>,
    /// When each PV and claim was made, by its UID.
    pub born: BTreeMap<String, Instant>,
    /// A disruption budget refuses every eviction.
    pub is_budget_spent: bool,
    pub counter: u64,
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new(TENANT, name).unwrap()
}

/// Notes who has written a PV's `claimRef`.
pub fn provisioned_by(manager: &str, mut object: PersistentVolume) -> PersistentVolume {
    let fields = json!({"f:spec": {"f:claimRef": {"f:uid": {}}}});
    let entry = json!({"manager": manager, "time": Time(Timestamp::UNIX_EPOCH), "fieldsV1": fields});
    object.metadata.managed_fields = serde_json::from_value(json!([entry])).ok();
    object
}

impl Api {
    /// A UID or a resource version.
    pub fn fresh(&mut self) -> String {
        self.counter += 1;
        self.counter.to_string()
    }

    /// What a new watch lists.
    pub fn list(&self) -> Vec<Change> {
        let claims = self.claims.values().map(|it| Change::Claim(it.key.clone(), Some(it.clone())));
        let volumes = self.volumes.values().map(|it| Change::Volume(it.name.clone(), Some(it.clone())));
        let nodes = self.nodes.values().map(|(it, _)| Change::Node(it.name.clone(), Some(it.clone())));
        let pods = self.pods.values().map(|it| Change::Pod(it.key.clone(), Some(it.clone())));
        let disks = self.disks.iter().map(|(place, it)| Change::DiskStatus(place.clone(), Some(it.clone())));
        let sets = self.stateful_set.iter().map(|it| Change::StatefulSet(it.key.clone(), Some(it.clone())));
        let capacities = self.capacities.iter().map(|(key, it)| Change::Capacity(key.clone(), Some(it.clone())));
        let others = disks.chain(sets).chain(capacities).chain([Change::PublishesCapacity(self.publishes_capacity)]);
        let moves = self.moves.values().map(|it| Change::Move(it.name.clone(), Some(Box::new(it.clone()))));
        let requests = self.requests.values().map(|it| Change::Request(it.name.clone(), Some(Box::new(it.clone()))));
        claims
            .chain(moves)
            .chain(requests)
            .chain(volumes)
            .chain(nodes)
            .chain(pods)
            .chain(others)
            .chain(self.snapshots.list())
            .collect()
    }

    pub fn create_claim(&mut self, key: &ObjectKey, class: &str) {
        let request = Request {
            class: class.to_owned(),
            provisioner: if class == LOCAL_PATH_CLASS { LOCAL_PATH } else { keys::PROVISIONER }.to_owned(),
            size: "1Gi".to_owned(),
            access_modes: vec!["ReadWriteOnce".to_owned()],
            ..Request::default()
        };
        let claim = Claim {
            key: key.clone(),
            version: Version::default(),
            terminating: false,
            is_lost: false,
            holds: Vec::new(),
            created: 0,
            owners: Vec::new(),
            volume: None,
            request: Some(Box::new(request)),
            growth: None,
            metadata: None,
        };
        self.add_claim(claim);
    }

    /// Says whether it did, which it does not if either exists.
    pub fn create_claim_and_pod(&mut self, name: &str, class: &str) -> bool {
        let key = key(name);
        let is_new = !self.claims.contains_key(&key) && !self.pods.contains_key(&key);
        if is_new {
            self.create_claim(&key, class);
            self.create_pod(&key, vec![key.clone()], false);
        }
        is_new
    }

    /// It gets a new UID.
    pub fn add_claim(&mut self, claim: Claim) {
        let (key, uid) = (claim.key.clone(), self.fresh());
        self.born.insert(uid.clone(), Instant::now());
        self.claims.insert(key.clone(), claim);
        self.edit_claim(&key, |claim| claim.version.uid = uid);
    }

    pub fn edit_claim(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Claim)) {
        let resource_version = self.fresh();
        let Some(claim) = self.claims.get_mut(key) else { return };
        edit(claim);
        claim.version.resource_version = resource_version;
        self.changes.push(Change::Claim(key.clone(), Some(claim.clone())));
    }

    pub fn hold_claim(&mut self, key: &ObjectKey, hold: Hold, present: bool) {
        self.edit_claim(key, |claim| {
            claim.holds.retain(|it| *it != hold);
            claim.holds.extend(present.then_some(hold));
        });
    }

    pub fn select_node(&mut self, key: &ObjectKey, node: Option<&NodeName>) {
        self.edit_claim(key, |claim| {
            claim.request.iter_mut().for_each(|request| request.selected_node = node.map(NodeName::to_string));
        });
    }

    pub fn drop_claim(&mut self, key: &ObjectKey) {
        self.claims.remove(key);
        self.changes.push(Change::Claim(key.clone(), None));
    }

    pub fn create_pod(&mut self, key: &ObjectKey, claims: Vec<ObjectKey>, controlled: bool) {
        let controller = self.stateful_set.as_ref().filter(|_| controlled).map(|set| set.uid.clone());
        let (uid, key) = (self.fresh(), key.clone());
        let (ready, finished, terminating) = (false, false, false);
        let pod = Pod {
            key: key.clone(),
            uid,
            node: None,
            ready,
            finished,
            controller,
            terminating,
            claims,
            helper: None,
            role: None,
            pending_since: Some(0),
        };
        self.pods.insert(key.clone(), pod);
        self.edit_pod(&key, |_| {});
    }

    pub fn edit_pod(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Pod)) {
        let Some(pod) = self.pods.get_mut(key) else { return };
        edit(pod);
        self.changes.push(Change::Pod(key.clone(), Some(pod.clone())));
    }

    /// A pod on a node stays until its kubelet has ended it, unless it is to go `at_once`.
    pub fn delete_pod(&mut self, key: &ObjectKey, at_once: bool) {
        if at_once || self.pods.get(key).is_some_and(|pod| pod.node.is_none()) {
            self.pods.remove(key);
            self.changes.push(Change::Pod(key.clone(), None));
        }
        self.edit_pod(key, |pod| pod.terminating = true);
    }

    pub fn create_move(&mut self, name: Option<ObjectName>, spec: MoveSpec) {
        let uid = self.fresh();
        let (name, created) = (name.unwrap_or_else(|| format!("move-{uid}").parse().unwrap()), uid.parse().unwrap());
        let version = Version { uid, resource_version: String::new() };
        let it = Move {
            name: name.clone(),
            version,
            created,
            terminating: false,
            has_finalizer: false,
            stamp: Stamp::Due(String::new()),
            spec,
            status: Default::default(),
        };
        self.moves.insert(name.clone(), it);
        self.edit_move(&name, |_| {});
    }

    pub fn edit_move(&mut self, name: &ObjectName, edit: impl FnOnce(&mut Move)) {
        let Some(mut it) = self.moves.remove(name) else { return };
        edit(&mut it);
        it.version.resource_version = self.fresh();
        let it = (it.has_finalizer || !it.terminating).then_some(it);
        self.changes.push(Change::Move(name.clone(), it.clone().map(Box::new)));
        self.moves.extend(it.map(|it| (name.clone(), it)));
    }

    pub fn add_volume(&mut self, object: PersistentVolume) {
        let (name, uid): (VolumeName, _) = (object.metadata.name.as_ref().unwrap().parse().unwrap(), self.fresh());
        self.born.insert(uid.clone(), Instant::now());
        self.objects.insert(name.clone(), object);
        self.edit_volume(&name, |object| object.metadata.uid = Some(uid));
    }

    pub fn put_node(&mut self, node: Node) {
        let version = Version { uid: node.uid.clone(), resource_version: self.fresh() };
        self.changes.push(Change::Node(node.name.clone(), Some(node.clone())));
        self.nodes.insert(node.name.clone(), (node, version));
    }

    pub fn edit_node(&mut self, name: &NodeName, edit: impl FnOnce(&mut Node)) {
        let Some((mut node, _)) = self.nodes.remove(name) else { return };
        edit(&mut node);
        self.put_node(node);
    }

    pub fn drop_node(&mut self, name: &NodeName) {
        self.nodes.remove(name);
        self.changes.push(Change::Node(name.clone(), None));
    }

    pub fn edit_volume(&mut self, name: &VolumeName, edit: impl FnOnce(&mut PersistentVolume)) {
        let resource_version = self.fresh();
        let Some(object) = self.objects.get_mut(name) else { return };
        edit(object);
        object.metadata.resource_version = Some(resource_version);
        let volume = Volume::digest(object.clone()).unwrap();
        self.volumes.insert(name.clone(), volume.clone());
        self.changes.push(Change::Volume(name.clone(), Some(volume)));
    }

    pub fn set_phase(&mut self, name: &VolumeName, phase: &str) {
        let status = PersistentVolumeStatus { phase: Some(phase.to_owned()), ..PersistentVolumeStatus::default() };
        self.edit_volume(name, |object| object.status = Some(status));
    }

    pub fn annotate_volume(&mut self, name: &VolumeName, annotations: Annotations, retain: bool) {
        self.edit_volume(name, |object| {
            annotate(object.metadata.annotations.get_or_insert_default(), annotations);
            if retain {
                object.spec.get_or_insert_default().persistent_volume_reclaim_policy = Some("Retain".to_owned());
            }
        });
    }

    pub fn delete_volume(&mut self, name: &VolumeName) {
        self.edit_volume(name, |object| object.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)));
    }

    pub fn drop_volume(&mut self, name: &VolumeName) {
        self.objects.remove(name);
        self.volumes.remove(name);
        self.changes.push(Change::Volume(name.clone(), None));
    }

    pub fn set_finalizer(&mut self, name: &VolumeName, present: bool) {
        self.edit_volume(name, |object| object.metadata.finalizers = present.then(|| vec![keys::FINALIZER.to_owned()]));
    }
}

pub fn annotate(annotations: &mut BTreeMap<String, String>, changes: Annotations) {
    for (key, value) in changes {
        annotations.remove(key);
        annotations.extend(value.map(|value| (key.to_owned(), value)));
    }
}
