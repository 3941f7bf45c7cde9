//! Chooses the node for a group's standbys: one where its pods could run, and in another zone if there is one.

use std::{cmp::Reverse, collections::BTreeMap};

use holdfast_types::{NodeName, PoolPath};
use k8s_openapi::api::core::v1::PodAffinityTerm;
use tokio::time::Instant;

use crate::{
    keys::HOSTNAME,
    model::{Cache, Fellow, Node, Place, Pod, SchedulingConstraints, StandbyRef, Volume, VolumeAttributes, short_hash},
    reconcile::{
        node_capacity::{Ineligible, room_at},
        placement::{self, Destination},
    },
};

const ZONE: &str = "topology.kubernetes.io/zone";
/// Of the standbys that a PV names: the one that is kept up to date, and earlier ones until that is whole.
const MAX_STANDBYS_OF_A_PV: usize = 3;
const MAX_REFUSALS_TOLD: usize = 3;
/// What an agent reserves for each file or folder, beside its data.
const BYTES_FOR_AN_ENTRY: u64 = 2048;
/// For what has not been measured yet.
const LEAST_DATA: u64 = 256 << 10;

pub enum Placed {
    /// For each of the group, what its PV is to name.
    Anew(Vec<Vec<StandbyRef>>),
    /// The first that each PV names. A flaw completes "because", as does the text below.
    There {
        flaw: Option<String>,
        is_reachable: bool,
    },
    Nowhere(String),
}

/// What would make a node of no use, in words that follow its name.
type Flaw = String;

struct Wanted<'a> {
    cache: &'a Cache,
    group: &'a [Fellow<'a>],
    own: Option<&'a Node>,
    pods: Vec<(&'a Pod, SchedulingConstraints)>,
    now: Instant,
}

