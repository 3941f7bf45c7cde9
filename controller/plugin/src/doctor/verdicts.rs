//! The lines that `doctor` prints.

use std::{cell::Cell, fmt::Display};

use crate::console::say;

/// Prints each verdict as it comes, and counts the failures.
#[derive(Default)]
pub struct Verdicts {
    pub failures: Cell<usize>,
}

impl Verdicts {
    pub fn pass(&self, text: impl Display) {
        say(format!("ok    {text}"));
    }

    pub fn warn(&self, text: impl Display) {
        say(format!("warn  {text}"));
    }

    pub fn fail(&self, text: impl Display) {
        self.failures.set(self.failures.get() + 1);
        say(format!("FAIL  {text}"));
    }

    /// Passes with `summary`, unless one of the `checks` fails.
    pub fn section(&self, checks: impl FnOnce() -> String) {
        let before = self.failures.get();
        let summary = checks();
        if self.failures.get() == before {
            self.pass(summary);
        }
    }
}
