//! A PersistentVolume, which is the record of a volume in the cluster.

use holdfast_proto::{Backend, DiskId, PoolPath, RelativePath, VolumeName, text::quoted, wire};
use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{Node, ObjectKey, Place, Replacement, Version, annotation};
use crate::{
    keys,
    settings::{Policy, quantity},
};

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
    pub claim: Option<ObjectKey>,
    pub claim_uid: Option<String>,
    pub pin: Option<Pin>,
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Foreign,
    Ours(Box<Home>),
    /// Holdfast's, but for this reason it cannot tell where the data is.
    Unreadable(String),
}

/// Where a volume's data is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    pub place: Place,
    pub directory: RelativePath,
    pub limit: Option<Backend>,
    pub disk: DiskId,
    pub mount_point: String,
    pub machine_id: String,
    pub node_uid: String,
    pub policy: Policy,
    /// What is wrong with the annotations that an admin may edit.
    pub slip: Option<String>,
    /// A pod that names it has been scheduled.
    pub used: bool,
    /// An operator has said that its disk will not return.
    pub forgotten: bool,
    pub replacement: Option<Box<Replacement>>,
}

impl Volume {
    pub fn digest(volume: PersistentVolume) -> Option<Self> {
        let (meta, spec) = (volume.metadata, volume.spec.unwrap_or_default());
        let claim = spec.claim_ref.as_ref();
        Some(Self {
            name: meta.name.as_ref()?.parse().ok()?,
            version: Version::of(&meta),
            phase: match volume.status.and_then(|status| status.phase).as_deref() {
                Some("Bound") => Phase::Bound,
                Some("Released") => Phase::Released,
                Some("Failed") => Phase::Failed,
                _ => Phase::Unbound,
            },
            terminating: meta.deletion_timestamp.is_some(),
            bytes: spec.capacity.as_ref().and_then(|it| quantity::bytes(&it.get("storage")?.0).ok()).unwrap_or(0),
            deletes: spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
            has_finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer == keys::FINALIZER),
            claim: claim.and_then(|claim| ObjectKey::new(claim.namespace.as_ref()?, claim.name.as_ref()?)),
            claim_uid: claim.and_then(|claim| claim.uid.clone()).filter(|uid| !uid.is_empty()),
            pin: pin(&spec),
            origin: match annotation(&meta, keys::PROVISIONED_BY) {
                Some(keys::PROVISIONER) => home(&meta, &spec).map_or_else(Origin::Unreadable, Origin::Ours),
                _ => Origin::Foreign,
            },
        })
    }

    pub fn home(&self) -> Option<&Home> {
        match &self.origin {
            Origin::Ours(home) => Some(home),
            Origin::Foreign | Origin::Unreadable(_) => None,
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

impl Home {
    /// The home of a volume that no pod has used yet.
    pub fn new(
        node: &Node,
        path: PoolPath,
        directory: RelativePath,
        disk: DiskId,
        mount_point: String,
        policy: Policy,
    ) -> Self {
        Self {
            place: Place { node: node.name.clone(), path },
            directory,
            limit: None,
            disk,
            mount_point,
            machine_id: node.machine_id.clone(),
            node_uid: node.uid.clone(),
            policy,
            slip: None,
            used: false,
            forgotten: false,
            replacement: None,
        }
    }

    /// The annotations that say where the data is.
    pub fn whereabouts(&self) -> [(&'static str, String); 6] {
        [
            (keys::NODE, self.place.node.to_string()),
            (keys::NODE_UID, self.node_uid.clone()),
            (keys::MACHINE_ID, self.machine_id.clone()),
            (keys::DISK_ID, self.disk.to_string()),
            (keys::POOL_PATH, self.place.path.to_string()),
            (keys::MOUNT_POINT, self.mount_point.clone()),
        ]
    }

    /// The path that the PV names.
    pub fn path(&self) -> String {
        format!("{}{}", self.place.path.join(&self.directory), inner_path(self.limit))
    }

    pub fn disk_ref(&self) -> wire::DiskRef {
        wire::DiskRef { pool_path: self.place.path.to_string(), id: self.disk.to_string() }
    }
}

/// From a volume's directory to what a pod gets.
fn inner_path(limit: Option<Backend>) -> String {
    if limit.is_some_and(Backend::is_loop) {
        format!("/{}/{}", Backend::MOUNT_FOLDER, Backend::PAYLOAD)
    } else {
        String::new()
    }
}

fn pin(spec: &PersistentVolumeSpec) -> Option<Pin> {
    let [term] = &spec.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms[..] else { return None };
    term.match_expressions.iter().flatten().find_map(|need| match need.values.as_deref() {
        Some([value]) if need.operator == "In" => Some(Pin { key: need.key.clone(), value: value.clone() }),
        _ => None,
    })
}

fn home(meta: &ObjectMeta, spec: &PersistentVolumeSpec) -> Result<Box<Home>, String> {
    fn required<T: std::str::FromStr<Err: std::fmt::Display>>(meta: &ObjectMeta, key: &str) -> Result<T, String> {
        let text = annotation(meta, key).ok_or_else(|| format!("its annotation {key} is missing; put it back"))?;
        text.parse().map_err(|error| format!("in its annotation {key}, {error}; correct it"))
    }
    let format: String = required(meta, keys::FORMAT)?;
    if !keys::PV_FORMATS.contains(&format.as_str()) {
        return Err(format!("it has format {}, which this release does not know; upgrade Holdfast", quoted(&format)));
    }
    let pool_path: PoolPath = required(meta, keys::POOL_PATH)?;
    let path = spec.local.as_ref().map(|it| &it.path).or(spec.host_path.as_ref().map(|it| &it.path));
    let named = |text: String| {
        Backend::ALL.into_iter().find(|it| it.to_string() == text).ok_or_else(|| {
            format!("its annotation {} is {}, which is no limit; correct it", keys::LIMIT, quoted(&text))
        })
    };
    let limit = (format != keys::PV_FORMATS[0]).then(|| required(meta, keys::LIMIT).and_then(named)).transpose()?;
    let directory = path.and_then(|path| pool_path.directory_of(path.strip_suffix(&inner_path(limit))?));
    let (policy, slip) = Policy::from_annotations(|key| annotation(meta, key));
    let replacement = annotation(meta, keys::REPLACEMENT).map(serde_json::from_str).transpose();
    Ok(Box::new(Home {
        directory: directory
            .ok_or_else(|| format!("its path does not lie safely beneath its pool path {pool_path}"))?,
        place: Place { node: required(meta, keys::NODE)?, path: pool_path },
        limit,
        disk: required(meta, keys::DISK_ID)?,
        mount_point: annotation(meta, keys::MOUNT_POINT).unwrap_or("/").to_owned(),
        machine_id: annotation(meta, keys::MACHINE_ID).unwrap_or_default().to_owned(),
        node_uid: annotation(meta, keys::NODE_UID).unwrap_or_default().to_owned(),
        policy,
        slip,
        used: annotation(meta, keys::USED) == Some("true"),
        forgotten: annotation(meta, keys::FORGOTTEN) == Some("true"),
        replacement: replacement.map_err(|_| format!("its annotation {} is damaged; remove it", keys::REPLACEMENT))?,
    }))
}
