//! Finds the lab's processes from the host, and reads what they use.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::rest::{self, Object};
use crate::lab::output;
use crate::product::{Component, NAMESPACE};

/// The unit of the times in `/proc`, which is fixed in Linux's ABI.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pid(pub u32);

impl Pid {
    /// By the name that the lab gives it, such as `etcd`.
    pub fn of_control_plane(name: &str) -> Result<Self> {
        let root = std::path::PathBuf::from(crate::lab::lab(&["root", crate::NODES[0].0])?);
        let state = root.ancestors().nth(3).context("cannot find the lab's state")?;
        Ok(Self(std::fs::read_to_string(state.join(format!("{name}.pid")))?.trim().parse()?))
    }

    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// The processes of a program on this lab's nodes.
    pub fn named(program: &str) -> Result<Vec<Self>> {
        let lab = std::env::var("LAB_NAME").unwrap_or_else(|_| "lab".to_owned());
        Self::find(program, &format!("/{lab}.node-"))
    }

    fn find(program: &str, in_cgroup: &str) -> Result<Vec<Self>> {
        let all = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).map(Self);
        let all = all.filter(|pid| pid.runs(program) && !pid.is_guard());
        Ok(all.filter(|pid| pid.read("cgroup").is_ok_and(|it| it.contains(in_cgroup))).collect())
    }

    /// The guard is the agent's program, in the agent's pod.
    fn is_guard(self) -> bool {
        self.command_line().is_ok_and(|words| words.get(1).is_some_and(|it| it == "guard"))
    }

    fn of(component: Component, pod: &Object) -> Result<Option<Self>> {
        Ok(Self::find(&component.name(), &format!("pod{}", pod.metadata.uid))?.pop())
    }

    pub async fn agent(node: &str) -> Result<Self> {
        let pods = rest::list(&rest::pods(NAMESPACE), &Component::Agent.selector()).await?;
        let pod = pods.iter().find(|pod| pod.spec["nodeName"] == node);
        let pid = pod.map(|pod| Self::of(Component::Agent, pod)).transpose()?.flatten();
        pid.with_context(|| format!("no agent runs on {node}: install Holdfast"))
    }

    /// The controller that holds the Lease, and its pod's name.
    pub async fn leader() -> Result<(Self, String)> {
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
        let lease = rest::get(&leases, &Component::Controller.name()).await?;
        let name = lease.spec["holderIdentity"].as_str().context("no controller leads")?;
        let pid = Self::of(Component::Controller, &rest::get(&rest::pods(NAMESPACE), name).await?)?;
        Ok((pid.context("the leading controller does not run")?, name.to_owned()))
    }

    fn read(self, file: &str) -> Result<String> {
        let bytes =
            fs::read(format!("/proc/{}/{file}", self.0)).with_context(|| format!("process {} ended", self.0))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn command_line(self) -> Result<Vec<String>> {
        Ok(self.read("cmdline")?.split_terminator('\0').map(str::to_owned).collect())
    }

    pub fn runs(self, program: &str) -> bool {
        self.command_line().is_ok_and(|words| words.first().is_some_and(|it| it.rsplit('/').next() == Some(program)))
    }

    fn mebibytes(self, field: &str) -> Result<f64> {
        let status = self.read("status")?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(value.with_context(|| format!("process {} has no {field}", self.0))?.parse::<f64>()? / 1024.0)
    }

    /// In MiB.
    pub fn rss(self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    /// In MiB, since the process started.
    pub fn peak_rss(self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    /// Has [`Pid::peak_rss`] count from now.
    pub fn reset_peak_rss(self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.0), "5")?)
    }

    /// User and system time, since the process started.
    pub fn cpu(self) -> Result<Duration> {
        let stat = self.read("stat")?;
        let (_, fields) = stat.rsplit_once(") ").context("cannot parse a process's stat")?;
        Ok(TICK * fields.split(' ').skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    /// Waits for two seconds in which it uses at most a twentieth of a core. False if a minute has none.
    pub async fn settles(self) -> Result<bool> {
        let (start, window) = (Instant::now(), Duration::from_secs(2));
        while start.elapsed() < Duration::from_mins(1) {
            let before = self.cpu()?;
            sleep(window).await;
            if self.cpu()? - before <= window / 20 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn signal(self, signal: &str) -> Result<()> {
        output(Command::new("kill").args(["-s", signal, &self.0.to_string()])).map(drop)
    }
}
