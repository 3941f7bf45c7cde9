//! What a helper pod runs, against `rm -rf`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use holdfast_proto::ERASING_FOLDER;

use super::report::{Samples, Table, time};
use super::tree;
use crate::lab::output;

/// What `erase` measures.
#[derive(clap::Args)]
pub struct Options {
    /// How many empty files are erased.
    #[arg(long, default_value = "1000000")]
    files: NonZeroUsize,
    /// How often each program runs.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// A folder on the file system to measure. The files are made in a new folder there.
    #[arg(long, default_value = "/var/tmp")]
    scratch: PathBuf,
    /// The agent's binary.
    #[arg(long, default_value = "target/dist/holdfast-agent")]
    agent: PathBuf,
}

pub fn run(options: &Options) -> Result<String> {
    ensure!(options.agent.is_file(), "there is no {}: run deploy/build-image", options.agent.display());
    let scratch = tempfile::tempdir_in(&options.scratch)?;
    let erasing = scratch.path().join(ERASING_FOLDER);
    let volume = erasing.join("volume");
    let (mut rm, mut agent) = (Command::new("rm"), Command::new(&options.agent));
    rm.arg("-rf").arg(&volume);
    agent.arg("erase").arg(&erasing);

    let mut entrants = [("rm -rf", rm), ("holdfast-agent erase", agent)].map(|it| (it.0, it.1, Samples::default()));
    for round in 0..options.rounds {
        for turn in [round % 2, 1 - round % 2] {
            let (name, command, samples) = &mut entrants[turn];
            tree::make(&volume, options.files.get(), 0)?;
            tree::sync(&erasing)?;
            let start = Instant::now();
            output(command)?;
            tree::sync(&erasing)?;
            let took = start.elapsed();
            ensure!(!volume.exists(), "{name} has left files");
            eprintln!("{name}: {}", time(took));
            samples.add_time(took);
        }
    }
    let mut table = Table::default();
    for (name, _, samples) in &entrants {
        table.set(name, &format!("{} files, median", options.files), samples.against(&entrants[0].2));
        table.set(name, "Spread", samples.spread());
    }
    Ok(format!("{table}\nThe files are empty, cached and synced. Each time includes a sync of the file system."))
}
