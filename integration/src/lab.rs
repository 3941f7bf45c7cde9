//! Runs the lab script, which is the only way by which tests reach a cluster.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a verb of the lab script and returns what it printed.
pub fn lab(args: &[&str]) -> Result<String> {
    let script = std::env::var_os("HOLDFAST_LAB")
        .context("HOLDFAST_LAB is not set: these tests need a lab cluster, so run them with integration/test")?;
    output(Command::new(script).args(args))
}

/// Runs the lab's kubectl and returns what it printed.
pub fn kubectl(args: &[&str]) -> Result<String> {
    lab(&[&["kubectl"], args].concat())
}

/// Runs a command to its end and returns what it printed. A failure carries its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    ensure!(output.status.success(), "{command:?} ended with {}: {}", output.status, text(&output.stderr));
    Ok(text(&output.stdout))
}
