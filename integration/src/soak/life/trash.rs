//! A life's time in the trash. The disk says where it stands, and the plugin restores and purges it.

use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::{Fate, Feat, Life, Snapshot, Stage};
use crate::crash::{Stored, entries, on_host};
use crate::plugin;
use crate::soak::course::SHORT_TERM;
use crate::test::Test;

/// After a command that has failed, as it does during many faults.
const PAUSE: Duration = Duration::from_secs(2);
/// An entry's name starts with so much of its volume's.
const STEM: usize = 46;

pub(super) struct Entry {
    stored: Stored,
    /// No later than the claim's deletion.
    since: Instant,
    /// As the host sees it, once it has been found.
    directory: Option<PathBuf>,
    /// The plugin blocks, and the other lives must go on.
    command: Option<JoinHandle<Result<String>>>,
}

impl Entry {
    pub(super) fn new(stored: Stored) -> Self {
        Self { stored, since: Instant::now(), directory: None, command: None }
    }

    fn name(&self) -> Result<String> {
        Ok(self.directory.as_ref().and_then(|it| it.file_name()).context("it has no name")?.to_string_lossy().into())
    }

    fn is_there(&self) -> bool {
        self.directory.as_ref().is_some_and(|directory| directory.exists())
    }

    fn is_busy(&self) -> bool {
        self.command.as_ref().is_some_and(|command| !command.is_finished())
    }

    /// Starts the plugin, and gives the error of its last run.
    fn run(&mut self, arguments: &[&str]) -> Result<()> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let earlier = self.command.replace(std::thread::spawn(move || {
            let outcome = plugin::run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
            outcome.inspect_err(|_| std::thread::sleep(PAUSE))
        }));
        earlier.map_or(Ok(()), |command| command.join().map_err(|_| anyhow!("the plugin's thread panicked"))?.map(drop))
    }
}

impl Life {
    /// The stage after its PV has gone.
    pub(super) fn find_in_trash(&mut self) -> Result<Stage> {
        let (Some(entry), Some(volume)) = (&mut self.entry, &self.volume) else { return Ok(Stage::Over) };
        let trash = on_host(entry.stored.node, &format!("{}/.holdfast/trash", self.pool_path))?;
        let stem = &volume[..volume.len().min(STEM)];
        let is_own = |path: &PathBuf| {
            path.extension().is_none() && path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(stem))
        };
        entry.directory = entries(&trash)?.into_iter().find(is_own);
        Ok(match (self.course.fate, entry.is_there()) {
            (Fate::Expired, _) => Stage::Expiring,
            (_, false) => {
                self.lose("the trash does not have it");
                Stage::Over
            }
            (Fate::Restored, true) => Stage::Restoring,
            (_, true) => Stage::Purging,
        })
    }

    pub(super) fn restore(&mut self, test: &Test, seen: &Snapshot) -> Result<bool> {
        let entry = self.entry.as_mut().context("nothing was deleted")?;
        let name = entry.name()?;
        if entry.is_busy() {
            return Ok(false);
        }
        if !seen.volumes.contains_key(&name) {
            return entry.run(&["restore", &self.name, "-n", test.namespace(), "--yes"]).map(|()| false);
        }
        let pv = seen.bound(&self.name).context("the restored claim is not Bound")?;
        let restored = entry.stored.moved(pv)?;
        self.follow(pv, restored, Feat::Restored);
        self.course.fate = Fate::Purged;
        Ok(true)
    }

    pub(super) fn purge(&mut self) -> Result<bool> {
        let entry = self.entry.as_mut().context("nothing was deleted")?;
        if entry.is_busy() {
            return Ok(false);
        }
        if entry.is_there() {
            return entry.run(&["purge", &entry.name()?, "--yes"]).map(|()| false);
        }
        if entry.command.is_none() {
            self.lose("it left the trash unasked");
        }
        self.feats.push(Feat::Purged);
        Ok(true)
    }

    pub(super) fn expire(&mut self) -> Result<bool> {
        let entry = self.entry.as_ref().context("nothing was deleted")?;
        if entry.is_there() {
            return Ok(false);
        }
        let kept = entry.since.elapsed();
        if kept < SHORT_TERM {
            self.lose(format!("it was kept for {kept:.1?} only"));
        }
        self.feats.push(Feat::Expired);
        Ok(true)
    }
}
