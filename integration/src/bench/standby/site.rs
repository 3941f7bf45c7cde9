//! Two nodes with a blank disk each, and the switch and the gauges of the standbys between them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use super::Options;
use crate::product::PROVISIONER;
use crate::prometheus::Exposition;
use crate::wait::wait_at_most;
use crate::{Class, NODES, Node, Pool, Test, Volume};

/// The volumes' node, and that of their standbys.
pub const ENDS: [Node; 2] = [NODES[1], NODES[2]];
/// A scrape is some work for the cores that the load runs on.
const SCRAPE_EVERY: Duration = Duration::from_millis(800);

pub struct Site<'a> {
    pub test: &'a Test,
    pub options: &'a Options,
    pub file_system: &'a str,
    /// It asks for no standby.
    pub class: Class,
    pub pool: Pool,
}

/// The metrics of all the site's standbys.
#[derive(Clone, Copy)]
pub struct Gauges {
    pub whole: f64,
    pub sent_bytes: f64,
    /// These two are the largest, in seconds.
    pub pause: f64,
    pub age: f64,
}

impl<'a> Site<'a> {
    pub fn open(test: &'a Test, options: &'a Options, file_system: &'a str) -> Result<Self> {
        // The file is sparse. It has room for the copies that ext4 needs, and for PostgreSQL's log.
        let size = 8192 + 4 * (options.mebibytes + options.scale * 15 + options.volumes);
        let disk = test.unique_path();
        for node in ENDS {
            test.disk_of(node, &disk, &format!("{size}M"), &format!("mkfs.{file_system} -q"))?;
        }
        let pool = test.pool().at(&format!("{disk}/pool")).only_on(ENDS[0]).create()?;
        test.pool().extending(&pool).at(&pool.path).only_on(ENDS[1]).create()?;
        let class = test.class().pool(&pool).parameter("cleanup", "agent").create()?;
        Ok(Self { test, options, file_system, class, pool })
    }

    /// Zero ends the standby.
    pub fn set_interval(&self, volume: &Volume, seconds: u64) -> Result<()> {
        volume.patch(
            json!({"metadata": {"annotations": {format!("{PROVISIONER}/standby-every"): format!("{seconds}s")}}}),
        )
    }

    /// Ends the standby, and waits until the erasing can run into no measurement.
    pub fn end_standby(&self, volume: &Volume) -> Result<()> {
        self.set_interval(volume, 0)?;
        let traces = format!("{0}/.holdfast/standbys/* {0}/.holdfast/erasing/*", self.pool.path);
        self.wait("the standby and its mirror to be erased", |_| {
            Ok(ENDS[0].existing(&traces)?.is_empty() && ENDS[1].existing(&traces)?.is_empty())
        })?;
        ENDS[1].sh(&format!("sync -f {}", self.pool.path)).map(drop)
    }

    pub fn gauges(&self) -> Result<Gauges> {
        let (page, own) = (Exposition::of_leader()?, format!(r#"namespace="{}""#, self.test.namespace()));
        let values = |name: &str| page.values(&format!("holdfast_standby_{name}"), &[&own]).into_iter();
        let [pause, age] = ["pause_seconds", "age_seconds"].map(|name| values(name).fold(0.0, f64::max));
        Ok(Gauges { whole: values("whole").sum(), sent_bytes: values("sent_bytes_total").sum(), pause, age })
    }

    pub fn wait(&self, what: &str, mut holds: impl FnMut(Gauges) -> Result<bool>) -> Result<Gauges> {
        let patience = Duration::from_secs(240 + 3 * self.options.every);
        wait_at_most(patience, &format!("for {what}"), || {
            let gauges = self.gauges()?;
            let found = holds(gauges)?.then_some(gauges);
            std::thread::sleep(if found.is_none() { SCRAPE_EVERY } else { Duration::ZERO });
            Ok(found)
        })
    }

    /// Waits until this many standbys have all that was written before the call.
    pub fn wait_current(&self, count: u64) -> Result<Gauges> {
        let since = Instant::now();
        // The age is a difference of whole seconds.
        self.wait("the standbys to be current", |it| {
            Ok(it.whole == count as f64 && it.age + 2.0 < since.elapsed().as_secs_f64())
        })
        .context("see the Events StandbyBehind")
    }
}
