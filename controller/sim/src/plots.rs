//! Runs of actions that chance would rarely put in order.

use std::time::Duration;

use proptest::{prelude::*, sample::select};

use crate::{
    history::{Action, CLAIMS},
    node_fault::NodeFault,
    setup::{NODES, OLD_NODE},
    snapshots::Deed,
    watches::{CLAIM_WATCH, NODE_WATCH, VOLUME_WATCH, WATCHES},
};

/// Races that take too many steps in the right order for chance to find them.
pub fn plot() -> impl Strategy<Value = Vec<(Duration, Action)>> {
    use Action::{Claim, DeleteClaim, FlakyNetwork, FreezeWatch, NewLeader, OnNode, Retain};
    let seconds = Duration::from_secs;
    (select(&NODES[..2]), select(&CLAIMS[..]), 0..9, 0..3000_u64).prop_map(move |(node, claim, which, moment)| {
        // Something happens at some moment of a move.
        let during_a_move = |then| {
            let (start, end) =
                ([Claim(claim, "agent"), Action::Move(claim, node)], (seconds(20), Action::Return(claim)));
            start.map(|it| (seconds(3), it)).into_iter().chain([(Duration::from_millis(moment), then), end]).collect()
        };
        let steps = match which {
            // An admin saves data that is due, and the leader does not hear of it.
            0 => [(0, Claim(claim, "agent")), (5, OnNode(node, NodeFault::PowerOff)), (0, Action::ForceOut(claim))]
                .into_iter()
                .chain([(5, FreezeWatch(VOLUME_WATCH, seconds(300)))])
                .chain((0..8).map(|position| (0, Retain(position))))
                .chain([(60, OnNode(node, NodeFault::Boot))])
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
                (0, OnNode(node, NodeFault::DeleteNode)),
                (1, FreezeWatch(NODE_WATCH, seconds(300))),
                (1, OnNode(node, NodeFault::Boot)),
            ],
            4 | 5 => return during_a_move(Action::Return(claim)),
            6 => return during_a_move(NewLeader(seconds(moment % 2 * 10))),
            7 => return during_a_move(if moment % 2 == 0 { Action::CancelMoves } else { DeleteClaim(claim) }),
            // The agents are removed at some moment of a move, and a pod comes at once.
            8 => {
                let removals = NODES.map(|it| OnNode(it, NodeFault::RemoveAgent(seconds(moment % 3 * 20))));
                let start = [Claim(claim, "agent"), Action::Move(claim, node)].map(|it| (seconds(3), it));
                let pauses = [Duration::from_millis(moment / 2)].into_iter().chain(std::iter::repeat(Duration::ZERO));
                return start
                    .into_iter()
                    .chain(pauses.zip(removals.into_iter().chain([Action::Return(claim)])))
                    .collect();
            }
            // A disk returns just as it is given up.
            _ => vec![
                (0, OnNode(node, NodeFault::Unmount)),
                (100, FreezeWatch(VOLUME_WATCH, seconds(90))),
                (60, OnNode(node, NodeFault::MountFirstDisk)),
            ],
        };
        steps.into_iter().map(|(pause, action)| (seconds(pause), action)).collect()
    })
}

/// What takes several steps to leave two copies of a volume, or an object that is older than its disk.
pub fn plot_of_copies() -> impl Strategy<Value = Vec<(Duration, Action)>> {
    use Action::{
        ApplyAgain, BackUp, Claim, DeleteClaim, Inherit, Move, OnNode, Purge, Repair, Return, RollBack, Twin,
    };
    let seconds = Duration::from_secs;
    let choices = (select(&NODES[..]), select(&CLAIMS[..]), select(&["agent", "trash"][..]), 0..10_u64, 0..4000_u64);
    choices.prop_map(move |(node, claim, class, which, moment)| {
        let (pick, overlap) = (usize::try_from(moment).unwrap(), seconds(moment % 3 * 10));
        let steps = match which {
            0 => vec![
                (0, Claim(claim, "trash")),
                (5_000, BackUp),
                (0, DeleteClaim(claim)),
                (moment * 9, RollBack(overlap)),
            ],
            1 | 2 => vec![
                (0, Claim(claim, class)),
                (5_000, Move(claim, node)),
                (moment * (which - 1), BackUp),
                (moment % 7 * 300, if moment % 2 == 0 { Action::CancelMoves } else { Action::RestartPods }),
                (9_000, Return(claim)),
                (9_000, if moment % 5 == 0 { DeleteClaim(claim) } else { Action::RestartPods }),
                (9_000, RollBack(overlap)),
            ],
            3 => vec![
                (0, Claim(claim, class)),
                (5_000, ApplyAgain(overlap, seconds(moment % 4 * 15))),
                (70_000, Repair),
                (0, Return(claim)),
            ],
            4 => vec![(0, Inherit(CLAIMS[pick % 3], false)), (0, Inherit(claim, true)), (120_000, Purge(OLD_NODE, 0))],
            5 => vec![
                (0, Claim(claim, class)),
                (5_000, Twin(pick, moment % 2 == 0)),
                (120_000, if moment % 3 == 0 { Move(claim, node) } else { DeleteClaim(claim) }),
            ],
            6 => vec![
                (0, Claim(claim, "trash")),
                (5_000, DeleteClaim(claim)),
                (moment * 60, Action::Restore(claim)),
                (9_000, Return(claim)),
            ],
            7 => {
                let cordon = |node| (3_000, OnNode(node, NodeFault::Cordon(seconds(90))));
                vec![(0, Claim(claim, "follow")), cordon("a"), cordon("b"), (0, Action::Replace(claim))]
            }
            8 => vec![
                (0, Claim(claim, class)),
                (5_000, Action::Clone(CLAIMS[pick % 3], claim)),
                (moment, DeleteClaim(claim)),
            ],
            // The source is lost for good while its copy may be whole.
            _ => vec![
                (0, Claim(claim, class)),
                (5_000, Move(claim, "c")),
                (moment, OnNode(NODES[pick % 2], NodeFault::Vanish)),
            ],
        };
        steps.into_iter().map(|(pause, action)| (Duration::from_millis(pause), action)).collect()
    })
}

