//! The nodes of the lab.

use std::fmt;

use anyhow::Result;
use k8s_openapi::api::core::v1::{self as core, Pod};
use serde_json::json;

use crate::{
    api::Objects,
    components::Component,
    lab::{kubectl, lab},
    pod_status::node_of,
    wait::wait_for,
};

/// The label that pins volumes by default.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// The nodes that the cluster starts with.
pub const NODES: [Node; 3] = [Node("node-1"), Node("node-2"), Node("node-3")];
/// The node that only an exclusive test may disturb.
pub const SHARED_NODE: Node = NODES[0];

/// A node, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(pub &'static str);

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

impl Node {
    /// Runs a shell script as root on the node, up to its first failure, and returns what it printed.
    pub fn sh(self, script: &str) -> Result<String> {
        lab(&["exec", self.0, "sh", "-ec", script])
    }

    /// Writes a file, and the folders above it.
    pub fn write(self, path: &str, word: &str) -> Result<()> {
        self.sh(&format!("mkdir -p \"$(dirname '{path}')\"; echo '{word}' >'{path}'")).map(drop)
    }

    /// Reads a file.
    pub fn read(self, path: &str) -> Result<String> {
        self.sh(&format!("cat '{path}'"))
    }

    /// Removes a path, if it exists, and the pools in it. The agent may be looking at them.
    pub fn remove_pools(self, path: &str) -> Result<()> {
        // The agent makes its folders again while a disk has its marker, so that goes first, under the agent's lock.
        let unmark = r"-type d -name .holdfast -prune -exec flock -w 60 {} rm -f {}/disk.json \;";
        self.sh(&format!("[ ! -d {path} ] || find {path} -xdev -maxdepth 4 {unmark}; rm -rf --one-file-system {path}"))
            .map(drop)
    }

    /// Those paths that exist, of the ones that some shell patterns name.
    pub fn existing(self, patterns: &str) -> Result<Vec<String>> {
        let script = format!(r#"for p in {patterns}; do if [ -e "$p" ] || [ -L "$p" ]; then echo "$p"; fi; done"#);
        Ok(self.sh(&script)?.lines().map(str::to_owned).collect())
    }

    /// The Node as it is now.
    pub fn object(self) -> Result<core::Node> {
        Objects::all().get(self.0)
    }

    /// The pods that hold a place on the node.
    pub fn pods(self) -> Result<Vec<Pod>> {
        Objects::all().list("", &format!("spec.nodeName={self},status.phase!=Succeeded,status.phase!=Failed"))
    }

    /// Where the host sees a path of the node's root file system, also while the node is off.
    pub fn on_host(self, path: &str) -> Result<String> {
        Ok(format!("{}{path}", lab(&["root", self.0])?))
    }

    /// Cuts the power of a node that the test has added, and deletes its Node, as an autoscaler would.
    pub fn vanish(self) -> Result<()> {
        lab(&["stop-node", self.0])?;
        Objects::<core::Node>::all().delete(self.0)
    }

    /// Boots it again, which registers its Node if that is gone, and waits for its agent.
    pub fn boot(self) -> Result<()> {
        lab(&["start-node", self.0])?;
        wait_for_agent(self).map(drop)
    }

    fn wait(self, state: &str, holds: impl Fn(&core::Node) -> bool) -> Result<()> {
        Objects::all().wait(self.0, state, holds).map(drop)
    }

    pub(crate) fn wait_untainted(self) -> Result<()> {
        self.wait("free of taints", |node| node.spec.iter().flat_map(|spec| &spec.taints).all(Vec::is_empty))
    }

    /// Sets or removes a label, and leaves it so.
    pub fn set_label(self, key: &str, value: Option<&str>) -> Result<()> {
        Objects::<core::Node>::all().patch(self.0, json!({"metadata": {"labels": {key: value}}})).map(drop)
    }

    pub(crate) fn set_cordon(self, cordoned: bool) -> Result<()> {
        Objects::<core::Node>::all().patch(self.0, json!({"spec": {"unschedulable": cordoned}})).map(drop)
    }

    pub(crate) fn set_pod_limit(self, limit: &str) -> Result<()> {
        lab(&["max-pods", self.0, limit])?;
        self.wait(&format!("limited to {limit} pods"), |node| pod_limit(node) == Some(limit))
    }

    /// Deletes the Node object, and its pods, which would linger for a minute with no kubelet to end them.
    pub(crate) fn forget(self) -> Result<()> {
        Objects::<core::Node>::all().delete(self.0)?;
        let on_node = format!("--field-selector=spec.nodeName={self}");
        kubectl(&["delete", "pods", "--all-namespaces", "--force", "--wait=false", &on_node]).map(drop)
    }
}

pub(crate) fn pod_limit(node: &core::Node) -> Option<&str> {
    Some(&node.status.as_ref()?.allocatable.as_ref()?.get("pods")?.0)
}

/// Waits until a node has a Ready agent, and returns its pod.
pub fn wait_for_agent(node: Node) -> Result<Pod> {
    wait_for(&format!("a Ready agent on {node}"), || {
        Ok(Component::Agent.ready_pods()?.into_iter().find(|pod| node_of(pod) == Some(node.0)))
    })
}
