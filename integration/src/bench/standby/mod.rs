//! What a standby costs a volume's pod, the network and the agents, and how soon it takes over.

mod fio;
mod idle;
mod site;
mod throughput;
mod traffic;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use self::{site::Site, throughput::Load};
use super::report::{Samples, Table};
use crate::Test;
use crate::database::failover::{GRACE, Series, side_by_side};

/// What `standby` measures.
#[derive(clap::Args)]
pub struct Options {
    /// The parts to run, with commas between them.
    #[arg(long, value_delimiter = ',', default_value = "idle,traffic,fio,pgbench,loss")]
    parts: Vec<Part>,
    /// The file systems, with commas between them. The idle standbys are on the first.
    #[arg(long, value_delimiter = ',', default_value = "xfs,ext4", value_parser = ["xfs", "btrfs", "ext4"])]
    file_systems: Vec<String>,
    /// How often each part but the idle one measures on each file system.
    #[arg(long, default_value_t = 2, value_parser = positive())]
    rounds: u64,
    /// The standbyEvery of fio, pgbench and the idle volumes, in seconds. Each is measured for that long.
    #[arg(long, default_value_t = 60, value_parser = positive())]
    every: u64,
    /// For how many seconds fio and pgbench are measured with no standby, before and after each round.
    #[arg(long, default_value_t = 15, value_parser = positive())]
    seconds: u64,
    /// The size of the file that fio writes to.
    #[arg(long, default_value_t = 256, value_parser = positive())]
    mebibytes: u64,
    /// The scale of pgbench's tables, at 15 MiB each.
    #[arg(long, default_value_t = 10, value_parser = positive())]
    scale: u64,
    /// How many blocks of 8 KiB change in a round of the traffic part.
    #[arg(long, default_value_t = 1000, value_parser = positive())]
    writes: u64,
    /// How many volumes are idle.
    #[arg(long, default_value_t = 100, value_parser = positive())]
    volumes: u64,
    /// Chooses the instants of the losses.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Memory and CPU time of both agents, with many idle standbys.
    Idle,
    /// Bytes sent for bytes changed.
    Traffic,
    /// Throughput of random writes, and the pause.
    Fio,
    /// Throughput of PostgreSQL, and the pause.
    Pgbench,
    /// The time from a node's loss to a Running pod.
    Loss,
}

fn positive() -> RangedU64ValueParser<u64> {
    RangedU64ValueParser::new().range(1..)
}

pub fn run(options: &Options) -> Result<String> {
    let (mut table, mut agents, has) = (Table::default(), Table::default(), |part| options.parts.contains(&part));
    if has(Part::Fio) || has(Part::Traffic) {
        fio::check(options, has(Part::Traffic))?;
    }
    // First, while the agents' memory shows nothing else.
    if let Some(file_system) = options.file_systems.first().filter(|_| has(Part::Idle)) {
        Test::exclusive(|t| idle::measure(&Site::open(t, options, file_system)?, &mut agents))?;
    }
    for part in [Part::Traffic, Part::Fio, Part::Pgbench].into_iter().filter(|part| has(*part)) {
        for file_system in &options.file_systems {
            Test::exclusive(|t| {
                let site = Site::open(t, options, file_system)?;
                match part {
                    Part::Fio => throughput::measure(&site, Load::fio(&site)?, &mut table),
                    Part::Pgbench => throughput::measure(&site, Load::pgbench(&site)?, &mut table),
                    _ => traffic::measure(&site, &mut table),
                }
            })?;
        }
    }
    if has(Part::Loss) {
        Test::exclusive(|t| losses(t, options, &mut table))?;
    }
    let Options { every, mebibytes, scale, .. } = options;
    let tables = [table, agents].into_iter().filter(|it| !it.is_empty()).map(|it| format!("{it}\n"));
    Ok(format!(
        "{}The standbyEvery of fio, pgbench and the idle volumes is {every}s. fio's file has {mebibytes} MiB, and \
         pgbench's scale is {scale}.",
        String::from_iter(tables)
    ))
}

/// Each file system has up to two databases, which lose their nodes side by side.
fn losses(t: &Test, options: &Options, table: &mut Table) -> Result<()> {
    let (rounds, mut rng) = (usize::try_from(options.rounds)?, fastrand::Rng::with_seed(options.seed));
    let shares = [rounds.div_ceil(2), rounds / 2].into_iter().filter(|losses| *losses > 0);
    let all = shares.flat_map(|losses| options.file_systems.iter().map(move |file_system| (file_system, losses)));
    let all = Vec::from_iter(all.map(|(file_system, losses)| Series { file_system, losses, seed: rng.u64(..) }));
    let outcomes = side_by_side(t, &all)?;
    for file_system in &options.file_systems {
        let own = all.iter().zip(&outcomes).filter(|(series, _)| series.file_system == file_system);
        let mut times = Samples::default();
        own.flat_map(|(_, losses)| losses).for_each(|loss| times.add_time(loss.until_running));
        let row = format!("From a loss to a Running pod, with a nodeLossGrace of {GRACE}, median");
        table.set(&row, file_system, format!("{} ({})", times.time(), times.spread()));
    }
    Ok(())
}
