//! One real agent that holds many volumes.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::process::Pid;
use super::report::{Samples, Table, mebibytes, time};
use super::rig::{AGENT_CLASS, Rig};

const NODE: &str = "node-1";
/// Volumes are made and removed in batches, so that progress shows.
const BATCH: usize = 250;

/// What `agent` measures.
#[derive(clap::Args)]
pub struct Options {
    /// How many volumes the agent holds.
    #[arg(long, default_value_t = 2000)]
    volumes: usize,
    /// How often one more claim is timed.
    #[arg(long, default_value_t = 11)]
    singles: usize,
    /// For how long the idle agent's CPU time is counted.
    #[arg(long, default_value_t = 30)]
    idle_seconds: u64,
    /// Leave the volumes, which saves time if the cluster is removed next.
    #[arg(long)]
    leave_volumes: bool,
}

pub async fn run(options: &Options) -> Result<String> {
    let (rig, _) = Rig::open().await?;
    let outcome = measure(&rig, options).await;
    if options.leave_volumes { outcome } else { rig.close(outcome).await }
}

async fn measure(rig: &Rig, options: &Options) -> Result<String> {
    let (agent, mut table) = (Pid::agent(NODE).await?, Table::default());
    rig.add_agent_class().await?;
    let empty = one_more(rig, options.singles).await?;
    table.set("One more claim to Bound, median", "Before", empty.time());
    table.set("RSS", "Before", mebibytes(agent.rss()?));

    let claims = rig.place(options.volumes, &[NODE]);
    for batch in claims.chunks(BATCH) {
        eprintln!("{} more volumes took {}", batch.len(), time(rig.claim(AGENT_CLASS, batch).await?));
    }
    agent.settles().await?;
    let (column, before) = (format!("With {} volumes", options.volumes), agent.cpu()?);
    sleep(Duration::from_secs(options.idle_seconds)).await;
    let idle = agent.cpu()? - before;
    table.set("RSS", &column, mebibytes(agent.rss()?));
    table.set("One more claim to Bound, median", &column, one_more(rig, options.singles).await?.against(&empty));
    table.set("Peak RSS", &column, mebibytes(agent.peak_rss()?));
    table.set(&format!("CPU time in {} idle seconds", options.idle_seconds), &column, time(idle));

    if !options.leave_volumes {
        for batch in claims.chunks(BATCH) {
            eprintln!("{} reclaims took {}", batch.len(), time(rig.reclaim(batch).await?));
        }
    }
    Ok(format!("{table}\nThe volumes are empty, and were made by ordinary claims."))
}

async fn one_more(rig: &Rig, repeats: usize) -> Result<Samples> {
    let mut samples = Samples::default();
    for claim in rig.place(repeats, &[NODE]).chunks(1) {
        samples.add_time(rig.claim(AGENT_CLASS, claim).await?);
        rig.reclaim(claim).await?;
        sleep(Duration::from_millis(200)).await;
    }
    Ok(samples)
}
