//! Upgrades a lab cluster that runs an earlier release. `integration/upgrade` makes one and starts this.

mod rollout;
mod site;

use anyhow::{Result, bail, ensure};
use holdfast_integration::{NODES, Node, Test, plugin};

use crate::rollout::Rollout;
use crate::site::Site;

const SMALL: usize = 4096;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [old_image, old_plugin] = &arguments[..] else { bail!("give the old image's name and the old plugin's path") };
    Test::exclusive(|t| upgrade(&mut Site::new(t, old_plugin)?, &Rollout::new(old_image)?))?;
    println!("The upgrade has lost nothing.");
    Ok(())
}

fn upgrade(site: &mut Site<'_>, rollout: &Rollout) -> Result<()> {
    let [first, second, third] = NODES;
    println!("The old release makes volumes, fills its trash, and begins a move");
    rollout.expect_old(true, &NODES)?;
    for name in ["stays", "goes-early", "goes-late", "wanders"] {
        site.add(name, first, SMALL)?;
    }
    let running = site.run_pod("stays")?;
    let (restored_early, restored_late) = (site.trash("early", second)?, site.trash("late", second)?);
    let purged = site.trash("purged", second)?;
    let copy = site.begin_long_move("first", first, second)?;
    let (held_early, held_late) =
        (site.hold_move("held-early", third, first)?, site.hold_move("held-late", third, first)?);

    println!("The new controller works with the old agents");
    rollout.controller()?;
    rollout.expect_old(false, &NODES)?;
    copy.wait_further()?;
    site.finish(copy)?;
    site.erase("goes-early")?;
    site.release(held_early, "")?;
    site.restore(restored_early)?;
    live_whole_lives(site, "between", third)?;
    rollout.expect_old(false, &NODES)?;

    println!("One new agent receives from an old one, and sends to one");
    let copies = [site.begin_long_move("second", first, second)?, site.begin_long_move("third", second, third)?];
    rollout.agent(second)?;
    copies.iter().try_for_each(|copy| copy.wait_further())?;
    [second, third].into_iter().try_for_each(|node| site.move_by_old_plugin("wanders", node))?;
    rollout.expect_old(false, &[first, third])?;

    println!("The other agents follow, and the moves end");
    rollout.all_agents()?;
    rollout.expect_old(false, &[])?;
    copies.iter().try_for_each(|copy| copy.wait_further())?;
    copies.into_iter().try_for_each(|copy| site.finish(copy))?;
    site.release(held_late, "evicts no pods")?;

    println!("The old plugin works with the new release");
    site.erase("goes-late")?;
    site.restore(restored_late)?;
    site.purge(purged)?;
    site.move_by_old_plugin("wanders", first)?;
    live_whole_lives(site, "after", third)?;
    site.check_old_plugin_shows("stays")?;
    ensure!(plugin::run(&["repair", "--dry-run"])?.contains("Nothing to change"), "the new plugin would repair");
    ensure!(running.is_ready()?, "the pod has not outlasted the upgrade");
    site.audit()
}

/// Each way in which a volume can be made and removed.
fn live_whole_lives(site: &mut Site<'_>, prefix: &str, node: Node) -> Result<()> {
    for cleanup in ["helperPod", "agent"] {
        let name = format!("{prefix}-{}", cleanup.to_lowercase());
        site.add_with(&name, node, SMALL, ("cleanup", cleanup))?;
        site.erase(&name)?;
    }
    let entry = site.trash(&format!("{prefix}-purged"), node)?;
    site.purge(entry)?;
    let name = format!("{prefix}-expired");
    site.add_with(&name, node, SMALL, ("keepDeletedFor", "1s"))?;
    site.delete(&name)?;
    site.wait_no_trash(node)
}
