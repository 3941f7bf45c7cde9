//! Keeps Kubernetes's own controllers off the simulated nodes, which have no kubelet and no heartbeat.

use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};

use crate::bench::process::Pid;

/// The lab's controller manager, paused.
pub struct Paused(Pid);

/// A controller manager that only binds claims. Dropping it ends it.
pub struct Binder(Child);

/// Pauses the scheduler and the controller manager for good: resumed, they would churn over the simulated nodes.
pub fn pause() -> Result<Paused> {
    let stop = |name: &str| {
        let pid = Pid::of_control_plane(name)?;
        ensure!(pid.runs(&format!("kube-{name}")), "the lab's {name} does not run");
        pid.signal("STOP").map(|()| pid)
    };
    stop("scheduler")?;
    stop("controller-manager").map(Paused)
}

impl Paused {
    pub fn start_binder(&self) -> Result<Binder> {
        let mut command = Command::new(std::fs::read_link(format!("/proc/{}/exe", self.0.0))?);
        command.args(self.0.command_line()?.iter().skip(1)).arg("--controllers=persistentvolume-binder-controller");
        Ok(Binder(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Binder {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot end the binder: {error}");
        }
    }
}
