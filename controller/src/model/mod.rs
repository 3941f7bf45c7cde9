//! What the controller knows: of each API object, only the fields that a decision reads. Nothing here does I/O.

mod capacity;
mod claim;
mod class;
mod condition;
mod disk_request;
mod home;
mod inventory;
mod needs;
mod node;
mod pod;
mod provenance;
pub mod pv_replacement;
mod replacement;
mod report;
mod script;
mod stateful_set;
mod survey;
mod trash;
mod volume;
mod volume_copy;
mod volume_move;

mod world;

use std::fmt;

pub use capacity::{Capacity, CapacityKey};
#[cfg(test)]
pub use claim::Growth;
pub use claim::{Claim, Request, Resize, Source};
pub use class::Class;
pub use condition::Condition;
pub use disk_request::{Action, Answer, DiskRequest, RequestObject, RequestSpec};
use holdfast_proto::{DiskId, NodeName, ObjectName, PoolPath, VolumeName, rpc};
pub use home::{Guest, Home};
pub use inventory::{DiskObject, Inventory, Orphan};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub use needs::{Needs, Taint, holds};
pub use node::{LabelFlaw, Node};
#[cfg(test)]
pub use pod::Role;
pub use pod::{Helper, HelperState, Holder, Placeholder, Pod, helper_state};
pub use provenance::{Binding, Stamp};
pub use replacement::{Member, Replacement};
pub use report::{Erasure, Pending, Report, Transit, Usage, figure};
pub use script::{ScriptRun, Stage};
pub use stateful_set::StatefulSet;
pub use survey::{Stray, Survey, SurveyObject};
pub use trash::Trashed;
pub use volume::{Origin, Phase, Pin, Volume};
pub use volume_copy::{CopyId, CopyLocation, Read, Side, VolumeCopy};
pub use volume_move::{Ending, Follows, Move, MoveObject, MovePhase, MoveSpec, MoveState, MoveStatus, Switch};
pub use world::{Change, Crowding, Stance, World, on_node};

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

/// A pool path on a node, whichever disk it shows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub node: NodeName,
    pub path: PoolPath,
}

impl Place {
    /// For a call that must reach this disk and no other.
    pub fn disk_ref(&self, disk: &DiskId) -> Option<rpc::DiskRef> {
        Some(rpc::DiskRef { pool_path: self.path.to_string(), id: disk.to_string() })
    }

    /// Tells places apart in the names of objects, where a path cannot stand.
    pub fn hash(&self) -> String {
        short_hash(&format!("{}{}", self.node, self.path))
    }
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

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on node {}", self.path, self.node)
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

/// What one run of a reconciler is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Claim(ObjectKey),
    Volume(VolumeName),
    Disk(Place),
    Node(NodeName),
    /// The lost replicas of one namespace.
    Recovery(ObjectName),
    Expansion(VolumeName),
    /// What the scheduler is told of a node or, with none, what autoscalers are told of new ones.
    Capacity(Option<NodeName>),
    Survey(Place),
    Trash(Place),
    Pod(ObjectKey),
    Move(ObjectName),
    Request(ObjectName),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(key) => write!(f, "claim {key}"),
            Self::Volume(name) => write!(f, "volume {name}"),
            Self::Disk(place) => write!(f, "disk {place}"),
            Self::Node(name) => write!(f, "node {name}"),
            Self::Recovery(namespace) => write!(f, "recovery in {namespace}"),
            Self::Expansion(name) => write!(f, "expansion of {name}"),
            Self::Survey(place) => write!(f, "survey of {place}"),
            Self::Trash(place) => write!(f, "trash of {place}"),
            Self::Move(name) => write!(f, "move {name}"),
            Self::Request(name) => write!(f, "request {name}"),
            Self::Pod(key) => write!(f, "pod {key}"),
            Self::Capacity(node) => write!(f, "capacity of {}", node.as_ref().map_or("new nodes", NodeName::as_str)),
        }
    }
}

/// Changes to an object's annotations. `None` removes one.
pub type Annotations = std::collections::BTreeMap<&'static str, Option<String>>;

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}
