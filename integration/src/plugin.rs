//! Runs `kubectl-holdfast`, as `deploy/build-image` leaves it.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::product::deploy_path;

/// What a run of the plugin has printed, and whether it succeeded.
pub struct Run {
    /// Its standard output, and then its standard error.
    pub text: String,
    /// Whether it exited with 0.
    pub succeeded: bool,
}

/// Runs the plugin under `wrapper`, which is a command such as `strace`, or is empty.
pub fn run_under(wrapper: &[&str], args: &[&str]) -> Result<Run> {
    let output = Command::new(std::env::var_os("HOLDFAST_LAB").context("HOLDFAST_LAB is not set")?)
        .arg("run")
        .args(wrapper)
        .arg(deploy_path("../target/dist/kubectl-holdfast"))
        .args(args)
        .stdin(Stdio::null())
        .output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok(Run { text, succeeded: output.status.success() })
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(args: &[&str]) -> Result<String> {
    let Run { text, succeeded } = run_under(&[], args)?;
    ensure!(succeeded, "kubectl holdfast {args:?} failed: {text}");
    Ok(text)
}

/// Runs a command that must fail, and returns what it printed.
pub fn refusal(args: &[&str]) -> Result<String> {
    let Run { text, succeeded } = run_under(&[], args)?;
    ensure!(!succeeded, "kubectl holdfast {args:?} succeeded: {text}");
    Ok(text)
}
