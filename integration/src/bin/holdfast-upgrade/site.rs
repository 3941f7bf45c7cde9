//! A pool whose every volume is accounted for, and the old plugin.

use anyhow::{Context, Result, ensure};
use holdfast_integration::crash::{Audit, Ledger, Stored};
use holdfast_integration::lab::lab;
use holdfast_integration::{Node, Pool, Test, TestPod, Volume, VolumeMove, wait_for, wait_until};
use serde_json::{Value, json};

use crate::SMALL;

/// At this bandwidth, a large volume takes more than a quarter of an hour.
const SLOW: &str = "64Ki";
const LARGE: usize = 64 << 20;

pub struct Site<'t> {
    test: &'t Test,
    old_plugin: &'t str,
    pool: Pool,
    ledger: Ledger,
}

/// A volume in the trash.
pub struct Entry {
    claim: String,
    stored: Stored,
}

/// A move in mid-copy.
pub struct LongMove {
    claim: String,
    moving: VolumeMove,
    target: Node,
    record: String,
    /// Tells the file that is being received from one that was begun again.
    identity: String,
}

/// A move that waits for a pod.
pub struct HeldMove {
    claim: String,
    moving: VolumeMove,
    target: Node,
    pod: TestPod,
}

impl LongMove {
    /// How much the receiver has noted as synced.
    fn checkpoint(&self) -> Result<u64> {
        let record: Value = serde_json::from_str(
            &self.target.read(&self.record).context("the copy is over, in spite of its bandwidth")?,
        )?;
        Ok(record["transit"]["checkpoint"]["bytes"].as_u64().unwrap_or_default())
    }

    pub fn wait_further(&self) -> Result<()> {
        let before = self.checkpoint()?;
        wait_until(&format!("more of {} has arrived", self.claim), || Ok(self.checkpoint()? > before))?;
        self.moving.wait("Copying", &[])
    }
}

fn identity(node: Node, directory: &str) -> Result<String> {
    node.sh(&format!("stat -c '%i %w' {directory}/{}", Stored::FILE))
}

impl<'t> Site<'t> {
    pub fn new(test: &'t Test, old_plugin: &'t str) -> Result<Self> {
        Ok(Self { test, old_plugin, pool: test.pool().create()?, ledger: Ledger::new() })
    }

    pub fn add(&mut self, claim: &str, node: Node, bytes: usize) -> Result<()> {
        self.add_with(claim, node, bytes, ("cleanup", "helperPod"))
    }

    pub fn add_with(&mut self, claim: &str, node: Node, bytes: usize, (key, value): (&str, &str)) -> Result<()> {
        let class = self.test.class().pool(&self.pool).parameter(key, value).create()?;
        let volume = self.test.claim(claim, &class).size("100Mi").create()?.insist_on(node)?;
        volume.settled_record()?;
        self.ledger.insert(volume.name, Stored::write_sized(&volume.object, bytes)?);
        Ok(())
    }

    pub fn run_pod(&self, claim: &str) -> Result<TestPod> {
        self.test.pod("user").mount(&self.test.claim_named(claim)?).run_and_stay("")
    }

    /// Deletes a claim, and waits until its PV has gone.
    pub fn delete(&mut self, claim: &str) -> Result<(Volume, Stored)> {
        let claim = self.test.claim_named(claim)?;
        let volume = claim.volume()?;
        let stored = self.ledger.remove(&volume.name).context("the ledger lacks it")?;
        stored.verify()?;
        claim.delete()?;
        volume.wait_gone().map(|()| (volume, stored))
    }

    pub fn erase(&mut self, claim: &str) -> Result<()> {
        self.delete(claim)?.0.wait_erased()
    }

    /// Makes a volume, and deletes it into the trash.
    pub fn trash(&mut self, claim: &str, node: Node) -> Result<Entry> {
        self.add_with(claim, node, SMALL, ("keepDeletedFor", "168h"))?;
        let entry = Entry { claim: claim.to_owned(), stored: self.delete(claim)?.1 };
        self.name_of(&entry).map(|_| entry)
    }

    pub fn restore(&mut self, entry: Entry) -> Result<()> {
        self.name_of(&entry)?;
        self.old(&["restore", &entry.claim, "--yes"])?;
        let volume = self.volume(&entry.claim)?;
        self.keep_track(volume, &entry.stored)
    }

    pub fn purge(&self, entry: Entry) -> Result<()> {
        self.old(&["purge", &self.name_of(&entry)?, "--yes"]).map(drop)
    }

    pub fn wait_no_trash(&self, node: Node) -> Result<()> {
        let patterns = format!("{0}/.holdfast/trash/* {0}/.holdfast/erasing/*", self.pool.path);
        wait_until(&format!("the trash of {node} is erased"), || Ok(node.existing(&patterns)?.is_empty()))
    }