/// Something happens at some moment of a snapshot, which is then used or deleted.
pub fn plot_of_snapshots() -> impl Strategy<Value = Vec<(Duration, Action)>> {
    use Action::{Claim, DeleteClaim, NewLeader, OnNode, OnSnapshots};
    let seconds = Duration::from_secs;
    (select(&NODES[..]), any::<bool>(), 0..7, 0..6, 0..1500_u64).prop_map(
        move |(node, is_group, during, after, moment)| {
            let during = match during {
                0 => NewLeader(seconds(moment % 2 * 10)),
                1 => OnNode(node, NodeFault::RestartAgent(seconds(1))),
                2 => DeleteClaim("x"),
                3 => Action::Replace("x"),
                4 => Action::Move("x", node),
                5 => Action::BackUp,
                _ => Action::Clone("z", "x"),
            };
            let after = match after {
                0 | 1 => OnSnapshots(Deed::Restore("z", "x")),
                2 | 3 => OnSnapshots(Deed::RollBack("x")),
                4 => Action::RollBack(seconds(moment % 2 * 10)),
                _ => OnSnapshots(Deed::Delete("x")),
            };
            let take = OnSnapshots(if is_group { Deed::TakeGroup(["x", "y"]) } else { Deed::Take("x") });
            let steps =
                [(0, Claim("x", "agent")), (0, Claim("y", "trash")), (5_000, take), (moment, during), (30_000, after)];
            let steps = steps.into_iter().chain([(moment * 9, Action::Return("x"))]);
            steps.map(|(pause, action)| (Duration::from_millis(pause), action)).collect()
        },
    )
}

/// Something happens at some moment of a move whose pod runs and writes.
pub fn plot_of_live_moves() -> impl Strategy<Value = Vec<(Duration, Action)>> {
    use Action::{Claim, Evict, NewLeader, OnNode, Write};
    let seconds = Duration::from_secs;
    (select(&NODES[..]), select(&NODES[..2]), 0..4, 0..9, 0..9000_u64).prop_map(
        move |(to, node, start, during, moment)| {
            let start = match start {
                0 => vec![Claim("x", "agent"), Action::MoveInUse("x", to), Write, Action::Leave("x")],
                1 => vec![Write, Evict(0, Some(to))],
                2 => vec![Write, Evict(0, None), Evict(1, None)],
                _ => vec![Write, OnNode(node, NodeFault::Retire(seconds(200)))],
            };
            let during = match during {
                0 => NewLeader(seconds(moment % 2 * 10)),
                1 => OnNode(node, NodeFault::RestartAgent(seconds(moment % 2 * 120))),
                2 => OnNode(node, NodeFault::RemoveAgent(seconds(20))),
                3 => Action::CancelMoves,
                4 => Action::SpendBudget(seconds(30)),
                5 => Action::FreezeWatch(usize::try_from(moment).unwrap() % WATCHES, seconds(30)),
                6 => Action::Expand(usize::try_from(moment).unwrap(), 1),
                7 => Action::BackUp,
                _ => Action::FlakyNetwork(seconds(30)),
            };
            let rest =
                [(Duration::from_millis(moment), during), (seconds(1), Write), (seconds(30), Action::Return("x"))];
            start.into_iter().map(|it| (seconds(3), it)).chain(rest).collect()
        },
    )
}
