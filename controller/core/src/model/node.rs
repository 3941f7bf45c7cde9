//! A Node.

use std::collections::BTreeMap;

use holdfast_types::NodeName;
use k8s_openapi::api::core::v1 as core;

use crate::{
    keys,
    settings::{OnNodeRetire, Policy, quantity},
};

/// Labels, with the value if one is needed, of nodes that go away whatever their annotations say. The first
/// that matches counts.
const SHORT_LIVED: &[(&str, Option<&str>, &str)] = &[
    ("karpenter.sh/capacity-type", Some("spot"), SPOT),
    ("eks.amazonaws.com/capacityType", Some("SPOT"), SPOT),
    ("cloud.google.com/gke-spot", Some("true"), SPOT),
    ("cloud.google.com/gke-preemptible", Some("true"), SPOT),
    ("kubernetes.azure.com/scalesetpriority", Some("spot"), SPOT),
    ("node.kubernetes.io/lifecycle", Some("spot"), SPOT),
    (keys::KARPENTER_POOL, None, EXPIRES),
    ("cloud.google.com/gke-nodepool", None, MANAGED),
    ("eks.amazonaws.com/nodegroup", None, MANAGED),
    ("kubernetes.azure.com/agentpool", None, MANAGED),
    ("doks.digitalocean.com/node-pool-id", None, MANAGED),
    ("lke.linode.com/pool-id", None, MANAGED),
    ("k8s.scaleway.com/pool-name", None, MANAGED),
    ("vke.vultr.com/node-pool", None, MANAGED),
    ("ibm-cloud.kubernetes.io/worker-pool-id", None, MANAGED),
];
const EXPIRES: &str = "is managed by Karpenter, which replaces it when it expires";
const MANAGED: &str = "is in a managed node pool, which replaces it and its disks for an upgrade or a repair";
const SPOT: &str = "is a spot instance, which the cloud can take away at any time";

/// It has no resource version, so that a heartbeat changes nothing here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub uid: String,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub labels: BTreeMap<String, String>,
    /// Only those that keep autoscalers away.
    pub annotations: BTreeMap<String, String>,
    pub machine_id: String,
    pub ready: bool,
    /// A condition under which the kubelet admits no ordinary pod.
    pub pressure: Option<&'static str>,
    pub max_pods: u64,
    pub taints: Vec<Taint>,
    /// It is deleted, and a finalizer keeps it.
    pub terminating: bool,
}

/// The sign that a node is to be removed. Each text follows the node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Retirement {
    #[error("is being deleted")]
    Deleted,
    #[error("is being removed by an autoscaler")]
    Tainted,
    #[error("has the label {}", keys::RETIRE)]
    Labelled,
    #[error("has drifted, and Karpenter wants to replace it")]
    Drifted,
}

impl Retirement {
    /// Whether someone else is draining the node, so that no pod can start there again.
    pub fn has_begun(self) -> bool {
        matches!(self, Self::Deleted | Self::Tainted)
    }
}

/// The one value of a node label that a volume's affinity demands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pin {
    pub key: String,
    pub value: String,
}

/// A taint that keeps pods from being scheduled. A cordon counts as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Taint {
    pub const CORDON: &str = "node.kubernetes.io/unschedulable";

    pub fn evicting() -> Self {
        Self { key: keys::EVICTING.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() }
    }
}

impl Node {
    pub fn digest(node: core::Node) -> Option<Self> {
        let status = node.status.unwrap_or_default();
        let holds = |kind: &str| status.conditions.iter().flatten().any(|it| it.type_ == kind && it.status == "True");
        let max_pods = status.allocatable.as_ref().and_then(|limits| quantity::bytes(&limits.get("pods")?.0).ok());
        let mut annotations = node.metadata.annotations.unwrap_or_default();
        let kept = [keys::PROTECTED_WITH, keys::DELAY_DELETION];
        annotations.retain(|key, _| kept.iter().chain(&keys::DO_NOT_REMOVE).any(|it| it == key));
        let spec = node.spec.unwrap_or_default();
        let cordon =
            (spec.unschedulable == Some(true)).then(|| (Taint::CORDON.to_owned(), None, "NoSchedule".to_owned()));
        let taints = spec.taints.into_iter().flatten().filter(|it| it.effect != "PreferNoSchedule");
        let taints = cordon.into_iter().chain(taints.map(|it| (it.key, it.value, it.effect)));
        Some(Self {
            taints: taints
                .map(|(key, value, effect)| Taint { key, value: value.unwrap_or_default(), effect })
                .collect(),
            annotations,
            terminating: node.metadata.deletion_timestamp.is_some(),
            name: node.metadata.name?.parse().ok()?,
            uid: node.metadata.uid.unwrap_or_default(),
            created: node.metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            labels: node.metadata.labels.unwrap_or_default(),
            ready: holds("Ready"),
            pressure: ["DiskPressure", "PIDPressure"].into_iter().find(|kind| holds(kind)),
            max_pods: max_pods.unwrap_or_default(),
            machine_id: status.node_info.map(|info| info.machine_id).unwrap_or_default(),
        })
    }

    pub fn takes_new_volumes(&self) -> bool {
        self.labels.get(keys::NO_NEW_VOLUMES).is_none_or(|value| value == "false") && !self.is_labelled_to_retire()
    }

    pub fn is_labelled_to_retire(&self) -> bool {
        self.labels.get(keys::RETIRE).is_some_and(|value| value == "true")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_karpenters(&self) -> bool {
        self.labels.contains_key(keys::KARPENTER_POOL)
    }

    /// Why a volume with this policy may be lost here, as words that follow the node's name.
    pub fn why_at_risk(&self, policy: &Policy) -> Option<&'static str> {
        let leaves_in_time = |why| why == EXPIRES && policy.on_node_retire == OnNodeRetire::Move;
        self.why_short_lived().filter(|why| policy.waits_after_loss() && !leaves_in_time(*why))
    }

    /// Why the node may go at any time, as words that follow its name.
    pub fn why_short_lived(&self) -> Option<&'static str> {
        let has = |key: &str, value: Option<&str>| {
            self.labels.get(key).is_some_and(|it| value.is_none_or(|value| it == value))
        };
        SHORT_LIVED.iter().find(|(key, value, _)| has(key, *value)).map(|(_, _, why)| *why)
    }
}

/// Why a label cannot pin a volume to a node. Each text follows the node's name.
#[derive(Debug, thiserror::Error)]
pub enum LabelFlaw {
    #[error("has no label {0} to pin the volume to; label it, or keep it out with the class's allowedTopologies")]
    Missing(String),
    #[error("shares the label {}={} with node {other}, where a pod would not find the data; give each node a value of its own", .pin.key, .pin.value)]
    Shared { pin: Pin, other: NodeName },
}
