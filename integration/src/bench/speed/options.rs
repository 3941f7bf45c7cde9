//! Which classes are measured, and how often.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::floor::FLOOR;
use crate::bench::rig::{AGENT_CLASS, SHIPPED_CLASS};

/// What `speed` measures.
#[derive(clap::Args)]
pub struct Options {
    /// A StorageClass, as NAME[,KEY=VALUE...]; may be repeated. The keys singles, pods, bursts and burst-size
    /// override those options, and process names the program whose RSS is shown. The benchmark itself makes the
    /// class holdfast-cleanup-agent.
    #[arg(long = "class", value_name = "CLASS", default_values = [SHIPPED_CLASS, AGENT_CLASS])]
    classes: Vec<Wish>,
    /// How often one claim is made and reclaimed.
    #[arg(long, default_value_t = 11)]
    singles: usize,
    /// How often a claim and its pod are started.
    #[arg(long, default_value_t = 5)]
    pods: usize,
    /// How often a burst is made and reclaimed.
    #[arg(long, default_value_t = 3)]
    bursts: usize,
    /// The claims in a burst.
    #[arg(long, default_value_t = 100)]
    burst_size: usize,
    /// Write a bar chart to this file.
    #[arg(long)]
    pub svg: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct Wish {
    class: String,
    process: Option<String>,
    singles: Option<usize>,
    pods: Option<usize>,
    bursts: Option<usize>,
    burst_size: Option<usize>,
}

impl FromStr for Wish {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let mut wish = Self { class: parts.next().unwrap_or_default().to_owned(), ..Self::default() };
        for part in parts {
            let (key, value) = part.split_once('=').with_context(|| format!("{part} is not KEY=VALUE"))?;
            let number = || value.parse().map(Some).with_context(|| format!("{key} takes a whole number"));
            match key {
                "process" => wish.process = Some(value.to_owned()),
                "singles" => wish.singles = number()?,
                "pods" => wish.pods = number()?,
                "bursts" => wish.bursts = number()?,
                "burst-size" => wish.burst_size = number()?,
                _ => bail!("the keys are process, singles, pods, bursts and burst-size"),
            }
        }
        Ok(wish)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trial {
    Single,
    Pod,
    /// Of this many claims.
    Burst(usize),
}

/// One column of the results.
pub struct Entrant {
    pub class: String,
    pub process: Option<String>,
    /// How often it runs each trial.
    pub repeats: std::collections::BTreeMap<Trial, usize>,
}

impl Options {
    /// The floor comes first. It runs every trial that any class does, so that each figure has a ratio.
    pub fn entrants(&self) -> Result<Vec<Entrant>> {
        let mut floor = Entrant { class: FLOOR.to_owned(), process: None, repeats: [].into() };
        let mut entrants = Vec::<Entrant>::new();
        for wish in &self.classes {
            let is_new = wish.class != FLOOR && entrants.iter().all(|other| other.class != wish.class);
            ensure!(is_new, "the class {} is measured already", wish.class);
            let size = wish.burst_size.unwrap_or(self.burst_size);
            ensure!(size > 1, "a burst has at least two claims");
            let repeats = [
                (Trial::Single, wish.singles.unwrap_or(self.singles)),
                (Trial::Pod, wish.pods.unwrap_or(self.pods)),
                (Trial::Burst(size), wish.bursts.unwrap_or(self.bursts)),
            ];
            for (trial, count) in repeats {
                let most = floor.repeats.entry(trial).or_default();
                *most = count.max(*most);
            }
            entrants.push(Entrant {
                class: wish.class.clone(),
                process: wish.process.clone(),
                repeats: repeats.into(),
            });
        }
        entrants.insert(0, floor);
        Ok(entrants)
    }
}
