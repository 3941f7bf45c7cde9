//! `doctor`: checks the install, and then tries it.

mod checks;
mod probe;
mod starting;
mod trial;

use std::{cell::Cell, fmt::Display, time::Duration};

use holdfast_proto::NodeName;
use kube::Client;

use crate::{
    PluginError,
    console::{Consent, say},
    load,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Only this node.
    #[arg(long)]
    node: Option<NodeName>,
    /// Only this pool, and its classes.
    #[arg(long)]
    pool: Option<String>,
    /// How many seconds an agent may take to start, and each step of a test volume.
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

impl Options {
    fn has_node(&self, name: &NodeName) -> bool {
        self.node.as_ref().is_none_or(|it| it == name)
    }

    fn has_pool(&self, name: &str) -> bool {
        self.pool.as_ref().is_none_or(|it| it == name)
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }
}

/// Prints each verdict as it comes, and counts the failures.
#[derive(Default)]
struct Tally {
    failures: Cell<usize>,
}

impl Tally {
    fn pass(&self, text: impl Display) {
        say(format!("ok    {text}"));
    }

    fn warn(&self, text: impl Display) {
        say(format!("warn  {text}"));
    }

    fn fail(&self, text: impl Display) {
        self.failures.set(self.failures.get() + 1);
        say(format!("FAIL  {text}"));
    }

    /// Passes with `summary`, unless one of the `checks` fails.
    fn section(&self, checks: impl FnOnce() -> String) {
        let before = self.failures.get();
        let summary = checks();
        if self.failures.get() == before {
            self.pass(summary);
        }
    }
}

pub async fn run(client: &Client, options: &Options, consent: Consent) -> Result<(), PluginError> {
    starting::wait_for_agents(client, options).await?;
    let (tally, cache) = (Tally::default(), load::read_anyway(client).await?);
    if let Some(node) = options.node.as_ref().filter(|node| !cache.nodes.contains_key(*node)) {
        return Err(PluginError::Refused(format!("there is no node {node}; see `kubectl get nodes`")));
    }
    checks::kinds(client, &tally).await?;
    let has_leader = checks::leader(client, &tally).await?;
    checks::config(client, &tally).await?;
    let attached = checks::agents(client, &cache, options, &tally).await?;
    // Only a leader keeps the figures of the disks current.
    if has_leader {
        tally.section(|| checks::disks(&cache, options, &attached, &tally));
    }
    tally.section(|| checks::classes(&cache, options, &tally));
    if has_leader && !consent.is_dry_run() {
        trial::run(client, &cache, options, &attached, &tally).await?;
    }
    match tally.failures.get() {
        0 => Ok(()),
        failures => Err(PluginError::Unhealthy(failures)),
    }
}
