//! One look at the cluster, which all lives share.

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use crate::api::Objects;
use crate::moves::VolumeMove;
use crate::snapshot::VolumeSnapshot;

pub(super) struct Snapshot {
    pub(super) moves: HashMap<String, VolumeMove>,
    pub(super) snapshots: HashMap<String, VolumeSnapshot>,
    pub(super) claims: HashMap<String, PersistentVolumeClaim>,
    pub(super) volumes: HashMap<String, PersistentVolume>,
    pub(super) pods: HashMap<String, Pod>,
}

impl Snapshot {
    pub(super) fn take(namespace: &str) -> Result<Self> {
        fn by_name<K: ResourceExt>(objects: Vec<K>) -> HashMap<String, K> {
            objects.into_iter().map(|object| (object.name_any(), object)).collect()
        }
        // In this order, so that the PV of a move that has ended, or of a claim that is bound, is in the list too.
        Ok(Self {
            moves: by_name(Objects::all().list("", "")?),
            snapshots: by_name(Objects::within(namespace).list("", "")?),
            claims: by_name(Objects::within(namespace).list("", "")?),
            volumes: by_name(Objects::all().list("", "")?),
            pods: by_name(Objects::within(namespace).list("", "")?),
        })
    }

    /// The PV of a claim that is Bound.
    pub(super) fn bound(&self, claim: &str) -> Option<&PersistentVolume> {
        let claim = self.claims.get(claim)?;
        let is_bound = claim.status.as_ref()?.phase.as_deref() == Some("Bound");
        self.volumes.get(claim.spec.as_ref()?.volume_name.as_ref().filter(|_| is_bound)?)
    }
}
