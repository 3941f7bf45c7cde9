//! The objects of the standard snapshot API, and the snapshots that disks hold.
//!
//! Specs and statuses stay raw until they are digested, so that one spoilt object cannot stop a watch.

mod content;
mod record;

use holdfast_types::ObjectName;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::{
    content::{Content, ContentObject, ContentSource, ContentState, Handle, NewContent},
    record::{SnapshotRecord, Taken},
};
use super::{ObjectKey, Version, annotation};
use crate::keys;

/// The most snapshots of one instant.
pub const MAX_GROUP_SIZE: usize = 32;

/// How the error of a failed snapshot begins. The snapshot-controller's own errors pass.
pub const NOT_TAKEN: &str = "The snapshot is not taken";

/// Whether the controller can use the snapshot API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SnapshotApi {
    /// Its objects have not been listed yet, so the absence of one means nothing.
    #[default]
    Unknown,
    SwitchedOff,
    NotInstalled,
    Served,
}

/// How a snapshot of Holdfast's stands. Metrics and the plugin use these words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SnapshotState {
    Pending,
    Ready,
    Failed,
    /// It was ready, and its disk does not show it.
    Unavailable,
    /// A disk has it, and no content names it.
    Orphan,
}

/// A VolumeSnapshot of any driver. A tenant writes its spec and its annotations.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub key: ObjectKey,
    pub version: Version,
    pub terminating: bool,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub source: SnapshotSource,
    pub class: Option<ObjectName>,
    /// The error says what is wrong with the annotations.
    pub group: Result<Option<Group>, String>,
    /// The snapshot-controller has seen its content.
    pub is_bound: bool,
    pub is_ready: bool,
    /// What the snapshot-controller has to say.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SnapshotSource {
    Claim(ObjectName),
    /// A content that someone has written for a snapshot which exists already.
    Content(ObjectName),
}

/// The snapshots of a namespace that are to be of one instant.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub size: usize,
}

/// A VolumeSnapshotClass of Holdfast's driver.
#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotClass {
    pub deletes: bool,
    pub is_default: bool,
    /// The first, since it can have none.
    pub parameter: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SnapshotObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SnapshotClassObject {
    metadata: ObjectMeta,
    #[serde(flatten)]
    fields: Value,
}

fn parsed<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

impl Snapshot {
    /// The claim that it is to be taken of.
    pub fn claim(&self) -> Option<ObjectKey> {
        let SnapshotSource::Claim(name) = &self.source else { return None };
        Some(ObjectKey { namespace: self.key.namespace.clone(), name: name.clone() })
    }

    /// The name of its content, which proves nothing until that names this snapshot too.
    pub fn content(&self) -> Option<ObjectName> {
        match &self.source {
            SnapshotSource::Claim(_) => format!("snapcontent-{}", self.version.uid).parse().ok(),
            SnapshotSource::Content(name) => Some(name.clone()),
        }
    }

    pub fn group_name(&self) -> Option<&str> {
        Some(&self.group.as_ref().ok()?.as_ref()?.name)
    }
}

impl SnapshotObject {
    pub fn digest(self) -> Option<Snapshot> {
        let (meta, source) = (&self.metadata, &self.spec["source"]);
        let claim = parsed(&source["persistentVolumeClaimName"]).map(SnapshotSource::Claim);
        Some(Snapshot {
            key: ObjectKey::of(meta)?,
            version: Version::of(meta),
            terminating: meta.deletion_timestamp.is_some(),
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            source: claim.or_else(|| parsed(&source["volumeSnapshotContentName"]).map(SnapshotSource::Content))?,
            class: parsed(&self.spec["volumeSnapshotClassName"]),
            group: group(meta),
            is_bound: self.status["boundVolumeSnapshotContentName"].is_string(),
            is_ready: self.status["readyToUse"] == true,
            error: self.status["error"]["message"].as_str().map(|it| holdfast_types::text::printable(it, 1000)),
        })
    }
}

fn group(meta: &ObjectMeta) -> Result<Option<Group>, String> {
    let size = annotation(meta, keys::GROUP_SIZE).map(|it| it.trim().parse());
    match (annotation(meta, keys::GROUP), size) {
        (None, None) => Ok(None),
        (Some(name), Some(Ok(size @ 1..=MAX_GROUP_SIZE))) if name.len() <= 253 => {
            Ok(Some(Group { name: name.to_owned(), size }))
        }
        _ => Err(format!(
            "a snapshot of a group needs the annotation {} with a name of at most 253 bytes, and {} with a number from 1 \
             to {MAX_GROUP_SIZE}; create it again with both",
            keys::GROUP,
            keys::GROUP_SIZE
        )),
    }
}

impl SnapshotClassObject {
    pub fn digest(self) -> Option<SnapshotClass> {
        (self.fields["driver"] == keys::PROVISIONER).then(|| SnapshotClass {
            deletes: self.fields["deletionPolicy"] == "Delete",
            is_default: annotation(&self.metadata, keys::DEFAULT_SNAPSHOT_CLASS) == Some("true"),
            parameter: self.fields["parameters"].as_object().and_then(|it| it.keys().next().cloned()),
        })
    }

    /// The fields of the class [`keys::SNAPSHOT_CLASS`].
    pub fn shipped() -> Value {
        let metadata = json!({"name": keys::SNAPSHOT_CLASS, "labels": {keys::APP_NAME: "holdfast"}});
        json!({"metadata": metadata, "driver": keys::PROVISIONER, "deletionPolicy": "Delete"})
    }
}

holdfast_types::custom_resource!(
    SnapshotObject,
    "VolumeSnapshot",
    "volumesnapshots",
    NamespaceResourceScope,
    "snapshot.storage.k8s.io",
    "v1"
);
holdfast_types::custom_resource!(
    SnapshotClassObject,
    "VolumeSnapshotClass",
    "volumesnapshotclasses",
    ClusterResourceScope,
    "snapshot.storage.k8s.io",
    "v1"
);
