//! A Node.

use std::collections::BTreeMap;

use holdfast_proto::NodeName;
use k8s_openapi::api::core::v1 as core;

use crate::settings::quantity;

/// It has no resource version, so that a heartbeat changes nothing here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub machine_id: String,
    pub ready: bool,
    /// A condition under which the kubelet admits no ordinary pod.
    pub pressure: Option<&'static str>,
    pub max_pods: u64,
}

impl Node {
    pub fn digest(node: core::Node) -> Option<Self> {
        let status = node.status.unwrap_or_default();
        let holds = |kind: &str| status.conditions.iter().flatten().any(|it| it.type_ == kind && it.status == "True");
        let max_pods = status.allocatable.as_ref().and_then(|limits| quantity::bytes(&limits.get("pods")?.0).ok());
        Some(Self {
            name: node.metadata.name?.parse().ok()?,
            uid: node.metadata.uid.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            ready: holds("Ready"),
            pressure: ["DiskPressure", "PIDPressure"].into_iter().find(|kind| holds(kind)),
            max_pods: max_pods.unwrap_or_default(),
            machine_id: status.node_info.map(|info| info.machine_id).unwrap_or_default(),
        })
    }
}
