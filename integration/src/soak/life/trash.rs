//! A life's time in the trash. The disk says where it stands, and the plugin restores and purges it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{
    state::{Life, Stage},
    trash_entry::STEM,
};
use crate::{
    crash::{entries, on_host},
    soak::{
        course::{Fate, Feat, SHORT_TERM},
        snapshot::Snapshot,
    },
    test::Test,
};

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
