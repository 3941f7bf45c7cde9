//! The installed product: its public names and its pods.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;

use crate::api::Objects;
pub use crate::components::{Component, NAMESPACE, POOL_PATH, PROVISIONER, pods};
use crate::lab::kubectl;
pub use crate::node::wait_for_agent;
use crate::wait::{wait_for, wait_until};
use crate::watch::PodWatch;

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

/// A file or folder of `deploy/`, from `integration/`, where tests run. A path from compile time would be that of
/// whichever checkout filled the build cache.
pub fn deploy_path(name: &str) -> PathBuf {
    Path::new("../deploy").join(name)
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
