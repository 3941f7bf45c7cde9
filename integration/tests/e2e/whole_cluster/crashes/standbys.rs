//! SIGKILL after the steps that bring a standby to a new instant, and after those of a failover.

use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use holdfast_integration::crash::{Process, Steps, election};
use holdfast_integration::{NODES, Node, Test, plugin, wait_until};

use super::strides::Sweep;
use crate::standby::{Standby, every_second, pool_of, write_through};

const ENDS: [Node; 2] = [NODES[1], NODES[2]];

/// At every look, also while the victim is halted or dead, the standby has a whole copy of one instant.
fn sweep(victim: Node, stride: usize, at_least: usize) -> Result<()> {
    Test::exclusive(|t| {
        let class = every_second(t, &pool_of(t, ENDS, &t.unique_path())?).create()?;
        let (claim, volume) = t.claim("data", &class).size("8Mi").provision(ENDS[0])?;
        // One rename changes all files at once, so every instant has the same word in each.
        let write = |word: usize| {
            let fill = format!("for file in a b c; do yes {word} | head -c 300k >next/$file; done");
            let swap = format!("mv -T next {0}/v{word}; ln -s v{word} link; mv -T link {0}/now", volume.path);
            ENDS[0].sh(&format!("cd {}/../..; mkdir -p next; {fill}; {swap}", volume.path)).map(drop)
        };
        write(0)?;
        let (standby, words) =
            (Standby::of(&claim)?, "cat now/* | grep -v '^$' | head -n 10000 | sort -u; cat now/* | wc -c");
        standby.wait(words, "0\n921600")?;
        Sweep { victim: || Process::agent(victim), steps: Steps::Syncs, stride, at_least }.run(t, |nth| {
            write(nth)?;
            wait_until("the standby has the new word", || {
                let Some(seen) = standby.look(words)? else { return Ok(false) };
                ensure!(seen.lines().count() == 2 && seen.ends_with("\n921600"), "the standby is torn: {seen}");
                Ok(seen == format!("{nth}\n921600"))
            })
        })
    })
}

#[test]
fn the_sender_of_a_standby_may_be_killed() -> Result<()> {
    sweep(ENDS[0], 2, 1)
}

#[test]
fn the_receiver_of_a_standby_may_be_killed() -> Result<()> {
    sweep(ENDS[1], 5, 6)
}

/// Each time a new claim loses its directory, and fails over by hand.
fn sweep_failover(victim: fn() -> Result<Process>, steps: Steps, (stride, at_least): (usize, usize)) -> Result<()> {
    Test::exclusive(|t| {
        let (namespace, class) = (t.namespace(), every_second(t, &pool_of(t, ENDS, &t.unique_path())?).create()?);
        let lose = || {
            let (claim, volume) = t.claim(&t.unique_name(), &class).provision(ENDS[0])?;
            write_through(&claim, "precious")?;
            crate::standby::set_interval(&volume, "1h")?;
            ENDS[0].sh(&format!("rm -r {}", volume.path))?;
            let plan = ["failover", &claim.name(), "-n", namespace];
            wait_until("it can fail over", || Ok(plugin::refusal(&plan)?.contains("--yes"))).map(|()| claim)
        };
        let next = Mutex::new(None);
        let victim = || {
            *next.lock().or_else(|_| bail!("poisoned"))? = Some(lose()?);
            victim()
        };
        Sweep { victim, steps, stride, at_least }.run(t, |_| {
            let claim = next.lock().ok().and_then(|mut it| it.take()).context("no claim was lost")?;
            plugin::run(&["failover", &claim.name(), "-n", namespace, "--yes"])?;
            let volume = claim.volume()?;
            assert_eq!((volume.node, &*volume.read("file")?), (ENDS[1], "precious"));
            Ok(())
        })
    })
}

#[test]
fn the_agent_of_a_standby_may_be_killed_in_a_failover() -> Result<()> {
    sweep_failover(|| Process::agent(ENDS[1]), Steps::Syncs, (10, 6))
}

#[test]
fn the_leader_may_be_killed_in_a_failover() -> Result<()> {
    sweep_failover(election::leader, Steps::Sends, (40, 20))
}
