//! The standbys that Holdfast has put into the trash, because a fault kept it from seeing their volumes erased.

use std::collections::BTreeSet;

use anyhow::Result;

use super::life::Life;
use crate::{Test, plugin};

/// Purges those of lives that are over, and gives their names. The audit finds any other, and any that is not listed.
pub(super) fn purge(test: &Test, lives: &[Life]) -> Result<BTreeSet<String>> {
    let mut purged = BTreeSet::new();
    for row in plugin::list("trash", test.namespace())? {
        let is_wanted = lives.iter().any(|life| life.data().is_some() && row["claim"] == life.name);
        if let Some(name) = row["name"].as_str().filter(|name| name.starts_with("standby-") && !is_wanted) {
            plugin::run(&["purge", name, "--yes"])?;
            purged.insert(name.to_owned());
        }
    }
    Ok(purged)
}
