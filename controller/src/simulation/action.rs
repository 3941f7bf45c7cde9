//! What a history is made of.

use std::time::Duration;

use holdfast_proto::{NodeName, VolumeName};
use proptest::{collection::vec, prelude::*, sample::select};
use tokio::time::Instant;

use super::{
    api::key,
    leader::{self, CLAIM_WATCH, CLASSES, NODE_WATCH, VOLUME_WATCH, WATCHES},
    machine::GI,
    mishap::{Mishap, NODES, build_machine, register},
    truth::{Sim, Truth},
};
use crate::model::{Growth, MoveSpec, StatefulSet};

/// Few, so that they are reused.
const CLAIMS: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Debug)]
pub struct History {
    /// Chooses every delay and loss, and the order of Kubernetes's moves.
    pub seed: u64,
    replicas: i64,
    templates: usize,
    is_ordered: bool,
    publishes_capacity: bool,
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
    OnNode(&'static str, Mishap),
    /// The old leader goes on for this long. Zero is a crash.
    NewLeader(Duration),
    FreezeWatch(usize, Duration),
    FlakyNetwork(Duration),
    StallKubernetes(Duration),
}

impl History {
    pub fn any() -> impl Strategy<Value = Self> {
        let pause = select(&[0, 3, 15, 50, 200, 1_000, 10_000, 60_000, 120_010, 200_000][..]);
        let single = (pause.prop_map(Duration::from_millis), Action::any()).prop_map(|step| vec![step]);
        let actions = vec(prop_oneof![15 => single, 1 => plot()], 1..24).prop_map(|steps| steps.concat());
        (any::<u64>().no_shrink(), 0..=3i64, 1..=2usize, any::<(bool, bool)>(), actions).prop_map(
            |(seed, replicas, templates, (is_ordered, publishes_capacity), actions)| Self {
                seed,
                replicas,
                templates,
                is_ordered,
                publishes_capacity,
                actions,
            },
        )
    }

    pub fn set_the_stage(&self, truth: &mut Truth) {
        for name in NODES.map(|name| name.parse::<NodeName>().unwrap()) {
            build_machine(truth, &name);
            register(truth, &name);
        }
        let templates = ["data", "log"][..self.templates].iter().map(ToString::to_string).collect();
        let (uid, ordinals) = (truth.api.fresh(), 0..self.replicas);
        truth.api.stateful_set = Some(StatefulSet { key: key("db"), uid, ordinals, templates });
        (truth.is_ordered, truth.api.publishes_capacity) = (self.is_ordered, self.publishes_capacity);
    }
}

/// Races that take too many steps in the right order for chance to find them.
fn plot() -> impl Strategy<Value = Vec<(Duration, Action)>> {
    use Action::{Claim, DeleteClaim, FlakyNetwork, FreezeWatch, NewLeader, OnNode, Retain};
    let seconds = Duration::from_secs;
    (select(&NODES[..2]), select(&CLAIMS[..]), 0..8, 0..3000_u64).prop_map(move |(node, claim, which, moment)| {
        // Something happens at some moment of a move.
        let during_a_move = |then| {
            let (start, end) =
                ([Claim(claim, "agent"), Action::Move(claim, node)], (seconds(20), Action::Return(claim)));
            start.map(|it| (seconds(3), it)).into_iter().chain([(Duration::from_millis(moment), then), end]).collect()
        };
        let steps = match which {
            // An admin saves data that is due, and the leader does not hear of it.
            0 => [(0, Claim(claim, "agent")), (5, OnNode(node, Mishap::PowerOff)), (0, Action::ForceOut(claim))]
                .into_iter()
                .chain([(5, FreezeWatch(VOLUME_WATCH, seconds(300)))])
                .chain((0..8).map(|position| (0, Retain(position))))
                .chain([(60, OnNode(node, Mishap::Boot))])
                .collect(),
            // An agent changes over to a leader that has not seen the claim which it has just served.
            1 => vec![
                (0, DeleteClaim(claim)),
                (5, NewLeader(seconds(10))),
                (0, FreezeWatch(CLAIM_WATCH, seconds(60))),
                (0, FreezeWatch(VOLUME_WATCH, seconds(60))),
                (0, FlakyNetwork(seconds(10))),
                (0, Claim(claim, "agent")),
                (1, Action::StallKubernetes(seconds(60))),
            ],
            // A Node returns, and the leader does not hear of it.
            2 => vec![
                (0, OnNode(node, Mishap::DeleteNode)),
                (1, FreezeWatch(NODE_WATCH, seconds(300))),
                (1, OnNode(node, Mishap::Boot)),
            ],
            4 | 5 => return during_a_move(Action::Return(claim)),
            6 => return during_a_move(NewLeader(seconds(moment % 2 * 10))),
            7 => return during_a_move(if moment % 2 == 0 { Action::CancelMoves } else { DeleteClaim(claim) }),
            // A disk returns just as it is given up.
            _ => vec![
                (0, OnNode(node, Mishap::Unmount)),
                (100, FreezeWatch(VOLUME_WATCH, seconds(90))),
                (60, OnNode(node, Mishap::MountFirstDisk)),
            ],
        };
        steps.into_iter().map(|(pause, action)| (seconds(pause), action)).collect()
    })
}

impl Action {
    fn any() -> impl Strategy<Value = Self> {
        use Mishap::{Boot, DeleteNode, Forget, MountFirstDisk, PowerOff, Relabel, Replace, Unmount, Vanish};
        let length = || select(&[0, 1, 10, 90, 300][..]).prop_map(Duration::from_secs);
        let mishap = prop_oneof![
            8 => select(vec![Boot, Boot, PowerOff, DeleteNode, Vanish, Replace, Unmount, MountFirstDisk, Relabel, Forget]),
            1 => length().prop_map(Mishap::Hang),
            1 => length().prop_map(Mishap::RestartAgent),
        ];
        let claim = || select(&CLAIMS[..]);
        prop_oneof![
            8 => (claim(), select(&CLASSES[..])).prop_map(|(name, class)| Self::Claim(name, class)),
            6 => claim().prop_map(Self::DeleteClaim),
            1 => Just(Self::RestartPods),
            3 => (claim(), select(&NODES[..])).prop_map(|(name, node)| Self::Move(name, node)),
            2 => claim().prop_map(Self::Return),
            1 => Just(Self::CancelMoves),
            3 => (0..8usize, 1..4u64).prop_map(|(position, more)| Self::Expand(position, more)),
            1 => (claim(), select(&NODES[..])).prop_map(|(name, node)| Self::Retarget(name, node)),
            1 => (0..8usize).prop_map(Self::Covet),
            2 => (0..8usize).prop_map(Self::Retain),
            1 => (0..8usize).prop_map(Self::DeleteVolume),
            10 => (select(&NODES[..2]), mishap).prop_map(|(node, mishap)| Self::OnNode(node, mishap)),
            3 => select(&[0, 0, 1, 10, 40][..]).prop_map(|seconds| Self::NewLeader(Duration::from_secs(seconds))),
            4 => (0..WATCHES, length()).prop_map(|(watch, length)| Self::FreezeWatch(watch, length)),
            2 => length().prop_map(Self::FlakyNetwork),
            1 => length().prop_map(Self::StallKubernetes),
        ]
    }

