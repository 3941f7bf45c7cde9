//! Promise 1: no erasure touches files that a claim can still reach.

use holdfast_core::model::Volume;
use holdfast_types::{NodeName, VolumeName};

use crate::{
    api::TENANT,
    cluster::Cluster,
    invariants::{LIVE, promise},
    ledger::Milestone,
    node::disk::Directory,
    setup::POOL_PATH,
};

/// Where data was when it was condemned.
#[derive(Clone, Copy, Debug)]
pub enum Erased<'a> {
    /// The directory of a Released PV.
    Reclaimed(&'a str),
    /// An orphan or a stray.
    Purged(&'a str),
    OldCopy(&'a str),
    FromTrash,
}

impl Cluster {
    /// The directory of a node's pool path that a path leads to.
    pub fn resolve<'a>(&'a self, node: &NodeName, path: &'a str) -> Option<&'a str> {
        let name = path.strip_prefix(POOL_PATH)?.strip_prefix('/')?;
        Some(self.shown_on(node).symlinks.get(name).map_or(name, String::as_str))
    }

    /// The node that a PV is for, and the directory that a pod would get there.
    pub fn target_of(&self, volume: &Volume) -> Option<(NodeName, String)> {
        let node =
            volume.attrs().map_or_else(|| volume.pin.as_ref()?.value.parse().ok(), |it| Some(it.place.node.clone()))?;
        let directory = self.resolve(&node, &volume.path()?)?.to_owned();
        Some((node, directory))
    }

    /// Whether a running pod has this directory.
    pub fn is_mounted(&self, node: &NodeName, directory: &str) -> bool {
        let running = self.api.pods.values().filter(|pod| pod.ready && pod.node.as_ref() == Some(node));
        let claims = running.flat_map(|pod| &pod.claims).filter_map(|key| self.api.claims.get(key));
        let mut volumes = claims.filter_map(|claim| self.api.volumes.get(&claim.volume.as_ref()?.parse().ok()?));
        volumes.any(|it| self.target_of(it).is_some_and(|(there, own)| there == *node && own == directory))
    }

    /// Whether the PV's own disk has its data, in whatever state its node is.
    fn has_data(&self, volume: &Volume) -> bool {
        let Some(attrs) = volume.attrs() else { return false };
        let disk = self.disk_with(attrs);
        disk.sealed.contains_key(&volume.name)
            || disk.directories.get(attrs.directory.as_str()).is_some_and(|it| it.volume == volume.name)
    }
}

/// No call can know of an object that is younger than the reads which it rests on.
pub fn check(cluster: &mut Cluster, node: &NodeName, data: &Directory, erased: Erased<'_>) {
    let name: &VolumeName = &data.volume;
    let is_known = |uid: &String| cluster.api.born.get(uid).is_none_or(|at| at.elapsed() > LIVE);
    let check = || {
        if cluster.ledger.rolled_back_at.is_some_and(|at| at.elapsed() <= LIVE) {
            return Ok(());
        }
        let own = cluster.api.volumes.get(name);
        if let Erased::Reclaimed(directory) | Erased::Purged(directory) | Erased::OldCopy(directory) = erased {
            promise!(!cluster.is_mounted(node, directory), "promise 1: {name} is erased under a running pod");
            for other in cluster.api.volumes.values().filter(|it| is_known(&it.version.uid)) {
                let is_itself = other.name == *name && !matches!(erased, Erased::Purged(_));
                let is_given_up =
                    other.attrs().is_some_and(|it| cluster.is_absent(it)) || cluster.api.given_up.contains(&other.name);
                let leads_here = cluster.target_of(other).is_some_and(|it| it == (node.clone(), directory.to_owned()));
                promise!(
                    is_itself || is_given_up || !leads_here,
                    "promise 1: {name} is erased, and PV {} names its files",
                    other.name
                );
            }
        }
        if let Erased::Reclaimed(_) = erased {
            promise!(
                cluster.api.given_up.contains(name),
                "promise 1: {name} is erased, and nobody has deleted its claim"
            );
        }
        let is_last = matches!(erased, Erased::Reclaimed(_)) || !own.is_some_and(|it| cluster.has_data(it));
        // Another tenant can name any volume, and reaches none by that.
        let waiting =
            cluster.api.claims.values().filter(|it| is_known(&it.version.uid) && it.key.namespace.as_str() == TENANT);
        for claim in waiting.filter(|_| is_last && !matches!(erased, Erased::OldCopy(_))) {
            promise!(
                claim.volume.as_deref() != Some(name.as_str()),
                "promise 1: the last copy of {name} is erased, and claim {} names it",
                claim.key
            );
        }
        Ok(())
    };
    cluster.report(check());
    cluster.ledger.milestones.insert(match erased {
        Erased::Reclaimed(_) => Milestone::Reclaimed,
        Erased::Purged(_) => Milestone::Purged,
        Erased::OldCopy(_) => Milestone::ErasedOldCopy,
        Erased::FromTrash => Milestone::ErasedFromTrash,
    });
}
