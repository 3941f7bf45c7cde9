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
    /// How much of that was its base path, as far as the names of the PV and of its claim show.
    base_length: Option<usize>,
    pub access_modes: Vec<String>,
    /// The annotations of Holdfast's policies that it has.
    pub policies: Vec<&'static str>,
    pub has_affinity: bool,
    pub selected_node: Option<String>,
}

impl ForeignVolume {
    pub fn of(meta: &ObjectMeta, spec: &PersistentVolumeSpec, path: &str) -> Self {
        let policies = PolicyKey::ALL.into_iter().map(PolicyKey::annotation);
        let path = format!("/{}", crate::settings::clean(path));
        Self {
            provisioner: annotation(meta, keys::PROVISIONED_BY).unwrap_or_default().to_owned(),
            base_length: base_length(meta, spec, &path),
            path,
            access_modes: spec.access_modes.clone().unwrap_or_default(),
            policies: policies.filter(|key| annotation(meta, key).is_some()).collect(),
            has_affinity: spec.node_affinity.is_some(),
            selected_node: annotation(meta, SELECTED_NODE).filter(|name| !name.is_empty()).map(str::to_owned),
        }
    }

    /// The base path that it seems to have been made in.
    pub fn former_base(&self) -> Option<&str> {
        self.path.get(..self.base_length?)
    }

    /// Whether its annotation says that it was made on this node.
    pub fn names(&self, node: &NodeName) -> bool {
        self.selected_node.as_deref() == Some(node.as_str())
    }
}

/// The default directory starts with the PV's name, and a pathPattern nearly always has the claim's.
fn base_length(meta: &ObjectMeta, spec: &PersistentVolumeSpec, path: &str) -> Option<usize> {
    let claim = spec.claim_ref.as_ref().and_then(|it| it.namespace.as_ref().zip(it.name.as_ref()));
    let by_folders = claim.and_then(|(namespace, name)| format!("{path}/").rfind(&format!("/{namespace}/{name}/")));
    let mut names = meta.name.iter().chain(claim.map(|(_, name)| name));
    let by_leaf = path.rsplit_once('/').filter(|(_, leaf)| names.any(|name| leaf.contains(name.as_str())));
    by_folders.or(by_leaf.map(|(parent, _)| parent.len()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_base_path_is_told_only_by_the_names_of_the_pv_and_its_claim() {
        let meta = serde_json::from_value(json!({"name": "pvc-1"})).unwrap();
        let spec = serde_json::from_value(json!({"claimRef": {"namespace": "shop", "name": "db"}})).unwrap();
        for (path, base) in [
            ("/mnt/old/pvc-1_shop_db", Some("/mnt/old")),
            ("/mnt/old/pvc-1", Some("/mnt/old")),
            ("/mnt/old/shop/db/", Some("/mnt/old")),
            ("/mnt/old/shop/db/pvc-1", Some("/mnt/old")),
            ("/mnt/old/shop-db", Some("/mnt/old")),
            ("/home/ann/photos", None),
        ] {
            assert_eq!(ForeignVolume::of(&meta, &spec, path).former_base(), base, "{path}");
        }
    }
}
