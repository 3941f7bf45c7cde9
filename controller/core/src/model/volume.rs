//! A PersistentVolume, which is the record of a volume in the cluster.

use holdfast_types::{NodeName, VolumeName, rpc};
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume};

use super::{Binding, ObjectKey, Pin, Version, VolumeAttributes, annotation, volume_attributes};
use crate::{keys, model::takeover::ForeignVolume, settings::quantity};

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
    pub binding: Binding,
    pub pin: Option<Pin>,
    /// The node that its affinity names in `matchFields` alone, which keeps no pod there.
    pub field_node: Option<NodeName>,
    pub is_host_path: bool,
    /// The kubelet makes an empty directory where it finds none.
    pub makes_stand_in: bool,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub origin: Origin,
    /// The path that it names, if its origin is unreadable.
    pub bare_path: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Unbound,
    Bound,
    Released,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// With what it says of itself, if it is a path on a node.
    Foreign(Option<Box<ForeignVolume>>),
    Ours(Box<VolumeAttributes>),
    /// Holdfast's, but for this reason it cannot tell where the data is.
    Unreadable(String),
}

impl Volume {
    pub fn digest(volume: PersistentVolume) -> Option<Self> {
        let (meta, spec) = (volume.metadata, volume.spec.unwrap_or_default());
        let claim = spec.claim_ref.as_ref();
        let path = spec.local.as_ref().map(|it| &*it.path).or(spec.host_path.as_ref().map(|it| &*it.path));
        let foreign = path.map(|path| Box::new(ForeignVolume::of(&meta, &spec, path)));
        let terms =
            spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()).map(|it| &it.node_selector_terms[..]);
        let term = terms.filter(|terms| terms.len() == 1).and_then(<[NodeSelectorTerm]>::first);
        let (pin, field) = term.map_or((None, None), |it| (only(&it.match_expressions), only(&it.match_fields)));
        let origin = match (annotation(&meta, keys::PROVISIONED_BY), annotation(&meta, keys::FORMAT)) {
            (Some(keys::PROVISIONER), _) | (Some(_), Some(_)) => {
                let path = foreign.as_ref().map(|it| it.path.as_str());
                volume_attributes::read(&meta, path, spec.node_affinity.is_some())
                    .map_or_else(Origin::Unreadable, Origin::Ours)
            }
            _ => Origin::Foreign(foreign),
        };
        let claim_uid = claim.and_then(|claim| claim.uid.clone()).filter(|uid| !uid.is_empty());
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
            binding: Binding::of(&meta, claim_uid.as_deref()),
            claim_uid,
            field_node: field.filter(|_| pin.is_none()).and_then(|field| field.value.parse().ok()),
            pin,
            is_host_path: spec.host_path.is_some(),
            makes_stand_in: spec.host_path.as_ref().is_some_and(|it| it.type_.as_deref() != Some("Directory")),
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            bare_path: path.filter(|_| matches!(origin, Origin::Unreadable(_))).map(Into::into),
            origin,
        })
    }

    pub fn foreign(&self) -> Option<&ForeignVolume> {
        if let Origin::Foreign(foreign) = &self.origin { foreign.as_deref() } else { None }
    }

    /// The path on a node that it names.
    pub fn path(&self) -> Option<String> {
        match &self.origin {
            Origin::Ours(attrs) => Some(attrs.path()),
            Origin::Foreign(foreign) => foreign.as_ref().map(|it| it.path.clone()),
            Origin::Unreadable(_) => self.bare_path.as_deref().map(str::to_owned),
        }
    }

    pub fn attrs(&self) -> Option<&VolumeAttributes> {
        match &self.origin {
            Origin::Ours(attrs) => Some(attrs),
            Origin::Foreign(_) | Origin::Unreadable(_) => None,
        }
    }

    /// Whether it asks for its data to be erased.
    pub fn is_due(&self) -> bool {
        self.seems_due() && self.binding != Binding::Unproven
    }

    /// Whether it is Released and was never seen Bound, as when it has been applied again.
    pub fn is_released_unproven(&self) -> bool {
        self.phase == Phase::Released
            && self.claim_uid.is_some()
            && self.binding == Binding::Unproven
            && (self.has_finalizer || !self.terminating)
    }

    /// Tells this object's binding to this claim from every other.
    pub fn binding_mark(&self) -> Option<String> {
        Some(Binding::mark(&self.version.uid, self.claim_uid.as_ref()?))
    }

    /// Whether it has the claim that it was made for, by its provisioner's own word.
    pub fn is_as_provisioned(&self) -> bool {
        self.binding == Binding::Provisioned && self.name.as_str().strip_prefix("pvc-") == self.claim_uid.as_deref()
    }

    /// Its name, size, claim and class, for a record on a disk.
    pub fn record(&self) -> rpc::Volume {
        let unknown = || "unknown".to_owned();
        rpc::Volume {
            name: self.name.to_string(),
            bytes: self.bytes,
            claim_namespace: self.claim.as_ref().map_or_else(unknown, |key| key.namespace.to_string()),
            claim_name: self.claim.as_ref().map_or_else(unknown, |key| key.name.to_string()),
            claim_uid: self.claim_uid.clone().unwrap_or_default(),
            class: Some(self.class.clone()).filter(|name| !name.is_empty()).unwrap_or_else(unknown),
            ..rpc::Volume::default()
        }
    }

    /// Without the finalizer, a deleted PV was let go on purpose.
    fn seems_due(&self) -> bool {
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
