//! The units of work that a change in the cluster wakes.

use std::fmt;

use holdfast_types::{NodeName, ObjectName, VolumeName};

use super::{ObjectKey, Place};

/// What one run of a reconciler is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Claim(ObjectKey),
    Volume(VolumeName),
    Disk(Place),
    Node(NodeName),
    /// The lost replicas of one namespace.
    Recovery(ObjectName),
    /// The lost volumes of one namespace that have standbys.
    Failover(ObjectName),
    Standby(VolumeName),
    Expansion(VolumeName),
    /// What the scheduler is told of a node or, with none, what autoscalers are told of new ones.
    Capacity(Option<NodeName>),
    Survey(Place),
    Trash(Place),
    Pod(ObjectKey),
    Move(ObjectName),
    /// The volumes of all nodes that retire.
    Retirement,
    Request(ObjectName),
    /// A VolumeSnapshot, until it has its content.
    Snapshot(ObjectKey),
    Content(ObjectName),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(key) => write!(f, "claim {key}"),
            Self::Volume(name) => write!(f, "volume {name}"),
            Self::Disk(place) => write!(f, "disk {place}"),
            Self::Node(name) => write!(f, "node {name}"),
            Self::Recovery(namespace) => write!(f, "recovery in {namespace}"),
            Self::Failover(namespace) => write!(f, "failover in {namespace}"),
            Self::Standby(name) => write!(f, "standby of {name}"),
            Self::Expansion(name) => write!(f, "expansion of {name}"),
            Self::Survey(place) => write!(f, "survey of {place}"),
            Self::Trash(place) => write!(f, "trash of {place}"),
            Self::Move(name) => write!(f, "move {name}"),
            Self::Retirement => f.write_str("retiring nodes"),
            Self::Request(name) => write!(f, "request {name}"),
            Self::Snapshot(key) => write!(f, "snapshot {key}"),
            Self::Content(name) => write!(f, "snapshot content {name}"),
            Self::Pod(key) => write!(f, "pod {key}"),
            Self::Capacity(node) => write!(f, "capacity of {}", node.as_ref().map_or("new nodes", NodeName::as_str)),
        }
    }
}
