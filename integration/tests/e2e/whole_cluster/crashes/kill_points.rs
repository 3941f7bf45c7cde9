//! SIGKILL for agent, controller and helper after each step of their work.

use anyhow::{Context, Result};
use holdfast_integration::crash::{Stepper, Steps};
use holdfast_integration::{NODES, Node, Test, Volume, product};

use super::site::Site;
use super::sweep::Operation::{self, Abandon, Create, Delete, FirstUse};
use super::sweep::{Sweep, Victim};

/// Runs one job for each node at once, since most of the time goes into waiting for kubelets.
fn side_by_side<T: Send>(jobs: [T; 3], run: impl Fn(Node, T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let run = &run;
        let threads: Vec<_> =
            NODES.into_iter().zip(jobs).map(|(node, job)| scope.spawn(move || run(node, job))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

#[test]
fn an_agent_may_be_killed_after_each_step_of_create_and_delete() -> Result<()> {
    Test::exclusive(|t| {
        t.restore_later(|| NODES.into_iter().try_for_each(|node| product::wait_for_agent(node).map(drop)));
        let job = |operation, steps, at_least| anyhow::Ok((Site::new(t, "agent")?, operation, steps, at_least));
        let jobs = [
            vec![job(FirstUse, Steps::Syncs, 12)?],
            vec![job(Create, Steps::Syncs, 6)?, job(Abandon, Steps::Syncs, 6)?],
            vec![job(Delete, Steps::SyncsAndRemovals, 8)?],
        ];
        side_by_side(jobs, |node, jobs| {
            jobs.into_iter().try_for_each(|(mut site, operation, steps, at_least)| {
                Sweep { victim: Victim::Agent, operation, steps, node, at_least }.run(&mut site)
            })
        })
    })
}

fn sweep_leader(operation: Operation, cleanup: &str, at_least: usize) -> Result<()> {
    Test::exclusive(|t| {
        t.restore_later(product::wait_for_controllers);
        let sweep = Sweep { victim: Victim::Leader, operation, steps: Steps::Sends, node: NODES[0], at_least };
        sweep.run(&mut Site::new(t, cleanup)?)
    })
}

#[test]
fn the_leader_may_be_killed_after_each_step_of_create() -> Result<()> {
    sweep_leader(Create, "agent", 4)
}

#[test]
fn a_claim_deleted_while_the_leader_is_dead_leaves_nothing() -> Result<()> {
    sweep_leader(Abandon, "agent", 4)
}

#[test]
fn the_leader_may_be_killed_after_each_step_of_delete() -> Result<()> {
    sweep_leader(Delete, "helperPod", 8)
}

#[test]
fn a_helper_may_be_killed_before_during_and_after_its_work() -> Result<()> {
    const FILES: usize = 10;
    Test::exclusive(|t| {
        // Where the helper is halted, and how many files it has left by then.
        let jobs = [
            (Site::new(t, "helperPod")?, "getdents64", false, 1, FILES),
            (Site::new(t, "helperPod")?, "unlinkat", true, 4, FILES - 4),
            (Site::new(t, "helperPod")?, "fsync", false, 1, 0),
        ];
        side_by_side(jobs, |node, (mut site, call, inside_volume, nth, left)| {
            let [_bystander, order] = &site.add_settled(node, 2)?[..] else { unreachable!() };
            let volume = Volume::named(&order.volume)?;
            node.sh(&format!("cd {}; touch $(seq 2 {FILES})", volume.path))?;
            let folder = if inside_volume { format!("/erasing/{}", volume.name) } else { "/erasing".to_owned() };
            let stepper = Stepper::in_next_helper(node, call, &folder, nth)?;

            site.delete(order)?;
            let step = stepper.wait_halted(|| Ok(!volume.exists()?))?.context("no helper was halted")?;
            assert_eq!(node.existing(&format!("{}/.holdfast/erasing/*/*", site.pool.path))?.len(), left);
            stepper.kill(&step);

            site.wait_settled()?;
            if left > 0 {
                volume.events().warning("VolumeFailedDelete", &["137"])?;
            }
            Ok(())
        })
    })
}
