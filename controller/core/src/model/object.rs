//! What all API objects have: a name, a version and annotations.

use std::fmt;

use holdfast_types::{ObjectName, VolumeName};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// A namespaced object's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct ObjectKey {
    pub namespace: ObjectName,
    pub name: ObjectName,
}

impl ObjectKey {
    pub fn new(namespace: &str, name: &str) -> Option<Self> {
        Some(Self { namespace: namespace.parse().ok()?, name: name.parse().ok()? })
    }

    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        Self::new(meta.namespace.as_ref()?, meta.name.as_ref()?)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One state of one object. A write that carries it fails if the object was changed or made again since.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub uid: String,
    pub resource_version: String,
}

impl Version {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            resource_version: meta.resource_version.clone().unwrap_or_default(),
        }
    }
}

/// Changes to an object's annotations. `None` removes one.
pub type Annotations = std::collections::BTreeMap<&'static str, Option<String>>;

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// A PV may have a longer name than any volume. It gets a shorter one here, since it still names files.
pub fn volume_name(meta: &ObjectMeta) -> Option<VolumeName> {
    let name = meta.name.as_ref()?;
    name.parse().ok().or_else(|| format!("{}{}", name.get(..200)?, short_hash(name)).parse().ok())
}

pub fn short_hash(text: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    hash.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The API server stores no larger number.
pub fn figure(number: u64) -> u64 {
    number.min(i64::MAX as u64)
}
