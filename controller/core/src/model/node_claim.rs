//! Karpenter's NodeClaim, which alone says that a node has drifted.

use holdfast_types::NodeName;
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

/// Its status stays raw here, so that one odd object cannot stop the watch.
#[derive(Clone, Debug, Deserialize)]
pub struct NodeClaimObject {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl NodeClaimObject {
    /// Its node, if Karpenter wants to replace that.
    pub fn drifted_node(self) -> Option<NodeName> {
        let mut conditions = self.status["conditions"].as_array()?.iter();
        conditions.find(|it| it["type"] == "Drifted" && it["status"] == "True")?;
        self.status["nodeName"].as_str()?.parse().ok()
    }
}

holdfast_types::custom_resource!(
    NodeClaimObject,
    "NodeClaim",
    "nodeclaims",
    ClusterResourceScope,
    "karpenter.sh",
    "v1"
);
