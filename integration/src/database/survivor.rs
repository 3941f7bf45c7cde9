//! PostgreSQL under pgbench as a StatefulSet that checks its files at each start, and notes its commits on its node.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Database, POSTGRESQL};
use crate::pod_status::is_ready;
use crate::wait::wait_at_most;
use crate::{Claim, Class, Node, Objects, Test, node_of};

const SCRIPT: Database =
    Database { script: concat!(include_str!("postgresql.sh"), include_str!("survivor.sh")), ..POSTGRESQL };
/// Each of pgbench's clients may have one commit on the disk that it has not heard of.
const CLIENTS: usize = 2;
/// Kubernetes alone takes up to a minute to remove the pods of a deleted Node.
const PATIENCE: Duration = Duration::from_mins(4);

/// The StatefulSet `db`, with its data and its log on two claims.
pub struct Survivor {
    pub claims: Vec<Claim>,
    receipts: String,
    pods: Objects<Pod>,
}

impl Survivor {
    /// Starts it on `home`. Each node that it may come to needs the label `key`, and a folder `receipts` open to all.
    pub fn start(t: &Test, class: &Class, home: Node, key: &str, receipts: &str) -> Result<Self> {
        let claim = |name| Ok(t.claim(&format!("{name}-db-0"), class).size("64Mi").provision(home)?.0);
        let claims = SCRIPT.claims.iter().map(claim).collect::<Result<_>>()?;
        let pod = super::with_programs(t.pod("db"))?.spec(json!({"nodeSelector": {key: ""}}));
        let pod = pod.volume("receipts", json!({"hostPath": {"path": receipts}}));
        t.stateful_set(1, class, SCRIPT.claims, pod, &SCRIPT.calling("outlive /data /wal"))?;
        Ok(Self { claims, receipts: receipts.to_owned(), pods: Objects::within(t.namespace()) })
    }

    /// Waits until its pod is Running on `node`, and says when that was seen.
    pub fn wait_running(&self, node: Node) -> Result<Instant> {
        self.wait(node, "Running", |pod| json!(pod.status)["phase"] == "Running").map(|()| Instant::now())
    }

    /// Waits until it has passed its checks on `node`, and is under load.
    pub fn wait_sound(&self, node: Node) -> Result<()> {
        self.wait(node, "Ready", is_ready)
    }

    fn wait(&self, node: Node, state: &str, holds: impl Fn(&Pod) -> bool) -> Result<()> {
        wait_at_most(PATIENCE, &format!("for the database to be {state} on {node}"), || {
            let Some(pod) = self.pods.find("db-0")?.filter(|pod| node_of(pod) == Some(node.0)) else { return Ok(None) };
            let container = &json!(pod.status)["containerStatuses"][0];
            ensure!(container["restartCount"].as_u64().unwrap_or(0) == 0, "the database has ended: {container}");
            Ok(holds(&pod).then_some(()))
        })
    }

    /// Checks that `heir` began with exactly what `lost` had at `instant`. Gives the times of its commits.
    pub fn compare(&self, lost: Node, heir: Node, instant: Timestamp) -> Result<Vec<Timestamp>> {
        let read = |node: Node, file: &str| -> Result<String> {
            Ok(std::fs::read_to_string(node.on_host(&format!("{}/{file}", self.receipts))?)?)
        };
        let [began_with, found] = [lost, heir].map(|node| anyhow::Ok(read(node, "found")?.trim().parse::<usize>()?));
        let (began_with, found, commits) = (began_with?, found?, commits(&read(lost, "log")?)?);
        let before = commits.iter().filter(|at| **at <= instant).count();
        ensure!(before > 0, "{lost} had taken no commit by {instant}, which proves nothing");
        let due = began_with + before;
        ensure!(found >= due, "{lost} had {due} commits at {instant}, and {heir} has found only {found}");
        ensure!(found <= due + CLIENTS, "{heir} has found {found} commits, so its data is later than {instant}: {due}");
        Ok(commits)
    }
}

/// When each of pgbench's transactions ended. The times are rounded down, which errs towards asking for more commits.
fn commits(log: &str) -> Result<Vec<Timestamp>> {
    let time = |line: &str| format!("{}Z", line.split_once(" GMT ")?.0).parse().ok();
    let ends = log.lines().filter(|line| line.contains("LOG:  duration: ") && line.ends_with("statement: END;"));
    ends.map(|line| time(line).with_context(|| format!("the server's log has an odd line: {line}"))).collect()
}
