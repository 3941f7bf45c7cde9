//! The controller in a cluster that grows, among simulated nodes.

mod control_plane;
mod fleet;
mod restart;
mod seed;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use self::{
    fleet::Fleet,
    restart::{NODE, leader_cell},
    seed::{PODS_ON_A_NODE, VOLUMES_ON_A_NODE},
};
use super::{
    process::Pid,
    report::{Samples, Table, mebibytes, time},
    rest,
    rig::{Rig, SHIPPED_CLASS, add_namespace},
    timeline::Stage,
};

/// Nodes are seeded in batches, so that progress shows.
const BATCH: usize = 96;

const METHOD: &str = "\
The scheduler and the controller manager were paused, and stay so. A second controller manager, with only the volume
binder, ran during the measurements. Claims and PVs were written already bound; the unrelated pods are bound to the
simulated nodes, and stay Pending. Each simulated agent has a pod-bound token and a TLS connection of its own, but all
share one address and one watch of the Leader object. New claims go to a real node. A restart is timed from SIGTERM to
the leader; the standby takes over, with no cache.";

/// What `scale` measures.
#[derive(clap::Args)]
pub struct Options {
    /// The numbers of volumes at which to measure, in rising order. Ten volumes come with one node and twenty pods.
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    volumes: Vec<usize>,
    /// How often a new claim is timed at each size.
    #[arg(long, default_value_t = 15)]
    singles: usize,
}

/// The times of new claims.
#[derive(Default)]
struct Claims {
    provisioned: Samples,
    bound: Samples,
}

pub async fn run(options: &Options) -> Result<String> {
    let sizes = [&[0], &options.volumes[..]].concat();
    let is_valid = sizes.is_sorted_by(|a, b| a < b) && sizes.iter().all(|size| size % VOLUMES_ON_A_NODE == 0);
    ensure!(is_valid, "--volumes takes rising multiples of {VOLUMES_ON_A_NODE}");
    Pid::leader().await?;
    add_namespace(seed::NAMESPACE).await.context("this benchmark runs only once on a cluster")?;
    let paused = control_plane::pause()?;
    let (mut fleet, mut table, mut empty, began) = (Fleet::new()?, Table::default(), None, Instant::now());
    for volumes in sizes {
        let column = format!("{volumes} volumes");
        grow(&mut fleet, volumes / VOLUMES_ON_A_NODE).await?;
        let _binder = paused.start_binder()?;
        fleet.attached_since(began).await?;
        table.set("Simulated nodes", &column, fleet.size.to_string());
        table.set("Unrelated pods", &column, (fleet.size * PODS_ON_A_NODE).to_string());

        let (rig, _) = Rig::open().await?;
        // Not measured: this waits for the binder to start.
        rig.claim(SHIPPED_CLASS, &rig.place(1, &[NODE])).await?;
        let (leader, _) = Pid::leader().await?;
        let settled = leader.settles().await?;
        table.set("RSS", &column, leader_cell(mebibytes(leader.rss()?), settled));
        table.set("Peak RSS", &column, mebibytes(leader.peak_rss()?));

        let claims = time_claims(&rig, options.singles).await?;
        let base = empty.as_ref().unwrap_or(&claims);
        table.set("New claim to its PV, median", &column, claims.provisioned.against(&base.provisioned));
        table.set("New claim to Bound, median", &column, claims.bound.against(&base.bound));
        table.set("Spread to Bound", &column, claims.bound.spread());
        empty.get_or_insert(claims);

        restart::measure(&rig, &fleet, &mut table, &column).await.with_context(|| format!("after\n{table}"))?;
        table.set("Calls that the simulated agents refused", &column, fleet.unknown_calls().to_string());
        eprintln!("{table}");
        ensure!(fleet.unknown_calls() == 0, "the controller does not take the simulated nodes for idle");
    }
    Ok(format!("{table}\n{METHOD}"))
}

/// The agents start last, or they would report volumes whose PVs are not there yet.
async fn grow(fleet: &mut Fleet, nodes: usize) -> Result<()> {
    let (start, mut machines) = (Instant::now(), Vec::new());
    for first in (fleet.size..nodes).step_by(BATCH) {
        let end = nodes.min(first + BATCH);
        machines.extend(rest::many((first..end).map(seed::machine)).await?);
        eprintln!("{end} of {nodes} nodes are seeded after {}", time(start.elapsed()));
    }
    machines.into_iter().for_each(|machine| fleet.add(machine));
    Ok(())
}

async fn time_claims(rig: &Rig, repeats: usize) -> Result<Claims> {
    let mut claims = Claims::default();
    for claim in rig.place(repeats, &[NODE]).chunks(1) {
        let start = Instant::now();
        claims.bound.add_time(rig.claim(SHIPPED_CLASS, claim).await?);
        claims.provisioned.add_time(rig.until(Stage::Provisioned, claim, start).await?);
        sleep(Duration::from_millis(300)).await;
    }
    Ok(claims)
}
