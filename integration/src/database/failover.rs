//! PostgreSQL under pgbench loses its node for good, again and again, and goes on from its standby each time.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::survivor::Survivor;
use crate::config::edit_config;
use crate::standby_view::{wait_failed_over, wait_standbys};
use crate::{Node, SHARED_NODE, Test};

const STANDBY_EVERY: Duration = Duration::from_secs(2);
/// The class's `nodeLossGrace`, which is a part of each time from a loss to a Running pod.
pub const GRACE: &str = "2s";

/// One database, and how often it loses its node.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    /// That of each node's disk, as mkfs names it.
    pub file_system: &'a str,
    /// How many nodes it loses.
    pub losses: usize,
    /// Chooses the instants.
    pub seed: u64,
}

/// A loss that the database has outlived.
pub struct Loss {
    /// From the power cut until its pod was Running on another node.
    pub until_running: Duration,
    /// From the instant that the Event names until the last commit on the lost node.
    pub age: Duration,
    /// The commits that the lost node had taken by that instant.
    pub kept: usize,
    /// Those that it took later.
    pub later: usize,
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { until_running, age, kept, later } = self;
        write!(formatter, "Running after {until_running:.1?}, with all {kept} commits up to the instant, ")?;
        write!(formatter, "and without the {later} of the {age:.1?} after it")
    }
}

/// What each node of a series gets.
struct Outfit<'a> {
    t: &'a Test,
    label: String,
    disk: String,
    receipts: String,
    mkfs: String,
}

impl Series<'_> {
    /// Fails unless the database starts again by itself after each loss, is sound, and has the commits that it should.
    pub fn run(&self, t: &Test) -> Result<Vec<Loss>> {
        let (label, mkfs) = (t.unique_name(), format!("mkfs.{} -q", self.file_system));
        let outfit = Outfit { t, label, disk: t.unique_path(), receipts: t.unique_path(), mkfs };
        let pool = t.pool().at(&format!("{}/pool", outfit.disk)).with(json!({"nodeSelector": {&outfit.label: ""}}));
        let class = t.class().pool(&pool.create()?).parameter("cleanup", "agent").parameter("maxPause", "20s");
        let class = class.parameter("standbyEvery", &format!("{}s", STANDBY_EVERY.as_secs()));
        let class = class.parameter("onNodeLoss", "failover").parameter("nodeLossGrace", GRACE).create()?;
        // The last one is never lost, so no machine need boot for it.
        let node = |nth: usize| if nth < self.losses { outfit.new_node() } else { outfit.shared_node() };

        let (mut home, mut rng, mut losses) = (node(0)?, Rng::with_seed(self.seed), Vec::new());
        let db = Survivor::start(t, &class, home, &outfit.label, &outfit.receipts)?;
        let mut heir = node(1)?;
        db.wait_sound(home)?;
        for nth in 1..=self.losses {
            let shown = wait_standbys(t, Some(heir), Timestamp::now() + Duration::from_secs(1))?;
            std::thread::sleep(STANDBY_EVERY.mul_f64(3.0 * rng.f64()));
            let lost = Instant::now();
            home.vanish()?;

            // As a cloud would, this replaces the machine meanwhile.
            let (running, next) = std::thread::scope(|scope| {
                let running = scope.spawn(|| db.wait_running(heir));
                let next = if nth < self.losses { node(nth + 1) } else { Ok(heir) };
                (running.join().map_err(|_| anyhow!("the wait has panicked")), next)
            });
            let until_running = running?? - lost;
            db.wait_sound(heir)?;
            let instants = db.claims.iter().map(|claim| wait_failed_over(claim, heir)).collect::<Result<Vec<_>>>()?;
            let instant = instants[0];
            ensure!(instants.iter().all(|it| *it == instant), "the claims are of different instants: {instants:?}");
            ensure!(instant >= shown, "the data is of {instant}, although the standby was listed with {shown}");
            let commits = db.compare(home, heir, instant)?;

            let age = commits.iter().filter_map(|at| at.duration_since(instant).try_into().ok()).max();
            let kept = commits.iter().filter(|at| **at <= instant).count();
            let loss = Loss { until_running, age: age.unwrap_or_default(), kept, later: commits.len() - kept };
            eprintln!("{home}, on {}: {loss}", self.file_system);
            losses.push(loss);
            (home, heir) = (heir, next?);
        }
        Ok(losses)
    }
}

/// Runs several series at once within an exclusive test, since each mostly waits. Each has its own nodes.
pub fn side_by_side(t: &Test, all: &[Series<'_>]) -> Result<Vec<Vec<Loss>>> {
    // So many lost nodes at once would engage the brake.
    t.config()?;
    edit_config(|config| {
        config["nodeLoss"]["maxShare"] = json!("100%");
        Ok(())
    })?;
    let run = |series: &Series<'_>| {
        let mut losses = Vec::new();
        Test::run(|t| series.run(t).map(|all| losses = all)).map(|()| losses)
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(all.iter().map(|series| scope.spawn(|| run(series))));
        threads.into_iter().map(|it| it.join().map_err(|_| anyhow!("a series has panicked"))?).collect()
    })
}

impl Outfit<'_> {
    /// Its disk and its label go with the machine.
    fn new_node(&self) -> Result<Node> {
        let (name, Self { disk, mkfs, .. }) = (&*self.t.unique_name().leak(), self);
        let node = self.t.add_node(name, name)?;
        node.sh(&format!(
            "truncate -s 2G {disk}.img; {mkfs} {disk}.img; mkdir {disk}; mount -o loop {disk}.img {disk}"
        ))?;
        self.admit(node)
    }

    fn shared_node(&self) -> Result<Node> {
        let label = self.label.clone();
        self.t.disk_of(SHARED_NODE, &self.disk, "2G", &self.mkfs)?;
        self.t.remove_later(move || SHARED_NODE.set_label(&label, None));
        self.admit(SHARED_NODE)
    }

    fn admit(&self, node: Node) -> Result<Node> {
        node.sh(&format!("mkdir -m 777 {}", self.receipts))?;
        node.set_label(&self.label, Some("")).map(|()| node)
    }
}
