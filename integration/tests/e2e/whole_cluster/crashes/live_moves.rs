//! SIGKILL for sender, receiver and controller after the steps of a move that evicts a writer.

use anyhow::{Result, ensure};
use holdfast_integration::crash::{Process, Steps, election};
use holdfast_integration::{NODES, Node, Test, VolumeMove};

use super::{site::Site, strides::Sweep};
use crate::moves::in_use::wait_untainted;

const ENDS: [Node; 2] = [NODES[1], NODES[2]];

/// Moves one volume to and fro. `victim` is given source and target.
fn sweep(steps: Steps, (stride, at_least): (usize, usize), victim: fn([Node; 2]) -> Result<Process>) -> Result<()> {
    Test::exclusive(|t| {
        let (site, namespace) = (Site::new(t, "agent")?, t.namespace());
        let (db, claims) = t.scribes(&site.class, &ENDS[..1], t.pod("db"))?;
        let ends = || {
            let [one, other] = ENDS;
            anyhow::Ok(if claims[0].volume()?.node == one { [one, other] } else { [other, one] })
        };
        Sweep { victim: || victim(ends()?), steps, stride, at_least }.run(t, |_| {
            let [from, to] = ends()?;
            VolumeMove::start_evicting(namespace, "data-db-0", to)?.wait("Succeeded", &["Moved from"])?;
            db.verify(0, to, &[from])?;
            let (left, there) = (site.pool.traces(from)?, site.pool.traces(to)?);
            ensure!(left.is_empty() && there.len() == 2, "not just a directory and its record: {left:?} and {there:?}");
            wait_untainted(from)
        })
    })
}

#[test]
fn the_sender_may_be_killed_in_a_move_that_evicts() -> Result<()> {
    sweep(Steps::Syncs, (8, 6), |[source, _]| Process::agent(source))
}

#[test]
fn the_receiver_may_be_killed_in_a_move_that_evicts() -> Result<()> {
    sweep(Steps::Syncs, (12, 10), |[_, target]| Process::agent(target))
}

#[test]
fn the_leader_may_be_killed_in_a_move_that_evicts() -> Result<()> {
    sweep(Steps::Sends, (50, 40), |_| election::leader())
}
