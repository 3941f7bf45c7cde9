//! Queries about which other PVs may lead to a volume's files, and where else its data may be.

use std::collections::BTreeMap;

use holdfast_types::{DiskId, VolumeName};

use super::Cache;
use crate::{
    model::{Binding, Orphan, Phase, Pin, Place, TrashEntry, Volume, VolumeAttributes},
    settings::Pool,
};

impl Cache {
    /// The PVs, of any provisioner, whose paths a pod might follow to this disk. Only the agent can tell where they lead.
    pub fn volumes_near<'a>(
        &'a self,
        place: &Place,
        disk: &DiskId,
        unseen: &'a [Volume],
    ) -> impl Iterator<Item = &'a Volume> + use<'a> {
        let own = self.volumes_by_node.get(&place.node).chain(self.volumes_by_disk.get(disk));
        let names = own.chain(self.shared_by_path.get(&place.path)).chain(&self.unpinned);
        let cached = names.chain(&self.foreign).chain(&self.unreadable).filter_map(|name| self.volumes.get(name));
        let near = cached.chain(unseen).filter(|volume| self.is_near(volume, place, disk));
        near.map(|volume| (&volume.name, volume)).collect::<BTreeMap<_, _>>().into_values()
    }

    /// The PVs that are pinned to no node of the cluster, as after a rename, and so may mean any.
    pub fn volumes_adrift(&self) -> impl Iterator<Item = &Volume> {
        let volumes = self.foreign.iter().chain(&self.unreadable).filter_map(|name| self.volumes.get(name));
        volumes.filter(|volume| volume.pin.as_ref().is_some_and(|pin| self.nodes_with(pin).next().is_none()))
    }

    fn is_near(&self, volume: &Volume, place: &Place, disk: &DiskId) -> bool {
        let Some(attrs) = volume.attrs() else { return self.may_be_at(volume, place) };
        if volume.is_due() {
            // It asks for those files to go as well.
            false
        } else if attrs.place == *place {
            // Its files are on a disk that has been replaced, and it has no claim that would look for them here.
            attrs.disk == *disk || volume.phase != Phase::Released
        } else if attrs.place.node == place.node {
            // To follow its path would tie this disk to one that hangs.
            self.reports.get(&attrs.place).is_none_or(|report| report.fault.is_none())
        } else {
            // Several nodes may have one folder for their base path.
            let is_on_this_disk = attrs.disk == *disk && (attrs.local_path.is_some() || !self.shows(attrs));
            attrs.is_shared() || volume.field_node.is_some() || is_on_this_disk
        }
    }

    /// For a PV that is not Holdfast's.
    pub(super) fn may_be_at(&self, volume: &Volume, place: &Place) -> bool {
        let labels = self.nodes.get(&place.node).map(|node| &node.labels);
        // The node's label may have changed, and may change back.
        let was_its_label = |pin: &Pin| {
            let mut own = self.volumes_by_node.get(&place.node).filter_map(|name| self.volumes.get(name));
            self.nodes_with(pin).next().is_none()
                && (pin.value == place.node.as_str() || own.any(|it| it.pin.as_ref() == Some(pin)))
        };
        let fits =
            |(pin, labels): (&Pin, &BTreeMap<_, _>)| labels.get(&pin.key) == Some(&pin.value) || was_its_label(pin);
        volume.foreign().is_some_and(|it| it.names(&place.node))
            || volume.pin.as_ref().zip(labels).is_none_or(fits)
            || self.shared_at(&place.path).next().is_some()
            || (self.takeover.iter().flat_map(|it| &it.pools).any(Pool::is_shared)
                && self.pool_at(place).is_some_and(Pool::is_shared))
    }

    /// Whether the volume's agent has last reported its record and its directory.
    pub fn shows_data(&self, volume: &Volume) -> bool {
        let shows = |attrs: &VolumeAttributes| {
            self.reports.get(&attrs.place).is_some_and(|it| it.has_data_of(&volume.name, &attrs.disk))
        };
        volume.attrs().is_some_and(shows)
    }

    /// Whether the volume's disk is there, and its directory is not.
    pub fn lacks_data(&self, volume: &Volume) -> bool {
        let lacks = |attrs: &VolumeAttributes| {
            self.reports.get(&attrs.place).is_some_and(|it| it.missing.contains(&volume.name))
        };
        volume.attrs().is_some_and(|attrs| self.shows(attrs) && lacks(attrs))
    }

    /// The orphan of this name that is most likely the latest.
    pub fn orphan_of(&self, volume: &VolumeName) -> Option<(&Place, &Orphan)> {
        let present = self.disks.iter().filter(|(_, it)| it.present && !it.missing.contains(volume));
        let orphans = present.flat_map(|(place, it)| it.orphans.iter().map(move |orphan| (place, orphan)));
        orphans.filter(|(_, it)| it.name == *volume).min_by_key(|(_, it)| it.old_copy)
    }

    pub fn entry_named(&self, id: &VolumeName) -> Option<&TrashEntry> {
        self.disks.values().flat_map(|it| &it.trash).find(|it| it.id == *id)
    }

    /// The latest entry of the trash that was this volume.
    pub fn trash_of(&self, volume: &VolumeName) -> Option<(&Place, &TrashEntry)> {
        let present = self.disks.iter().filter(|(_, it)| it.present);
        let entries = present.flat_map(|(place, it)| it.trash.iter().map(move |entry| (place, entry)));
        entries.filter(|(_, it)| it.record.name == *volume).max_by_key(|(_, it)| (!it.record.old_copy, it.since))
    }

    /// The value for the PV's annotation, if this leader has seen it Bound and the annotation does not say so yet.
    pub fn binding_to_note(&self, volume: &Volume) -> Option<String> {
        let seen = self.seen_bound.get(&volume.name).filter(|_| volume.binding == Binding::Unproven)?;
        volume.binding_mark().filter(|mark| mark == seen)
    }

    pub(super) fn witness(&mut self, name: &VolumeName) {
        let unproven = self.volumes.get(name).filter(|it| it.binding == Binding::Unproven && it.path().is_some());
        let Some(volume) = unproven else { return drop(self.seen_bound.remove(name)) };
        let mark = volume.binding_mark().filter(|_| volume.phase == Phase::Bound && self.claim_of(volume).is_some());
        self.seen_bound.extend(mark.map(|mark| (name.clone(), mark)));
    }
}
