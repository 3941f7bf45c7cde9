//! What a history is made of.

use std::time::Duration;

use holdfast_core::model::{Growth, MoveSpec, ObjectKey, Source, StatefulSet};
use holdfast_types::{NodeName, VolumeName};
use proptest::{collection::vec, prelude::*, sample::select};
use tokio::time::Instant;

use crate::{
    admin,
    api::key,
    cluster::Cluster,
    etcd_restore, evictions, leader,
    node_fault::{NodeFault, build_host, register},
    plots::{plot, plot_of_copies, plot_of_live_moves, plot_of_snapshots},
    setup::{CLASSES, GI, LOCAL_PATH_CLASS, NODES, OLD_NODE},
    sim::Sim,
    snapshots::Deed,
    standby_plots::{self, plot_of_failovers},
    watches::WATCHES,
};

/// Few, so that they are reused.
pub const CLAIMS: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Debug)]
pub struct History {
    /// Chooses every delay and loss, and the order of Kubernetes's moves.
    pub seed: u64,
    replicas: i64,
    templates: usize,
    is_ordered: bool,
    publishes_capacity: bool,
    has_old_node: bool,
    has_standbys: bool,
    /// Each with the pause before it.
    pub actions: Vec<(Duration, Action)>,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// A claim of this name and class, and a pod that uses it.
    Claim(&'static str, &'static str),
    DeleteClaim(&'static str),
    /// As `DeleteClaim`, and the pod goes without waiting for its kubelet.
    ForceOut(&'static str),
    RestartPods,
    /// A pod leaves this claim, and it is asked to move to this node.
    Move(&'static str, &'static str),
    /// As `Move`, and the pod stays.
    MoveInUse(&'static str, &'static str),
    /// This claim's pod ends.
    Leave(&'static str),
    /// The claims of this replica are asked to move, and its pod may be evicted for that.
    Evict(i64, Option<&'static str>),
    /// No pod can be evicted for this long.
    SpendBudget(Duration),
    Write,
    /// A pod comes for this claim, if none has it.
    Return(&'static str),
    CancelMoves,
    /// The claim of the PV at this position asks for this many Gi more.
    Expand(usize, u64),
    /// A tenant rewrites `selected-node`.
    Retarget(&'static str, &'static str),
    /// A tenant's claim names the PV at this position, which is another's.
    Covet(usize),
    Retain(usize),
    DeleteVolume(usize),
    OnNode(&'static str, NodeFault),
    /// The old leader goes on for this long. Zero is a crash.
    NewLeader(Duration),
    FreezeWatch(usize, Duration),
    FlakyNetwork(Duration),
    StallKubernetes(Duration),
    /// The first claim is made as a clone of the second, with a pod.
    Clone(&'static str, &'static str),
    /// This claim's pod is made again.
    Replace(&'static str),
    /// local-path-provisioner has made this claim's volume. With true, its directory is a symlink to another.
    Inherit(&'static str, bool),
    /// A second PV names the directory of the one at this position. With true, through a symlink.
    Twin(usize, bool),
    /// Of all that is on this node's disk, that at this position.
    Purge(&'static str, usize),
    Restore(&'static str),
    BackUp,
    /// The old leader goes on for this long, with what it has seen since the backup.
    RollBack(Duration),
    /// The cluster's state is lost. The PVs and the claims are applied again, each after its delay.
    ApplyAgain(Duration, Duration),
    Repair,
    OnSnapshots(Deed),
    OnStandbys(standby_plots::Deed),
}

type Steps = Vec<(Duration, Action)>;

fn single(action: impl Strategy<Value = Action>) -> impl Strategy<Value = Steps> {
    let pause = select(&[0, 3, 15, 50, 200, 1_000, 10_000, 60_000, 120_010, 200_000][..]);
    (pause.prop_map(Duration::from_millis), action).prop_map(|step| vec![step])
}

fn steps() -> impl Strategy<Value = Steps> {
    prop_oneof![
        60 => single(Action::any()),
        4 => plot(),
        3 => plot_of_copies(),
        3 => plot_of_snapshots(),
        2 => plot_of_live_moves(),
    ]
}

impl History {
    /// A PV comes to lead to the second volume of a group through a symlink, just as both are copied.
    pub fn with_late_twin_in_a_group() -> Self {
        let actions = vec![
            (Duration::from_millis(15), Action::Evict(1, None)),
            (Duration::ZERO, Action::OnNode("b", NodeFault::Boot)),
            (Duration::ZERO, Action::Claim("x", "agent")),
            (Duration::from_secs(5), Action::Twin(604, true)),
        ];
        let (is_ordered, publishes_capacity, has_old_node, has_standbys) = (true, false, true, false);
        let seed = 6_655_713_644_207_363_752;
        Self { seed, replicas: 2, templates: 2, is_ordered, publishes_capacity, has_old_node, has_standbys, actions }
    }

    pub fn any() -> impl Strategy<Value = Self> {
        Self::of(vec(steps(), 1..24), false)
    }

    pub fn with_standbys() -> impl Strategy<Value = Self> {
        let steps = || prop_oneof![6 => steps(), 2 => single(standby_plots::single()), 2 => plot_of_failovers()];
        // The plot can tell when the replicas' cuts are taken only if it comes first.
        let plot_first = (plot_of_failovers(), vec(steps(), 0..4)).prop_map(|(plot, rest)| [vec![plot], rest].concat());
        Self::of(prop_oneof![vec(steps(), 1..12), plot_first], true)
    }

    fn of(runs: impl Strategy<Value = Vec<Steps>>, has_standbys: bool) -> impl Strategy<Value = Self> {
        let actions = runs.prop_map(|steps| steps.concat());
        (any::<u64>().no_shrink(), 0..=3i64, 1..=2usize, any::<(bool, bool, bool)>(), actions).prop_map(
            move |(seed, replicas, templates, (is_ordered, publishes_capacity, has_old_node), actions)| Self {
                seed,
                replicas,
                templates,
                is_ordered,
                publishes_capacity,
                has_old_node,
                has_standbys,
                actions,
            },
        )
    }

    pub fn set_the_stage(&self, cluster: &mut Cluster) {
        for name in NODES.into_iter().chain(self.has_old_node.then_some(OLD_NODE)) {
            let name: NodeName = name.parse().unwrap();
            build_host(cluster, &name);
            register(cluster, &name);
        }
        let templates = ["data", "log"][..self.templates].iter().map(ToString::to_string).collect();
        let (uid, ordinals) = (cluster.api.fresh(), 0..self.replicas);
        cluster.api.stateful_set = Some(StatefulSet { key: key("db"), uid, ordinals, templates });
        (cluster.is_ordered, cluster.api.publishes_capacity) = (self.is_ordered, self.publishes_capacity);
        cluster.has_standbys = self.has_standbys;
    }
}

impl Action {
    fn any() -> impl Strategy<Value = Self> {
        use NodeFault::{Boot, DeleteNode, Forget, MountFirstDisk, PowerOff, Relabel, Replace, Unmount, Vanish};
        let length = || select(&[0, 1, 10, 90, 300][..]).prop_map(Duration::from_secs);
        let fault = prop_oneof![
            8 => select(vec![Boot, Boot, PowerOff, DeleteNode, Vanish, Replace, Unmount, MountFirstDisk, Relabel, Forget]),
            1 => length().prop_map(NodeFault::Hang),
            1 => length().prop_map(NodeFault::RestartAgent),
            1 => length().prop_map(NodeFault::RemoveAgent),
            1 => length().prop_map(NodeFault::Fill),
            1 => length().prop_map(NodeFault::TurnReadOnly),
            1 => length().prop_map(NodeFault::Cordon),
            1 => length().prop_map(NodeFault::Retire),
        ];
        let claim = || select(&CLAIMS[..]);
        prop_oneof![
            8 => (claim(), select(&CLASSES[..])).prop_map(|(name, class)| Self::Claim(name, class)),
            6 => claim().prop_map(Self::DeleteClaim),
            1 => Just(Self::RestartPods),
            3 => (claim(), select(&NODES[..])).prop_map(|(name, node)| Self::Move(name, node)),
            1 => (claim(), select(&NODES[..])).prop_map(|(name, node)| Self::MoveInUse(name, node)),
            1 => claim().prop_map(Self::Leave),
            2 => (0..3_i64, proptest::option::of(select(&NODES[..]))).prop_map(|(ordinal, to)| Self::Evict(ordinal, to)),
            1 => length().prop_map(Self::SpendBudget),
            2 => Just(Self::Write),
            2 => claim().prop_map(Self::Return),
            1 => Just(Self::CancelMoves),
            3 => (0..8usize, 1..4u64).prop_map(|(position, more)| Self::Expand(position, more)),
            1 => (claim(), select(&NODES[..])).prop_map(|(name, node)| Self::Retarget(name, node)),
            1 => (0..8usize).prop_map(Self::Covet),
            2 => (0..8usize).prop_map(Self::Retain),
            1 => (0..8usize).prop_map(Self::DeleteVolume),
            10 => (select(&NODES[..2]), fault).prop_map(|(node, fault)| Self::OnNode(node, fault)),
            3 => select(&[0, 0, 1, 10, 40][..]).prop_map(|seconds| Self::NewLeader(Duration::from_secs(seconds))),
            4 => (0..WATCHES, length()).prop_map(|(watch, length)| Self::FreezeWatch(watch, length)),
            2 => length().prop_map(Self::FlakyNetwork),
            1 => length().prop_map(Self::StallKubernetes),
            2 => (claim(), claim()).prop_map(|(name, original)| Self::Clone(name, original)),
            1 => claim().prop_map(Self::Replace),
            1 => claim().prop_map(|name| Self::Claim(name, LOCAL_PATH_CLASS)),
            2 => (claim(), any::<bool>()).prop_map(|(name, is_behind_symlink)| Self::Inherit(name, is_behind_symlink)),
            1 => (0..8usize, any::<bool>()).prop_map(|(position, through_symlink)| Self::Twin(position, through_symlink)),
            2 => (select(&["a", "b", "c", OLD_NODE][..]), 0..8usize).prop_map(|(node, position)| Self::Purge(node, position)),
            1 => claim().prop_map(Self::Restore),
            2 => Just(Self::BackUp),
            4 => prop_oneof![
                3 => claim().prop_map(Deed::Take),
                1 => Just(Deed::TakeGroup(["x", "y"])),
                2 => claim().prop_map(Deed::Delete),
                1 => (claim(), claim()).prop_map(|(name, snapshot)| Deed::Restore(name, snapshot)),
                1 => claim().prop_map(Deed::RollBack),
            ].prop_map(Self::OnSnapshots),
            1 => prop_oneof![
                2 => select(&[0, 10, 40][..]).prop_map(|seconds| Self::RollBack(Duration::from_secs(seconds))),
                1 => (length(), length()).prop_map(|(volumes, claims)| Self::ApplyAgain(volumes, claims)),
                1 => Just(Self::Repair),
            ],
        ]
    }

    pub fn perform(&self, sim: &Sim) {
        sim.peek(|cluster| cluster.trace(format_args!("*** {self:?}")));
        match self {
            Self::NewLeader(overlap) => leader::start(sim, *overlap),
            Self::RollBack(overlap) => {
                sim.step(etcd_restore::roll_back);
                leader::start(sim, *overlap);
            }
            _ => sim.step(|cluster| self.change(sim, cluster)),
        }
    }

    fn change(&self, sim: &Sim, cluster: &mut Cluster) {
        let api = &mut cluster.api;
        let names: Vec<VolumeName> = api.volumes.keys().cloned().collect();
        let nth = |position: usize| names.get(position.checked_rem(names.len())?);
        match *self {
            Self::Claim(_, LOCAL_PATH_CLASS) if !cluster.hosts.keys().any(|it| it.as_str() == OLD_NODE) => {}
            Self::Claim(name, class) => drop(api.create_claim_and_pod(name, class)),
            Self::Clone(name, original) => {
                let class = if api.counter.is_multiple_of(2) { "agent" } else { "trash" };
                if name != original && api.create_claim_and_pod(name, class) {
                    let source = Some(Source::Claim(original.to_owned(), None));
                    api.edit_claim(&key(name), |it| it.request.as_mut().unwrap().source = source);
                }
            }
            Self::Replace(name) => {
                api.delete_pod(&key(name), true);
                Self::Return(name).change(sim, cluster);
            }
            Self::Inherit(name, is_behind_symlink) => admin::inherit(cluster, name, is_behind_symlink),
            Self::Twin(position, through_symlink) => {
                nth(position).iter().for_each(|it| admin::write_twin(cluster, it, through_symlink))
            }
            Self::Purge(node, position) => admin::purge(cluster, &node.parse().unwrap(), position),
            Self::Restore(name) => admin::restore(cluster, name),
            Self::BackUp => cluster.backup = Some(api.clone()),
            Self::ApplyAgain(volumes_after, claims_after) => {
                etcd_restore::apply_again(sim, cluster, (volumes_after, claims_after))
            }
            Self::Repair => api.bind_again(),
            Self::OnSnapshots(deed) => deed.perform(cluster),
            Self::OnStandbys(ref deed) => deed.perform(cluster).iter().for_each(|it| it.change(sim, cluster)),
            Self::DeleteClaim(name) | Self::ForceOut(name) => {
                api.delete_pod(&key(name), matches!(self, Self::ForceOut(_)));
                api.edit_claim(&key(name), |claim| claim.terminating = true);
            }
            Self::Move(name, node) => {
                api.delete_pod(&key(name), false);
                Self::MoveInUse(name, node).change(sim, cluster);
            }
            Self::MoveInUse(name, node) => {
                api.create_move(None, MoveSpec { to: node.parse().ok(), ..MoveSpec::of(key(name)) })
            }
            Self::Leave(name) => api.delete_pod(&key(name), false),
            Self::Evict(ordinal, to) => evictions::order(api, ordinal, to),
            Self::SpendBudget(length) => {
                api.is_budget_spent = true;
                sim.later(length, |cluster| cluster.api.is_budget_spent = false);
            }
            Self::Write => evictions::write(cluster),
            Self::Return(name) => {
                if api.claims.get(&key(name)).is_some_and(|it| !it.terminating) && !api.pods.contains_key(&key(name)) {
                    api.create_pod(&key(name), vec![key(name)], false);
                }
            }
            Self::CancelMoves => Vec::from_iter(api.moves.keys().cloned())
                .iter()
                .for_each(|name| api.edit_move(name, |it| it.terminating = true)),
            Self::RestartPods => {
                let running: Vec<_> = api.pods.values().filter(|pod| pod.ready).map(|pod| pod.key.clone()).collect();
                running.iter().for_each(|key| api.edit_pod(key, |pod| pod.ready = false));
            }
            Self::Expand(position, more) => {
                let volume = nth(position).map(|name| api.volumes[name].clone());
                let Some(volume) = volume.filter(|it| it.attrs().is_some()) else { return };
                let has = volume.bytes;
                api.edit_claim(volume.claim.as_ref().unwrap(), |claim| {
                    if claim.volume.as_deref() == Some(volume.name.as_str()) {
                        let growth =
                            claim.growth.get_or_insert(Box::new(Growth { wanted: has, has, ..Growth::default() }));
                        growth.wanted += more * GI;
                    }
                });
            }
            Self::Retarget(name, node) => api.select_node(&key(name), Some(&node.parse().unwrap())),
            Self::Covet(position) => {
                let Some(volume) = nth(position) else { return };
                let key = ObjectKey::new("thief", &format!("data-{}", api.fresh())).unwrap();
                api.create_claim(&key, "recreate");
                let growth = Some(Box::new(Growth { wanted: 2 * GI + 1, has: GI, ..Growth::default() }));
                api.edit_claim(&key, |it| {
                    (it.volume, it.request, it.growth) = (Some(volume.to_string()), None, growth)
                });
            }
            Self::Retain(position) => nth(position).iter().for_each(|name| api.annotate_volume(name, [].into(), true)),
            Self::DeleteVolume(position) => nth(position).iter().for_each(|name| api.delete_volume(name)),
            Self::OnNode(node, ref fault) => {
                fault.inject(sim, cluster, node.parse().unwrap());
                crate::standby_checks::note_losses(cluster);
            }
            Self::FreezeWatch(watch, length) => {
                let newest = cluster.leaders.values_mut().next_back();
                newest.into_iter().for_each(|leader| leader.frozen_until[watch] = Instant::now() + length);
            }
            Self::FlakyNetwork(length) => cluster.flaky_until = Instant::now() + length,
            Self::StallKubernetes(length) => cluster.stalled_until = Instant::now() + length,
            Self::NewLeader(_) | Self::RollBack(_) => {}
        }
    }
}
