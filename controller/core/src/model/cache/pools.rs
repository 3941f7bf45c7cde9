//! The questions about pools and their paths.

use std::collections::BTreeSet;

use holdfast_types::{NodeName, RelativePath, rpc::PoolRules};

use super::{Cache, on_node};
use crate::{
    model::{Node, Place, VolumeAttributes},
    settings::Pool,
};

impl Cache {
    /// Every entry, in order.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        let own = self.config.iter().flat_map(|config| &config.pools);
        own.chain(self.takeover.iter().flat_map(|it| &it.pools))
    }

    fn matching_pools<'a>(&'a self, node: &Node) -> impl Iterator<Item = &'a Pool> {
        self.pools().filter(|pool| pool.matches(&node.name, &node.labels))
    }

    /// What `name` means on a node: the first entry that matches.
    pub fn pool(&self, name: &str, node: &Node) -> Option<&Pool> {
        self.matching_pools(node).find(|pool| pool.name == name)
    }

    pub fn pools_on<'a>(&'a self, node: &Node) -> impl Iterator<Item = &'a Pool> {
        let mut seen = BTreeSet::new();
        self.matching_pools(node).filter(move |pool| seen.insert(&pool.name))
    }

    /// The pool that has this path on this node.
    pub fn pool_at(&self, place: &Place) -> Option<&Pool> {
        self.pools_on(self.nodes.get(&place.node)?).find(|pool| pool.paths.contains(&place.path))
    }

    /// The rules for a volume, or a copy of it, at a place that may have left its pool.
    pub fn rules_for(&self, attrs: &VolumeAttributes, place: &Place) -> PoolRules {
        let fallback = if attrs.local_path.is_some() { Pool::LOCAL_PATH_RULES } else { Pool::DEFAULT_RULES };
        self.pool_at(place).map_or(fallback, |pool| pool.rules)
    }

    /// Whether the node's kubelet is known to find something else at the place than its container runtime does.
    pub fn is_hidden_from_kubelet(&self, place: &Place) -> bool {
        self.reports.get(place).is_some_and(|report| report.hidden_from_kubelet)
    }

    /// The other pool paths that lie in a place, as its directories.
    pub fn nested_in(&self, place: &Place) -> Vec<RelativePath> {
        let configured = self.nodes.get(&place.node).into_iter().flat_map(|node| self.pools_on(node));
        let known = on_node(&self.disks, &place.node).map(|(other, _)| &other.path);
        let paths = configured.flat_map(|pool| &pool.paths).chain(known);
        paths.filter_map(|path| place.path.directory_of(path.as_str())).collect()
    }

    /// Another pool path that is this directory of a place, or lies in it.
    pub fn pool_path_in(&self, place: &Place, directory: &RelativePath) -> Option<String> {
        let inner = self.nested_in(place).into_iter().find(|inner| inner == directory || directory.contains(inner))?;
        Some(place.path.join(&inner))
    }

    /// Whether the config, a PV or a Disk object names the place.
    pub fn cares_about(&self, place: &Place) -> bool {
        self.disks.contains_key(place) || self.pool_at(place).is_some() || self.volumes_at(place).next().is_some()
    }

    /// The paths of [`Self::places_on`], for a call.
    pub fn paths_on(&self, node: &NodeName) -> Vec<String> {
        self.places_on(node).iter().map(|place| place.path.to_string()).collect()
    }

    /// The places of a node that [`Self::cares_about`], and those that have a helper. A shared path counts only where
    /// an agent has worked on it, so that a thousand nodes do not all measure it.
    pub fn places_on(&self, node: &NodeName) -> BTreeSet<Place> {
        let configured = self.nodes.get(node).into_iter().flat_map(|node| self.pools_on(node));
        let configured = configured.filter(|pool| !pool.is_shared()).flat_map(|pool| &pool.paths);
        let helpers = self.pods_on(node).filter_map(|pod| Some(&pod.helper.as_ref()?.place.path));
        let listed = on_node(&self.disks, node).map(|(place, _)| &place.path);
        let named = self.volumes_on(node).map(|(_, attrs)| &attrs.place.path);
        let paths: BTreeSet<_> = configured.chain(helpers).chain(listed).chain(named).collect();
        paths.into_iter().map(|path| Place { node: node.clone(), path: path.clone() }).collect()
    }
}
