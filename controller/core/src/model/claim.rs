//! A PersistentVolumeClaim. A tenant writes every field of it.

use std::collections::BTreeMap;

use holdfast_types::VolumeName;
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimStatus},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::OwnerReference},
};

use super::{ClaimMetadata, CopyId, ObjectKey, Version, annotation};
use crate::{keys, settings::quantity};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub key: ObjectKey,
    pub version: Version,
    pub terminating: bool,
    /// It has a volume's name, and no PV at present.
    pub is_lost: bool,
    pub holds: Vec<Hold>,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub owners: Vec<Owner>,
    /// `spec.volumeName`, which proves nothing until the PV names this claim's UID.
    pub volume: Option<String>,
    /// Kept only while the claim is unbound, since most are not.
    pub request: Option<Box<Request>>,
    /// Kept only while the claim asks for more than it has, or says that it is being resized.
    pub growth: Option<Box<Growth>>,
    /// The labels and annotations that a restore brings back, if it has any.
    pub metadata: Option<Box<str>>,
}

/// A finalizer that keeps a claim while it is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Cloning,
    Snapshotting,
    /// The snapshot-controller's.
    SnapshotSource,
}

impl Hold {
    pub const ALL: [Self; 3] = [Self::Cloning, Self::Snapshotting, Self::SnapshotSource];

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Cloning => keys::CLONING,
            Self::Snapshotting => keys::SNAPSHOTTING,
            Self::SnapshotSource => keys::SOURCE_FINALIZER,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Growth {
    pub wanted: u64,
    pub has: u64,
    /// It has the condition [`Resize::BEGUN`].
    pub is_marked: bool,
    /// It has the condition [`Resize::FAILED`].
    pub has_failed: bool,
}

/// What a claim's status says of an expansion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resize {
    Begun,
    Failed(String),
    /// With the new size.
    Done(u64),
}

impl Resize {
    pub const BEGUN: &str = "Resizing";
    pub const FAILED: &str = "ControllerResizeError";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// As `Kind.group`.
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// What an unbound claim asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub class: String,
    /// Whom Kubernetes has asked to provision it.
    pub provisioner: String,
    pub selected_node: Option<String>,
    pub size: String,
    pub access_modes: Vec<String>,
    pub block: bool,
    pub has_selector: bool,
    pub attributes_class: Option<String>,
    pub source: Option<Source>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// What the volume should be filled from, with that object's kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Another claim, and its namespace if one is named.
    Claim(String, Option<String>),
    /// A VolumeSnapshot, likewise.
    Snapshot(String, Option<String>),
    /// The provisioner itself is expected to copy it, and Holdfast cannot.
    Copy(String),
    Populator(String),
}

impl Claim {
    pub fn digest(claim: PersistentVolumeClaim) -> Option<Self> {
        let (meta, spec) = (claim.metadata, claim.spec.unwrap_or_default());
        let is_lost = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Lost"));
        let growth = claim.status.and_then(|status| growth(&spec, &status));
        let volume = spec.volume_name.clone().filter(|name| !name.is_empty());
        let request = volume.is_none().then(|| {
            let provisioner =
                annotation(&meta, keys::CLAIM_PROVISIONER).or(annotation(&meta, keys::BETA_CLAIM_PROVISIONER));
            let class = annotation(&meta, keys::BETA_CLAIM_CLASS).or(spec.storage_class_name.as_deref());
            let size = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
            Box::new(Request {
                class: class.unwrap_or_default().to_owned(),
                provisioner: provisioner.unwrap_or_default().to_owned(),
                selected_node: annotation(&meta, keys::SELECTED_NODE)
                    .filter(|node| !node.is_empty())
                    .map(str::to_owned),
                size: size.map(|size| size.0.clone()).unwrap_or_default(),
                source: source(&spec),
                block: spec.volume_mode.as_deref().is_some_and(|mode| mode != "Filesystem"),
                // Charts leave an empty one, which selects nothing in particular.
                has_selector: spec.selector.is_some_and(|it| {
                    it.match_labels.iter().flatten().count() + it.match_expressions.iter().flatten().count() > 0
                }),
                attributes_class: spec.volume_attributes_class_name.filter(|name| !name.is_empty()),
                access_modes: spec.access_modes.unwrap_or_default(),
                labels: meta.labels.clone().unwrap_or_default(),
                annotations: meta.annotations.clone().unwrap_or_default(),
            })
        });
        let owner = |owner: &OwnerReference| Owner {
            kind: format!("{}.{}", owner.kind, owner.api_version.split_once('/').map_or("", |(group, _)| group)),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
        };
        Some(Self {
            key: ObjectKey::of(&meta)?,
            version: Version::of(&meta),
            metadata: ClaimMetadata::text_of(&meta),
            is_lost,
            holds: Hold::ALL
                .into_iter()
                .filter(|it| meta.finalizers.iter().flatten().any(|own| own == it.finalizer()))
                .collect(),
            terminating: meta.deletion_timestamp.is_some(),
            created: meta.creation_timestamp.map_or(0, |time| time.0.as_second()),
            owners: meta.owner_references.iter().flatten().map(owner).collect(),
            volume,
            request,
            growth,
        })
    }

