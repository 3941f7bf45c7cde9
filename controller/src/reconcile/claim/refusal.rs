//! Why a claim gets no volume. Each text names the cause and the fix.

use holdfast_proto::{
    ObjectName, RelativePath, VolumeName,
    text::{quoted, size},
};

use crate::{
    keys::{CONFIG_MAP, NO_NEW_VOLUMES, SELECTED_NODE},
    model::LabelFlaw,
    settings::{ParameterError, PatternError, quantity::InvalidQuantity},
};

/// No node could serve the claim.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("Holdfast has no StorageClass {}; create it, or create the claim again with another", quoted(.0))]
    NoClass(String),
    #[error("StorageClass {0} {1}. Parameters cannot be edited, so delete the class and create it again")]
    Parameters(String, ParameterError),
    #[error("StorageClass {0} cannot be served, because {1}")]
    Unconfigured(String, String),
    #[error("The {1} of StorageClass {0} {2}. Correct the pattern, or the labels and annotations that it reads")]
    ScriptPattern(String, &'static str, PatternError),
    #[error("The annotation volumeType is {}, and must be hostPath or local; correct it", quoted(.0))]
    VolumeType(String),
    #[error("A volume on a shared file system has no node, and so cannot have the type local; use hostPath")]
    SharedLocal,
    #[error("StorageClass {0} is another provisioner's, which has no block volumes; use a class of Holdfast's own")]
    GuestBlock(String),
    #[error(
        "The pathPattern of StorageClass {0} {1}. Correct the pattern, or the labels and annotations that it reads"
    )]
    Pattern(String, PatternError),
    #[error("The directory {} collides or nests with that of volume {other}; give the class a pathPattern that is unique to each volume, such as one with .PVName, or remove that volume", quoted(.directory.as_str()))]
    Collision { directory: RelativePath, other: VolumeName },
    #[error(
        "StorageClass {0} has mountOptions, which hostPath volumes cannot take; drop them, or use volumeType local"
    )]
    HostPathOptions(String),
    #[error(
        "StorageClass {0} has volumeBindingMode Immediate, so no node is chosen for the volume. Create the class \
         again with WaitForFirstConsumer, or name a node in the claim's annotation {SELECTED_NODE}"
    )]
    Immediate(String),
    #[error(
        "A selector picks among existing PVs, and no new volume is made for one; create the claim without spec.selector"
    )]
    Selector,
    #[error(
        "A volume on one node cannot be {0}; create the claim with ReadWriteOnce, which pods on that node can share, or ReadWriteOncePod"
    )]
    AccessMode(String),
    #[error("StorageClass {0} has volumeType hostPath, which cannot have volumeMode Block; use volumeType local")]
    HostPathBlock(String),
    #[error("A dataSource of kind {} is not supported, and the volume would be empty; create the claim without one and copy the data in", quoted(.0))]
    Source(String),
    #[error("Claim {name} cannot be cloned, because {1}", name = quoted(.0))]
    Clone(String, String),
    #[error("volumeAttributesClassName {} is not supported; create the claim without it", quoted(.0))]
    AttributesClass(String),
    #[error("The requested storage {0}; create the claim with another size")]
    Size(#[from] InvalidQuantity),
}

/// The selected node cannot serve the claim. Each text follows the node's name.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("is where the volume is now")]
    Source,
    #[error("is gone")]
    Gone,
    #[error("has the label {NO_NEW_VOLUMES}; remove it to allow volumes there")]
    Closed,
    #[error("is outside the allowedTopologies of StorageClass {0}")]
    Topology(String),
    #[error(transparent)]
    Label(#[from] LabelFlaw),
    #[error(
        "has no pool {0:?}; add it to ConfigMap {CONFIG_MAP}, or keep the node out with the class's allowedTopologies"
    )]
    NoPool(String),
    #[error(
        "has no base path for this class; give it one in nodePathMap, or keep it out with the class's allowedTopologies"
    )]
    NoBasePath,
    #[error("is not Ready, and its agent is not attached")]
    Down,
    #[error("has had no agent for minutes; check that DaemonSet holdfast-agent has a Ready pod there")]
    NoAgent,
    #[error("cannot take the volume: {0}")]
    Disk(String),
    #[error("has room for {} at most; free some space, or ask for less", size(*.0))]
    Full(u64),
    #[error("has no agent that reports its disks; check that DaemonSet holdfast-agent has a Ready pod there")]
    Silent,
    #[error("cannot serve claim {0} of the same pod: it {1}")]
    Companion(ObjectName, Box<Unfit>),
}
