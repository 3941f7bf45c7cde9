//! The object through which agents find the leading controller.

use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};

/// Where the leading controller listens. It is a kind of Holdfast's own because many operators may write any
/// Lease, and whoever writes this commands every agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leader {
    /// Standard metadata.
    pub metadata: ObjectMeta,
    /// The leader's address and certificate.
    pub spec: LeaderSpec,
}

/// One term's address and certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderSpec {
    /// An IP address and a port.
    pub address: String,
    /// The only certificate that agents trust, as PEM. Its key never leaves the leader's memory.
    pub certificate: String,
}

impl Leader {
    /// The one object's name, and the DNS name in its certificate.
    pub const NAME: &str = "holdfast-controller";
}

crate::custom_resource!(Leader, "Leader", "leaders", NamespaceResourceScope);
