//! The questions that decisions ask of the cache.

use holdfast_types::{NodeName, ObjectName, RelativePath, VolumeName};

use super::{Cache, on_node};
use crate::{
    keys,
    model::{
        Action, CapacityKey, Claim, Class, LabelFlaw, Node, ObjectKey, Phase, Pin, Place, Pod, TrashEntry, Volume,
        VolumeAttributes,
    },
    settings::Parameters,
};

impl Cache {
    pub fn troubled_namespaces(&self) -> impl Iterator<Item = &ObjectName> {
        self.troubled_by_namespace.keys()
    }

    pub fn troubled(&self, namespace: &ObjectName) -> impl Iterator<Item = (&Volume, &VolumeAttributes)> {
        self.with_attrs(self.troubled_by_namespace.get(namespace))
    }

    pub(super) fn with_attrs<'a>(
        &'a self,
        names: impl Iterator<Item = &'a VolumeName>,
    ) -> impl Iterator<Item = (&'a Volume, &'a VolumeAttributes)> {
        names.filter_map(|name| self.volumes.get(name).and_then(|volume| Some((volume, volume.attrs()?))))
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

    pub fn volumes_on(&self, node: &NodeName) -> impl Iterator<Item = (&Volume, &VolumeAttributes)> {
        self.with_attrs(self.volumes_by_node.get(node))
    }

    pub fn volumes_at(&self, place: &Place) -> impl Iterator<Item = (&Volume, &VolumeAttributes)> {
        self.volumes_on(&place.node).filter(|(_, attrs)| attrs.place.path == place.path)
    }

    /// The volumes, of whichever node, whose disk this node shows.
    pub fn volumes_shown_by(&self, node: &NodeName) -> impl Iterator<Item = (&Volume, &VolumeAttributes)> {
        let disks = on_node(&self.reports, node).filter_map(|it| it.1.disk.as_ref());
        self.with_attrs(disks.flat_map(|disk| self.volumes_by_disk.get(disk)))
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
    pub fn users_on_source<'a>(
        &'a self,
        volume: &Volume,
        attrs: &'a VolumeAttributes,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let claim = self.claim_of(volume).filter(|_| volume.phase == Phase::Bound);
        let users = claim.into_iter().flat_map(|claim| self.users(&claim.key));
        users.filter(|pod| pod.node.as_ref() == Some(&attrs.place.node))
    }

    /// Whether someone has asked for this orphan, or this entry of the trash, to be restored.
    pub fn is_being_restored(&self, wanted: &VolumeName) -> bool {
        self.requests.values().any(|it| matches!(&it.spec.action, Action::Restore { name, .. } | Action::BringBack { name, .. } if name == wanted))
    }

    /// The claims that name this volume, which proves nothing of whose it is. The one that it was made for is left out.
    pub fn claims_naming<'a>(&'a self, volume: &VolumeName) -> impl Iterator<Item = &'a Claim> + use<'a> {
        self.claims_by_volume.get(volume).filter_map(|key| self.claims.get(key))
    }

    pub fn is_compared(&self, volume: &Volume) -> bool {
        self.compared.get(&volume.name) == volume.binding_mark().as_ref()
    }

    pub fn trash_on(&self, node: &NodeName) -> impl Iterator<Item = &TrashEntry> {
        on_node(&self.disks, node).filter(|(_, it)| it.present).flat_map(|(_, it)| &it.trash)
    }

    /// Whether a volume's disk is known to be where its PV says.
    pub fn shows(&self, attrs: &VolumeAttributes) -> bool {
        let report = self.reports.get(&attrs.place).filter(|_| self.nodes.contains_key(&attrs.place.node));
        report.is_some_and(|report| report.disk.as_ref() == Some(&attrs.disk))
    }

    /// A PV that a pod could mount on this node, and whose path is the same as this one or nested with it.
    /// The agent checks against the records, but those of a disk that was replaced are gone.
    pub fn rival(&self, place: &Place, pin: Option<&Pin>, directory: &RelativePath) -> Option<&Volume> {
        // A local-path directory is used again, so data that is due to be erased must be gone first.
        let is_in_the_way = |(volume, attrs): &(&Volume, &VolumeAttributes)| {
            (volume.phase != Phase::Released || (attrs.local_path.is_some() && volume.deletes))
                && place.path.collides(directory, &attrs.place.path, &attrs.directory)
        };
        let same_pin = pin.into_iter().flat_map(|pin| self.with_attrs(self.volumes_by_pin.get(pin)));
        // Several nodes may have one folder for their base path.
        let disks = self.reports.get(place).into_iter().flat_map(|report| &report.disk);
        let same_disk = self.with_attrs(disks.flat_map(|disk| self.volumes_by_disk.get(disk)));
        let same_disk = same_disk.filter(|(_, attrs)| attrs.local_path.is_some());
        let mut own = self.volumes_on(&place.node).chain(same_pin).chain(self.shared_at(&place.path)).chain(same_disk);
        own.find(is_in_the_way)
            .map(|(volume, _)| volume)
            .or_else(|| self.foreign_user(place, &place.path.join(directory)))
    }

    pub fn nodes_with<'a>(&'a self, pin: &'a Pin) -> impl Iterator<Item = &'a Node> {
        // Each node's capacity asks this of the hostname, which would otherwise cost the square of the nodes.
        let is_indexed = pin.key == keys::HOSTNAME;
        let indexed = is_indexed.then(|| self.nodes_by_hostname.get(&pin.value).filter_map(|it| self.nodes.get(it)));
        let scanned =
            (!is_indexed).then(|| self.nodes.values().filter(|it| it.labels.get(&pin.key) == Some(&pin.value)));
        indexed.into_iter().flatten().chain(scanned.into_iter().flatten())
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

    /// The classes whose claims the scheduler places by what it is told of capacity.
    pub fn scheduled_classes(&self) -> impl Iterator<Item = (&String, &Class, &Parameters)> {
        let late = self.classes.iter().filter(|(_, class)| class.waits_for_consumer && class.is_own());
        late.filter_map(|(name, class)| Some((name, class, class.parameters.as_ref().ok()?)))
    }

    pub fn capacities_of(&self, node: Option<&NodeName>) -> impl Iterator<Item = &CapacityKey> {
        let from_first = self.capacities.range(CapacityKey { node: node.cloned(), name: String::new() }..);
        from_first.map(|(key, _)| key).take_while(move |key| key.node.as_ref() == node)
    }
}
