//! Standbys, and failovers by hand. Their placement, failovers by policy and the crashes are in `whole_cluster`.

mod by_hand;
mod copies;

use anyhow::{Context, Result, ensure};
use holdfast_integration::{Claim, ClassDraft, Node, Pool, SHARED_NODE, Test, Volume, wait_for, wait_until};
use serde_json::{Value, json};

/// A pool of these two nodes, so that no standby goes to another test's.
pub fn pool_of(t: &Test, [one, other]: [Node; 2], path: &str) -> Result<Pool> {
    let pool = t.pool().at(path).only_on(one).create()?;
    t.pool().extending(&pool).at(path).only_on(other).create()
}

pub fn pool_with_shared_node(t: &Test, node: Node) -> Result<Pool> {
    pool_of(t, [node, SHARED_NODE], &t.unique_path())
}

pub fn every_second<'t>(t: &'t Test, pool: &Pool) -> ClassDraft<'t> {
    t.class().pool(pool).parameter("standbyEvery", "1s")
}

pub fn set_interval(volume: &Volume, every: &str) -> Result<()> {
    volume.patch(json!({"metadata": {"annotations": {"holdfast.storage/standby-every": every}}}))
}

/// The standby that a claim's PV names first.
pub struct Standby {
    pub node: Node,
    pub home: String,
}

impl Standby {
    pub fn of(claim: &Claim) -> Result<Self> {
        wait_for(&format!("the PV of {} to name a standby", claim.name()), || {
            let volume = claim.volume()?;
            let Ok(list) = volume.annotation("standbys") else { return Ok(None) };
            let named = serde_json::from_str::<Value>(list)?[0].take();
            let text = |key: &str| named[key].as_str().map(str::to_owned);
            let home = text("path").zip(text("id")).map(|(path, id)| format!("{path}/.holdfast/standbys/{id}"));
            Ok(text("node").zip(home).map(|(node, home)| Self { node: Node(node.leak()), home }))
        })
    }

    /// Runs a script in the copy that its record calls whole. Gives nothing if there is none, or it has changed meanwhile.
    pub fn look(&self, script: &str) -> Result<Option<String>> {
        let record = || self.node.sh(&format!("cat {}.json 2>/dev/null || echo null", self.home));
        let before = record()?;
        let stage: Value = serde_json::from_str(&before)?;
        let copy = match stage["stage"].as_str() {
            Some("keeping") => "incoming",
            _ if stage["both"].is_object() || stage["kept"].is_object() => "kept",
            _ => return Ok(None),
        };
        let output = self.node.sh(&format!("cd {}/{copy}; [ ! -d data ] || cd data; {script}", self.home));
        (record()? == before).then_some(output).transpose()
    }

    pub fn wait(&self, script: &str, expected: &str) -> Result<()> {
        let mut seen = None;
        let outcome = wait_until("the standby is as expected", || {
            seen = self.look(&format!("({script}) || true"))?.or(seen.take());
            Ok(seen.as_deref() == Some(expected))
        });
        outcome.with_context(|| format!("`{script}` gives {seen:?} on {}, not {expected:?}", self.node))
    }
}

/// Writes `word` into a claim's `file`, and waits until its standby has that.
pub fn write_through(claim: &Claim, word: &str) -> Result<Standby> {
    claim.volume()?.write("file", word)?;
    let standby = Standby::of(claim)?;
    ensure!(standby.node != claim.volume()?.node, "the standby is on the volume's own node");
    standby.wait("cat file", word).map(|()| standby)
}

pub fn wait_no_trace(pool: &Pool, node: Node) -> Result<()> {
    let outcome = wait_until(&format!("nothing is left on {node}"), || Ok(pool.traces(node)?.is_empty()));
    outcome.with_context(|| format!("it has {:?}", pool.traces(node)))
}
