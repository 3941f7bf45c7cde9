//! What another provisioner's PV says of where its data is.

use holdfast_types::NodeName;
use k8s_openapi::{api::core::v1::PersistentVolumeSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::names::SELECTED_NODE;
use crate::{keys, model::annotation, settings::PolicyKey};

/// What a PV on a node's path says of itself, when it is none of Holdfast's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignVolume {
    /// Empty for one that an admin has made.
    pub provisioner: String,
    pub path: String,
    pub access_modes: Vec<String>,
    /// The annotations of Holdfast's policies that it has.
    pub policies: Vec<&'static str>,
    pub has_affinity: bool,
    pub selected_node: Option<String>,
}

impl ForeignVolume {
    pub fn of(meta: &ObjectMeta, spec: &PersistentVolumeSpec, path: &str) -> Self {
        let policies = PolicyKey::ALL.into_iter().map(PolicyKey::annotation);
        Self {
            provisioner: annotation(meta, keys::PROVISIONED_BY).unwrap_or_default().to_owned(),
            path: format!("/{}", crate::settings::clean(path)),
            access_modes: spec.access_modes.clone().unwrap_or_default(),
            policies: policies.filter(|key| annotation(meta, key).is_some()).collect(),
            has_affinity: spec.node_affinity.is_some(),
            selected_node: annotation(meta, SELECTED_NODE).filter(|name| !name.is_empty()).map(str::to_owned),
        }
    }

    /// Whether its annotation says that it was made on this node.
    pub fn names(&self, node: &NodeName) -> bool {
        self.selected_node.as_deref() == Some(node.as_str())
    }
}
