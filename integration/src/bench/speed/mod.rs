//! Claims and reclaims of several classes, side by side with the floor.

mod chart;
mod cpu;
mod floor;
mod options;
mod requests;
mod results;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use self::floor::FLOOR;
pub use self::options::Options;
use self::options::{Entrant, Trial};
use self::results::{Figure, Results};
use super::process::Pid;
use super::report::{Table, mebibytes, time};
use super::rest;
use super::rig::Rig;
use crate::NODES;
use crate::product::{Component, NAMESPACE};

/// What trails a step has ended once no Event has been written for this long.
const QUIET_FOR: Duration = Duration::from_millis(600);

pub async fn run(options: &Options) -> Result<String> {
    let entrants = options.entrants()?;
    let (rig, sightings) = Rig::open().await?;
    let outcome = tokio::select! {
        outcome = measure(&rig, &entrants, options) => outcome,
        failure = floor::serve(rig.namespace.clone(), sightings) => failure,
    };
    rig.close(outcome).await
}

async fn measure(rig: &Rig, entrants: &[Entrant], options: &Options) -> Result<String> {
    rig.add_class(FLOOR, FLOOR, json!({})).await?;
    rig.add_agent_class().await?;
    for Entrant { class, .. } in entrants {
        rest::get(rest::CLASSES, class).await.with_context(|| format!("there is no StorageClass {class}"))?;
    }
    let (mut results, mut memory) = (Results::new(entrants), Table::default());
    note_memory(&mut memory, "Idle RSS before", entrants).await?;

    // Not measured: the first volume on a node also sets up its pool path.
    let warm_up = entrants.iter().map(async |entrant| life(rig, &entrant.class, NODES.len(), 0).await);
    rest::many(warm_up).await?;

    for (&trial, &rounds) in entrants.iter().take(1).flat_map(|floor| &floor.repeats) {
        for round in 0..rounds {
            // Each round starts with another class, so that none always follows the same one.
            for entrant in entrants.iter().cycle().skip(round).take(entrants.len()) {
                if entrant.repeats.get(&trial).is_some_and(|count| round < *count) {
                    let class = &entrant.class;
                    attempt(rig, class, trial, round, &mut results).await.with_context(|| format!("with {class}"))?;
                }
            }
        }
    }
    note_memory(&mut memory, "Idle RSS after", entrants).await?;
    let text = format!("{results}\n{memory}");
    if let Some(file) = &options.svg {
        // A bad path must not cost the results.
        std::fs::write(file, results.svg()).with_context(|| format!("{text}\ncannot write {}", file.display()))?;
    }
    Ok(text)
}

async fn attempt(rig: &Rig, class: &str, trial: Trial, round: usize, results: &mut Results) -> Result<()> {
    let (count, before) = match trial {
        Trial::Single => (1, None),
        Trial::Burst(count) => (count, Some(requests::served().await?)),
        Trial::Pod => {
            let running = rig.run_pod(class).await?;
            eprintln!("{class}: a pod runs in {}", time(running));
            results.of(Figure::Running, class).add_time(running);
            return Ok(());
        }
    };
    let (bound, reclaimed, cpu) = life(rig, class, count, round).await?;
    eprintln!("{class}: {count} bound in {}, and reclaimed in {}", time(bound), time(reclaimed));
    results.of(Figure::Bound(count), class).add_time(bound);
    results.of(Figure::Reclaimed(count), class).add_time(reclaimed);
    if let Some(before) = before {
        let mut each = requests::served().await?;
        each.iter_mut().for_each(|(kind, now)| *now = (*now - before.get(kind).unwrap_or(&0.0)) / count as f64);
        results.of(Figure::Requests(count), class).add(each.values().sum());
        results.add_profile(class, each.into_iter().chain(cpu).collect());
    }
    Ok(())
}

/// Returns the times until all are Bound, and until all are reclaimed, and the CPU time of both.
async fn life(
    rig: &Rig,
    class: &str,
    count: usize,
    round: usize,
) -> Result<(Duration, Duration, BTreeMap<String, f64>)> {
    let mut nodes = NODES.map(|node| node.0);
    nodes.rotate_left(round % NODES.len());
    let claims = rig.place(count, &nodes);
    let processes = cpu::Processes::find().await?;
    let (bound, mut cpu) = processes.during(("bind", count), rig.claim(class, &claims)).await?;
    rest_until_quiet().await?;
    let reclaim =
        async { if class == FLOOR { rig.reclaim(&claims).await } else { rig.fill_and_reclaim(&claims).await } };
    let (reclaimed, more) = processes.during(("reclaim", count), reclaim).await?;
    cpu.extend(more);
    rest_until_quiet().await?;
    // A helper that still waited for more would spare the next reclaim the start of a pod.
    while !rest::list(&rest::pods(NAMESPACE), &Component::Helper.selector()).await?.is_empty() {
        sleep(QUIET_FOR).await;
    }
    Ok((bound, reclaimed, cpu))
}

/// So that no class pays for the Events of another, and all are counted.
async fn rest_until_quiet() -> Result<()> {
    let mut before = None;
    loop {
        sleep(QUIET_FOR).await;
        let now = requests::served().await?.remove("events POST");
        if before.replace(now) == Some(now) {
            return Ok(());
        }
    }
}

async fn note_memory(table: &mut Table, column: &str, entrants: &[Entrant]) -> Result<()> {
    table.set("Holdfast's leading controller", column, mebibytes(Pid::leader().await?.0.rss()?));
    let mut largest = 0.0;
    for node in NODES {
        largest = Pid::agent(node.0).await?.rss()?.max(largest);
    }
    table.set("Holdfast's largest agent", column, mebibytes(largest));
    for program in entrants.iter().filter_map(|entrant| entrant.process.as_ref()) {
        let sizes = Pid::named(program)?.into_iter().map(|pid| pid.rss().map(mebibytes)).collect::<Result<Vec<_>>>()?;
        ensure!(!sizes.is_empty(), "no program named {program} runs on the lab's nodes");
        table.set(program, column, sizes.join(", "));
    }
    Ok(())
}
