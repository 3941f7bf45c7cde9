//! The controller's picture of the cluster. Any part of it may be stale.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_proto::{NodeName, VolumeName};

use super::{Claim, Class, Home, Node, ObjectKey, Pin, Place, Pod, Report, Task, Volume, wake};
use crate::settings::Config;

/// A new state of one thing. `None` means that it is gone.
#[derive(Clone, Debug)]
pub enum Change {
    Claim(ObjectKey, Option<Claim>),
    Volume(VolumeName, Option<Volume>),
    Node(NodeName, Option<Node>),
    Pod(ObjectKey, Option<Pod>),
    Class(String, Option<Class>),
    Config(Config),
    /// Whether the node's agent is attached.
    Agent(NodeName, bool),
    Report(Place, Option<Report>),
}

/// The maps are for reading. [`World::apply`] changes them, and keeps the indexes true.
#[derive(Debug, Default)]
pub struct World {
    pub claims: BTreeMap<ObjectKey, Claim>,
    pub volumes: BTreeMap<VolumeName, Volume>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub pods: BTreeMap<ObjectKey, Pod>,
    pub classes: BTreeMap<String, Class>,
    pub config: Option<Config>,
    pub agents: BTreeSet<NodeName>,
    pub reports: BTreeMap<Place, Report>,

    unbound: BTreeSet<ObjectKey>,
    volumes_by_node: Index<NodeName, VolumeName>,
    pods_by_claim: Index<ObjectKey, ObjectKey>,
    pods_by_node: Index<NodeName, ObjectKey>,
    pending_places: Index<VolumeName, Place>,
}

impl World {
    /// Takes in a change, and returns the tasks that it may matter to.
    pub fn apply(&mut self, change: Change) -> BTreeSet<Task> {
        if self.holds(&change) {
            return BTreeSet::new();
        }
        let mut tasks = wake::concerned(self, &change);
        let probe = self.store(change);
        tasks.extend(wake::concerned(self, &probe));
        tasks
    }

    fn holds(&self, change: &Change) -> bool {
        match change {
            Change::Claim(key, new) => self.claims.get(key) == new.as_ref(),
            Change::Volume(name, new) => self.volumes.get(name) == new.as_ref(),
            Change::Node(name, new) => self.nodes.get(name) == new.as_ref(),
            Change::Pod(key, new) => self.pods.get(key) == new.as_ref(),
            Change::Class(name, new) => self.classes.get(name) == new.as_ref(),
            Change::Config(new) => self.config.as_ref() == Some(new),
            // A new stream may replace an old one, and what was sent on that is lost.
            Change::Agent(..) => false,
            Change::Report(place, new) => self.reports.get(place) == new.as_ref(),
        }
    }

    /// Returns a change that names the same thing.
    fn store(&mut self, change: Change) -> Change {
        match change {
            Change::Claim(key, new) => {
                set(&mut self.unbound, &key, new.as_ref().is_some_and(|claim| claim.request.is_some()));
                replace(&mut self.claims, &key, new);
                Change::Claim(key, None)
            }
            Change::Volume(name, new) => {
                let old = replace(&mut self.volumes, &name, new);
                let node = |volume: Option<&Volume>| volume.and_then(Volume::home).map(|home| home.place.node.clone());
                self.volumes_by_node.update(&name, node(old.as_ref()), node(self.volumes.get(&name)));
                Change::Volume(name, None)
            }
            Change::Node(name, new) => {
                replace(&mut self.nodes, &name, new);
                Change::Node(name, None)
            }
            Change::Pod(key, new) => {
                let old = replace(&mut self.pods, &key, new);
                let (old, new) = (old.as_ref(), self.pods.get(&key));
                let claims = |pod: Option<&Pod>| pod.map(|pod| pod.claims.clone()).unwrap_or_default();
                self.pods_by_claim.update(&key, claims(old), claims(new));
                let node = |pod: Option<&Pod>| pod.and_then(|pod| pod.node.clone());
                self.pods_by_node.update(&key, node(old), node(new));
                Change::Pod(key, None)
            }
            Change::Class(name, new) => {
                replace(&mut self.classes, &name, new);
                Change::Class(name, None)
            }
            Change::Config(new) => {
                self.config = Some(new);
                Change::Config(Config::default())
            }
            Change::Agent(node, attached) => {
                set(&mut self.agents, &node, attached);
                Change::Agent(node, attached)
            }
            Change::Report(place, new) => {
                let old = replace(&mut self.reports, &place, new);
                let pending = |report: Option<&Report>| {
                    report.iter().flat_map(|it| it.pending.keys().cloned()).collect::<Vec<_>>()
                };
                self.pending_places.update(&place, pending(old.as_ref()), pending(self.reports.get(&place)));
                Change::Report(place, None)
            }
        }
    }

