//! The API server: versions, preconditions, and deletion that waits for finalizers.

use std::collections::BTreeMap;

use holdfast_proto::{NodeName, VolumeName};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeStatus},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time},
    jiff::Timestamp,
};

use crate::{
    cluster::pv,
    keys,
    model::{
        Annotations, Capacity, CapacityKey, Change, Claim, Growth, Helper, HelperState, Inventory, Node, ObjectKey,
        Place, Pod, Request, Resize, StatefulSet, Version, Volume,
    },
    reconcile::{ApiError, Write},
};

#[derive(Default)]
pub struct Api {
    pub claims: BTreeMap<ObjectKey, Claim>,
    pub volumes: BTreeMap<VolumeName, Volume>,
    pub nodes: BTreeMap<NodeName, (Node, Version)>,
    pub pods: BTreeMap<ObjectKey, Pod>,
    pub inventories: BTreeMap<Place, Inventory>,
    pub capacities: BTreeMap<CapacityKey, Capacity>,
    pub publishes_capacity: bool,
    pub stateful_set: Option<StatefulSet>,
    /// Those that no watch has been sent yet.
    pub changes: Vec<Change>,
    /// PVs are stored whole, so that what the controller writes and reads of them is under test too.
    objects: BTreeMap<VolumeName, PersistentVolume>,
    counter: u64,
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("tenant", name).unwrap()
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
        let disks = self.inventories.iter().map(|(place, it)| Change::Inventory(place.clone(), Some(it.clone())));
        let sets = self.stateful_set.iter().map(|it| Change::StatefulSet(it.key.clone(), Some(it.clone())));
        let capacities = self.capacities.iter().map(|(key, it)| Change::Capacity(key.clone(), Some(it.clone())));
        let others = disks.chain(sets).chain(capacities).chain([Change::PublishesCapacity(self.publishes_capacity)]);
        claims.chain(volumes).chain(nodes).chain(pods).chain(others).collect()
    }

    pub fn create_claim(&mut self, key: &ObjectKey, class: &str) {
        let request = Request {
            class: class.to_owned(),
            provisioner: keys::PROVISIONER.to_owned(),
            size: "1Gi".to_owned(),
            access_modes: vec!["ReadWriteOnce".to_owned()],
            ..Request::default()
        };
        let claim = Claim {
            key: key.clone(),
            version: Version { uid: self.fresh(), resource_version: String::new() },
            terminating: false,
            created: 0,
            owners: Vec::new(),
            volume: None,
            request: Some(Box::new(request)),
            growth: None,
        };
        self.claims.insert(key.clone(), claim);
        self.edit_claim(key, |_| {});
    }

    pub fn edit_claim(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Claim)) {
        let resource_version = self.fresh();
        let Some(claim) = self.claims.get_mut(key) else { return };
        edit(claim);
        claim.version.resource_version = resource_version;
        self.changes.push(Change::Claim(key.clone(), Some(claim.clone())));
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

    fn edit_volume(&mut self, name: &VolumeName, edit: impl FnOnce(&mut PersistentVolume)) {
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

    fn set_finalizer(&mut self, name: &VolumeName, present: bool) {
        self.edit_volume(name, |object| object.metadata.finalizers = present.then(|| vec![keys::FINALIZER.to_owned()]));
    }

    /// Whether the write would be accepted and change an object. One that names an absent object does nothing.
    pub fn admits(&self, write: &Write) -> Result<bool, ApiError> {
        fn same<T: PartialEq>(present: Option<&T>, expected: &T) -> Result<bool, ApiError> {
            present.map_or(Ok(false), |present| if present == expected { Ok(true) } else { Err(ApiError::Stale) })
        }
        let vacant = |is_taken| if is_taken { Err(ApiError::Exists) } else { Ok(true) };
        match write {
            Write::SelectNode { claim, version, .. } | Write::MarkClaim { claim, version, .. } => {
                same(self.claims.get(claim).map(|it| &it.version), version)
            }
            Write::RemoveClaim { claim, uid } => same(self.claims.get(claim).map(|it| &it.version.uid), uid),
            Write::CreateVolume(new) => vacant(self.volumes.contains_key(&new.terms.name)),
            Write::AnnotateVolume { volume, version, .. }
            | Write::GrowVolume { volume, version, .. }
            | Write::SetFinalizer { volume, version, .. }
            | Write::RemoveVolume { volume, version } => same(self.volumes.get(volume).map(|it| &it.version), version),
            Write::AnnotateNode { node, version, .. } => same(self.nodes.get(node).map(|it| &it.1), version),
            Write::StartHelper(place) => vacant(self.pods.contains_key(&helper_key(place))),
            Write::RemovePod { pod, uid, .. } => same(self.pods.get(pod).map(|it| &it.uid), uid),
            Write::Inventory(..) | Write::Capacity(..) | Write::Survey(..) => Ok(true),
            Write::StartPod(_) => unreachable!("no history has a script"),
        }
    }

    /// Performs a write that it [`admits`](Self::admits). With `is_cut_short`, only its first request arrives.
    pub fn perform(&mut self, write: Write, is_cut_short: bool) {
        match write {
            Write::SelectNode { claim, node, .. } => self.select_node(&claim, node.as_ref()),
            Write::RemoveClaim { claim, .. } => self.edit_claim(&claim, |claim| claim.terminating = true),
            Write::MarkClaim { claim, state, .. } => self.edit_claim(&claim, |claim| {
                let Some(growth) = &mut claim.growth else { return };
                match state {
                    Resize::Begun => growth.is_marked = true,
                    Resize::Failed(_) => growth.has_failed = true,
                    Resize::Done(bytes) if bytes >= growth.wanted => claim.growth = None,
                    Resize::Done(has) => **growth = Growth { wanted: growth.wanted, has, ..Growth::default() },
                }
            }),
            Write::GrowVolume { volume, bytes, .. } => self.edit_volume(&volume, |object| {
                object.spec.get_or_insert_default().capacity =
                    Some([("storage".into(), Quantity(bytes.to_string()))].into());
            }),
            Write::Capacity(key, capacity) => {
                self.capacities.remove(&key);
                self.capacities.extend(capacity.clone().map(|capacity| (key.clone(), capacity)));
                self.changes.push(Change::Capacity(key, capacity));
            }
            Write::CreateVolume(new) => {
                let (name, uid) = (new.terms.name.clone(), self.fresh());
                self.objects.insert(name.clone(), pv::render(*new));
                self.edit_volume(&name, |object| object.metadata.uid = Some(uid));
            }
            Write::AnnotateVolume { volume, annotations, retain, .. } => {
                self.annotate_volume(&volume, annotations, retain);
            }
            Write::SetFinalizer { volume, present, .. } => self.set_finalizer(&volume, present),
            Write::RemoveVolume { volume, .. } => {
                self.delete_volume(&volume);
                if !is_cut_short {
                    self.set_finalizer(&volume, false);
                }
            }
            Write::AnnotateNode { node, annotations, .. } => {
                self.edit_node(&node, |node| annotate(&mut node.annotations, annotations));
            }
            Write::StartHelper(place) => {
                let key = helper_key(&place);
                self.create_pod(&key, Vec::new(), false);
                self.edit_pod(&key, |pod| {
                    pod.node = Some(place.node.clone());
                    pod.helper = Some(Box::new(Helper { place, state: HelperState::Starting }));
                });
            }
            Write::RemovePod { pod, at_once, .. } => self.delete_pod(&pod, at_once),
            Write::StartPod(_) => {}
            Write::Survey(place, survey) => self.changes.push(Change::Survey(place, survey.map(|it| *it))),
            Write::Inventory(place, inventory) => {
                self.inventories.remove(&place);
                self.inventories.extend(inventory.clone().map(|inventory| (place.clone(), inventory)));
                self.changes.push(Change::Inventory(place, inventory));
            }
        }
    }
}

fn helper_key(place: &Place) -> ObjectKey {
    ObjectKey::new("holdfast-system", &Helper::pod_name(place)).unwrap()
}

fn annotate(annotations: &mut BTreeMap<String, String>, changes: Annotations) {
    for (key, value) in changes {
        annotations.remove(key);
        annotations.extend(value.map(|value| (key.to_owned(), value)));
    }
}
