//! A PersistentVolume, which is the record of a volume in the cluster.

use holdfast_proto::{NodeName, VolumeName};
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume};

use super::{Home, ObjectKey, Version, annotation, home};
use crate::{keys, local_path::Evidence, settings::quantity};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: VolumeName,
    pub version: Version,
    pub phase: Phase,
    pub terminating: bool,
    /// Its capacity.
    pub bytes: u64,
    /// Its reclaim policy is Delete.
    pub deletes: bool,
    pub has_finalizer: bool,
    pub class: String,
    pub claim: Option<ObjectKey>,
    pub claim_uid: Option<String>,
    pub pin: Option<Pin>,
    /// The node that its affinity names in `matchFields` alone, which keeps no pod there.
    pub field_node: Option<NodeName>,
    pub is_host_path: bool,
    /// The kubelet makes an empty directory where it finds none.
    pub makes_stand_in: bool,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Unbound,
    Bound,
    Released,
    Failed,
}

/// The one value of a node label that a volume's affinity demands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pin {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// With what it says of itself, if it is a path on a node.
    Foreign(Option<Box<Evidence>>),
    Ours(Box<Home>),
    /// Holdfast's, but for this reason it cannot tell where the data is.
    Unreadable(String),
}

impl Volume {
    pub fn digest(volume: PersistentVolume) -> Option<Self> {
        let (meta, spec) = (volume.metadata, volume.spec.unwrap_or_default());
        let claim = spec.claim_ref.as_ref();
        let path = spec.local.as_ref().map(|it| &*it.path).or(spec.host_path.as_ref().map(|it| &*it.path));
        let evidence = path.map(|path| Box::new(Evidence::of(&meta, &spec, path)));
        let terms =
            spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()).map(|it| &it.node_selector_terms[..]);
        let term = terms.filter(|terms| terms.len() == 1).and_then(<[NodeSelectorTerm]>::first);
        let (pin, field) = term.map_or((None, None), |it| (only(&it.match_expressions), only(&it.match_fields)));
        Some(Self {
            name: super::volume_name(&meta)?,
            version: Version::of(&meta),
            phase: match volume.status.and_then(|status| status.phase).as_deref() {
                Some("Bound") => Phase::Bound,
                Some("Released") => Phase::Released,
                Some("Failed") => Phase::Failed,
                _ => Phase::Unbound,
            },
            class: spec.storage_class_name.clone().unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            bytes: spec.capacity.as_ref().and_then(|it| quantity::bytes(&it.get("storage")?.0).ok()).unwrap_or(0),
            deletes: spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
            has_finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer == keys::FINALIZER),
            claim: claim.and_then(|claim| ObjectKey::new(claim.namespace.as_ref()?, claim.name.as_ref()?)),
            claim_uid: claim.and_then(|claim| claim.uid.clone()).filter(|uid| !uid.is_empty()),
            field_node: field.filter(|_| pin.is_none()).and_then(|field| field.value.parse().ok()),
            pin,
            is_host_path: spec.host_path.is_some(),
            makes_stand_in: spec.host_path.as_ref().is_some_and(|it| it.type_.as_deref() != Some("Directory")),
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            origin: match (annotation(&meta, keys::PROVISIONED_BY), annotation(&meta, keys::FORMAT)) {
                (Some(keys::PROVISIONER), _) | (Some(_), Some(_)) => {
                    let path = evidence.as_ref().map(|it| it.path.as_str());
                    home::read(&meta, path, spec.node_affinity.is_some()).map_or_else(Origin::Unreadable, Origin::Ours)
                }
                _ => Origin::Foreign(evidence),
            },
        })
    }

    pub fn evidence(&self) -> Option<&Evidence> {
        if let Origin::Foreign(evidence) = &self.origin { evidence.as_deref() } else { None }
    }

    /// The path on a node that it names.
    pub fn path(&self) -> Option<String> {
        self.home().map(Home::path).or_else(|| Some(self.evidence()?.path.clone()))
    }

    pub fn home(&self) -> Option<&Home> {
        match &self.origin {
            Origin::Ours(home) => Some(home),
            Origin::Foreign(_) | Origin::Unreadable(_) => None,
        }
    }

    /// Whether Kubernetes asks for the data to be erased. Without the finalizer, a deleted PV was let go on purpose.
    pub fn is_due(&self) -> bool {
        self.phase == Phase::Released
            && self.deletes
            && self.claim_uid.is_some()
            && (self.has_finalizer || !self.terminating)
    }
}

/// The first requirement that admits one value.
fn only(needs: &Option<Vec<NodeSelectorRequirement>>) -> Option<Pin> {
    needs.iter().flatten().find_map(|need| match need.values.as_deref() {
        Some([value]) if need.operator == "In" => Some(Pin { key: need.key.clone(), value: value.clone() }),
        _ => None,
    })
}
