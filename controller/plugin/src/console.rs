//! Talks to the operator.

use std::io::{self, IsTerminal, Write};

use holdfast_proto::text::printable;

use crate::PluginError;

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
    pub fn is_dry_run(self) -> bool {
        self.dry_run
    }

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

/// Prints a remark that a pipe should not get.
pub fn warn(line: impl std::fmt::Display) {
    let _closed = writeln!(io::stderr(), "warning: {}", printable(&line.to_string(), 2000));
}

/// A line that is drawn again and again at a terminal, and not at all elsewhere.
#[derive(Default)]
pub struct Gauge {
    is_shown: bool,
}

impl Gauge {
    pub fn show(&mut self, line: &str) {
        if io::stderr().is_terminal() {
            self.is_shown = write!(io::stderr(), "\r{line}\x1b[K").is_ok();
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _closed = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

pub fn bar(part: u64, whole: u64, width: usize) -> String {
    let filled = ((part as f64 / whole.max(1) as f64).min(1.0) * width as f64).round() as usize;
    format!("[{}{}]", "#".repeat(filled), "-".repeat(width - filled))
}