/// With `is_given_up`, the present node has been of no use for too long.
pub fn decide(cache: &Cache, group: &[Fellow<'_>], is_given_up: bool, now: Instant) -> Placed {
    let users: BTreeMap<_, _> =
        group.iter().flat_map(|it| cache.unfinished_users(it.claim)).map(|pod| (&pod.key, pod)).collect();
    let pods = users.into_values().filter_map(|pod| Some((pod, pod.needs_anywhere()?))).collect();
    let own = group.first().and_then(|it| cache.nodes.get(&it.attrs.place.node));
    let wanted = Wanted { cache, group, own, pods, now };
    let is_own = |it: &StandbyRef| group.iter().any(|member| member.attrs.place.node == it.node);
    let firsts = || group.iter().map(|it| it.attrs.standbys.first().filter(|it| !is_own(it)).map(|it| &it.node));
    let present = firsts().flatten().find_map(|name| cache.nodes.get(name));
    let is_settled = present.is_some_and(|node| firsts().all(|it| it == Some(&node.name)));
    let may_stay = present.filter(|node| !is_given_up && cache.retirement(node).is_none());
    let mut refusals = Vec::new();
    if may_stay.is_none() || !is_settled {
        let others = cache.nodes.values().filter(|node| Some(&node.name) != own.map(|it| &it.name));
        let is_left = |node: &Node| may_stay.is_none() && present.is_some_and(|it| it.name == node.name);
        let offers = others.filter_map(|node| match is_left(node) {
            // Another of its disks may do.
            true => cache.retirement(node).is_none().then(|| Some((node, wanted.offer(node, true).ok()?)))?,
            false => Some((node, wanted.offer(node, false).map_err(|why| refusals.push((node, why))).ok()?)),
        });
        let is_apart = |node: &Node| node.labels.get(ZONE) != own.and_then(|it| it.labels.get(ZONE));
        let has_earlier = |node: &Node| group.iter().any(|it| it.attrs.standbys.iter().any(|it| it.node == node.name));
        let best = offers.min_by_key(|(node, (_, room))| {
            Reverse((
                may_stay.is_some_and(|it| it.name == node.name),
                !is_left(node),
                is_apart(node),
                has_earlier(node),
                *room,
            ))
        });
        if let Some((node, (paths, _))) = best {
            return Placed::Anew(
                group.iter().zip(paths).map(|(it, path)| wanted.list_with(it, &node.name, path)).collect(),
            );
        }
    }
    let nowhere = || {
        let causes = refusals.iter().take(MAX_REFUSALS_TOLD).map(|(node, why)| format!(". Node {} {why}", node.name));
        format!("no other node can take it; add one{}", String::from_iter(causes))
    };
    let is_whole = |node: &Node| {
        cache.newest_generation(group).is_some_and(|all| all.iter().all(|it| it.standby.node == node.name))
    };
    let present = present.filter(|_| is_settled);
    let stays = |(nth, it): &(usize, &StandbyRef)| !is_own(it) && (*nth == 0 || !present.is_some_and(is_whole));
    let lists = group
        .iter()
        .map(|it| Vec::from_iter(it.attrs.standbys.iter().enumerate().filter(stays).map(|it| it.1.clone())));
    let lists: Vec<_> = lists.collect();
    if group.iter().zip(&lists).any(|(it, list)| it.attrs.standbys.len() != list.len()) {
        return Placed::Anew(lists);
    }
    let Some(node) = present else { return Placed::Nowhere(nowhere()) };
    let unreachable = wanted.unreachable();
    let retiring = || cache.retirement(node).map(|sign| sign.to_string());
    let flaw = unreachable.clone().or_else(retiring).or_else(|| wanted.check_pods(node).err());
    let rest = if may_stay.is_none() { format!(", and {}", nowhere()) } else { String::new() };
    Placed::There {
        flaw: flaw.map(|why| format!("its node {} {why}{rest}", node.name)),
        is_reachable: unreachable.is_none(),
    }
}

/// No less than the agent will ask for, or a standby would go to and fro between two nodes that both refuse it.
fn room_needed(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> u64 {
    let usage = cache.reports.get(&attrs.place).and_then(|it| it.usage.get(&volume.name));
    let data = usage.map_or(0, |it| it.bytes.saturating_add(it.inodes.saturating_mul(BYTES_FOR_AN_ENTRY)));
    let data = data.max(LEAST_DATA);
    data.saturating_add(match attrs.limit {
        // It is built beside the two copies.
        Some(_) => data.saturating_add(volume.bytes),
        // The size of a local-path volume is only a wish.
        None if attrs.local_path.is_some() => data,
        None => data.max(volume.bytes),
    })
}

impl Wanted<'_> {
    fn unreachable(&self) -> Option<Flaw> {
        let fault = |it: &Fellow<'_>| match self.cache.reports.get(&it.attrs.standbys.first()?.place()) {
            None => Some(Ineligible::Silent.to_string()),
            Some(report) => report.fault.clone().map(|why| Ineligible::Disk(why).to_string()),
        };
        self.group.iter().find_map(fault)
    }

    /// The pool path for each of the group, and the room that is left then. With `must_leave`, none keeps its path.
    fn offer(&self, node: &Node, must_leave: bool) -> Result<(Vec<PoolPath>, u64), Flaw> {
        self.check_pods(node)?;
        let (cache, mut taken, mut paths, mut left) = (self.cache, BTreeMap::<u64, u64>::new(), Vec::new(), u64::MAX);
        for &Fellow { volume, attrs, .. } in self.group {
            let Destination { pool, paths: candidates } =
                placement::destination(cache, (volume, attrs), node, None).map_err(|why| why.to_string())?;
            let earlier =
                attrs.standbys.iter().find(|it| it.node == node.name && cache.standby(&volume.name, it).is_some());
            let needed = room_needed(cache, volume, attrs);
            let is_present = |path: &PoolPath| attrs.standbys.first().is_some_and(|it| it.path == *path);
            let (mut rooms, mut refusal) = (Vec::new(), Ineligible::Silent);
            for path in candidates.into_iter().filter(|path| !(must_leave && is_present(path))) {
                let place = Place { node: node.name.clone(), path };
                let report = cache.reports.get(&place);
                if report.is_some_and(|it| it.disk.as_ref() == Some(&attrs.disk)) {
                    return Err("shows the volume's own disk".to_owned());
                } else if report.is_some_and(|it| it.holds(&volume.name)) {
                    return Err("has an orphan of the volume in the way; see `kubectl holdfast orphans -A`".to_owned());
                }
                match room_at(cache, &place, pool, placement::limit(cache, volume, attrs), self.now) {
                    Ok(room) => rooms.extend(
                        room.map(|(fs, room)| (room.saturating_sub(*taken.entry(fs).or_default()), fs, place.path)),
                    ),
                    Err(why) => refusal = Ineligible::Disk(why),
                }
            }
            let is_earlier = |path: &PoolPath| earlier.is_some_and(|it| it.path == *path);
            let (room, file_system, path) = rooms
                .into_iter()
                .max_by_key(|(room, _, path)| (is_earlier(path), *room))
                .ok_or_else(|| refusal.to_string())?;
            let needed = if is_earlier(&path) { 0 } else { needed };
            left = left.min(room.checked_sub(needed).ok_or_else(|| Ineligible::Full(room).to_string())?);
            *taken.entry(file_system).or_default() += needed;
            paths.push(path);
        }
        Ok((paths, left))
    }

    /// All that can be told without the scheduler. What the node will have free on the day is not among that.
    fn check_pods(&self, node: &Node) -> Result<(), Flaw> {
        let cache = self.cache;
        let is_near = |term: &PodAffinityTerm, other: &Node| {
            node.labels.get(&term.topology_key).is_some_and(|value| other.labels.get(&term.topology_key) == Some(value))
        };
        for (pod, needs) in &self.pods {
            if let Some(why) = needs.obstacle(node) {
                return Err(why);
            }
            let together = needs
                .affinity
                .pod_affinity
                .iter()
                .flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten());
            // What it needs on its own node may well move with it.
            if let Some(term) = together
                .filter(|it| it.topology_key != HOSTNAME)
                .find(|it| self.own.is_some_and(|own| !is_near(it, own)))
            {
                return Err(format!(
                    "has another {} than the pods that pod {} must be near",
                    term.topology_key, pod.key.name
                ));
            }
            let apart = needs
                .affinity
                .pod_anti_affinity
                .iter()
                .flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten());
            for term in apart {
                let nodes: Vec<&Node> = match term.topology_key == HOSTNAME {
                    true => vec![node],
                    false => cache.nodes.values().filter(|other| is_near(term, other)).collect(),
                };
                let mut others = nodes.into_iter().flat_map(|it| cache.pods_on(&it.name));
                let is_shunned = |other: &&Pod| {
                    other.key.namespace == pod.key.namespace
                        && self.pods.iter().all(|(own, _)| own.uid != other.uid)
                        && other.needs_anywhere().is_some_and(|it| it.is_meant_by(term))
                };
                if let Some(other) = others.find(is_shunned) {
                    return Err(format!(
                        "is too near pod {}, by the anti-affinity of pod {}",
                        other.key.name, pod.key.name
                    ));
                }
            }
            // A volume of Holdfast's on the lost node is made again or stays behind, and any other ties the pod.
            let volumes = pod.claims.iter().filter_map(|key| Some((key, cache.volume_of(cache.claims.get(key)?)?)));
            for (key, pin) in
                volumes.filter(|(_, it)| it.attrs().is_none()).filter_map(|(key, it)| Some((key, it.pin.as_ref()?)))
            {
                if pin.key != HOSTNAME && node.labels.get(&pin.key) != Some(&pin.value) {
                    return Err(format!("cannot reach the volume of claim {}", key.name));
                }
            }
        }
        Ok(())
    }

    /// What a PV names once its standby is at this path. Of the others, those that are whole are the last to be dropped.
    fn list_with(&self, Fellow { volume, attrs, .. }: &Fellow<'_>, node: &NodeName, path: PoolPath) -> Vec<StandbyRef> {
        let is_it = |it: &&StandbyRef| it.node == *node && it.path == path;
        let id = || format!("standby-{}", short_hash(&format!("{:?} {node} {path}", volume.version))).parse().ok();
        let first = attrs.standbys.iter().find(is_it).cloned();
        let first = first.or_else(|| Some(StandbyRef { id: id()?, node: node.clone(), path: path.clone() }));
        let mut others =
            Vec::from_iter(attrs.standbys.iter().filter(|it| it.node != *node && it.node != attrs.place.node).cloned());
        others.sort_by_key(|named| {
            self.cache.standby(&volume.name, named).map_or(1, |it| if it.whole.is_some() { 0 } else { 2 })
        });
        first.into_iter().chain(others).take(MAX_STANDBYS_OF_A_PV).collect()
    }
}
