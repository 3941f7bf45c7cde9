//! SIGKILL for sender, receiver and controller after each step of a move.

use anyhow::{Context, Result, bail, ensure};
use holdfast_integration::crash::{Process, Stepper, Steps, election};
use holdfast_integration::{NODES, Node, Test, VolumeMove, product};

use super::site::Site;

const MOST_STEPS: usize = 120;

/// Moves one volume to and fro, and kills the victim one step later each time. `victim` is given source and target.
fn sweep(t: &Test, steps: Steps, at_least: usize, victim: impl Fn(Node, Node) -> Result<Process>) -> Result<()> {
    t.restore_later(product::wait_for_controllers);
    t.restore_later(|| NODES.into_iter().try_for_each(|node| product::wait_for_agent(node).map(drop)));
    let (mut site, mut from, mut to) = (Site::new(t, "agent")?, NODES[1], NODES[2]);
    let order = site.add_settled(from, 1)?.pop().context("no volume")?;
    for nth in 1..MOST_STEPS {
        let process = victim(from, to)?;
        let stepper = Stepper::after(&process, steps, nth)?;
        let moving = VolumeMove::start(t.namespace(), &order.claim, to)?;
        let step = stepper.wait_halted(|| moving.has_ended())?;
        ensure!(step.is_some() || nth > at_least, "the move is done in too few steps:\n{}", stepper.log());
        if step.is_some() {
            process.kill_with_pod()?;
        }
        drop(stepper);
        election::expire(&process)?;

        moving.wait("Succeeded", &["Moved from"]).with_context(|| format!("step {nth}"))?;
        let moved = site.ledger[&order.volume].moved(&order.pv()?.context("the PV is gone")?)?;
        site.ledger.insert(order.volume.clone(), moved);
        site.wait_settled().with_context(|| format!("step {nth}"))?;
        let Some(step) = step else { return Ok(()) };
        println!("killed after step {nth}, {:.120}", step.call);
        (from, to) = (to, from);
    }
    bail!("the steps do not end")
}

#[test]
fn the_sender_may_be_killed_after_each_step() -> Result<()> {
    Test::exclusive(|t| sweep(t, Steps::Syncs, 6, |source, _| Process::agent(source)))
}

#[test]
fn the_receiver_may_be_killed_after_each_step() -> Result<()> {
    Test::exclusive(|t| sweep(t, Steps::Syncs, 8, |_, target| Process::agent(target)))
}

#[test]
fn the_leader_may_be_killed_after_each_step() -> Result<()> {
    Test::exclusive(|t| sweep(t, Steps::Sends, 20, |_, _| election::leader()))
}
