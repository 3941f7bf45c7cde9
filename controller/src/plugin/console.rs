//! Talks to the operator.

use std::io::{self, IsTerminal, Write};

use holdfast_proto::text::printable;

use super::PluginError;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Consent {
    /// Do not ask before carrying out the plan.
    #[arg(long, short, global = true)]
    yes: bool,
    /// Show the plan, and change nothing.
    #[arg(long, global = true, conflicts_with = "yes")]
    dry_run: bool,
}

impl Consent {
    /// Whether to carry out the plan that was just shown.
    pub fn ask(self) -> Result<bool, PluginError> {
        if self.dry_run || self.yes {
            return Ok(self.yes);
        }
        let mut answer = String::new();
        if io::stdin().is_terminal() {
            eprint!("Go ahead? [y/N] ");
            io::stdin().read_line(&mut answer).or(Err(PluginError::NotConfirmed))?;
        }
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes").then_some(true).ok_or(PluginError::NotConfirmed)
    }
}

/// Prints one line, in which others' words are only text. A closed pipe must not stop a repair halfway.
pub fn say(line: impl std::fmt::Display) {
    let line = line.to_string();
    let indent = &line[..line.len() - line.trim_start_matches(' ').len()];
    let _closed = writeln!(io::stdout(), "{indent}{}", printable(&line, 1 << 20));
}
