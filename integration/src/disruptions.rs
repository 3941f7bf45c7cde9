//! Ways for a test to disturb a node, each of which is undone when the test ends.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::ResourceExt;
use serde_json::json;

use crate::admission::Verdict;
use crate::api::Objects;
use crate::lab::{kubectl, lab};
use crate::node::{HOSTNAME, Node, pod_limit};
use crate::product::{self, Component, NAMESPACE, terminate, wait_for_agent};
use crate::test::{Test, Undo};

impl Test {
    /// Ends a node's agent and lets no other start there. Returns the ended pod too.
    pub fn stop_agent(&self, node: Node) -> Result<(Undo, Pod)> {
        let agent = wait_for_agent(node)?;
        let terms =
            "object.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        let for_node = format!(
            "has(object.metadata.ownerReferences) && object.metadata.ownerReferences[0].kind == 'DaemonSet' \
             && {terms}.exists(term, term.matchFields.exists(field, '{node}' in field.values))"
        );
        let refusal = self.intercept_pods(&for_node, Verdict::Refuse("the agent is stopped"))?;
        let undo = self.restore_later(move || {
            refusal.undo()?;
            // Any change of the DaemonSet cuts short its controller's backoff.
            for value in [Some("now"), None] {
                let patch = json!({"metadata": {"annotations": {"e2e/retry": value}}});
                Objects::<DaemonSet>::within(NAMESPACE).patch(&Component::Agent.name(), patch)?;
            }
            wait_for_agent(node).map(drop)
        });
        let ended = terminate(Component::Agent, &[agent])?.pop().context("the agent was not seen to end")?;
        Ok((undo, ended))
    }

    /// Boots one more node, and waits for its agent.
    pub fn add_node(&self, name: &'static str, hostname_label: &str) -> Result<Node> {
        let node = Node(name);
        self.remove_later(move || lab(&["remove-node", name]).and(node.forget()));
        lab(&["add-node", name, hostname_label])?;
        product::wait_for_agent(node)?;
        Ok(node)
    }

    /// Registers a Node that has no machine behind it.
    pub fn add_node_object(&self, name: &'static str, hostname_label: &str) -> Result<Undo> {
        let undo = self.restore_later(move || Node(name).forget());
        let node = json!({"metadata": {"name": name, "labels": {HOSTNAME: hostname_label}}});
        Objects::<core::Node>::all().create(node)?;
        Ok(undo)
    }

    /// Sets a label, or removes it.
    pub fn label(&self, node: Node, key: &str, value: Option<&str>) -> Result<Undo> {
        let before = Objects::<core::Node>::all().get(node.0)?.labels().get(key).cloned();
        let owned = key.to_owned();
        let undo = self.restore_later(move || node.set_label(&owned, before.as_deref()));
        node.set_label(key, value)?;
        Ok(undo)
    }

    /// Cordons a node.
    pub fn cordon(&self, node: Node) -> Result<Undo> {
        let undo = self.restore_later(move || node.set_cordon(false));
        node.set_cordon(true)?;
        Ok(undo)
    }

    /// Cordons a node and evicts its pods, which may include a controller. Undoing it uncordons.
    pub fn drain(&self, node: Node) -> Result<Undo> {
        self.restore_later(product::wait_for_controllers);
        let undo = self.cordon(node)?;
        kubectl(&["drain", node.0, "--ignore-daemonsets", "--delete-emptydir-data", "--force", "--timeout=90s"])?;
        Ok(undo)
    }

    /// Taints a node, with a taint such as `key=value:NoExecute`. That effect may evict a controller.
    pub fn taint(&self, node: Node, taint: &'static str) -> Result<Undo> {
        self.restore_later(product::wait_for_controllers);
        let undo = self.restore_later(move || kubectl(&["taint", "node", node.0, &format!("{taint}-")]).map(drop));
        kubectl(&["taint", "node", node.0, taint])?;
        Ok(undo)
    }

    /// Resets the connections over which a node sends volumes.
    pub fn cut_transfers(&self, node: Node) -> Result<Undo> {
        let rule = "FORWARD -p tcp --dport 9500:9531 -j REJECT --reject-with tcp-reset";
        let undo = self.restore_later(move || node.sh(&format!("iptables -D {rule}")).map(drop));
        node.sh(&format!("iptables -I {rule}"))?;
        Ok(undo)
    }

    /// Puts a node under real DiskPressure.
    pub fn disk_pressure(&self, node: Node) -> Result<Undo> {
        let undo = self.restore_later(move || {
            lab(&["disk-pressure", node.0, "off"])?;
            node.wait_untainted()
        });
        lab(&["disk-pressure", node.0, "on"])?;
        Ok(undo)
    }

    /// Lowers the number of pods that a node's kubelet admits.
    pub fn limit_pods(&self, node: Node, limit: usize) -> Result<Undo> {
        let before = pod_limit(&Objects::all().get(node.0)?).context("the node has no pod limit")?.to_owned();
        let undo = self.restore_later(move || {
            node.set_pod_limit(&before)?;
            node.wait_untainted()
        });
        node.set_pod_limit(&limit.to_string())?;
        Ok(undo)
    }
}
