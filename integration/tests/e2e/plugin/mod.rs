//! The plugin's commands that show, explain and check.

mod connection;
mod doctor;
mod explain;
mod lists;
mod migrate;
mod servers;

use anyhow::{Context, Result};
use holdfast_integration::{plugin, wait_for};

/// Runs a command until it prints all the `words`, since the figures that it reads lag by a few seconds.
pub fn wait_printed(args: &[&str], words: &[&str]) -> Result<String> {
    let mut last = String::new();
    let printed = wait_for(&format!("{args:?} to print {words:?}"), || {
        last = plugin::run(args)?;
        Ok(words.iter().all(|word| last.contains(word)).then(|| last.clone()))
    });
    printed.with_context(|| format!("it printed: {last}"))
}
