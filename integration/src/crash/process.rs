//! The process behind a pod of the product.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;

use crate::api::call;
use crate::node::{NODES, Node};
use crate::pod_status::node_of;
use crate::product::{self, Component};
use crate::wait::{wait_for, wait_until};

/// A running agent, guard or controller.
pub struct Process {
    /// Its pod, as it was when the process was found.
    pub pod: Pod,
    /// Where it runs.
    pub node: Node,
    /// As its node sees it. A node sees no process of another cluster.
    pub(super) pid: u32,
}

impl Process {
    /// Waits until a node's agent runs, which is some seconds before it counts as Ready.
    pub fn agent(node: Node) -> Result<Self> {
        Self::wait(Component::Agent, &format!("the agent on {node}"), |pod| Ok(node_of(pod) == Some(node.0)))
    }

    /// The guard in this agent's pod.
    pub fn guard(&self) -> Result<Self> {
        wait_for(&format!("the guard of {} to run", self.name()), || Self::in_pod(self.pod.clone(), true))
    }

    /// Waits until a pod that `wanted` picks has a process.
    pub(super) fn wait(component: Component, what: &str, wanted: impl Fn(&Pod) -> Result<bool>) -> Result<Self> {
        wait_for(&format!("{what} to run"), || {
            for pod in product::pods().list(&component.selector(), "")? {
                if pod.metadata.deletion_timestamp.is_none()
                    && wanted(&pod)?
                    && let Some(process) = Self::of(pod)?
                {
                    return Ok(Some(process));
                }
            }
            Ok(None)
        })
    }

    pub(super) fn of(pod: Pod) -> Result<Option<Self>> {
        Self::in_pod(pod, false)
    }

    fn in_pod(pod: Pod, is_guard: bool) -> Result<Option<Self>> {
        let Some(node) = NODES.into_iter().find(|node| node_of(&pod) == Some(node.0)) else { return Ok(None) };
        let uid = pod.uid().context("the pod has no UID")?;
        let not = if is_guard { "" } else { "!" };
        let pid = node.sh(&format!(
            "for pid in $(pgrep ^holdfast-); do
                if grep -qs {uid} /proc/$pid/cgroup && {not} grep -qszx guard /proc/$pid/cmdline; then echo $pid; fi
            done"
        ))?;
        Ok(pid.parse().ok().map(|pid| Self { pod, node, pid }))
    }

    /// The name of its pod.
    pub fn name(&self) -> String {
        self.pod.name_any()
    }

    /// Whether the two are the very same process.
    pub fn is(&self, other: &Self) -> bool {
        (self.node, self.pid) == (other.node, other.pid)
    }

    /// Sends a signal such as `TERM`, and waits until the process has ended. The kubelet will start it again.
    pub fn end_with(&self, signal: &str) -> Result<()> {
        self.signal(signal)?;
        // A traced process stays a zombie until its tracer has had a look.
        let state = format!("ps -o state= -p {} || true", self.pid);
        wait_until(&format!("{} has ended", self.name()), || Ok(matches!(&*self.node.sh(&state)?, "" | "Z")))
    }

    /// Kills it so that its pod does not come back. The pod that replaces it has no restart backoff to wait out.
    pub fn kill_with_pod(&self) -> Result<()> {
        // Stopped, it cannot act on the SIGTERM that the pod's deletion brings.
        self.signal("STOP")?;
        self.remove_pod().and(self.end_with("KILL"))?;
        // Until the kubelet has heard of the deletion, it may start the container again beside its successor.
        let left = format!("grep -ls {} /proc/[0-9]*/cgroup || true", self.pod.uid().unwrap_or_default());
        wait_until(&format!("nothing of {} runs", self.name()), || Ok(self.node.sh(&left)?.is_empty()))
    }

    /// Keeps it from running for as long as `meanwhile` takes.
    pub(crate) fn halted(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        self.signal("STOP")?;
        meanwhile().and(self.signal("CONT"))
    }

    /// Removes its pod at once, so that another is made.
    pub fn remove_pod(&self) -> Result<()> {
        call(product::pods().api()?.delete_opt(&self.name(), &DeleteParams::default().grace_period(0)))??;
        Ok(())
    }

    /// Whether it listens on a TCP port.
    pub(super) fn listens_on(&self, port: u16) -> Result<bool> {
        let listeners = format!("grep -hs ':{port:04X} 0*:0000 0A' /proc/{}/net/tcp || true", self.pid);
        Ok(!self.node.sh(&listeners)?.is_empty())
    }

    fn signal(&self, signal: &str) -> Result<()> {
        self.node.sh(&format!("kill -{signal} {0} || [ ! -e /proc/{0} ]", self.pid)).map(drop)
    }
}
