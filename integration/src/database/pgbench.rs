//! PostgreSQL as a StatefulSet, whose pod runs pgbench against it for as long as it is up.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::Database;
use crate::lab::kubectl;
use crate::wait::wait_at_most;
use crate::{Claim, Class, Node, Objects, Test, node_of, pod_status::is_ready};

const SCRIPT: Database = Database { claims: &["data"], script: include_str!("pgbench.sh") };
const POD: &str = "db-0";
/// For a large database to be made.
const PATIENCE: Duration = Duration::from_mins(10);
const MEBIBYTES_PER_SCALE: usize = 15;

/// The StatefulSet `db`.
pub struct Pgbench {
    /// Its one claim.
    pub claim: Claim,
    namespace: String,
    nodes: [Node; 2],
    receipts: String,
}

/// The commits that pgbench has heard of in one pod. Times are since 1970.
struct Run {
    count: usize,
    first: Duration,
    last: Duration,
}

impl Pgbench {
    /// Makes a database of pgbench's `scale` on the first node, which then takes `rate` transactions a second.
    pub fn start(t: &Test, class: &Class, nodes: [Node; 2], scale: usize, rate: usize) -> Result<Self> {
        let size = format!("{}Mi", scale * MEBIBYTES_PER_SCALE + 200);
        let (claim, receipts) = (t.claim("data-db-0", class).size(&size).provision(nodes[0])?.0, t.unique_path());
        nodes.iter().try_for_each(|node| node.sh(&format!("mkdir -m 777 {receipts}")).map(drop))?;
        let pod =
            super::pod(t, "db", nodes[0])?.on(nodes[1]).volume("receipts", json!({"hostPath": {"path": receipts}}));
        let pod = pod.spec(json!({"terminationGracePeriodSeconds": 120}));
        t.stateful_set(1, class, SCRIPT.claims, pod, &SCRIPT.calling(&format!("serve {scale} {rate}")))?;
        let db = Self { claim, namespace: t.namespace().to_owned(), nodes, receipts };
        db.wait_serving(nodes[0]).map(|()| db)
    }

    /// Waits until the database runs on `node`, and has taken commits there.
    pub fn wait_serving(&self, node: Node) -> Result<()> {
        let pods = Objects::<Pod>::within(&self.namespace);
        wait_at_most(PATIENCE, &format!("for the database to run on {node}"), || {
            let Some(pod) = pods.find(POD)? else { return Ok(None) };
            let container = &json!(pod.status)["containerStatuses"][0];
            ensure!(container["restartCount"].as_u64().unwrap_or(0) == 0, "the database has ended: {container}");
            Ok((is_ready(&pod) && node_of(&pod) == Some(node.0)).then_some(()))
        })?;
        self.exec("n() { sql -c 'SELECT count(*) FROM pgbench_history'; }; was=$(n); while [ $(n) = $was ]; do :; done")
            .map(drop)
    }

    /// The ID of its next transaction, a space, and its time in seconds.
    pub fn progress(&self) -> Result<String> {
        self.exec("sql -F ' ' -c 'SELECT pg_snapshot_xmax(pg_current_snapshot()), extract(epoch FROM now())'")
    }

    /// Deletes its pod, and waits until that has ended.
    pub fn stop_pod(&self) -> Result<()> {
        kubectl(&["delete", "pod", "-n", &self.namespace, POD]).map(drop)
    }

    /// Checks the database, and stops it for good. Gives the time from each pod's last commit to the next one's first.
    pub fn check(self) -> Result<Vec<Duration>> {
        ensure!(self.exec("check")? == "t", "the accounts, tellers and branches do not balance");
        kubectl(&["delete", "statefulset", "-n", &self.namespace, "db", "--cascade=foreground"])?;
        // By the number of commits that each found when it began.
        let mut runs = BTreeMap::new();
        for node in self.nodes {
            for path in node.existing(&format!("{}/*", self.receipts))? {
                let found: usize = path[self.receipts.len() + 1..].split('.').next().unwrap_or_default().parse()?;
                ensure!(runs.insert(found, Run::parse(&node.read(&path)?)?).is_none(), "two pods began at {found}");
            }
        }
        let gap = |((found, run), (next_found, next)): ((&usize, &Run), (&usize, &Run))| {
            ensure!(found + run.count <= *next_found, "{found} + {} commits have become {next_found}", run.count);
            next.first.checked_sub(run.last).context("two pods took commits at once")
        };
        runs.iter().zip(runs.iter().skip(1)).map(gap).collect()
    }

    fn exec(&self, calls: &str) -> Result<String> {
        kubectl(&["exec", "-n", &self.namespace, POD, "--", "sh", "-ec", &SCRIPT.calling(calls)])
    }
}

impl Run {
    /// A line's fifth and sixth words are the seconds and microseconds at which its transaction ended.
    fn parse(log: &str) -> Result<Self> {
        let end = |line: &str| {
            let mut words = line.split(' ').skip(4).map(str::parse);
            Some(Duration::from_secs(words.next()?.ok()?) + Duration::from_micros(words.next()?.ok()?))
        };
        let ends: Vec<_> = log.lines().map(end).collect::<Option<_>>().context("pgbench's log has an odd line")?;
        let (first, last) = ends.first().zip(ends.last()).context("a pod has taken no commit")?;
        Ok(Self { count: ends.len(), first: *first, last: *last })
    }
}
