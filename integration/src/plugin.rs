//! Runs `kubectl-holdfast`, as `deploy/build-image` leaves it.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::product::deploy_path;
use crate::wait::wait_for;

/// What a run of the plugin has printed, and whether it succeeded.
pub struct Run {
    /// Its standard output, and then its standard error.
    pub text: String,
    /// Whether it exited with 0.
    pub succeeded: bool,
}

/// The folder that holds it. `integration/test --quick` names another.
pub fn folder() -> PathBuf {
    std::env::var_os("HOLDFAST_DIST").map_or_else(|| deploy_path("../target/dist"), PathBuf::from)
}

/// Runs the plugin under `wrapper`, which is a command such as `strace`, or is empty.
pub fn run_under(wrapper: &[&str], args: &[&str]) -> Result<Run> {
    let output = Command::new(std::env::var_os("HOLDFAST_LAB").context("HOLDFAST_LAB is not set")?)
        .arg("run")
        .args(wrapper)
        .arg(folder().join("kubectl-holdfast"))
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

/// The rows of a list, such as `trash`, for a namespace.
pub fn list(list: &str, namespace: &str) -> Result<Vec<Value>> {
    let text = run(&[list, "-n", namespace, "-o", "json"])?;
    let printed: Value = serde_json::Deserializer::from_str(&text).into_iter().next().context("no JSON")??;
    printed["items"].as_array().cloned().with_context(|| format!("{list} has no items: {text}"))
}

/// Waits until `trash` or `orphans` lists this many for a namespace, and returns the rows.
pub fn wait_listed(name: &str, namespace: &str, count: usize) -> Result<Vec<Value>> {
    wait_for(&format!("{name} to list {count}"), || Ok(Some(list(name, namespace)?).filter(|rows| rows.len() == count)))
}