    pub fn unbound_claims(&self) -> impl Iterator<Item = &Claim> {
        self.unbound.iter().filter_map(|key| self.claims.get(key))
    }

    pub fn users(&self, claim: &ObjectKey) -> impl Iterator<Item = &Pod> {
        self.pods_by_claim.get(claim).filter_map(|key| self.pods.get(key))
    }

    pub fn pods_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.pods_by_node.get(node).filter_map(|key| self.pods.get(key))
    }

    pub fn helper_at(&self, place: &Place) -> Option<&Pod> {
        self.pods_on(&place.node).find(|pod| pod.helper.as_ref().is_some_and(|helper| helper.place == *place))
    }

    pub fn volumes_on(&self, node: &NodeName) -> impl Iterator<Item = (&Volume, &Home)> {
        self.volumes_by_node.get(node).filter_map(|name| self.volumes.get(name).and_then(|it| Some((it, it.home()?))))
    }

    pub fn volumes_at(&self, place: &Place) -> impl Iterator<Item = (&Volume, &Home)> {
        self.volumes_on(&place.node).filter(|(_, home)| home.place.path == place.path)
    }

    /// The places that hold an unsettled volume of this name.
    pub fn pending_at(&self, volume: &VolumeName) -> impl Iterator<Item = &Place> {
        self.pending_places.get(volume)
    }

    /// The PV that is bound to a claim, or was made for it. The PV must agree, since a tenant can name any.
    pub fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        let name = claim.volume.as_ref().map_or_else(|| claim.own_volume(), |name| name.parse().ok())?;
        self.volumes.get(&name).filter(|volume| volume.claim_uid.as_ref() == Some(&claim.version.uid))
    }

    pub fn nodes_with<'a>(&'a self, pin: &'a Pin) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(|node| node.labels.get(&pin.key) == Some(&pin.value))
    }

    /// The pool paths of a node that the config, a PV or a helper names, or that may still hold work.
    pub fn places_on(&self, node: &NodeName) -> BTreeSet<Place> {
        let configured =
            self.config.iter().zip(self.nodes.get(node)).flat_map(|(config, node)| config.pools_on(&node.labels));
        let helpers = self.pods_on(node).filter_map(|pod| Some(&pod.helper.as_ref()?.place.path));
        let reported = self.reports.keys().filter(|place| place.node == *node).map(|place| &place.path);
        let named = self.volumes_on(node).map(|(_, home)| &home.place.path);
        let paths = configured.flat_map(|pool| &pool.paths).chain(helpers).chain(reported).chain(named);
        paths.map(|path| Place { node: node.clone(), path: path.clone() }).collect()
    }
}

fn replace<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, new: Option<V>) -> Option<V> {
    match new {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}

fn set<K: Ord + Clone>(set: &mut BTreeSet<K>, key: &K, member: bool) {
    if member {
        set.insert(key.clone());
    } else {
        set.remove(key);
    }
}

/// Many values for each key.
#[derive(Debug)]
struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord + Clone> Index<K, V> {
    fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    fn update(&mut self, value: &V, old_keys: impl IntoIterator<Item = K>, new_keys: impl IntoIterator<Item = K>) {
        for key in old_keys {
            if self.0.get_mut(&key).is_some_and(|values| values.remove(value) && values.is_empty()) {
                self.0.remove(&key);
            }
        }
        for key in new_keys {
            self.0.entry(key).or_default().insert(value.clone());
        }
    }
}
