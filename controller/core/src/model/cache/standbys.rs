//! Which standbys a volume has, what they hold, and which volumes must share one instant.

use std::{cmp::Reverse, collections::BTreeMap};

use holdfast_types::{NodeName, VolumeName, rpc};

use super::{Cache, on_node};
use crate::model::{Claim, Generation, Pod, Standby, StandbyRef, Volume, VolumeAttributes, snapshot::Taken};

/// A Bound volume of a group.
#[derive(Clone, Copy, Debug)]
pub struct Fellow<'a> {
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub attrs: &'a VolumeAttributes,
}

impl Cache {
    pub fn fellow<'a>(&'a self, claim: &'a Claim) -> Option<Fellow<'a>> {
        self.bound_volume(claim).map(|(volume, attrs)| Fellow { claim, volume, attrs })
    }

    /// What its node says of a standby that this volume's PV names.
    pub fn standby(&self, volume: &VolumeName, named: &StandbyRef) -> Option<&Standby> {
        self.reports.get(&named.place())?.standbys.get(&named.id).filter(|it| it.volume == *volume)
    }

    /// The volume's standby on this node, if that is whole.
    pub fn standby_to_start_from(&self, volume: &VolumeName, node: &NodeName) -> Option<rpc::StandbyRef> {
        let mut named = self.volumes.get(volume)?.attrs()?.standbys.iter().filter(|it| it.node == *node);
        let named = named.find(|named| self.standby(volume, named).is_some_and(|it| it.whole.is_some()))?;
        let disk = self.reports.get(&named.place())?.disk_ref(&named.place());
        Some(rpc::StandbyRef { disk, id: named.id.to_string(), cut: None })
    }

    /// The IDs of the standbys that a node was last seen to have, each with its volume's name.
    pub fn standbys_on(&self, node: &NodeName) -> impl Iterator<Item = (&VolumeName, &VolumeName)> {
        on_node(&self.disks, node).filter(|(_, it)| it.present).flat_map(|(_, it)| &it.standbys)
    }

    /// The latest time at which a volume is known to have been as in this generation.
    pub fn confirmed(&self, volume: &VolumeName, taken: Taken) -> Taken {
        let latest = self.standby_figures.get(volume).and_then(|it| it.latest).filter(|it| it.cut == taken.cut);
        Taken { at: latest.map_or(taken.at, |it| it.at.max(taken.at)), ..taken }
    }

    /// The newest generation of one volume, whatever the rest of its group has.
    pub fn own_generation(&self, volume: &Volume) -> Option<Generation> {
        self.newest_generation(&[self.fellow(self.claim_of(volume)?)?])?.pop()
    }

    pub fn unfinished_users<'a>(&'a self, claim: &Claim) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.users(&claim.key).filter(|pod| !pod.finished)
    }

    /// The volumes whose standbys must be of one instant with this one's, itself included, by their claims' names.
    ///
    /// A pod ties its claims together. Those that no pod has stay together for as long as they share a generation.
    pub fn standby_group<'a>(&'a self, first: Fellow<'a>) -> Vec<Fellow<'a>> {
        let cuts = |it: &Fellow<'_>| {
            let standbys = it.attrs.standbys.iter().filter_map(|named| self.standby(&it.volume.name, named));
            Vec::from_iter(standbys.flat_map(Standby::generations).map(|it| it.cut))
        };
        let is_idle = |claim: &Claim| self.unfinished_users(claim).next().is_none();
        let (mut group, mut open) = (BTreeMap::from([(&first.claim.key, first)]), vec![first]);
        while let Some(member) = open.pop() {
            let by_pod = self.unfinished_users(member.claim).flat_map(|pod| &pod.claims);
            let own_cuts = if is_idle(member.claim) { cuts(&member) } else { Vec::new() };
            let nodes = member.attrs.standbys.iter().filter(|_| !own_cuts.is_empty());
            let neighbours =
                nodes.flat_map(|it| on_node(&self.reports, &it.node)).flat_map(|(_, it)| it.standbys.values());
            let by_cut =
                neighbours.filter(|it| it.generations().any(|it| own_cuts.contains(&it.cut))).map(|it| &it.claim);
            let idle = by_cut.filter_map(|key| self.claims.get(key)).filter(|claim| is_idle(claim));
            for other in by_pod.filter_map(|key| self.claims.get(key)).chain(idle).filter_map(|it| self.fellow(it)) {
                let belongs = other.attrs.policy.has_standby()
                    && other.attrs.place.node == first.attrs.place.node
                    && other.claim.key.namespace == first.claim.key.namespace;
                if belongs && group.insert(&other.claim.key, other).is_none() {
                    open.push(other);
                }
            }
        }
        group.into_values().collect()
    }

    /// For each of the group, its standby on this node with this cut.
    pub fn generation_on(&self, group: &[Fellow<'_>], node: &NodeName, cut: u64) -> Option<Vec<Generation>> {
        let of = |it: &Fellow<'_>| {
            let (name, named) = (&it.volume.name, it.attrs.standbys.iter().find(|named| named.node == *node)?);
            let Taken { cut, at, .. } = self.confirmed(name, self.standby(name, named)?.holds(cut)?);
            Some(Generation {
                standby: named.clone(),
                disk_id: self.reports.get(&named.place())?.disk.clone()?,
                cut,
                at,
            })
        };
        group.iter().map(of).collect()
    }

    /// For each of the group, the newest generation that all of them have on one node.
    pub fn newest_generation(&self, group: &[Fellow<'_>]) -> Option<Vec<Generation>> {
        let named = group.iter().flat_map(|it| it.attrs.standbys.iter().map(|named| (&it.volume.name, named)));
        let wholes = named.filter_map(|(name, named)| Some((&named.node, self.standby(name, named)?.whole?.cut)));
        let common = wholes
            .filter(|(node, _)| self.nodes.contains_key(*node))
            .filter_map(|(node, cut)| self.generation_on(group, node, cut));
        // An idle volume has the same instant in an earlier standby as in the one that is kept up to date.
        common.min_by_key(|all| Reverse(all.iter().map(|it| it.at).min()))
    }
}
