//! The installed product: its public names and its pods.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;

use crate::admission::Verdict;
use crate::api::Objects;
use crate::lab::kubectl;
use crate::node::Node;
use crate::pod::{is_ready, node_of};
use crate::test::{Test, Undo};
use crate::wait::{wait_for, wait_until};
use crate::watch::PodWatch;

/// The provisioner's name, the prefix of its annotations, and the audience of its tokens.
pub const PROVISIONER: &str = "holdfast.storage";
/// The namespace that it runs in.
pub const NAMESPACE: &str = "holdfast-system";
/// The annotation that names a helper's pool path.
pub const POOL_PATH: &str = "holdfast.storage/pool-path";

/// A kind of pod that the product runs.
#[derive(Clone, Copy, Debug)]
pub enum Component {
    /// A controller replica.
    Controller,
    /// A node's agent.
    Agent,
    /// A pod that erases.
    Helper,
    /// A pod for which the scheduler chooses where a volume moves.
    Placeholder,
}

impl Component {
    fn label(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Agent => "agent",
            Self::Helper => "helper",
            Self::Placeholder => "placeholder",
        }
    }

    /// The name of its container.
    pub fn container(self) -> &'static str {
        match self {
            Self::Helper => "erase",
            _ => self.label(),
        }
    }

    /// The name of its service account, and of its Deployment or DaemonSet.
    pub fn name(self) -> String {
        format!("holdfast-{}", self.label())
    }

    /// Its pods that are Ready.
    pub fn ready_pods(self) -> Result<Vec<Pod>> {
        Ok(pods().list(&self.selector(), "")?.into_iter().filter(is_ready).collect())
    }

    pub(crate) fn selector(self) -> String {
        format!("app.kubernetes.io/name=holdfast,app.kubernetes.io/component={}", self.label())
    }
}

/// Where agents find the leading controller.
#[derive(Deserialize)]
pub struct Leader {
    /// Its IP address and port.
    pub address: String,
    /// Its certificate, as PEM.
    pub certificate: String,
}

/// What the leading controller has published.
pub fn leader() -> Result<Leader> {
    let spec =
        kubectl(&["get", "-n", NAMESPACE, "leaders.holdfast.storage/holdfast-controller", "-o=jsonpath={.spec}"])?;
    Ok(serde_json::from_str(&spec)?)
}

/// The pods of the product's namespace.
pub fn pods() -> Objects<Pod> {
    Objects::within(NAMESPACE)
}

/// A file or folder of `deploy/`, from `integration/`, where tests run. A path from compile time would be that of
/// whichever checkout filled the build cache.
pub fn deploy_path(name: &str) -> PathBuf {
    Path::new("../deploy").join(name)
}

/// Waits until a node has a Ready agent, and returns its pod.
pub fn wait_for_agent(node: Node) -> Result<Pod> {
    wait_for(&format!("a Ready agent on {node}"), || {
        Ok(Component::Agent.ready_pods()?.into_iter().find(|pod| node_of(pod) == Some(node.0)))
    })
}

/// Waits until all controller replicas are Ready, and one of them is the published leader.
pub fn wait_for_controllers() -> Result<()> {
    let deployment = Objects::<Deployment>::within(NAMESPACE).get(&Component::Controller.name())?;
    let replicas = usize::try_from(deployment.spec.and_then(|spec| spec.replicas).context("no replica count")?)?;
    wait_until("the controllers are Ready and one leads", || {
        let ready = Component::Controller.ready_pods()?;
        if ready.len() != replicas {
            return Ok(false);
        }
        let address = leader()?.address;
        let mut addresses = ready.iter().filter_map(|pod| pod.status.as_ref()?.pod_ip.as_ref());
        Ok(addresses.any(|ip| address.starts_with(&format!("{ip}:"))))
    })
}

/// Deletes pods of a component gracefully, waits until they are gone, and returns their last state.
pub fn terminate(component: Component, victims: &[Pod]) -> Result<Vec<Pod>> {
    let names: Vec<_> = victims.iter().map(ResourceExt::name_any).collect();
    let watched = names.clone();
    let watch = PodWatch::open(component, move |pod| watched.contains(&pod.name_any()))?;
    names.iter().try_for_each(|name| pods().delete(name))?;
    names.iter().try_for_each(|name| pods().wait_gone(name))?;
    wait_for("the last state of the deleted pods", || {
        let seen = watch.seen();
        Ok(seen.iter().all(|pod| crate::exit_code(pod, component.container()).is_some()).then_some(seen))
    })
}

/// Replaces all controller replicas at once, and returns the last state of the old ones.
pub fn restart_controllers() -> Result<Vec<Pod>> {
    let ended = terminate(Component::Controller, &Component::Controller.ready_pods()?)?;
    wait_for_controllers()?;
    Ok(ended)
}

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
}
