//! One load that never stops, on one volume whose standby is switched on and off.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::fio;
use super::site::{ENDS, Site};
use crate::bench::report::{Samples, Table, mebibytes, seconds};
use crate::database::Pgbench;
use crate::{TestPod, Volume};

/// More transactions a second than any machine takes.
const UNTHROTTLED: usize = 1_000_000;

pub enum Load {
    Fio(Box<(Volume, TestPod)>),
    Pgbench(Box<Pgbench>),
}

impl Load {
    pub fn fio(site: &Site<'_>) -> Result<Self> {
        let script = format!("{} --fdatasync=1 --time_based --runtime=7200 & echo $! >/tmp/pid", fio::RANDOM_WRITES);
        fio::start(site, &script).map(|it| Self::Fio(Box::new(it)))
    }

    pub fn pgbench(site: &Site<'_>) -> Result<Self> {
        let db = Pgbench::start(site.test, &site.class, ENDS, site.options.scale.try_into()?, UNTHROTTLED)?;
        Ok(Self::Pgbench(Box::new(db)))
    }

    /// The operations so far and a time in seconds, both as the pod sees them.
    fn progress(&self) -> Result<(f64, f64)> {
        let text = match self {
            Self::Fio(it) => it.1.exec("echo $(sed -n 's/^syscw: //p' /proc/$(cat /tmp/pid)/io) $EPOCHREALTIME")?,
            Self::Pgbench(db) => db.progress()?,
        };
        let figures = text.split_once(' ').and_then(|(count, time)| count.parse().ok().zip(time.parse().ok()));
        figures.with_context(|| format!("the load has ended: {text}"))
    }

    /// The operations a second while `wait` runs.
    fn rate_during(&self, wait: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (count, time) = self.progress()?;
        wait()?;
        let (end_count, end_time) = self.progress()?;
        ensure!(end_count > count, "the load stands still");
        Ok((end_count - count) / (end_time - time))
    }
}

pub fn measure(site: &Site<'_>, load: Load, table: &mut Table) -> Result<()> {
    let (name, unit, volume) = match &load {
        Load::Fio(it) => ("fio", "writes/s", Volume::named(&it.0.name)?),
        Load::Pgbench(db) => ("pgbench", "tps", db.claim.volume()?),
    };
    let (options, column) = (site.options, site.file_system);
    let rest = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        Ok(())
    };
    rest(options.seconds / 3)?;
    let mut without = vec![load.rate_during(|| rest(options.seconds))?];
    let (mut with, mut ratios, mut sent, mut pause) = (Vec::new(), Samples::default(), Samples::default(), 0.0_f64);
    for round in 0..usize::try_from(options.rounds)? {
        site.set_interval(&volume, options.every)?;
        let first = site.wait("the first copy", |it| Ok(it.whole > 0.0 && it.sent_bytes > 0.0))?;
        pause = pause.max(first.pause);
        // From one whole generation to the next, so that it has a pause and all of the sending.
        let rate = load.rate_during(|| {
            let end = Instant::now() + Duration::from_secs(options.every);
            let last = site.wait("the next generation", |it| {
                pause = pause.max(it.pause);
                Ok(it.sent_bytes > first.sent_bytes && Instant::now() >= end)
            })?;
            sent.add((last.sent_bytes - first.sent_bytes) / 1_048_576.0);
            Ok(())
        })?;
        site.end_standby(&volume)?;
        without.push(load.rate_during(|| rest(options.seconds))?);
        let (before, after) = (without[round], without[round + 1]);
        eprintln!("{name} on {column}: {rate:.0} {unit} with a standby, between {before:.0} and {after:.0} without");
        with.push(rate);
        // A file whose blocks were once shared may stay slower, so only the first rate is free of the standby.
        ratios.add(rate / without[0]);
    }
    if let Load::Pgbench(db) = load {
        db.check()?;
    }
    let listed = |rates: &[f64]| Vec::from_iter(rates.iter().map(|it| format!("{it:.0}"))).join(", ");
    let rows = [
        (format!("{unit} with no standby, in turn"), listed(&without)),
        (format!("{unit} with a standby, between those"), listed(&with)),
        (
            "with a standby to before the first, median".to_owned(),
            format!("{:.1}%", 100.0 * ratios.median().context("no run")?),
        ),
        ("the longest pause".to_owned(), seconds(pause)),
        ("sent in a round, median".to_owned(), sent.median().map(mebibytes).unwrap_or_default()),
    ];
    rows.into_iter().for_each(|(row, text)| table.set(&format!("{name}: {row}"), column, text));
    Ok(())
}
