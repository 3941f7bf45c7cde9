//! Why a claim gets no volume. Each text names the cause and the fix.

use holdfast_types::{RelativePath, VolumeName, text::quoted};

use crate::{
    keys::SELECTED_NODE,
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
    LocalPathBlock(String),
    #[error(
        "The pathPattern of StorageClass {0} {1}. Correct the pattern, or the labels and annotations that it reads"
    )]
    Pattern(String, PatternError),
    #[error("The directory {} collides or nests with that of volume {other}; give the class a pathPattern that is unique to each volume, such as one with .PVName, or remove that volume", quoted(.directory.as_str()))]
    Collision { directory: RelativePath, other: VolumeName },
    #[error("The directory {} collides or nests with the pool path {path}; change the class's pathPattern, or move that path", quoted(.directory.as_str()))]
    InPoolPath { directory: RelativePath, path: String },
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
        "A selector picks among existing PVs, so Holdfast makes no volume for this claim. Create the claim without \
         spec.selector"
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
    #[error("VolumeSnapshot {name} cannot be restored, because {1}", name = quoted(.0))]
    Restore(String, String),
    #[error("volumeAttributesClassName {} is not supported; create the claim without it", quoted(.0))]
    AttributesClass(String),
    #[error("The requested storage {0}; create the claim with another size")]
    Size(#[from] InvalidQuantity),
}
