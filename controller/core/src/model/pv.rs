//! Writes a PV. [`Volume::digest`](crate::model::Volume::digest) reads it.

use holdfast_types::{Backend, NodeName, VolumeName};
use k8s_openapi::{
    api::core::v1::{
        HostPathVolumeSource, LocalVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
        ObjectReference, PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use crate::{
    keys,
    model::{ObjectKey, Pin, VolumeAttributes, takeover::SELECTED_NODE},
    settings::{Parameters, VolumeType},
};

/// What the PV will say, apart from where the data is.
#[derive(Clone, Debug, PartialEq)]
pub struct PvFields {
    pub name: VolumeName,
    pub claim: ObjectKey,
    /// Absent on a PV that waits for any claim of the name.
    pub claim_uid: Option<String>,
    pub class: String,
    pub size: String,
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    pub deletes: bool,
    pub parameters: Parameters,
    /// Absent on a shared file system.
    pub pin: Option<Pin>,
}

/// A PV to write.
#[derive(Clone, Debug, PartialEq)]
pub struct NewVolume {
    pub terms: PvFields,
    pub attrs: VolumeAttributes,
}

pub fn render(NewVolume { terms, attrs }: NewVolume) -> PersistentVolume {
    let identity = [(keys::PROVISIONED_BY, attrs.provisioner().to_owned()), (keys::POOL, terms.parameters.pool)];
    let for_going_back = attrs.local_path.as_ref().map(|_| (SELECTED_NODE, attrs.place.node.to_string()));
    let annotations = identity.into_iter().chain(attrs.annotations()).chain(for_going_back);
    let (local, host_path) = source(terms.parameters.volume_type, attrs.path(), attrs.hidden_from_kubelet);
    let is_block = attrs.limit == Some(Backend::Block);
    PersistentVolume {
        metadata: ObjectMeta {
            name: Some(terms.name.to_string()),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value)).collect()),
            finalizers: terms.deletes.then(|| vec![keys::FINALIZER.to_owned()]),
            ..ObjectMeta::default()
        },
        spec: Some(PersistentVolumeSpec {
            local,
            host_path,
            capacity: Some([("storage".to_owned(), Quantity(terms.size))].into()),
            access_modes: Some(terms.access_modes),
            mount_options: (!is_block).then_some(terms.mount_options),
            storage_class_name: Some(terms.class),
            volume_mode: Some(if is_block { "Block" } else { "Filesystem" }.to_owned()),
            persistent_volume_reclaim_policy: Some(if terms.deletes { "Delete" } else { "Retain" }.to_owned()),
            claim_ref: Some(ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some("PersistentVolumeClaim".to_owned()),
                namespace: Some(terms.claim.namespace.to_string()),
                name: Some(terms.claim.name.to_string()),
                uid: terms.claim_uid,
                ..ObjectReference::default()
            }),
            node_affinity: terms.pin.map(affinity),
            ..PersistentVolumeSpec::default()
        }),
        status: None,
    }
}

/// Never `matchFields`: on a PV, that matches every node.
fn affinity(Pin { key, value }: Pin) -> VolumeNodeAffinity {
    let need = NodeSelectorRequirement { key, operator: "In".to_owned(), values: Some(vec![value]) };
    let term = NodeSelectorTerm { match_expressions: Some(vec![need]), match_fields: None };
    VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms: vec![term] }) }
}

/// How a PV differs from the one that it replaces under the same claim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PvChange {
    pub attrs: Option<VolumeAttributes>,
    pub pin: Option<Pin>,
    /// It loses what Holdfast has noted on it, and is adopted afresh on this node.
    pub readopt_on: Option<NodeName>,
    pub to_local: bool,
    /// As in [`VolumeAttributes`].
    pub hidden_from_kubelet: bool,
}

/// All that others have put on the PV is kept. It never has the kubelet make an empty directory.
pub fn successor(old: PersistentVolume, change: &PvChange) -> PersistentVolume {
    let ObjectMeta { name, labels, annotations, mut finalizers, owner_references, .. } = old.metadata;
    let (mut annotations, mut spec) = (annotations.unwrap_or_default(), old.spec.unwrap_or_default());
    annotations.remove(keys::FORGOTTEN);
    annotations.remove(keys::BOUND);
    if let Some(attrs) = &change.attrs {
        annotations.remove(keys::LIMIT);
        annotations.remove(keys::TAKES_OLD_COPY);
        annotations.remove(keys::STANDBYS);
        annotations.extend(attrs.whereabouts().map(|(key, value)| (key.to_owned(), value)));
        annotations.extend(attrs.pool.clone().map(|pool| (keys::POOL.to_owned(), pool)));
        annotations.entry(SELECTED_NODE.to_owned()).and_modify(|node| *node = attrs.place.node.to_string());
    }
    if let Some(node) = &change.readopt_on {
        annotations.remove(keys::FORMAT);
        annotations.insert(SELECTED_NODE.to_owned(), node.to_string());
        finalizers.iter_mut().for_each(|list| list.retain(|finalizer| finalizer != keys::FINALIZER));
    }
    let volume_type = if spec.local.is_some() || change.to_local { VolumeType::Local } else { VolumeType::HostPath };
    let old_path = spec.local.map(|it| it.path).or(spec.host_path.map(|it| it.path));
    let path = change.attrs.as_ref().map(VolumeAttributes::path).or(old_path).unwrap_or_default();
    (spec.local, spec.host_path) = source(volume_type, path, change.hidden_from_kubelet);
    spec.node_affinity = change.pin.clone().map(affinity).or(spec.node_affinity);
    let metadata = ObjectMeta {
        name,
        labels,
        annotations: Some(annotations),
        finalizers,
        owner_references,
        ..ObjectMeta::default()
    };
    PersistentVolume { metadata, spec: Some(spec), status: None }
}

fn source(
    volume_type: VolumeType,
    path: String,
    is_hidden: bool,
) -> (Option<LocalVolumeSource>, Option<HostPathVolumeSource>) {
    match volume_type {
        VolumeType::Local => (Some(LocalVolumeSource { path, fs_type: None }), None),
        // The kubelet checks any type in its own mounts. With none, the container runtime alone follows the path.
        VolumeType::HostPath if is_hidden => (None, Some(HostPathVolumeSource { path, type_: None })),
        // With DirectoryOrCreate, a pod would get an empty stand-in when the disk is missing.
        VolumeType::HostPath => (None, Some(HostPathVolumeSource { path, type_: Some("Directory".to_owned()) })),
    }
}
