//! The downtime of PostgreSQL under pgbench in a move that evicts it, in a cold move, and in two passes of rsync.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;

use super::rsync::Link;
use crate::api::call;
use crate::bench::process::Pid;
use crate::bench::report::{Samples, Table, mebibytes, seconds, time};
use crate::database::Pgbench;
use crate::wait::wait_at_most;
use crate::{NODES, Node, Test, VolumeMove};

const ENDS: [Node; 2] = [NODES[1], NODES[2]];
const PATIENCE: Duration = Duration::from_mins(30);

/// What `live-move` measures.
#[derive(clap::Args)]
pub struct Options {
    /// The scale of pgbench's tables, at 15 MiB each.
    #[arg(long, default_value_t = 274)]
    scale: usize,
    /// Transactions a second.
    #[arg(long, default_value_t = 200)]
    rate: usize,
    /// The rate of each node's link, as tc writes it.
    #[arg(long, default_value = "1gbit")]
    link: String,
    /// The file systems, with commas between them.
    #[arg(long, value_delimiter = ',', default_value = "xfs,ext4", value_parser = ["xfs", "btrfs", "ext4"])]
    file_systems: Vec<String>,
    /// How often the pod is restarted, and how often it is moved with an eviction. The other ways run once.
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Restart,
    Live,
    Cold,
    Rsync,
}

struct Site<'a> {
    test: &'a Test,
    db: Pgbench,
    disk: String,
    /// The node that it is on, and the other.
    ends: [Node; 2],
}

pub fn run(options: &Options) -> Result<String> {
    let mut table = Table::default();
    for file_system in &options.file_systems {
        Test::exclusive(|test| Site::open(test, options, file_system)?.measure(options, &mut table, file_system))?;
    }
    let Options { scale, rate, link, .. } = options;
    Ok(format!("{table}\nScale {scale}, {rate} transactions a second, links of {link}. No commit was lost."))
}

impl<'a> Site<'a> {
    fn open(test: &'a Test, options: &Options, file_system: &str) -> Result<Self> {
        let disk = test.unique_path();
        for node in ENDS {
            // The file is sparse.
            test.disk_of(node, &disk, &format!("{}M", 4096 + options.scale * 45), &format!("mkfs.{file_system} -q"))?;
            test.restore_later(move || node.sh("tc qdisc del dev eth0 root").map(drop));
            node.sh(&format!("tc qdisc add dev eth0 root tbf rate {} burst 1mb latency 20ms", options.link))?;
        }
        let pool = test.pool().at(&format!("{disk}/pool")).create()?;
        let class = test.class().pool(&pool).parameter("cleanup", "agent").create()?;
        Ok(Self { test, db: Pgbench::start(test, &class, ENDS, options.scale, options.rate)?, disk, ends: ENDS })
    }

    fn measure(mut self, options: &Options, table: &mut Table, column: &str) -> Result<()> {
        let agents = ENDS.map(|node| call(Pid::agent(node.0))?).into_iter().collect::<Result<Vec<_>>>()?;
        agents.iter().copied().try_for_each(Pid::reset_peak_rss)?;
        let ways = [[Way::Live, Way::Restart].repeat(options.rounds), vec![Way::Cold, Way::Rsync]].concat();
        let (mut whole, mut second_pass) = <(Samples, Duration)>::default();
        for way in &ways {
            // A shutdown writes what the load has left in memory, so each comes after as much load as in a move.
            if let (Way::Restart | Way::Cold, Some(seconds)) = (way, whole.median()) {
                std::thread::sleep(Duration::from_secs_f64(seconds));
            }
            let start = Instant::now();
            match way {
                Way::Restart => self.db.stop_pod()?,
                Way::Live => {
                    self.finish(&self.test.start_evicting(&self.db.claim, self.ends[1])?)?;
                    whole.add_time(start.elapsed());
                }
                Way::Cold => {
                    let cordon = self.test.cordon(self.ends[0])?;
                    self.db.stop_pod()?;
                    self.finish(&self.test.start_move(&self.db.claim, self.ends[1])?)?;
                    cordon.undo()?;
                }
                Way::Rsync => second_pass = self.rsync()?,
            }
            self.db.wait_serving(self.ends[0])?;
            eprintln!("{column}: a step took {}", time(start.elapsed()));
        }
        let volume = self.db.claim.volume()?;
        let size: f64 = volume.node.sh(&format!("du -sm {} | cut -f1", volume.path))?.parse()?;
        let gaps = self.db.check()?;
        ensure!(gaps.len() == ways.len(), "the database was down {} times, not {}", gaps.len(), ways.len());
        let [restart, live, cold] = [Way::Restart, Way::Live, Way::Cold].map(|wanted| {
            let mut samples = Samples::default();
            ways.iter().zip(&gaps).filter(|(way, _)| **way == wanted).for_each(|(_, gap)| samples.add_time(*gap));
            samples
        });
        let beyond = |it: &Samples| it.median().zip(restart.median()).map(|(own, base)| own - base).context("no run");
        let cold_beyond = beyond(&cold)?;
        let share = |beyond: f64| format!("{} ({:.0}%)", seconds(beyond), 100.0 * beyond / cold_beyond);
        let peak = agents.into_iter().map(Pid::peak_rss).try_fold(0.0, |most, it| it.map(|it| it.max(most)))?;
        let rows = [
            ("Size of the volume at the end", mebibytes(size)),
            ("Downtime of a restart, median", format!("{} ({})", restart.time(), restart.spread())),
            ("Downtime of a move that evicts, median", format!("{} ({})", live.time(), live.spread())),
            ("Downtime of a cold move", cold.time()),
            ("Beyond a restart: the cold move", share(cold_beyond)),
            ("Beyond a restart: the move that evicts", share(beyond(&live)?)),
            ("The second pass of rsync, with its sync", share(second_pass.as_secs_f64())),
            ("The whole move that evicts, median", whole.time()),
            ("Peak RSS of an agent", mebibytes(peak)),
        ];
        rows.into_iter().for_each(|(row, text)| table.set(row, column, text));
        Ok(())
    }

    fn finish(&mut self, moving: &VolumeMove) -> Result<()> {
        let (start, mut last) = (Instant::now(), String::new());
        wait_at_most(PATIENCE, "for the move to end", || {
            let status = moving.now()?;
            let now = format!("{} {}", status["phase"], status["rounds"]["current"]);
            if std::mem::replace(&mut last, now) != last {
                eprintln!("  {}: {last}, {} bytes left", time(start.elapsed()), status["rounds"]["leftBytes"]);
            }
            Ok(moving.has_ended()?.then_some(()))
        })?;
        self.ends.reverse();
        moving.wait("Succeeded", &[])
    }

    /// Gives the time of the pass after the pod has stopped.
    fn rsync(&self) -> Result<Duration> {
        let (link, source) = (Link::open(self.ends)?, self.db.claim.volume()?.path);
        let pass = || link.copy(&source, &format!("{}/copy", self.disk), "--inplace --delete");
        pass()?;
        let cordon = self.test.cordon(self.ends[0])?;
        self.db.stop_pod()?;
        let took = pass()?;
        cordon.undo().map(|()| took)
    }
}
