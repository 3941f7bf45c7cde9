//! Gives an install that is only seconds old the time to come up.

use std::time::Duration;

use holdfast_core::model::Pod;
use k8s_openapi::{
    api::{apps::v1::DaemonSet, core::v1 as core},
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt};

use super::options::Options;
use crate::{PluginError, api::attempt, console::say, install, load, wait};

/// An agent is Ready once it is attached, so this waits for a leader too.
pub async fn wait_for_agents(client: &Client, options: &Options) -> Result<(), PluginError> {
    if are_starting(client, options).await? {
        say("      Waiting for agents that are starting");
        wait::poll(options.patience(), async || Ok((!are_starting(client, options).await?).then_some(()))).await?;
    }
    Ok(())
}

async fn are_starting(client: &Client, options: &Options) -> Result<bool, PluginError> {
    let pods = load::list(Api::<core::Pod>::default_namespaced(client.clone()), &install::selector("agent")).await?;
    if pods.is_empty() {
        let api: Api<DaemonSet> = Api::default_namespaced(client.clone());
        let set = attempt(format!("read DaemonSet {}", install::AGENT), api.get_opt(install::AGENT)).await?;
        return Ok(set.is_some_and(|set| is_younger(&set, options.patience())));
    }
    let young = pods.into_iter().filter(|pod| is_younger(pod, options.patience()));
    Ok(young
        .filter_map(|pod| Pod::digest(pod, client.default_namespace()))
        .any(|pod| !pod.ready && pod.is_live() && pod.node.as_ref().is_none_or(|node| options.has_node(node))))
}

fn is_younger(object: &impl ResourceExt, age: Duration) -> bool {
    object
        .creation_timestamp()
        .is_some_and(|it| Timestamp::now().as_second().abs_diff(it.0.as_second()) < age.as_secs())
}
