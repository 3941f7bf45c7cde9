//! A volume that a disk has a record of, and the cluster has no PV for.

use std::collections::BTreeMap;

use holdfast_types::{Backend, ObjectName, RelativePath, VolumeName, rpc};
use serde::{Deserialize, Serialize};

use super::ObjectKey;

/// The record of a volume that no PV names at this place. It is a node's word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    pub name: VolumeName,
    pub directory: RelativePath,
    pub bytes: u64,
    pub claim_namespace: ObjectName,
    pub claim_name: ObjectName,
    pub class: ObjectName,
    pub parameters: BTreeMap<String, String>,
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Backend>,
    /// The other provisioner under whose name its PV stood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioner: Option<String>,
    /// When it was first listed, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    /// Its PV has gone on with another copy, as after a move.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub old_copy: bool,
}

impl Orphan {
    pub fn claim(&self) -> ObjectKey {
        ObjectKey { namespace: self.claim_namespace.clone(), name: self.claim_name.clone() }
    }

    pub fn from_record(record: rpc::Volume) -> Option<Self> {
        Some(Self {
            limit: Backend::named(record.limit.try_into().ok()?),
            name: record.name.parse().ok()?,
            directory: record.directory.parse().ok()?,
            bytes: super::figure(record.bytes),
            provisioner: Some(record.provisioner).filter(|name| !name.is_empty()),
            claim_namespace: record.claim_namespace.parse().ok()?,
            claim_name: record.claim_name.parse().ok()?,
            class: record.class.parse().ok()?,
            parameters: record.parameters,
            access_modes: record.access_modes,
            mount_options: record.mount_options,
            since: None,
            old_copy: false,
        })
    }

    pub fn into_record(self) -> rpc::Volume {
        rpc::Volume {
            name: self.name.to_string(),
            directory: self.directory.to_string(),
            bytes: self.bytes,
            claim_namespace: self.claim_namespace.to_string(),
            claim_name: self.claim_name.to_string(),
            class: self.class.to_string(),
            parameters: self.parameters,
            access_modes: self.access_modes,
            mount_options: self.mount_options,
            limit: Backend::code(self.limit),
            provisioner: self.provisioner.unwrap_or_default(),
            ..rpc::Volume::default()
        }
    }
}
