//! Agent, guard and controller die while a pod is paused.

use anyhow::{Context, Result};
use holdfast_integration::crash::{PauseWitness, Process, Stepper, election, paused_pods, wait_none_paused};
use holdfast_integration::snapshot::Snapshot;
use holdfast_integration::{Claim, NODES, Node, Test, TestPod, Volume, product, wait_until};
use serde_json::json;

use super::snapshots::start_group;
use crate::snapshots::groups::in_turn_across_nodes;
use crate::snapshots::writer::{check, check_pair, in_turn, wait_goes_on, written};
use crate::snapshots::{patient, set_max_pause};

/// A snapshot whose agent is halted, just after it has asked the guard for a pause.
struct Halted {
    agent: Process,
    stepper: Stepper,
    snapshot: Snapshot,
    written: usize,
}

fn trap(agent: &Process) -> Result<Stepper> {
    Stepper::after_sending(agent, r#"{\"pods\":[\""#)
}

fn wait_paused(node: Node) -> Result<()> {
    wait_until(&format!("a pod on {node} is paused"), || Ok(!paused_pods(node)?.is_empty()))
}

impl Halted {
    fn new(t: &Test, (claim, volume, _): &(Claim, Volume, TestPod)) -> Result<Self> {
        let agent = Process::agent(volume.node)?;
        let (stepper, written) = (trap(&agent)?, written(volume)?);
        let snapshot = t.snapshot(&t.unique_name(), claim)?;
        let has_ended = || Ok(snapshot.now()?.is_some_and(|it| it.is_ready() || it.failure().is_some()));
        stepper.wait_halted(has_ended)?.with_context(|| format!("no pause was asked for:\n{}", stepper.log()))?;
        Ok(Self { agent, stepper, snapshot, written })
    }
}

fn restore_product_later(t: &Test) {
    t.restore_later(product::wait_for_controllers);
    t.restore_later(|| NODES.into_iter().try_for_each(|node| product::wait_for_agent(node).map(drop)));
}

/// `maxPause` is longer than any wait here, so it is not what lets the pods go on.
#[test]
fn a_pod_goes_on_when_the_agent_or_the_guard_or_both_are_killed() -> Result<()> {
    Test::exclusive(|t| {
        restore_product_later(t);
        let class = patient(t, &t.pool().create()?).create()?;
        let mut sites = Vec::new();
        for node in NODES {
            let (claim, volume) = t.claim(node.0, &class).provision(node)?;
            let folder = format!("/{node}");
            let pod = t.pod(node.0).mount(&claim).start_lasting(&in_turn(&folder, &folder))?;
            sites.push((claim, volume, pod));
        }
        sites.iter().try_for_each(|(.., pod)| wait_until("the writer is Ready", || pod.is_ready()))?;

        let mut snapshots = Vec::new();
        for (site, (kills_agent, kills_guard)) in sites.iter().zip([(true, false), (false, true), (true, true)]) {
            let (Halted { agent, stepper, snapshot, written: before }, volume) = (Halted::new(t, site)?, &site.1);
            wait_paused(volume.node)?;
            let (at_pause, guard) = (written(volume)?, agent.guard()?);
            assert_eq!(written(volume)?, at_pause, "a paused pod writes");
            if kills_guard {
                guard.end_with("KILL")?;
            }
            if kills_agent {
                agent.end_with("KILL")?;
            }
            drop(stepper);
            snapshots.push((snapshot, before));
        }
        for (_, volume, _) in &sites {
            wait_none_paused(volume.node)?;
            wait_goes_on(volume)?;
        }

        let [(of_agent, first), (of_guard, _), (of_both, third)] = &snapshots[..] else { unreachable!() };
        check(NODES[0], &of_agent.wait_ready()?.path, *first)?;
        check(NODES[2], &of_both.wait_ready()?.path, *third)?;
        // The pause did not hold, so that attempt does not count, and the pod has its rest before the next.
        of_guard.events().warning("SnapshotWaiting", &["guard", "tried again"])?;
        assert!(of_guard.now()?.is_some_and(|it| !it.is_ready()));
        of_guard.delete()?;
        of_guard.wait_gone()?;

        // An agent that hangs holds the pod for no longer than `maxPause`.
        let (site @ (_, volume, pod), node) = (&sites[1], NODES[1]);
        set_max_pause(volume, "5s")?;
        let (witness, halted) = (PauseWitness::of(pod)?, Halted::new(t, site)?);
        witness.wait_seen()?;
        wait_none_paused(node)?;
        wait_goes_on(volume)?;
        set_max_pause(volume, "10m")?;
        halted.agent.end_with("KILL")?;
        drop(halted.stepper);
        check(node, &halted.snapshot.wait_ready()?.path, halted.written)?;

        // So that no later test waits out the backoff of these containers.
        NODES.into_iter().try_for_each(|node| Process::agent(node)?.kill_with_pod())
    })
}

#[test]
fn pods_on_two_nodes_go_on_when_the_leader_that_has_them_paused_is_killed() -> Result<()> {
    Test::exclusive(|t| {
        restore_product_later(t);
        let class = patient(t, &t.pool().create()?).create()?;
        let (near, far) =
            (t.claim("near", &class).on(NODES[0]).create()?, t.claim("far", &class).on(NODES[1]).create()?);
        in_turn_across_nodes(t, &near, &far)?;
        let (volume, leader) = (far.volume()?, election::leader()?);
        let (stepper, before) = (trap(&Process::agent(NODES[1])?)?, written(&volume)?);

        let [a, z] = start_group(t.namespace(), "both", ["near", "far"])?;
        stepper.wait_halted(|| Ok(false))?;
        NODES[..2].iter().copied().try_for_each(wait_paused)?;
        leader.kill_with_pod()?;
        drop(stepper);
        election::expire(&leader)?;

        let (a, z) = (a.wait_ready()?, z.wait_ready()?);
        check_pair((a.node, &a.path), (z.node, &z.path), before)?;
        NODES.into_iter().try_for_each(wait_none_paused)?;
        wait_goes_on(&volume)
    })
}

#[test]
fn pods_go_on_at_once_when_another_node_of_their_group_cannot_pause() -> Result<()> {
    Test::exclusive(|t| {
        let class = patient(t, &t.pool().create()?).create()?;
        let (near, _) = t.claim("near", &class).provision(NODES[0])?;
        let (far, _) = t.claim("far", &class).provision(NODES[1])?;
        let witness = PauseWitness::of(&t.pod("writer").mount(&near).run_and_stay(&in_turn("/near", "/near"))?)?;
        // It never gets a process, so nothing shows that it has stopped.
        let secret = json!({"secret": {"secretName": "absent"}});
        t.pod("stuck")
            .mount(&far)
            .volume("secret", secret)
            .start("true")?
            .events()
            .warning("FailedMount", &["absent"])?;

        let group = start_group(t.namespace(), "both", ["near", "far"])?;
        group[1].events().warning("SnapshotWaiting", &["cannot be paused", "tried again"])?;
        witness.wait_seen()?;
        assert_eq!(paused_pods(NODES[0])?, [""; 0]);
        group.iter().try_for_each(Snapshot::delete)?;
        group.iter().try_for_each(Snapshot::wait_gone)
    })
}
