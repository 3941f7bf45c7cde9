//! The bytes that pass between the agents when scattered blocks of 8 KiB change.

use anyhow::{Context, Result, ensure};

use super::fio::{self, BLOCK};
use super::site::{ENDS, Site};
use crate::bench::report::{Samples, Table};

/// Short, since the interval makes no difference to blocks that are written once.
const EVERY: u64 = 3;
/// With no target, it only counts. It has the packets of both directions, with their headers.
const RULE: &str = "FORWARD -p tcp -m multiport --ports 9500:9531";

pub fn measure(site: &Site<'_>, table: &mut Table) -> Result<()> {
    let ((volume, pod), writes) = (fio::start(site, "")?, site.options.writes);
    site.test.restore_later(|| ENDS[0].sh(&format!("iptables -D {RULE}")).map(drop));
    ENDS[0].sh(&format!("iptables -I {RULE}"))?;
    site.set_interval(&volume, EVERY)?;
    let mut before = (site.wait_current(1)?.sent_bytes, on_the_wire()?);
    let (mut data, mut wire, changed) = (Samples::default(), Samples::default(), (writes * BLOCK) as f64);
    for _ in 0..site.options.rounds {
        pod.exec(&format!("{} --number_ios={writes}", fio::RANDOM_WRITES))?;
        let now = (site.wait_current(1)?.sent_bytes, on_the_wire()?);
        let (by_metric, by_wire) = (now.0 - before.0, now.1 - before.1);
        eprintln!("{}: for {changed} bytes, {by_metric} were sent, and {by_wire} on the wire", site.file_system);
        ensure!(by_wire >= changed, "random bytes cannot have arrived in fewer");
        data.add(by_metric / changed);
        wire.add(by_wire / changed);
        before = now;
    }
    let copy = ENDS[1].sh(&format!("cat {}/.holdfast/standbys/*/incoming/data/file | sha256sum", site.pool.path))?;
    ensure!(copy == pod.exec("sha256sum </data/file")?, "the standby differs from the volume");
    for (how, ratios) in [("by the metric", data), ("on the wire", wire)] {
        let row = format!("Bytes sent for bytes changed by {writes} writes of 8 KiB, {how}, median");
        table.set(&row, site.file_system, format!("{:.2} x", ratios.median().context("no run")?));
    }
    Ok(())
}

fn on_the_wire() -> Result<f64> {
    let count = ENDS[0].sh("iptables -nvxL FORWARD | awk '/multiport ports 9500:9531/ { print $2 }'")?;
    count.parse().with_context(|| format!("iptables has counted {count:?}"))
}
