//! A snapshot that a disk has and no content names, as after the loss of the cluster's state or under Retain.

use std::fmt;

use holdfast_core::model::{
    Action, Cache, ObjectKey, Place, RequestSpec, short_hash,
    snapshot::{
        ContentObject, ContentSource, Handle, NewContent, SnapshotApi, SnapshotObject, SnapshotRecord, SnapshotSource,
    },
};
use holdfast_k8s::create_raw;
use holdfast_proto::{ObjectName, text::size};
use kube::Client;
use serde_json::json;

use super::NOT_INSTALLED;
use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    output::age,
};

pub struct Orphan<'a> {
    handle: Handle,
    place: &'a Place,
    record: &'a SnapshotRecord,
}

/// Whether any disk has a snapshot that goes by this name, whether or not it is an orphan.
pub fn may_be_meant(cache: &Cache, name: &str) -> bool {
    let mut listed = cache.disks.values().flat_map(|disk| disk.snapshots.iter().map(move |it| (disk, it)));
    listed.any(|(disk, it)| it.owner.name.as_str() == name || format!("{}/{}", disk.disk_id, it.id) == name)
}

impl<'a> Orphan<'a> {
    /// By its handle, or by the name that it had in the namespace, if one is given. The cache must have the contents.
    pub fn find(cache: &'a Cache, name: &str, namespace: Option<&ObjectName>) -> Result<Self, PluginError> {
        let all = cache.orphan_snapshots().into_iter().map(|(handle, (place, record))| Self { handle, place, record });
        let had_name =
            |it: &Self| Some(&it.record.owner.namespace) == namespace && it.record.owner.name.as_str() == name;
        let mut found = Vec::from_iter(all.filter(|it| had_name(it) || it.handle.to_string() == name));
        if found.len() > 1 {
            found.iter().for_each(say);
            return Err(PluginError::Refused(format!(
                "{} match {name}; name one by its handle, as above",
                found.len()
            )));
        }
        found.pop().ok_or_else(|| {
            PluginError::Refused(format!(
                "{name} is not a snapshot in the state orphan; give a handle from `kubectl holdfast snapshots -A -o wide`"
            ))
        })
    }

    pub fn purge_request(&self) -> RequestSpec {
        let (node, pool_path) = (self.place.node.clone(), self.place.path.clone());
        RequestSpec {
            node,
            pool_path,
            disk_id: self.handle.disk.clone(),
            action: Action::PurgeSnapshot(self.handle.id.clone()),
        }
    }

    /// The VolumeSnapshot comes first, so that the same command finishes a run that was interrupted.
    pub async fn restore(
        &self,
        client: &Client,
        cache: &Cache,
        to: Option<ObjectKey>,
        consent: Consent,
    ) -> Result<(), PluginError> {
        if cache.snapshot_api != SnapshotApi::Served {
            return Err(PluginError::Refused(NOT_INSTALLED.to_owned()));
        }
        let key = to.unwrap_or_else(|| self.record.owner.clone());
        let name = format!("restored-{}", short_hash(&format!("{} {key}", self.handle)));
        let name: ObjectName = name.parse().map_err(|error| PluginError::Refused(format!("{error}")))?;
        let existing = cache.snapshots.get(&key);
        if existing.is_some_and(|it| it.source != SnapshotSource::Content(name.clone())) {
            return Err(PluginError::Refused(format!(
                "VolumeSnapshot {key} exists already; pass --to with another name"
            )));
        }
        say(format!("Create VolumeSnapshot {key}, with the deletion policy Retain, for {self}"));
        if !consent.ask()? {
            return Ok(());
        }
        if existing.is_none() {
            let fields =
                json!({"metadata": {"name": key.name}, "spec": {"source": {"volumeSnapshotContentName": name}}});
            attempt(
                format!("create VolumeSnapshot {key}"),
                create_raw::<SnapshotObject>(client, Some(key.namespace.as_str()), fields),
            )
            .await?;
        }
        let content = NewContent {
            name,
            snapshot: key.clone(),
            place: self.place.clone(),
            disk: self.handle.disk.clone(),
            deletes: false,
            is_block: self.record.is_block,
            class: None,
            source: ContentSource::Existing(self.handle.id.clone()),
        };
        attempt(
            "create the VolumeSnapshotContent",
            create_raw::<ContentObject>(client, None, ContentObject::render(&content)),
        )
        .await?;
        say(format!("VolumeSnapshot {key} is created, and becomes ready in a moment."));
        Ok(())
    }
}

impl fmt::Display for Orphan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { handle, place, record } = self;
        let age = age(record.taken.map_or(0, |it| it.at / 1_000_000_000));
        write!(
            f,
            "{handle} ({}, snapshot {} of claim {}, taken {age} ago) in {place}",
            size(record.bytes),
            record.owner,
            record.claim
        )
    }
}
