//! The names of the installed product, and the kinds of pod that it runs.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use crate::api::Objects;
use crate::pod_status::is_ready;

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

/// The pods of the product's namespace.
pub fn pods() -> Objects<Pod> {
    Objects::within(NAMESPACE)
}
