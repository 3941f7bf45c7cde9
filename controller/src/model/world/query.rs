//! The questions that decisions ask of the world.

use std::collections::BTreeSet;

use holdfast_proto::{NodeName, ObjectName, RelativePath, VolumeName};

use super::World;
use crate::{
    model::{CapacityKey, Claim, Class, Home, LabelFlaw, Node, ObjectKey, Phase, Pin, Place, Pod, Volume},
    settings::{Parameters, Pool},
};

impl World {
    pub fn troubled_namespaces(&self) -> impl Iterator<Item = &ObjectName> {
        self.troubled_by_namespace.keys()
    }

    pub fn troubled(&self, namespace: &ObjectName) -> impl Iterator<Item = (&Volume, &Home)> {
        self.homes(self.troubled_by_namespace.get(namespace))
    }

    fn homes<'a>(
        &'a self,
        names: impl Iterator<Item = &'a VolumeName>,
    ) -> impl Iterator<Item = (&'a Volume, &'a Home)> {
        names.filter_map(|name| self.volumes.get(name).and_then(|volume| Some((volume, volume.home()?))))
    }

    pub fn unbound_claims(&self) -> impl Iterator<Item = &Claim> {
        self.unbound.iter().filter_map(|key| self.claims.get(key))
    }

    pub fn users<'a>(&'a self, claim: &ObjectKey) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods_by_claim.get(claim).filter_map(|key| self.pods.get(key))
    }

    pub fn pods_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.pods_by_node.get(node).filter_map(|key| self.pods.get(key))
    }

    pub fn helper_at(&self, place: &Place) -> Option<&Pod> {
        self.pods_on(&place.node).find(|pod| pod.helper.as_ref().is_some_and(|helper| helper.place == *place))
    }

    pub fn volumes_on(&self, node: &NodeName) -> impl Iterator<Item = (&Volume, &Home)> {
        self.homes(self.volumes_by_node.get(node))
    }

    pub fn volumes_at(&self, place: &Place) -> impl Iterator<Item = (&Volume, &Home)> {
        self.volumes_on(&place.node).filter(|(_, home)| home.place.path == place.path)
    }

    /// The volumes, of whichever node, whose disk this node shows.
    pub fn volumes_shown_by(&self, node: &NodeName) -> impl Iterator<Item = (&Volume, &Home)> {
        let disks =
            self.reports.iter().filter(move |(place, _)| place.node == *node).filter_map(|it| it.1.disk.as_ref());
        self.homes(disks.flat_map(|disk| self.volumes_by_disk.get(disk)))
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

    /// The claim that a PV names, and no later one of the same name.
    pub fn claim_of(&self, volume: &Volume) -> Option<&Claim> {
        self.claims.get(volume.claim.as_ref()?).filter(|claim| volume.claim_uid.as_ref() == Some(&claim.version.uid))
    }

    /// The pods that name a bound volume and are scheduled onto its node.
    pub fn users_at_home<'a>(&'a self, volume: &Volume, home: &'a Home) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let claim = self.claim_of(volume).filter(|_| volume.phase == Phase::Bound);
        let users = claim.into_iter().flat_map(|claim| self.users(&claim.key));
        users.filter(|pod| pod.node.as_ref() == Some(&home.place.node))
    }

    /// Whether a volume's disk is known to be where its PV says.
    pub fn shows(&self, home: &Home) -> bool {
        let report = self.reports.get(&home.place).filter(|_| self.nodes.contains_key(&home.place.node));
        report.is_some_and(|report| report.disk.as_ref() == Some(&home.disk))
    }

    /// A PV that a pod could mount on this node, and whose path is the same as this one or nested with it.
    /// The agent checks against the records, but those of a disk that was replaced are gone.
    pub fn rival(&self, place: &Place, pin: &Pin, directory: &RelativePath) -> Option<&Volume> {
        self.volumes.values().filter(|volume| volume.phase != Phase::Released).find(|volume| {
            let is_here = |home: &&Home| home.place.node == place.node || volume.pin.as_ref() == Some(pin);
            volume
                .home()
                .filter(is_here)
                .is_some_and(|home| place.path.collides(directory, &home.place.path, &home.directory))
        })
    }

    pub fn nodes_with<'a>(&'a self, pin: &'a Pin) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(|node| node.labels.get(&pin.key) == Some(&pin.value))
    }

    /// The affinity that selects this node and no other, by the label's real value.
    pub fn pin_to(&self, node: &Node, key: &str) -> Result<Pin, LabelFlaw> {
        let value = node.labels.get(key).ok_or_else(|| LabelFlaw::Missing(key.to_owned()))?;
        let pin = Pin { key: key.to_owned(), value: value.clone() };
        let other = self.nodes_with(&pin).find(|other| other.name != node.name).map(|other| other.name.clone());
        match other {
            Some(other) => Err(LabelFlaw::Shared { pin, other }),
            None => Ok(pin),
        }
    }

    /// The pool that has this path on this node.
    pub fn pool_at(&self, place: &Place) -> Option<&Pool> {
        let labels = &self.nodes.get(&place.node)?.labels;
        self.config.as_ref()?.pools_on(labels).find(|pool| pool.paths.contains(&place.path))
    }

    /// Whether the config, a PV or a Disk object names the place.
    pub fn cares_about(&self, place: &Place) -> bool {
        self.inventories.contains_key(place) || self.pool_at(place).is_some() || self.volumes_at(place).next().is_some()
    }

    /// The classes whose claims the scheduler places.
    pub fn scheduled_classes(&self) -> impl Iterator<Item = (&String, &Class, &Parameters)> {
        let late = self.classes.iter().filter(|(_, class)| class.waits_for_consumer);
        late.filter_map(|(name, class)| Some((name, class, class.parameters.as_ref().ok()?)))
    }

    pub fn capacities_of(&self, node: Option<&NodeName>) -> impl Iterator<Item = &CapacityKey> {
        let from_first = self.capacities.range(CapacityKey { node: node.cloned(), name: String::new() }..);
        from_first.map(|(key, _)| key).take_while(move |key| key.node.as_ref() == node)
    }

    /// The paths of [`Self::places_on`], for a call.
    pub fn paths_on(&self, node: &NodeName) -> Vec<String> {
        self.places_on(node).iter().map(|place| place.path.to_string()).collect()
    }

    /// The places of a node that [`Self::cares_about`], and those that have a helper.
    pub fn places_on(&self, node: &NodeName) -> BTreeSet<Place> {
        let configured =
            self.config.iter().zip(self.nodes.get(node)).flat_map(|(config, node)| config.pools_on(&node.labels));
        let helpers = self.pods_on(node).filter_map(|pod| Some(&pod.helper.as_ref()?.place.path));
        let listed = self.inventories.keys().filter(|place| place.node == *node).map(|place| &place.path);
        let named = self.volumes_on(node).map(|(_, home)| &home.place.path);
        let paths = configured.flat_map(|pool| &pool.paths).chain(helpers).chain(listed).chain(named);
        paths.map(|path| Place { node: node.clone(), path: path.clone() }).collect()
    }
}
