//! Ends the leading controller, and times its successor. A standby holds no cache, so that one starts from nothing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::api::LogParams;
use tokio::time::{sleep, timeout};

use super::fleet::Fleet;
use crate::{
    api::connection,
    bench::{
        process::Pid,
        report::{Table, mebibytes, time},
        rig::{Rig, SHIPPED_CLASS},
        timeline::Stage,
    },
    product::{Component, NAMESPACE},
    wait_until,
};

pub async fn measure(rig: &Rig, fleet: &Fleet, table: &mut Table, column: &str) -> Result<()> {
    let program = Component::Controller.name();
    wait_until("a standby controller runs", || Ok(Pid::named(&program)?.len() > 1))?;
    let (old, _) = Pid::leader().await?;
    let (start, signalled, own_cpu) = (Instant::now(), Timestamp::now(), Pid::own().cpu()?);
    old.signal("TERM")?;
    // The old leader must not be the one that serves the claim.
    let ended = async {
        while old.runs(&program) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_mins(1), ended).await.context("the leader did not end")?;
    let claim = rig.place(1, &[NODE]);
    rig.claim(SHIPPED_CLASS, &claim).await?;
    let provisioned = rig.until(Stage::Provisioned, &claim, start).await?;
    let attached = fleet.attached_since(start).await?;
    let own_cpu = Pid::own().cpu()? - own_cpu;

    let (new, pod) = Pid::leader().await?;
    let settled = new.settles().await?;
    let mut set = |row: &str, text| table.set(row, column, text);
    set("Restart: to \"serving\"", serving_after(&pod, signalled).await?.map_or("not logged".to_owned(), time));
    set("Restart: to a new claim's PV", time(provisioned));
    set(
        "Restart: until all simulated agents are attached",
        if fleet.size > 0 { time(attached) } else { String::new() },
    );
    set("Restart: CPU time until quiet", leader_cell(time(new.cpu()?), settled));
    set("Restart: RSS", mebibytes(new.rss()?));
    set("Restart: peak RSS", mebibytes(new.peak_rss()?));
    set("Restart: CPU time of the simulation itself", time(own_cpu));
    Ok(())
}

/// By the container runtime's time stamps, which come from the same clock.
async fn serving_after(pod: &str, signalled: Timestamp) -> Result<Option<Duration>> {
    let pods = kube::Api::<Pod>::namespaced(connection()?.client.clone(), NAMESPACE);
    let log = pods.logs(pod, &LogParams { timestamps: true, ..LogParams::default() }).await?;
    let lines = log.lines().filter(|line| line.split_whitespace().any(|word| word == "serving"));
    let mut stamps = lines.filter_map(|line| line.split(' ').next()?.parse::<Timestamp>().ok());
    Ok(stamps.find_map(|stamp| stamp.duration_since(signalled).try_into().ok()))
}

/// The real node that takes the new claims.
pub const NODE: &str = "node-1";

pub fn leader_cell(text: String, settled: bool) -> String {
    if settled { text } else { format!("{text}, still busy after a minute") }
}
