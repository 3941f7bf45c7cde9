//! Queries about moves, and about the pods that wait for them.

use std::collections::BTreeSet;

use holdfast_types::ObjectName;

use super::{Cache, set, wake};
use crate::model::{
    Claim, Move, MovePhase, Node, ObjectKey, Phase, PlaceholderOwner, Pod, SchedulingConstraints, Task, Volume,
    VolumeAttributes,
};

impl Cache {
    pub(super) fn apply_move(&mut self, name: &ObjectName, new: Option<Box<Move>>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = super::replace(&mut self.moves, name, new) else { return };
        let (old, new) = (old.as_deref(), self.moves.get(name).map(AsRef::as_ref));
        let claim = |it: Option<&Move>| Some(it?.spec.claim.clone());
        self.moves_by_claim.update(name, claim(old), claim(new));
        set(&mut self.unfinished_moves, name, new.is_some_and(|it| !it.status.phase.has_ended()));
        tasks.insert(Task::Move(name.clone()));
        let outline = |it: Option<&Move>| it.map(|it| (it.status.phase, it.status.to.clone()));
        if outline(old) != outline(new) {
            old.into_iter().chain(new).for_each(|it| wake::volume_move(self, it, tasks));
        }
    }

    pub fn unfinished_moves(&self) -> impl Iterator<Item = &Move> {
        self.unfinished_moves.iter().filter_map(|name| self.moves.get(name)).map(AsRef::as_ref)
    }

    /// Those that have ended too.
    pub fn moves_of<'a>(&'a self, claim: &ObjectKey) -> impl Iterator<Item = &'a Move> + use<'a> {
        self.moves_by_claim.get(claim).filter_map(|name| self.moves.get(name)).map(AsRef::as_ref)
    }

    /// The move that may have two copies of a volume, or no PV for it.
    pub fn move_under_way(&self, volume: &holdfast_types::VolumeName) -> Option<&Move> {
        self.unfinished_moves().find(|it| it.status.volume.as_ref() == Some(volume))
    }

    /// The move that has taken the volume out of service, or is about to.
    pub fn move_holding(&self, volume: &holdfast_types::VolumeName) -> Option<&Move> {
        self.move_under_way(volume).filter(|it| it.status.phase != MovePhase::PreCopying)
    }

    /// A drain ends a pod at once, and its owner may take a while to make the next.
    pub(super) fn note_user(&mut self, key: &ObjectKey, old: Option<&Pod>) {
        let has_needs = |pod: &&Pod| pod.needs().is_some() || pod.created().is_some();
        match (old.filter(has_needs), self.pods.get(key).filter(has_needs)) {
            (_, Some(new)) => new.claims.iter().for_each(|claim| drop(self.former_users.remove(claim))),
            (Some(old), None) => {
                let retires = old.node.as_ref().is_some_and(|node| self.retiring.contains(node));
                for claim in old.claims.iter().filter(|claim| self.claims.contains_key(claim)) {
                    if retires || self.moves_of(claim).any(|it| !it.status.phase.has_ended()) {
                        self.former_users.insert(claim.clone(), old.clone());
                    }
                }
            }
            (None, None) => {}
        }
    }

    /// The claim's last pod, if that has ended while the volume was about to move.
    pub fn former_user(&self, claim: &ObjectKey) -> Option<&Pod> {
        self.former_users.get(claim)
    }

    /// Splits claims into those that must be on one node, since one pod or one replica of a StatefulSet has them.
    pub fn groups_among(&self, claims: &BTreeSet<&ObjectKey>) -> Vec<BTreeSet<ObjectKey>> {
        let mut groups: Vec<BTreeSet<ObjectKey>> = Vec::new();
        for &claim in claims {
            let by_pod = self.users(claim).flat_map(|pod| pod.claims.iter().cloned());
            let ordinal = claim.name.as_str().rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
            let sets = self.stateful_sets.values().filter(|set| set.key.namespace == claim.namespace);
            let replicas = sets.filter_map(|set| Some(set.claims(ordinal?).collect::<Vec<_>>()));
            let others = by_pod.chain(replicas.filter(|own| own.contains(claim)).flatten());
            let mut group: BTreeSet<_> = others.filter(|key| claims.contains(key)).chain([claim.clone()]).collect();
            let joined: Vec<_> = groups.extract_if(.., |other| !other.is_disjoint(&group)).flatten().collect();
            group.extend(joined);
            groups.push(group);
        }
        groups
    }

    pub fn placeholders_of<'a>(&'a self, holder: &PlaceholderOwner) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.placeholders.get(holder).filter_map(|key| self.pods.get(key))
    }

    pub fn holders(&self) -> impl Iterator<Item = &PlaceholderOwner> {
        self.placeholders.keys()
    }

    /// A claim leads to a PV only if that is Bound, and to this very claim.
    pub fn bound_volume(&self, claim: &Claim) -> Option<(&Volume, &VolumeAttributes)> {
        let volume = self.volume_of(claim).filter(|volume| volume.phase == Phase::Bound)?;
        Some((volume, volume.attrs()?))
    }

    /// Why a waiting pod cannot go to a node that has one of its volumes, in words that follow the node's name. If
    /// its volumes are on several nodes that would do, the one with the newest PV is where the others must go.
    pub fn keeps_from(&self, pod: &Pod, needs: &SchedulingConstraints, node: &Node) -> Option<String> {
        let volumes = pod.claims.iter().filter_map(|key| Some((key, self.bound_volume(self.claims.get(key)?)?)));
        let is_open =
            |attrs: &VolumeAttributes| self.nodes.get(&attrs.place.node).is_some_and(|it| needs.obstacle(it).is_none());
        let reachable = volumes.filter(|(_, (volume, attrs))| volume.pin.is_some() && is_open(attrs));
        needs.obstacle(node).or_else(|| {
            let (claim, (_, attrs)) = reachable.max_by_key(|(_, (volume, _))| (volume.created, &volume.name))?;
            (attrs.place.node != node.name).then(|| format!("does not have the volume of claim {}", claim.name))
        })
    }

    /// The needs of a pod that `moves.evictableHolders` selects.
    pub fn evictable(&self, pod: &Pod) -> Option<SchedulingConstraints> {
        let selectors = &self.config.as_ref()?.moves.evictable_holders;
        pod.needs_anywhere().filter(|needs| selectors.iter().any(|it| it.matches(&needs.labels)))
    }

    /// Whether a pod that names the claim keeps the move from being made.
    pub fn stops(&self, it: &Move, pod: &Pod) -> bool {
        pod.holds_volumes() && !(it.spec.evicts_holders() && self.evictable(pod).is_some())
    }

    /// The pods with this claim for which the scheduler has found no node.
    pub fn waiting_users<'a>(
        &'a self,
        claim: &ObjectKey,
    ) -> impl Iterator<Item = (&'a Pod, &'a SchedulingConstraints)> + use<'a> {
        self.users(claim).filter_map(|pod| Some((pod, pod.needs()?)))
    }
}