    /// The claim of its own namespace that it is to be a clone of.
    pub fn original(&self) -> Option<ObjectKey> {
        let Source::Claim(name, namespace) = self.request.as_ref()?.source.as_ref()? else { return None };
        self.neighbour(name, namespace.as_deref())
    }

    /// The VolumeSnapshot of its own namespace that it is to be restored from.
    pub fn snapshot(&self) -> Option<ObjectKey> {
        let Source::Snapshot(name, namespace) = self.request.as_ref()?.source.as_ref()? else { return None };
        self.neighbour(name, namespace.as_deref())
    }

    fn neighbour(&self, name: &str, namespace: Option<&str>) -> Option<ObjectKey> {
        let own = self.key.namespace.as_str();
        ObjectKey::new(namespace.is_none_or(|it| it == own).then_some(own)?, name)
    }

    /// Whether it has a finalizer of Holdfast's, for a clone or a snapshot that is being made.
    pub fn is_copied(&self) -> bool {
        self.holds.iter().any(|it| *it != Hold::SnapshotSource)
    }

    /// What the agents know its cloning by.
    pub fn clone_id(&self) -> CopyId {
        CopyId::Clone(self.version.uid.clone())
    }

    /// The name of the PV that is made for this claim.
    pub fn own_volume(&self) -> Option<VolumeName> {
        format!("pvc-{}", self.version.uid).parse().ok()
    }
}

fn growth(spec: &PersistentVolumeClaimSpec, status: &PersistentVolumeClaimStatus) -> Option<Box<Growth>> {
    let bytes = |sizes: &Option<BTreeMap<String, Quantity>>| quantity::bytes(&sizes.as_ref()?.get("storage")?.0).ok();
    let has = |kind| status.conditions.iter().flatten().any(|condition| condition.type_ == kind);
    let growth = Growth {
        wanted: bytes(&spec.resources.as_ref()?.requests)?,
        has: bytes(&status.capacity)?,
        is_marked: has(Resize::BEGUN),
        has_failed: has(Resize::FAILED),
    };
    (growth.wanted > growth.has || growth.is_marked || growth.has_failed).then(|| Box::new(growth))
}

fn source(spec: &PersistentVolumeClaimSpec) -> Option<Source> {
    let by_reference =
        spec.data_source_ref.as_ref().map(|it| (&it.api_group, &it.kind, &it.name, it.namespace.clone()));
    let (group, kind, name, namespace) =
        by_reference.or(spec.data_source.as_ref().map(|it| (&it.api_group, &it.kind, &it.name, None)))?;
    Some(match (group.as_deref().unwrap_or_default(), kind.as_str()) {
        ("", "PersistentVolumeClaim") => Source::Claim(name.clone(), namespace),
        (keys::SNAPSHOT_GROUP, "VolumeSnapshot") => Source::Snapshot(name.clone(), namespace),
        ("", _) => Source::Copy(kind.clone()),
        _ => Source::Populator(kind.clone()),
    })
}
