//! Applies this checkout's manifest in the steps that a rollout can take.

use anyhow::{Context, Result, ensure};
use holdfast_integration::lab::kubectl;
use holdfast_integration::product::{self, Component, NAMESPACE, deploy_path};
use holdfast_integration::{NODES, Node};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

pub struct Rollout {
    old_image: String,
    agents: Value,
    /// Less the config, which stays as the old release had it.
    rest: Vec<Value>,
}

impl Rollout {
    pub fn new(old_image: &str) -> Result<Self> {
        let mut rest: Vec<Value> =
            serde_saphyr::from_multiple(&std::fs::read_to_string(deploy_path("holdfast.yaml"))?)?;
        rest.retain(|object| !object.is_null() && object["metadata"]["name"] != "holdfast-config");
        let agents = rest.iter().position(|object| object["kind"] == "DaemonSet").context("there is no DaemonSet")?;
        Ok(Self { old_image: old_image.to_owned(), agents: rest.remove(agents), rest })
    }

    /// Upgrades all but the agents, and waits until a new controller leads.
    pub fn controller(&self) -> Result<()> {
        let old = Component::Controller.ready_pods()?;
        apply(&json!({"apiVersion": "v1", "kind": "List", "items": self.rest}))?;
        wait_rolled_out("deployment/holdfast-controller")?;
        old.iter().filter_map(|pod| pod.metadata.name.as_ref()).try_for_each(|pod| product::pods().wait_gone(pod))?;
        product::wait_for_controllers()
    }

    /// Upgrades one agent, and holds the others back.
    pub fn agent(&self, node: Node) -> Result<()> {
        let mut agents = self.agents.clone();
        agents["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        apply(&agents)?;
        kubectl(&[
            "-n",
            NAMESPACE,
            "wait",
            "daemonset/holdfast-agent",
            "--for=jsonpath={.status.observedGeneration}=2",
        ])?;
        product::terminate(Component::Agent, &[product::wait_for_agent(node)?])?;
        product::wait_for_agent(node).map(drop)
    }

    pub fn all_agents(&self) -> Result<()> {
        apply(&self.agents)?;
        wait_rolled_out("daemonset/holdfast-agent")
    }

    /// Checks which pods have the old image.
    pub fn expect_old(&self, controllers: bool, agents: &[Node]) -> Result<()> {
        let is_old = |pod: &Pod| {
            pod.spec.iter().flat_map(|spec| &spec.containers).all(|it| it.image.as_ref() == Some(&self.old_image))
        };
        let leaders = Component::Controller.ready_pods()?;
        ensure!(leaders.iter().all(|pod| is_old(pod) == controllers), "a controller is of the other release");
        for node in NODES {
            let agent = product::wait_for_agent(node)?;
            ensure!(is_old(&agent) == agents.contains(&node), "the agent on {node} is of the other release");
        }
        Ok(())
    }
}

fn apply(object: &Value) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, object.to_string())?;
    kubectl(&["apply", "-f", &file.path().to_string_lossy()]).map(drop)
}

fn wait_rolled_out(workload: &str) -> Result<()> {
    kubectl(&["-n", NAMESPACE, "rollout", "status", workload, "--timeout=300s"]).map(drop)
}
