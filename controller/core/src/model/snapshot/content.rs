//! A VolumeSnapshotContent of Holdfast's driver, which is the record of a snapshot in the cluster. No tenant writes one.

use std::{fmt, str::FromStr};

use holdfast_types::{DiskId, ObjectName, VolumeName, text::printable};
use k8s_openapi::{
    ClusterResourceScope,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Snapshot, SnapshotRecord, parsed};
use crate::{
    keys,
    model::{Annotations, CopyId, ObjectKey, Place, Version, annotation, figure},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub name: ObjectName,
    pub version: Version,
    /// In seconds, by the API server's clock.
    pub created: i64,
    pub terminating: bool,
    pub finalizers: Vec<String>,
    /// Its deletion policy is Delete.
    pub deletes: bool,
    /// The snapshot-controller has noted that its VolumeSnapshot was deleted.
    pub is_released: bool,
    pub snapshot: ObjectKey,
    /// A content that someone has written lacks it until it is bound.
    pub snapshot_uid: Option<String>,
    /// The PV that it is to be taken of. A content for a snapshot that exists already has none.
    pub volume: Option<VolumeName>,
    /// Nothing if its spec has one that is not Holdfast's.
    pub handle: Option<Handle>,
    pub place: Option<Place>,
    pub state: ContentState,
    /// The snapshot-controller looks at a snapshot again only once its content has one.
    pub has_status: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ContentState {
    Unready,
    Ready,
    /// It never becomes ready. The text is the status's message.
    Failed(String),
}

/// Names a snapshot in the whole cluster, as `<disk ID>/<ID on that disk>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub disk: DiskId,
    pub id: VolumeName,
}

/// The content for a snapshot that is yet to be taken, or that a disk has.
#[derive(Clone, Debug, PartialEq)]
pub struct NewContent {
    pub name: ObjectName,
    pub snapshot: ObjectKey,
    pub place: Place,
    pub disk: DiskId,
    pub deletes: bool,
    pub is_block: bool,
    pub class: Option<ObjectName>,
    pub source: ContentSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ContentSource {
    Volume {
        name: VolumeName,
        snapshot_uid: String,
    },
    /// With its ID on the disk.
    Existing(VolumeName),
}

#[derive(Clone, Debug, Deserialize)]
pub struct ContentObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl FromStr for Handle {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        // What a clone is made from is its own, and goes with it.
        let (disk, id) =
            text.split_once('/').filter(|(_, id)| !id.contains('.') && CopyId::from_ticket(id).is_none()).ok_or(())?;
        Ok(Self { disk: disk.parse().or(Err(()))?, id: id.parse().or(Err(()))? })
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.disk, self.id)
    }
}

impl Content {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|it| it == keys::CONTENT_FINALIZER)
    }

    /// Whether the two name each other.
    pub fn is_of(&self, snapshot: &Snapshot) -> bool {
        self.snapshot == snapshot.key
            && self.snapshot_uid.as_ref() == Some(&snapshot.version.uid)
            && snapshot.content().as_ref() == Some(&self.name)
    }

    /// Whether its snapshot has yet to be taken.
    pub fn is_being_taken(&self) -> bool {
        self.state == ContentState::Unready && self.volume.is_some() && !self.terminating
    }

    /// The annotations that say where its snapshot is.
    pub fn whereabouts(place: &Place, disk: &DiskId) -> Annotations {
        let values = [
            (keys::NODE, place.node.to_string()),
            (keys::POOL_PATH, place.path.to_string()),
            (keys::DISK_ID, disk.to_string()),
        ];
        values.into_iter().map(|(key, value)| (key, Some(value))).collect()
    }
}

impl ContentObject {
    pub fn digest(self) -> Option<Content> {
        let Self { metadata: meta, spec, status } = self;
        (spec["driver"] == keys::PROVISIONER).then_some(())?;
        let (source, snapshot) = (&spec["source"], &spec["volumeSnapshotRef"]);
        let snapshot_uid = snapshot["uid"].as_str().filter(|uid| !uid.is_empty()).map(str::to_owned);
        let intended = || format!("{}/{}", annotation(&meta, keys::DISK_ID)?, snapshot_uid.as_ref()?).parse().ok();
        let named = [&source["snapshotHandle"], &status["snapshotHandle"]].into_iter().find(|it| it.is_string());
        let place = || {
            let (node, path) = (annotation(&meta, keys::NODE)?, annotation(&meta, keys::POOL_PATH)?);
            Some(Place { node: node.parse().ok()?, path: path.parse().ok()? })
        };
        let error = status["error"]["message"].as_str().map(|it| ContentState::Failed(printable(it, 1000)));
        Some(Content {
            name: meta.name.as_ref()?.parse().ok()?,
            version: Version::of(&meta),
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            terminating: meta.deletion_timestamp.is_some(),
            deletes: spec["deletionPolicy"] == "Delete",
            is_released: annotation(&meta, keys::SNAPSHOT_BEING_DELETED).is_some(),
            snapshot: ObjectKey::new(snapshot["namespace"].as_str()?, snapshot["name"].as_str()?)?,
            volume: parsed(&source["volumeHandle"]),
            handle: named.map_or_else(intended, parsed),
            place: place(),
            state: if status["readyToUse"] == true {
                ContentState::Ready
            } else {
                error.unwrap_or(ContentState::Unready)
            },
            has_status: status.is_object(),
            snapshot_uid,
            finalizers: meta.finalizers.unwrap_or_default(),
        })
    }

    pub fn render(new: &NewContent) -> Value {
        let ObjectKey { namespace, name } = &new.snapshot;
        let (uid, source) = match &new.source {
            ContentSource::Volume { name, snapshot_uid } => (Some(snapshot_uid), json!({"volumeHandle": name})),
            ContentSource::Existing(id) => {
                (None, json!({"snapshotHandle": Handle { disk: new.disk.clone(), id: id.clone() }.to_string()}))
            }
        };
        let api_version = <Self as k8s_openapi::Resource>::API_VERSION;
        json!({
            "metadata": {
                "name": new.name,
                "annotations": Content::whereabouts(&new.place, &new.disk),
                "finalizers": [keys::CONTENT_FINALIZER],
            },
            "spec": {
                "driver": keys::PROVISIONER,
                "deletionPolicy": if new.deletes { "Delete" } else { "Retain" },
                "volumeSnapshotClassName": new.class,
                "sourceVolumeMode": if new.is_block { "Block" } else { "Filesystem" },
                "source": source,
                "volumeSnapshotRef": {"apiVersion": api_version, "kind": "VolumeSnapshot", "namespace": namespace, "name": name, "uid": uid},
            },
        })
    }

    /// The status of one whose snapshot is whole, has failed for this reason, or is being taken.
    pub fn status(outcome: Option<&Result<(Handle, SnapshotRecord), String>>) -> Value {
        match outcome {
            // Backup tools end their backup mode on the time, so it is never written early.
            Some(Ok((handle, record))) => json!({
                "readyToUse": true,
                "snapshotHandle": handle.to_string(),
                "creationTime": record.taken.map(|it| it.at),
                "restoreSize": figure(record.size),
            }),
            None => json!({"readyToUse": false}),
            Some(Err(message)) => {
                json!({"readyToUse": false, "error": {"message": message, "time": Time(Timestamp::now())}})
            }
        }
    }
}

holdfast_types::custom_resource!(
    ContentObject,
    "VolumeSnapshotContent",
    "volumesnapshotcontents",
    ClusterResourceScope,
    "snapshot.storage.k8s.io",
    "v1"
);
