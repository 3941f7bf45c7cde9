//! The histories in which most volumes have a standby, and what admins do about those.

use std::time::Duration;

use holdfast_core::{
    keys,
    model::{Failover, MoveSpec, ObjectKey},
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    api::key,
    cluster::Cluster,
    history::{Action, CLAIMS},
    ledger::Milestone,
    node_fault::NodeFault,
    setup::NODES,
    watches::WATCHES,
};

/// The claims of a pod: one of [`CLAIMS`], or a replica.
const PODS: [&str; 5] = ["x", "y", "db-0", "db-0", "db-1"];

/// Each names a pod.
#[derive(Clone, Debug)]
pub enum Deed {
    /// The PV of its last claim is told to have a standby and to fail over, or to have none.
    Switch(&'static str, bool),
    /// `kubectl holdfast failover`, whether or not anything is lost. With true, `--alone` for its first claim.
    FailOver(&'static str, bool),
    /// Its claims are to move to the node of their standbys.
    MoveToStandby(&'static str),
    OnPrimary(&'static str, NodeFault),
    OnStandby(&'static str, NodeFault),
}

impl Deed {
    /// Gives what is left to do, now that the nodes are known.
    pub fn perform(&self, cluster: &mut Cluster) -> Option<Action> {
        let (Self::Switch(pod, _)
        | Self::FailOver(pod, _)
        | Self::MoveToStandby(pod)
        | Self::OnPrimary(pod, _)
        | Self::OnStandby(pod, _)) = *self;
        let (api, ordinal) = (&mut cluster.api, pod.strip_prefix("db-").map(|it| it.parse().unwrap()));
        let claims: Vec<ObjectKey> = match ordinal {
            Some(ordinal) => api.stateful_set.as_ref()?.claims(ordinal).collect(),
            None => vec![key(pod)],
        };
        let volume = api.volumes.get(&api.claims.get(claims.last()?)?.volume.as_ref()?.parse().ok()?)?.clone();
        let (attrs, named) = (volume.attrs()?, |node: &str| NODES.into_iter().find(|it| *it == node));
        let standby = attrs.standbys.first().and_then(|it| named(it.node.as_str()));
        // Nothing happens to the last node.
        let befall =
            |node: &'static str, fault: &NodeFault| (node != NODES[2]).then(|| Action::OnNode(node, fault.clone()));
        match self {
            Self::Switch(_, is_on) => {
                let (every, milestone) =
                    if *is_on { ("1m", Milestone::SwitchedOn) } else { ("0s", Milestone::SwitchedOff) };
                let changes = [(keys::STANDBY_EVERY, every), (keys::ON_NODE_LOSS, "failover")];
                api.annotate_volume(
                    &volume.name,
                    changes.map(|(key, value)| (key, Some(value.to_owned()))).into(),
                    false,
                );
                cluster.ledger.milestones.extend((*is_on != attrs.policy.has_standby()).then_some(milestone));
                None
            }
            Self::FailOver(_, is_alone) => {
                let claims = &claims[..if *is_alone { 1 } else { claims.len() }];
                let together: Vec<_> = claims.iter().filter(|_| claims.len() > 1).map(|it| it.name.clone()).collect();
                for claim in claims {
                    let (together, failover) = (together.clone(), Some(Failover { automatic: false }));
                    api.create_move(None, MoveSpec { together, failover, ..MoveSpec::of(claim.clone()) });
                }
                None
            }
            Self::MoveToStandby(_) => {
                Some(ordinal.map_or(Action::Move(pod, standby?), |ordinal| Action::Evict(ordinal, standby)))
            }
            Self::OnPrimary(_, fault) => befall(named(attrs.place.node.as_str())?, fault),
            Self::OnStandby(_, fault) => befall(standby?, fault),
        }
    }
}

fn length() -> impl Strategy<Value = Duration> {
    select(&[10, 90, 200, 400][..]).prop_map(Duration::from_secs)
}

fn loss() -> impl Strategy<Value = Vec<NodeFault>> {
    use NodeFault::{DeleteNode, Forget, OutOfService, Partition, PowerOff, Replace, Unmount, Vanish};
    prop_oneof![
        6 => select(vec![Vanish, Vanish, Vanish, DeleteNode, Replace, Unmount, PowerOff, OutOfService]).prop_map(|it| vec![it]),
        1 => Just(vec![PowerOff, Forget]),
        1 => length().prop_map(|it| vec![Partition(it)]),
        2 => length().prop_map(|it| vec![Partition(it), DeleteNode]),
    ]
}

pub fn single() -> impl Strategy<Value = Action> {
    let (pod, node) = (|| select(&PODS[..]), || select(&NODES[..2]));
    prop_oneof![
        3 => (pod(), any::<bool>()).prop_map(|(pod, is_on)| Action::OnStandbys(Deed::Switch(pod, is_on))),
        2 => (pod(), any::<bool>()).prop_map(|(pod, is_alone)| Action::OnStandbys(Deed::FailOver(pod, is_alone))),
        2 => pod().prop_map(|pod| Action::OnStandbys(Deed::MoveToStandby(pod))),
        2 => (pod(), length()).prop_map(|(pod, it)| Action::OnStandbys(Deed::OnStandby(pod, NodeFault::Fill(it)))),
        1 => (node(), length()).prop_map(|(node, it)| Action::OnNode(node, NodeFault::Partition(it))),
        1 => node().prop_map(|node| Action::OnNode(node, NodeFault::OutOfService)),
        3 => Just(Action::Write),
    ]
}

/// A pod's node is lost at some moment of a cut, something happens at some moment of the failover, and nodes return.
/// Some end with a restore of etcd to before the failover, or into it.
pub fn plot_of_failovers() -> impl Strategy<Value = Vec<(Duration, Action)>> {
    use Action::{NewLeader, OnNode, OnStandbys, Write};
    let seconds = Duration::from_secs;
    let choices = (
        select(&PODS[..]),
        loss(),
        0..4,
        vec((0..14, prop_oneof![3 => 0..300_u64, 1 => 0..3000_u64]), 0..4),
        0..1500_u64,
        0..8_u8,
    );
    choices.prop_map(move |(pod, loss, by_hand, troubles, moment, ending)| {
        let claim = if CLAIMS.contains(&pod) { pod } else { "z" };
        let on_primary = |fault| OnStandbys(Deed::OnPrimary(pod, fault));
        let on_standby = |fault| OnStandbys(Deed::OnStandby(pod, fault));
        let mut steps = vec![(0, Action::Claim(claim, "agent")), (10_000, Write)];
        steps.extend(
            [false, true]
                .map(|is_on| (0, OnStandbys(Deed::Switch(pod, is_on))))
                .into_iter()
                .filter(|_| moment % 8 == 1),
        );
        steps.push((49_500 + moment, Write));
        steps.extend((ending < 2).then_some((0, Action::BackUp)));
        steps.extend(loss.into_iter().map(|fault| (0, on_primary(fault))));
        steps.push((0, Write));
        steps.extend(NODES[..2].iter().filter(|_| moment % 8 == 2).map(|node| (0, OnNode(node, NodeFault::Vanish))));
        steps.push(match by_hand {
            0 => (50_000, OnStandbys(Deed::FailOver(pod, moment % 8 == 0))),
            _ => (119_950, Write),
        });
        steps.extend(troubles.into_iter().map(|(which, moment)| {
            let trouble = match which {
                0 | 1 => NewLeader(seconds(moment % 3 * 20)),
                2 | 3 => on_primary(NodeFault::Boot),
                4 => on_primary(NodeFault::MountFirstDisk),
                5 => on_standby(NodeFault::Vanish),
                6 => on_standby(NodeFault::Fill(seconds(90))),
                7 => on_standby(NodeFault::RestartAgent(seconds(moment % 2 * 60))),
                8 => Action::FreezeWatch(usize::try_from(moment).unwrap() % WATCHES, seconds(90)),
                9 => Action::FlakyNetwork(seconds(30)),
                10 => Action::CancelMoves,
                11 => Action::BackUp,
                12 => Action::DeleteClaim(claim),
                _ => OnStandbys(Deed::Switch(pod, false)),
            };
            (moment, trouble)
        }));
        steps.extend([(60_000, Action::Return(claim)), (5_000, Write)]);
        let back =
            NODES[..2].iter().flat_map(|it| [OnNode(it, NodeFault::MountFirstDisk), OnNode(it, NodeFault::Boot)]);
        steps.extend(back.filter(|_| ending % 2 == 0).map(|it| (moment, it)));
        steps.extend((ending < 2).then_some((moment % 3 * 10_000, Action::RollBack(seconds(moment % 2 * 10)))));
        steps.into_iter().map(|(pause, action)| (Duration::from_millis(pause), action)).collect()
    })
}
