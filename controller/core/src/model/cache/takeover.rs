//! The questions about volumes and classes that stand under another provisioner's name.

use std::collections::BTreeSet;

use holdfast_types::{PoolPath, VolumeName};

use super::{Cache, provisioner_status::ProvisionerStatus, wake};
use crate::{
    keys,
    model::{
        Node, ObjectKey, Place, Pod, Task, Volume, VolumeAttributes,
        takeover::{self, Scripts, Takeover},
    },
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

impl Cache {
    pub(super) fn apply_takeover(&mut self, new: Option<Box<Takeover>>, tasks: &mut BTreeSet<Task>) {
        if self.takeover == new {
            return;
        }
        self.classes.retain(|_, class| class.is_own());
        for (name, class) in new.iter().flat_map(|takeover| &takeover.classes) {
            self.classes.entry(name.clone()).or_insert_with(|| class.clone());
        }
        self.takeover = new;
        wake::config(self, tasks);
    }

    pub fn provisioner_status(&self, provisioner: &str) -> ProvisionerStatus<'_> {
        if provisioner == keys::PROVISIONER {
            return ProvisionerStatus::Served;
        }
        let Some(config) = &self.config else { return ProvisionerStatus::Unknown };
        if !config.local_path.iter().flat_map(|it| &it.provisioners).any(|name| name == provisioner) {
            return ProvisionerStatus::NotServed;
        }
        match self.pods_by_provisioner.get(&provisioner.to_owned()).find(|pod| self.may_provision(pod)) {
            Some(pod) => ProvisionerStatus::Yielded(pod),
            None if self.takeover.is_some() => ProvisionerStatus::Served,
            None => ProvisionerStatus::Unknown,
        }
    }

    /// A tenant's pod must not be able to stop Holdfast by posing as the other provisioner.
    pub fn may_provision(&self, pod: &ObjectKey) -> bool {
        self.is_for_scripts(pod) || [takeover::NAMESPACE, "kube-system"].contains(&pod.namespace.as_str())
    }

    pub fn is_for_scripts(&self, pod: &ObjectKey) -> bool {
        self.config.iter().flat_map(|config| &config.local_path).any(|it| it.namespace == pod.namespace)
    }

    pub fn scripts(&self) -> Option<&Scripts> {
        self.takeover.as_ref()?.scripts.as_ref()
    }

    pub fn scripts_for<'a>(&'a self, volume: &VolumeName) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.scripts_by_volume.get(volume).filter(|key| self.is_for_scripts(key)).filter_map(|key| self.pods.get(key))
    }

    /// The PVs on a node's path that are not Holdfast's.
    pub fn foreign_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.foreign.iter().filter_map(|name| self.volumes.get(name))
    }

    pub fn unpinned_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.unpinned.iter().filter_map(|name| self.volumes.get(name))
    }

    pub fn shared_volumes(&self) -> impl Iterator<Item = (&Volume, &VolumeAttributes)> {
        self.shared_by_path.keys().flat_map(|path| self.shared_at(path))
    }

    pub fn shared_at<'a>(
        &'a self,
        path: &PoolPath,
    ) -> impl Iterator<Item = (&'a Volume, &'a VolumeAttributes)> + use<'a> {
        self.with_attrs(self.shared_by_path.get(path))
    }

    /// The nodes whose agents could work on a shared path: one that is known to show it, or else all, best first.
    ///
    /// All callers get the same order, since a lock on a shared file system may hold on one node only.
    pub fn nodes_for_shared_path(&self, path: &PoolPath) -> Vec<&Node> {
        let proven = self.shared_at(path).map(|(_, attrs)| attrs).filter(|attrs| self.shows(attrs));
        if let Some(node) = proven.map(|attrs| &attrs.place.node).min() {
            return self.nodes.get(node).into_iter().collect();
        }
        let mut nodes: Vec<_> = self.agents.iter().filter_map(|name| self.nodes.get(name)).collect();
        nodes.sort_by_key(|node| (!node.ready, node.labels.contains_key(CONTROL_PLANE)));
        nodes
    }

    /// A PV that has no record at this place, and whose pods may have all or part of `path` there.
    pub fn foreign_user(&self, place: &Place, path: &str) -> Option<&Volume> {
        // One for the whole pool path, such as a backup tool's, holds no volume back.
        let directory = place.path.directory_of(path)?;
        let overlaps = |it: &&Volume| {
            it.path().and_then(|path| place.path.directory_of(&path)).is_some_and(|it| it.overlaps(&directory))
        };
        let roaming = self.unpinned_volumes().filter(|it| it.attrs().is_some_and(|attrs| attrs.place != *place));
        self.foreign_volumes().filter(|it| self.may_be_at(it, place)).chain(roaming).find(overlaps)
    }

    /// A PV that was copied from one of Holdfast's, and so names its files without the agent knowing.
    pub fn unrecorded_twin(&self, volume: &Volume, attrs: &VolumeAttributes) -> Option<&Volume> {
        let has_record = |name| self.reports.get(&attrs.place).is_some_and(|report| report.holds(name));
        let others = self.volumes_at(&attrs.place).filter(|(other, _)| other.name != volume.name && !other.is_due());
        let mut twins =
            others.filter(|(_, theirs)| theirs.disk == attrs.disk && theirs.directory.overlaps(&attrs.directory));
        twins.find(|(other, _)| !has_record(&other.name)).map(|(other, _)| other)
    }
}
