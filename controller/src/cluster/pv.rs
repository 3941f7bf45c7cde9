//! Writes a PV. [`Volume::digest`](crate::model::Volume::digest) reads it.

use holdfast_proto::Backend;
use k8s_openapi::{
    api::core::v1::{
        HostPathVolumeSource, LocalVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
        ObjectReference, PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use crate::{keys, model::Pin, reconcile::NewVolume, settings::VolumeType};

pub fn render(NewVolume { terms, home }: NewVolume) -> PersistentVolume {
    let identity = [
        (keys::PROVISIONED_BY, keys::PROVISIONER.to_owned()),
        (keys::FORMAT, keys::PV_FORMATS[usize::from(home.limit.is_some())].to_owned()),
        (keys::POOL, terms.parameters.pool),
    ];
    let annotations = identity.into_iter().chain(home.whereabouts()).chain(home.policy.annotations());
    let annotations = annotations.chain(home.used.then(|| (keys::USED, "true".to_owned())));
    let annotations = annotations.chain(home.limit.map(|limit| (keys::LIMIT, limit.to_string())));
    let (path, is_block) = (home.path(), home.limit == Some(Backend::Block));
    let (local, host_path) = match terms.parameters.volume_type {
        VolumeType::Local => (Some(LocalVolumeSource { path, fs_type: None }), None),
        // With DirectoryOrCreate, a pod would get an empty stand-in when the disk is missing.
        VolumeType::HostPath => (None, Some(HostPathVolumeSource { path, type_: Some("Directory".to_owned()) })),
    };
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
            node_affinity: Some(affinity(terms.pin)),
            ..PersistentVolumeSpec::default()
        }),
        status: None,
    }
}

/// Never `matchFields`: on a PV, that matches every node.
pub fn affinity(Pin { key, value }: Pin) -> VolumeNodeAffinity {
    let need = NodeSelectorRequirement { key, operator: "In".to_owned(), values: Some(vec![value]) };
    let term = NodeSelectorTerm { match_expressions: Some(vec![need]), match_fields: None };
    VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms: vec![term] }) }
}
