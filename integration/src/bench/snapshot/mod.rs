//! Snapshots of a volume that a pod writes to, on three file systems, against `cp -a --reflink=auto`.

mod load;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;

use self::load::Load;
use super::process::Pid;
use super::report::{Samples, Table, mebibytes, time};
use crate::api::call;
use crate::lab::kubectl;

use crate::{Disk, SHARED_NODE, Test, TestPod, Volume, plugin, snapshot, wait_for};

/// How the message of a snapshot that has failed for good begins.
const NOT_TAKEN: &str = "The snapshot is not taken";
const MEBIBYTE: f64 = 1_048_576.0;

/// What `snapshot` measures.
#[derive(clap::Args)]
pub struct Options {
    /// The size of the one large file; 0 leaves it out.
    #[arg(long, default_value_t = 2048)]
    mebibytes: usize,
    /// How many files of 4 KiB; 0 leaves them out.
    #[arg(long, default_value_t = 100_000)]
    files: usize,
    /// The file systems, with commas between them.
    #[arg(long, value_delimiter = ',', default_value = "xfs,btrfs,ext4", value_parser = ["xfs", "btrfs", "ext4"])]
    file_systems: Vec<String>,
    /// How often a snapshot and a copy are made at most.
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
    /// Start no further round with the same data after this long.
    #[arg(long, default_value_t = 15)]
    seconds: u64,
    /// The class's maxPause.
    #[arg(long, default_value = "2s")]
    max_pause: String,
}

/// The rounds with one load on one file system. Sizes are in MiB.
#[derive(Default)]
struct Figures {
    pause: Samples,
    stall: Samples,
    ready: Samples,
    space: Samples,
    refusals: Vec<(Duration, String)>,
    copy: Samples,
    copy_space: Samples,
    peak_rss: f64,
}

/// A volume in use, alone on its disk.
struct Site<'a> {
    test: &'a Test,
    disk: Disk,
    volume: Volume,
    writer: TestPod,
}

pub fn run(options: &Options) -> Result<String> {
    let mut sections = Vec::new();
    for load in Load::all(options.mebibytes, options.files) {
        let (mut table, mut notes) = (Table::default(), String::new());
        for file_system in &options.file_systems {
            let mut figures = Figures::default();
            eprintln!("{}, on {file_system}", load.title);
            Test::shared(|test| Site::open(test, options, &load, file_system)?.measure(options, &mut figures))?;
            figures.fill(&mut table, file_system);
            for (took, why) in &figures.refusals {
                notes += &format!("\nOn {file_system}, after {}: {why}\n", time(*took));
            }
        }
        sections.push(format!("{}, with a maxPause of {}:\n\n{table}{notes}", load.title, options.max_pause));
    }
    ensure!(!sections.is_empty(), "there is nothing to measure: raise --mebibytes or --files");
    Ok(sections.join("\n"))
}

impl Figures {
    fn fill(&self, table: &mut Table, column: &str) {
        let size = |samples: &Samples| samples.median().map(mebibytes).unwrap_or_default();
        let rows = [
            ("Snapshots taken and refused", format!("{} and {}", self.ready.count(), self.refusals.len())),
            ("Pause, median", self.pause.time()),
            ("Spread of the pause", self.pause.spread()),
            ("The writer's longest wait, median", self.stall.time()),
            ("Time to ready, median", self.ready.against(&self.copy)),
            ("`cp -a --reflink=auto` and sync, median", self.copy.time()),
            ("Space of a snapshot, median", size(&self.space)),
            ("Space of a copy by `cp`, median", size(&self.copy_space)),
            ("Peak RSS of the agent", mebibytes(self.peak_rss)),
        ];
        rows.into_iter().for_each(|(row, text)| table.set(row, column, text));
    }
}

impl<'a> Site<'a> {
    fn open(test: &'a Test, options: &Options, load: &Load, file_system: &str) -> Result<Self> {
        snapshot::install()?;
        // The file is sparse. It holds the volume, and each round's snapshot and copy.
        let size = format!("{}M", 2048 + load.room_mebibytes() * (2 * options.rounds + 2));
        let disk = test.disk_of(SHARED_NODE, &test.unique_path(), &size, &format!("mkfs.{file_system} -q"))?;
        let pool = test.pool().at(&format!("{}/pool", disk.path)).only_on(SHARED_NODE).create()?;
        let class = test.class().pool(&pool).parameter("maxPause", &options.max_pause).parameter("cleanup", "agent");
        let claim = test.claim("data", &class.create()?).size(&format!("{}Mi", load.room_mebibytes()));
        let (claim, volume) = claim.provision(SHARED_NODE)?;
        load.fill(&volume)?;
        let writer = load.start_writer(test, &claim)?;
        Ok(Self { test, disk, volume, writer })
    }

    fn measure(&self, options: &Options, figures: &mut Figures) -> Result<()> {
        let agent = call(Pid::agent(SHARED_NODE.0))??;
        agent.reset_peak_rss()?;
        let start = Instant::now();
        for round in 1..=options.rounds {
            self.take(round, figures)?;
            self.copy(round, figures)?;
            if start.elapsed().as_secs() >= options.seconds {
                break;
            }
        }
        figures.peak_rss = agent.peak_rss()?;
        kubectl(&["delete", "volumesnapshots", "--all", "-n", self.test.namespace(), "--timeout=10m"]).map(drop)
    }

    fn take(&self, round: usize, figures: &mut Figures) -> Result<()> {
        let (name, namespace, free) = (format!("round-{round}"), self.test.namespace(), self.disk.free_bytes()?);
        load::forget_waits(&self.writer)?;
        let start = Instant::now();
        let run = plugin::run_under(&[], &["snapshot", "data", "-n", namespace, "--name", &name])?;
        let took = start.elapsed();
        figures.stall.add_time(load::longest_wait(&self.writer)?);
        if !run.succeeded {
            let at = run.text.find(NOT_TAKEN).with_context(|| format!("the plugin has failed: {}", run.text))?;
            eprintln!("  refused after {}", time(took));
            figures.refusals.push((took, run.text[at..].lines().next().unwrap_or_default().to_owned()));
            return Ok(());
        }
        figures.space.add(self.taken_since(free)?);
        // The list has a snapshot's figures once its disk has reported them.
        let pause = wait_for("the snapshot's pause", || {
            let rows = plugin::wait_listed("snapshots", namespace, round)?;
            Ok(rows.iter().find(|row| row["name"] == name).and_then(|row| row["pauseMicros"].as_u64()))
        })?;
        eprintln!("  ready after {}, with a pause of {}", time(took), time(Duration::from_micros(pause)));
        figures.pause.add_time(Duration::from_micros(pause));
        figures.ready.add_time(took);
        Ok(())
    }

    fn copy(&self, round: usize, figures: &mut Figures) -> Result<()> {
        let (free, copy) = (self.disk.free_bytes()?, format!("{}/copy-{round}", self.disk.path));
        // Timed on the node, since entering it takes as long as a reflink.
        let command = format!("cp -a --reflink=auto {} {copy}; sync -f {copy}", self.volume.path);
        let nanoseconds =
            SHARED_NODE.sh(&format!("start=$(date +%s%N); {command}; echo $(($(date +%s%N) - start))"))?;
        let took = Duration::from_nanos(nanoseconds.parse()?);
        eprintln!("  cp took {}", time(took));
        figures.copy.add_time(took);
        figures.copy_space.add(self.taken_since(free)?);
        Ok(())
    }

    fn taken_since(&self, free: u64) -> Result<f64> {
        Ok((free as f64 - self.disk.free_bytes()? as f64) / MEBIBYTE)
    }
}