    pub fn perform(&self, sim: &Sim) {
        sim.peek(|truth| truth.trace(format_args!("*** {self:?}")));
        match self {
            Self::NewLeader(overlap) => leader::start(sim, *overlap),
            _ => sim.step(|truth| self.change(sim, truth)),
        }
    }

    fn change(&self, sim: &Sim, truth: &mut Truth) {
        let api = &mut truth.api;
        let names: Vec<VolumeName> = api.volumes.keys().cloned().collect();
        let nth = |position: usize| names.get(position.checked_rem(names.len())?);
        match *self {
            Self::Claim(name, class) => {
                let key = key(name);
                if !api.claims.contains_key(&key) && !api.pods.contains_key(&key) {
                    api.create_claim(&key, class);
                    api.create_pod(&key, vec![key.clone()], false);
                }
            }
            Self::DeleteClaim(name) | Self::ForceOut(name) => {
                api.delete_pod(&key(name), matches!(self, Self::ForceOut(_)));
                api.edit_claim(&key(name), |claim| claim.terminating = true);
            }
            Self::Move(name, node) => {
                api.delete_pod(&key(name), false);
                api.create_move(MoveSpec {
                    claim: key(name),
                    to: node.parse().ok(),
                    together: Vec::new(),
                    follows: None,
                });
            }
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
                let Some(volume) = nth(position).map(|name| api.volumes[name].clone()) else { return };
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
                let key = key(&format!("data-thief-{}", api.fresh()));
                api.create_claim(&key, "recreate");
                let growth = Some(Box::new(Growth { wanted: 2 * GI + 1, has: GI, ..Growth::default() }));
                api.edit_claim(&key, |it| {
                    (it.volume, it.request, it.growth) = (Some(volume.to_string()), None, growth)
                });
            }
            Self::Retain(position) => nth(position).iter().for_each(|name| api.annotate_volume(name, [].into(), true)),
            Self::DeleteVolume(position) => nth(position).iter().for_each(|name| api.delete_volume(name)),
            Self::OnNode(node, ref mishap) => mishap.befall(sim, truth, node.parse().unwrap()),
            Self::FreezeWatch(watch, length) => {
                let newest = truth.leaders.values_mut().next_back();
                newest.into_iter().for_each(|leader| leader.frozen_until[watch] = Instant::now() + length);
            }
            Self::FlakyNetwork(length) => truth.flaky_until = Instant::now() + length,
            Self::StallKubernetes(length) => truth.stalled_until = Instant::now() + length,
            Self::NewLeader(_) => {}
        }
    }
}