    /// Makes a large volume, and waits until some of it is synced on the target.
    pub fn begin_long_move(&mut self, claim: &str, source: Node, target: Node) -> Result<LongMove> {
        self.add(claim, source, LARGE)?;
        self.test.bound_moves(json!({"bandwidth": SLOW}))?;
        let (volume, state) = (self.volume(claim)?.name, format!("{}/.holdfast", self.pool.path));
        let moving = self.test.start_move(&self.test.claim_named(claim)?, target)?;
        let identity =
            wait_for("the copy to begin", || Ok(identity(target, &format!("{state}/staging/{volume}")).ok()))?;
        let record = format!("{state}/records/{volume}.pending");
        let copy = LongMove { claim: claim.to_owned(), moving, target, record, identity };
        copy.wait_further().map(|()| copy)
    }

    pub fn finish(&mut self, copy: LongMove) -> Result<()> {
        self.test.bound_moves(json!({}))?;
        copy.moving.wait("Succeeded", &["Moved from"])?;
        let is_resumed = identity(copy.target, &self.volume(&copy.claim)?.path)? == copy.identity;
        ensure!(is_resumed, "the copy of {} was begun again, and not resumed", copy.claim);
        self.note_arrival(&copy.claim, copy.target)
    }

    /// Makes a volume that a pod uses, and asks the old release to move it.
    pub fn hold_move(&mut self, claim: &str, source: Node, target: Node) -> Result<HeldMove> {
        self.add(claim, source, SMALL)?;
        let used = self.test.claim_named(claim)?;
        let pod = self.test.pod(claim).mount(&used).run_and_stay("")?;
        let moving = self.test.start_move(&used, target)?;
        moving.wait("Waiting", &[claim]).map(|()| HeldMove { claim: claim.to_owned(), moving, target, pod })
    }

    /// Ends the pod, once the move's reason has these words.
    pub fn release(&mut self, held: HeldMove, words: &str) -> Result<()> {
        held.moving.wait("PreCopying", &[words])?;
        ensure!(held.pod.is_ready()?, "the move has disturbed the pod of {}", held.claim);
        held.pod.delete()?;
        held.moving.wait("Succeeded", &["Moved from"])?;
        self.note_arrival(&held.claim, held.target)
    }

    pub fn move_by_old_plugin(&mut self, claim: &str, to: Node) -> Result<()> {
        self.old(&["move", claim, "--to", to.0])?;
        self.note_arrival(claim, to)
    }

    pub fn check_old_plugin_shows(&self, claim: &str) -> Result<()> {
        for (command, expected) in [
            (&["volumes"][..], "Healthy"),
            (&["disks"], &self.pool.path),
            (&["explain", claim], &self.volume(claim)?.path),
            (&["orphans"], "No orphans"),
            (&["repair", "--dry-run"], "Nothing to change"),
        ] {
            let text = self.old(command)?;
            ensure!(text.contains(expected), "the old plugin's {command:?} lacks {expected:?}: {text}");
        }
        self.old(&["doctor", "--yes"]).map(drop)
    }

    /// Waits until all data that should last is whole, and nothing is left of any other volume.
    pub fn audit(&self) -> Result<()> {
        Audit::wait_for_exactly(&self.pool, &self.ledger)
    }

    fn note_arrival(&mut self, claim: &str, node: Node) -> Result<()> {
        let volume = self.volume(claim)?;
        ensure!(volume.node == node, "{claim} is on {}, not on {node}", volume.node);
        let stored = self.ledger.remove(&volume.name).context("the ledger lacks it")?;
        self.keep_track(volume, &stored)
    }

    fn keep_track(&mut self, volume: Volume, stored: &Stored) -> Result<()> {
        self.ledger.entry(volume.name).or_insert(stored.moved(&volume.object)?).verify()
    }

    fn volume(&self, claim: &str) -> Result<Volume> {
        self.test.claim_named(claim)?.volume()
    }

    /// Waits until the old plugin lists an entry.
    fn name_of(&self, entry: &Entry) -> Result<String> {
        wait_for(&format!("the trash to list {}", entry.claim), || {
            let table = self.old(&["trash"])?;
            let mut rows = table.lines().map(str::split_whitespace);
            Ok(rows
                .find_map(|mut row| row.next().filter(|claim| *claim == entry.claim).and(row.next()))
                .map(Into::into))
        })
    }

    /// Runs the old plugin in the test's namespace, and returns all that it printed.
    fn old(&self, arguments: &[&str]) -> Result<String> {
        let script = r#"text=$(timeout 300 "$0" "$@" 2>&1) && echo "$text" || { echo "$text" >&2; exit 1; }"#;
        lab(&[&["run", "sh", "-c", script, self.old_plugin, "-n", self.test.namespace()], arguments].concat())
    }
}
