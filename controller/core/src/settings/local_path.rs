//! The `localPath` section of `config.yaml`: which install of local-path-provisioner Holdfast stands in for.

use holdfast_types::ObjectName;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct LocalPath {
    pub provisioners: Vec<String>,
    /// Of its ConfigMap, and of the pods that run its scripts.
    pub namespace: ObjectName,
    pub config_map: ObjectName,
    pub service_account: ObjectName,
    #[serde(default)]
    pub allow_unsafe_helper_pod_template: bool,
}
