//! The snapshot API: its objects, the snapshot-controller, and what tenants do with it.

use std::collections::BTreeMap;

use holdfast_core::{
    keys,
    model::{
        Action, Change, Hold, ObjectKey, Source, Version,
        snapshot::{
            Content, ContentObject, ContentState, Group, NewContent, Snapshot, SnapshotApi, SnapshotClass,
            SnapshotSource,
        },
    },
    runtime::{ApiError, Write},
};
use holdfast_types::{ObjectName, VolumeName};

use crate::{
    admin,
    api::{Api, key},
    cluster::Cluster,
    node::host::place,
};

#[derive(Clone, Default)]
pub struct SnapshotObjects {
    pub snapshots: BTreeMap<ObjectKey, Snapshot>,
    pub contents: BTreeMap<ObjectName, Content>,
}

/// A tenant's deed. Each snapshot has the name of its claim.
#[derive(Clone, Copy, Debug)]
pub enum Deed {
    Take(&'static str),
    /// Of all of these claims, at one instant.
    TakeGroup([&'static str; 2]),
    Delete(&'static str),
    /// The first claim is made from the second's snapshot, with a pod.
    Restore(&'static str, &'static str),
    /// The claim's pod goes, and the claim is to get the data of its snapshot.
    RollBack(&'static str),
}

/// A step of the snapshot-controller.
pub enum Step {
    CopyStatus(ObjectKey, bool),
    /// It looks at a snapshot that has no content yet.
    Protect(ObjectKey, bool),
    Release(ObjectName),
    Drop(ObjectKey),
}

pub fn settings() -> [Change; 2] {
    let class = SnapshotClass { deletes: true, is_default: false, parameter: None };
    [
        Change::SnapshotApi(SnapshotApi::Served),
        Change::SnapshotClass(keys::SNAPSHOT_CLASS.parse().unwrap(), Some(class)),
    ]
}

impl Deed {
    pub fn perform(self, cluster: &mut Cluster) {
        match self {
            Self::Take(name) => take(cluster, name, None),
            Self::TakeGroup(names) => {
                let group = Group { name: cluster.api.fresh(), size: names.len() };
                names.into_iter().for_each(|name| take(cluster, name, Some(group.clone())));
            }
            Self::Delete(name) => {
                cluster
                    .ledger
                    .deleted_snapshots
                    .extend(cluster.api.snapshots.snapshots.get(&key(name)).map(|it| it.version.uid.clone()));
                cluster.api.edit_snapshot(&key(name), |it| it.terminating = true);
            }
            Self::Restore(name, snapshot) => {
                if cluster.api.create_claim_and_pod(name, "agent") {
                    let source = Some(Source::Snapshot(snapshot.to_owned(), None));
                    cluster.api.edit_claim(&key(name), |it| it.request.as_mut().unwrap().source = source);
                }
            }
            Self::RollBack(name) => {
                let (api, snapshot) = (&mut cluster.api, key(name));
                let volume =
                    api.volumes.values().find(|it| it.claim.as_ref() == Some(&snapshot) && it.attrs().is_some());
                let Some((volume, uid)) =
                    volume.zip(api.snapshots.snapshots.get(&snapshot).map(|it| it.version.uid.clone()))
                else {
                    return;
                };
                let (node, volume) = (volume.attrs().unwrap().place.node.clone(), volume.name.clone());
                api.delete_pod(&snapshot, true);
                admin::ask(cluster, &node, Action::RollBack { volume, snapshot, snapshot_uid: uid, keep_seconds: 200 });
            }
        }
    }
}

fn take(cluster: &mut Cluster, name: &str, group: Option<Group>) {
    let (key, created) = (key(name), cluster.now());
    if cluster.api.snapshots.snapshots.contains_key(&key) {
        return;
    }
    let uid = cluster.api.fresh();
    let volume = cluster.api.claims.get(&key).and_then(|it| it.volume.as_ref()?.parse::<VolumeName>().ok());
    let written = volume.and_then(|volume| Some((volume.clone(), *cluster.ledger.writes.get(&volume)?)));
    cluster.ledger.written_before.extend(written.map(|it| (uid.clone(), it)));
    let snapshot = Snapshot {
        key: key.clone(),
        version: Version { uid, resource_version: String::new() },
        terminating: false,
        created,
        source: SnapshotSource::Claim(key.name.clone()),
        class: None,
        group: Ok(group),
        is_bound: false,
        is_ready: false,
        error: None,
    };
    cluster.api.snapshots.snapshots.insert(key.clone(), snapshot);
    cluster.api.edit_snapshot(&key, |_| {});
}

impl SnapshotObjects {
    pub fn list(&self) -> impl Iterator<Item = Change> {
        let snapshots = self.snapshots.values().map(|it| Change::Snapshot(it.key.clone(), Some(Box::new(it.clone()))));
        snapshots.chain(self.contents.values().map(|it| Change::Content(it.name.clone(), Some(Box::new(it.clone())))))
    }

    pub fn content_of(&self, snapshot: &Snapshot) -> Option<&Content> {
        self.contents.get(&snapshot.content()?).filter(|it| it.is_of(snapshot))
    }
}

impl Api {
    fn edit_snapshot(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Snapshot)) {
        let resource_version = self.fresh();
        let Some(snapshot) = self.snapshots.snapshots.get_mut(key) else { return };
        edit(snapshot);
        snapshot.version.resource_version = resource_version;
        self.changes.push(Change::Snapshot(key.clone(), Some(Box::new(snapshot.clone()))));
    }

    fn edit_content(&mut self, name: &ObjectName, edit: impl FnOnce(&mut Content)) {
        let Some(mut content) = self.snapshots.contents.remove(name) else { return };
        edit(&mut content);
        content.version.resource_version = self.fresh();
        let content = (content.has_finalizer() || !content.terminating).then_some(content);
        self.changes.push(Change::Content(name.clone(), content.clone().map(Box::new)));
        self.snapshots.contents.extend(content.map(|it| (name.clone(), it)));
    }

    pub fn lose_snapshots(&mut self) {
        let SnapshotObjects { snapshots, contents } = std::mem::take(&mut self.snapshots);
        self.changes.extend(snapshots.into_keys().map(|key| Change::Snapshot(key, None)));
        self.changes.extend(contents.into_keys().map(|name| Change::Content(name, None)));
    }

    /// As [`Self::admits`], for a write to the snapshot API.
    pub fn admits_of_snapshots(&self, write: &Write) -> Result<bool, ApiError> {
        let (present, expected) = match write {
            Write::CreateContent(new) if self.snapshots.contents.contains_key(&new.name) => {
                return Err(ApiError::Exists);
            }
            Write::ClassifySnapshot(key, version, _) => {
                (self.snapshots.snapshots.get(key).map(|it| &it.version), version)
            }
            Write::AnnotateContent(name, version, _)
            | Write::MarkContent(name, version, _)
            | Write::HoldContent(name, version, _)
            | Write::RemoveContent(name, version) => (self.snapshots.contents.get(name).map(|it| &it.version), version),
            _ => return Ok(true),
        };
        present.map_or(Ok(false), |present| if present == expected { Ok(true) } else { Err(ApiError::Stale) })
    }

    pub fn perform_on_snapshots(&mut self, write: Write, now: i64) {
        match write {
            Write::ClassifySnapshot(key, _, class) => self.edit_snapshot(&key, |it| it.class = Some(class)),
            Write::CreateContent(new) => self.create_content(&new, now),
            Write::AnnotateContent(name, _, annotations) => self.edit_content(&name, |it| {
                let value = |key| annotations[key].as_deref().unwrap();
                it.place = Some(place(&value(keys::NODE).parse().unwrap()));
                it.handle.as_mut().unwrap().disk = value(keys::DISK_ID).parse().unwrap();
            }),
            Write::MarkContent(name, _, outcome) => self.edit_content(&name, |it| {
                let state = outcome.map(|outcome| outcome.map_or_else(ContentState::Failed, |_| ContentState::Ready));
                (it.state, it.has_status) = (state.unwrap_or(ContentState::Unready), true);
            }),
            Write::HoldContent(name, _, finalizers) => self.edit_content(&name, |it| it.finalizers = finalizers),
            Write::RemoveContent(name, _) => self.edit_content(&name, |it| it.terminating = true),
            _ => {}
        }
    }

    /// From the JSON that the controller sends, so that its reading of that is under test too.
    fn create_content(&mut self, new: &NewContent, now: i64) {
        let mut content =
            serde_json::from_value::<ContentObject>(ContentObject::render(new)).unwrap().digest().unwrap();
        (content.version.uid, content.created) = (self.fresh(), now);
        self.snapshots.contents.insert(new.name.clone(), content);
        self.edit_content(&new.name, |_| {});
    }

    pub fn snapshot_steps(&self) -> Vec<Step> {
        let objects = &self.snapshots;
        let of_snapshot = |snapshot: &Snapshot| {
            let (key, content) = (snapshot.key.clone(), objects.content_of(snapshot));
            let is_ready = content.is_some_and(|it| it.state == ContentState::Ready);
            let is_protected =
                self.claims.get(&key).map(|it| (it.holds.contains(&Hold::SnapshotSource), it.terminating));
            let is_restored = self.claims.values().any(|it| it.snapshot().as_ref() == Some(&key));
            match content {
                _ if (snapshot.is_ready || snapshot.terminating) && matches!(is_protected, Some((true, _))) => {
                    Some(Step::Protect(key, false))
                }
                Some(_) if snapshot.terminating && is_restored => None,
                Some(content) if snapshot.terminating => {
                    (!content.is_released).then(|| Step::Release(content.name.clone()))
                }
                None if snapshot.terminating => Some(Step::Drop(key)),
                Some(_) => {
                    (!snapshot.is_bound || snapshot.is_ready != is_ready).then_some(Step::CopyStatus(key, is_ready))
                }
                None => (snapshot.class.is_some() && is_protected == Some((false, false)))
                    .then_some(Step::Protect(key, true)),
            }
        };
        objects.snapshots.values().filter_map(of_snapshot).collect()
    }

    pub fn take_snapshot_step(&mut self, step: Step) {
        match step {
            Step::CopyStatus(key, is_ready) => {
                self.edit_snapshot(&key, |it| (it.is_bound, it.is_ready) = (true, is_ready))
            }
            Step::Protect(claim, present) => self.hold_claim(&claim, Hold::SnapshotSource, present),
            Step::Release(name) => self.edit_content(&name, |it| (it.is_released, it.terminating) = (true, true)),
            Step::Drop(key) => {
                self.snapshots.snapshots.remove(&key);
                self.changes.push(Change::Snapshot(key, None));
            }
        }
    }
}
