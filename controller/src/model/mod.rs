//! What the controller knows: of each API object, only the fields that a decision reads. Nothing here does I/O.

mod claim;
mod class;
mod node;
mod pod;
mod report;
mod volume;
mod wake;
mod world;

use std::fmt;

pub use claim::{Claim, Request, Source};
pub use class::Class;
use holdfast_proto::{NodeName, ObjectName, PoolPath, VolumeName};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub use node::Node;
pub use pod::{Helper, HelperState, Pod};
pub use report::{Erasure, Pending, Report};
pub use volume::{Home, Origin, Phase, Pin, Volume};
pub use world::{Change, World};

/// A namespaced object's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// A pool path on a node, whichever disk it shows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub node: NodeName,
    pub path: PoolPath,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on node {}", self.path, self.node)
    }
}

/// One state of one object. A write that carries it fails if the object was changed or made again since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

/// What one run of a reconciler is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Claim(ObjectKey),
    Volume(VolumeName),
    Disk(Place),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(key) => write!(f, "claim {key}"),
            Self::Volume(name) => write!(f, "volume {name}"),
            Self::Disk(place) => write!(f, "disk {place}"),
        }
    }
}

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}
