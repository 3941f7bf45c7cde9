//! The agents at both ends of many standbys whose volumes nothing writes to.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::site::{ENDS, Site};
use crate::api::call;
use crate::bench::process::Pid;
use crate::bench::report::{Table, mebibytes, time};

const COLUMNS: [&str; 2] = ["The sending agent", "The receiving agent"];
/// Ten files of 64 KiB.
const FILL: &str = "head -c 640K /dev/urandom | split -b 64K - $volume/";

pub fn measure(site: &Site<'_>, table: &mut Table) -> Result<()> {
    let (count, every, start) = (site.options.volumes, site.options.every, Instant::now());
    let claims = (0..count).map(|nth| site.test.claim(&format!("idle-{nth}"), &site.class).on(ENDS[0]).create());
    let volumes = claims.collect::<Result<Vec<_>>>()?.iter().map(|it| it.volume()).collect::<Result<Vec<_>>>()?;
    let paths = Vec::from_iter(volumes.iter().map(|it| it.path.as_str())).join(" ");
    ENDS[0].sh(&format!("for volume in {paths}; do {FILL}; done; sync -f {}", site.pool.path))?;
    let agents = [call(Pid::agent(ENDS[0].0))??, call(Pid::agent(ENDS[1].0))??];
    for (agent, column) in agents.iter().zip(COLUMNS) {
        table.set(
            &format!("RSS with {count} volumes on {} and no standby", site.file_system),
            column,
            mebibytes(agent.rss()?),
        );
        agent.reset_peak_rss()?;
    }

    volumes.iter().try_for_each(|volume| site.set_interval(volume, every))?;
    site.wait("the first copies", |it| Ok(it.whole == count as f64))?;
    eprintln!("{count} volumes and their standbys took {}", time(start.elapsed()));
    // The last of them is still being brought level with its second copy.
    std::thread::sleep(Duration::from_secs(5));
    let (before, cpu, start) = (site.gauges()?, [agents[0].cpu()?, agents[1].cpu()?], Instant::now());
    std::thread::sleep(Duration::from_secs(every));
    for ((agent, column), cpu) in agents.iter().zip(COLUMNS).zip(cpu) {
        let share = 100.0 * (agent.cpu()? - cpu).as_secs_f64() / start.elapsed().as_secs_f64();
        table.set("RSS with their idle standbys", column, mebibytes(agent.rss()?));
        table.set("Peak RSS, with the first copies", column, mebibytes(agent.peak_rss()?));
        table.set(&format!("Share of a core in {every} idle seconds"), column, format!("{share:.2}%"));
    }
    // Agents that had stopped looking would be cheaper still.
    let after = site.gauges()?;
    ensure!(after.whole == count as f64, "only {} standbys are still whole", after.whole);
    ensure!(after.age < (every + 5) as f64, "a standby was not looked at for {} s", after.age);
    table.set("Bytes sent meanwhile", COLUMNS[0], (after.sent_bytes - before.sent_bytes).to_string());
    Ok(())
}
