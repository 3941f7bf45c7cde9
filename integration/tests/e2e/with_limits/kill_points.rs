//! SIGKILL for the agent after each step of a limited volume's making, growing and deletion.

use anyhow::{Result, bail, ensure};
use holdfast_integration::crash::{Process, Stepper, Steps};
use holdfast_integration::{Claim, Class, Node, Pool, Test, product};

use super::{BTRFS, EXT4, block_claim, enable_btrfs_quotas, loop_devices, pool_on, switch_on, wait_nothing_left};

/// Runs `life` with one kill after each step in turn. It gets a trap to set around the operation under test.
fn sweep(limit: &str, at_least: usize, life: impl Fn(&Test, &Trap, &Class) -> Result<Claim>) -> Result<()> {
    switch_on()?;
    Test::with_own_node(|t, node| {
        t.restore_later(move || product::wait_for_agent(node).map(drop));
        let (disk, pool) = pool_on(t, node, if limit == "btrfs" { BTRFS } else { EXT4 })?;
        if limit == "btrfs" {
            enable_btrfs_quotas(node, &disk)?;
        }
        let class = t.class().pool(&pool).parameter("limit", limit).parameter("cleanup", "agent").create()?;
        t.claim("first-use", &class).provision(node)?.0.delete_and_wait_erased()?;
        for nth in 1..40 {
            let trap = Trap { node, pool: &pool, nth, is_sprung: false.into() };
            let claim = life(t, &trap, &class)?;
            claim.delete()?;
            claim.wait_gone()?;
            wait_nothing_left(node, &pool, &format!("pvc-{}", claim.uid()))?;
            if !trap.is_sprung.get() {
                ensure!(nth > at_least, "only {} steps were seen", nth - 1);
                return Ok(());
            }
        }
        bail!("the steps do not end")
    })
}

struct Trap<'a> {
    node: Node,
    pool: &'a Pool,
    nth: usize,
    is_sprung: std::cell::Cell<bool>,
}

impl Trap<'_> {
    fn around<T>(&self, begin: impl FnOnce() -> Result<T>, is_done: impl Fn(&T) -> Result<bool>) -> Result<T> {
        let agent = Process::agent(self.node)?;
        let stepper = Stepper::after(&agent, Steps::SyncsAndMounts, self.nth)?;
        let begun = begin()?;
        if let Some(step) = stepper.wait_halted(|| is_done(&begun))? {
            println!("Killed after step {}, {:.100}", self.nth, step.call);
            self.is_sprung.set(true);
            agent.kill_with_pod()?;
        }
        Ok(begun)
    }

    /// Checks that the volume is mounted once, and has room for this many Mi.
    fn check(&self, claim: &Claim, mebibytes: u64) -> Result<()> {
        let volume = claim.volume()?;
        let free: u64 = self.node.sh(&format!("echo $(($(stat -f -c '%a * %S' {}) >> 20))", volume.path))?.parse()?;
        assert!((mebibytes..=mebibytes * 11 / 10).contains(&free), "{free}Mi");
        assert_eq!(loop_devices(self.node, &volume.name)?.len(), 1);
        Ok(())
    }
}

#[test]
fn the_agent_may_be_killed_after_each_step_of_making_an_image() -> Result<()> {
    sweep("image", 12, |t, trap, class| {
        let order = || t.claim("data", class).size("256Mi").on(trap.node).create();
        let claim = trap.around(order, |claim| Ok(!claim.size_and_conditions()?.0.is_empty()))?;
        trap.check(&claim, 256)?;
        claim.volume()?.write("file", "usable")?;
        Ok(claim)
    })
}

#[test]
fn the_agent_may_be_killed_after_each_step_of_growing_an_image() -> Result<()> {
    sweep("image", 4, |t, trap, class| {
        let (claim, volume) = t.claim("data", class).size("256Mi").provision(trap.node)?;
        volume.write("file", "precious")?;
        volume.settled_record()?;
        trap.around(|| claim.request("512Mi"), |()| Ok(claim.size_and_conditions()?.0 == "512Mi"))?;
        claim.wait_size("512Mi")?;
        trap.check(&claim, 512)?;
        assert_eq!(volume.read("file")?, "precious");
        Ok(claim)
    })
}

#[test]
fn the_agent_may_be_killed_after_each_step_of_deleting_an_image() -> Result<()> {
    sweep("image", 4, |t, trap, class| {
        let (claim, volume) = t.claim("data", class).provision(trap.node)?;
        volume.settled_record()?;
        trap.around(|| claim.delete(), |()| Ok(!volume.exists()? && trap.pool.traces(trap.node)?.is_empty()))?;
        volume.wait_gone()?;
        Ok(claim)
    })
}

#[test]
fn the_agent_may_be_killed_after_each_step_of_making_a_block_volume() -> Result<()> {
    sweep("image", 8, |t, trap, class| {
        let order = || block_claim(t, "data", class, trap.node);
        let claim = trap.around(order, |claim| Ok(!claim.size_and_conditions()?.0.is_empty()))?;
        let volume = claim.volume()?;
        assert_eq!(trap.node.sh(&format!("blockdev --getsize64 {}", volume.path))?, (32 << 20).to_string());
        assert_eq!(loop_devices(trap.node, &volume.name)?.len(), 1);
        Ok(claim)
    })
}

#[test]
fn the_agent_may_be_killed_after_each_step_of_making_a_subvolume() -> Result<()> {
    sweep("btrfs", 4, |t, trap, class| {
        let order = || t.claim("data", class).size("16Mi").on(trap.node).create();
        let claim = trap.around(order, |claim| Ok(!claim.size_and_conditions()?.0.is_empty()))?;
        let file = format!("{}/file", claim.volume()?.path);
        let fill = format!("dd if=/dev/zero of={file} bs=1M count=32 conv=fsync || true; stat -c %s {file}");
        let written = trap.node.sh(&fill)?.parse::<u64>()? >> 20;
        assert!((8..=16).contains(&written), "{written}Mi");
        Ok(claim)
    })
}
