//! The Deployments, DaemonSets and StatefulSets of a cluster, as far as they are alike.

use std::fmt;

use holdfast_core::model::takeover::Install;
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        core::v1::{PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::Client;

use crate::{PluginError, console::warn, load};

#[derive(Default)]
pub struct Workload {
    pub kind: &'static str,
    pub meta: ObjectMeta,
    pub pod_meta: ObjectMeta,
    pub pod: PodSpec,
    pub is_stopped: bool,
}

impl Workload {
    pub async fn all(client: &Client) -> Result<Vec<Self>, PluginError> {
        let (deployments, daemons, stateful) = tokio::join!(
            load::all::<Deployment>(client),
            load::all::<DaemonSet>(client),
            load::all::<StatefulSet>(client)
        );
        let deployments = deployments?
            .into_iter()
            .map(|it| Self::new("Deployment", it.metadata, it.spec.map(|spec| (spec.template, spec.replicas))));
        // Few installs are of these kinds, so the right to list them is not required.
        let daemons = daemons.inspect_err(|error| warn(error)).into_iter().flatten();
        let daemons = daemons.map(|it| Self::new("DaemonSet", it.metadata, it.spec.map(|spec| (spec.template, None))));
        let stateful = stateful.inspect_err(|error| warn(error)).into_iter().flatten();
        let stateful = stateful
            .map(|it| Self::new("StatefulSet", it.metadata, it.spec.map(|spec| (spec.template, spec.replicas))));
        Ok(deployments.chain(daemons).chain(stateful).collect())
    }

    fn new(kind: &'static str, meta: ObjectMeta, spec: Option<(PodTemplateSpec, Option<i32>)>) -> Self {
        let (template, replicas) = spec.unwrap_or_default();
        let (pod_meta, pod) = (template.metadata.unwrap_or_default(), template.spec.unwrap_or_default());
        Self { kind, meta, pod_meta, pod, is_stopped: replicas == Some(0) }
    }

    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn install(&self) -> Option<Install<'_>> {
        Install::within(&self.pod).or_else(|| Install::suspected_within(&self.pod))
    }

    /// The start of a command that acts on it.
    pub fn kubectl(&self, verb: &str) -> String {
        format!("kubectl --namespace {} {verb} {}/{}", self.namespace(), self.kind.to_lowercase(), self.name())
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace(), self.name())
    }
}
