//! A move of a volume against rsync over ssh, between the same two nodes.

pub mod live;
mod rsync;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_proto::{ERASING_FOLDER, STATE_FOLDER};

use super::process::Pid;
use super::report::{Samples, Table, mebibytes, time};
use super::rig::{AGENT_CLASS, Rig};
use super::timeline::path_of;
use super::{rest, tree};
use crate::lab::lab;
use crate::product::POOL_PATH;
use crate::wait_until;

const NODES: [&str; 2] = ["node-1", "node-2"];
const SMALL_FILE: usize = 4096;

/// What `move` measures.
#[derive(clap::Args)]
pub struct Options {
    /// The size of the one large file; 0 leaves it out.
    #[arg(long, default_value_t = 2048)]
    mebibytes: usize,
    /// How many files of 4 KiB; 0 leaves them out.
    #[arg(long, default_value_t = 100_000)]
    files: usize,
    /// How often each way of copying runs.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Measure rsync alone.
    #[arg(long)]
    rsync_only: bool,
    /// The kubectl plugin's binary.
    #[arg(long, default_value = "target/dist/kubectl-holdfast")]
    plugin: PathBuf,
}

/// A volume, and the data that it must hold.
struct Cargo<'a> {
    rig: &'a Rig,
    claim: &'a str,
    /// The node that it is on, and the other.
    nodes: [&'static str; 2],
    files_and_bytes: (usize, usize),
}

pub async fn run(options: &Options) -> Result<String> {
    let has_plugin = options.rsync_only || options.plugin.is_file();
    ensure!(has_plugin, "there is no {}: run deploy/build-image", options.plugin.display());
    let (rig, _) = Rig::open().await?;
    rig.close(measure(&rig, options).await).await
}

async fn measure(rig: &Rig, options: &Options) -> Result<String> {
    rig.add_agent_class().await?;
    let mut table = Table::default();
    let loads = [
        (format!("One file of {} MiB", options.mebibytes), 1, options.mebibytes << 20),
        (format!("{} files of 4 KiB", options.files), options.files, SMALL_FILE),
    ];
    for (title, files, bytes_each) in loads.into_iter().filter(|(_, files, bytes_each)| files * bytes_each > 0) {
        let claims = rig.place(1, &NODES);
        rig.claim(AGENT_CLASS, &claims).await?;
        let claim = &claims.first().context("no claim was made")?.name;
        let mut cargo = Cargo { rig, claim, nodes: NODES, files_and_bytes: (files, files * bytes_each) };
        tree::make(&rig.on_host(NODES[0], &cargo.paths().await?.0)?, files, bytes_each)?;

        let [mut copies, mut moves, mut erased] = <[Samples; 3]>::default();
        for round in 0..options.rounds {
            for is_move in [round % 2 == 1, round % 2 == 0] {
                let (name, samples, took) = match is_move {
                    true if options.rsync_only => continue,
                    true => {
                        let (in_service, whole) = cargo.move_over(&options.plugin).await?;
                        erased.add_time(whole);
                        ("move", &mut moves, in_service)
                    }
                    false => ("rsync", &mut copies, cargo.copy().await?),
                };
                eprintln!("{title}: {name} took {}", time(took));
                samples.add_time(took);
            }
        }
        table.set("rsync and sync, median", &title, copies.time());
        table.set("Move, until the claim is Bound again, median", &title, moves.against(&copies));
        table.set("Move, until the old copy is erased too, median", &title, erased.against(&copies));
        table.set("Spread of rsync", &title, copies.spread());
        table.set("Spread of the move", &title, moves.spread());
        for node in NODES {
            table.set(&format!("Peak RSS of {node}'s agent"), &title, mebibytes(Pid::agent(node).await?.peak_rss()?));
        }
        let last = cargo.paths().await?;
        rest::delete(&rest::claims(&rig.namespace), claim).await?;
        // A move may replace the PV, so the timeline cannot tell when the last one is gone.
        cargo.wait_erased(&last)?;
    }
    Ok(format!(
        "{table}\nThe data is random. Before each run it is read once and the file system is synced. Peaks are since \
         the agent's start."
    ))
}

impl Cargo<'_> {
    /// The volume's directory and its pool path, on its node.
    async fn paths(&self) -> Result<(String, String)> {
        let claim = rest::get(&rest::claims(&self.rig.namespace), self.claim).await?;
        let name = claim.spec["volumeName"].as_str().context("the claim is not bound")?;
        let volume = rest::get(rest::VOLUMES, name).await?;
        let pool = volume.metadata.annotations.get(POOL_PATH).context("the PV names no pool path")?;
        Ok((path_of(&volume).context("the PV names no path")?.to_owned(), pool.clone()))
    }

    fn check(&self, folder: &Path) -> Result<()> {
        let (found, wanted) = (tree::read(folder)?, self.files_and_bytes);
        ensure!(found == wanted, "{} holds {found:?} files and bytes, not {wanted:?}", folder.display());
        Ok(())
    }

    fn warm(&self, directory: &str) -> Result<()> {
        let folder = self.rig.on_host(self.nodes[0], directory)?;
        self.check(&folder)?;
        tree::sync(&folder)
    }

    /// Erasing must not run into the next measurement.
    fn wait_erased(&self, (directory, pool): &(String, String)) -> Result<()> {
        let old = self.rig.on_host(self.nodes[0], directory)?;
        let erasing = self.rig.on_host(self.nodes[0], pool)?.join(STATE_FOLDER).join(ERASING_FOLDER);
        wait_until("the old data is erased", || {
            Ok(!old.exists() && erasing.read_dir().map_or(true, |mut entries| entries.next().is_none()))
        })
    }

    async fn copy(&self) -> Result<Duration> {
        let (directory, _) = self.paths().await?;
        let link = rsync::Link::open(self.nodes.map(crate::Node))?;
        self.warm(&directory)?;
        let (copy, on_host) = link.scratch_copy();
        let took = link.copy(&directory, &copy, "")?;
        self.check(&on_host)?;
        Ok(took)
    }

    /// The time until the new copy is in service, and until the old one is erased, which rsync leaves.
    async fn move_over(&mut self, plugin: &Path) -> Result<(Duration, Duration)> {
        let old = self.paths().await?;
        // Asked of the lab, since the environment could name the user's own cluster.
        let mut command = Command::new(plugin);
        command.env("KUBECONFIG", lab(&["run", "printenv", "KUBECONFIG"])?);
        command.args(["move", self.claim, "-n", &self.rig.namespace, "--to", self.nodes[1]]);
        self.warm(&old.0)?;
        let start = Instant::now();
        let mut running = command.stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(running.stdout.take().context("the plugin has no output")?).lines();
        let timed: Vec<_> = lines.map_while(Result::ok).map(|line| (start.elapsed(), line)).collect();
        ensure!(running.wait()?.success(), "the move has failed: {timed:?}");
        let in_service = timed.iter().find(|(_, line)| line.contains("is in service") || line.contains("Moved from"));
        let took = (in_service.context("the plugin has not said that the move is done")?.0, start.elapsed());
        self.wait_erased(&old)?;
        self.nodes.reverse();
        self.check(&self.rig.on_host(self.nodes[0], &self.paths().await?.0)?)?;
        Ok(took)
    }
}
