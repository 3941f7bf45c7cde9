//! Takes in the objects of the snapshot API, and answers questions about them.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_types::{DiskId, NodeName, ObjectName};

use super::{Cache, on_node, replace, wake};
use crate::model::{
    ObjectKey, Place, Source, Task,
    snapshot::{Content, ContentState, Handle, Snapshot, SnapshotRecord, SnapshotState},
};

impl Cache {
    pub(super) fn apply_snapshot(&mut self, key: &ObjectKey, new: Option<Box<Snapshot>>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = replace(&mut self.snapshots, key, new) else { return };
        let (old, new) = (old.as_deref(), self.snapshots.get(key).map(AsRef::as_ref));
        let awaited = |it: Option<&Snapshot>| it.filter(|it| !it.is_ready)?.claim();
        self.snapshots_by_claim.update(key, awaited(old), awaited(new));
        old.into_iter().chain(new).for_each(|it| self.wake_snapshot(it, tasks));
    }

    pub(super) fn apply_content(&mut self, name: &ObjectName, new: Option<Box<Content>>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = replace(&mut self.contents, name, new) else { return };
        let (old, new) = (old.as_deref(), self.contents.get(name).map(AsRef::as_ref));
        let disk = |it: Option<&Content>| Some(it?.handle.as_ref()?.disk.clone());
        self.contents_by_disk.update(name, disk(old), disk(new));
        tasks.insert(Task::Content(name.clone()));
        for content in old.into_iter().chain(new) {
            let is_left = |place: &Place| {
                new.is_none_or(|it| it.place.as_ref() != Some(place) || matches!(it.state, ContentState::Failed(_)))
            };
            // It may have a partial copy there.
            tasks.extend(content.place.clone().filter(|it| is_left(it) && self.cares_about(it)).map(Task::Disk));
            self.snapshots.get(&content.snapshot).into_iter().for_each(|it| self.wake_snapshot(it, tasks));
        }
    }

    fn wake_snapshot(&self, snapshot: &Snapshot, tasks: &mut BTreeSet<Task>) {
        let unready = self.group_of(snapshot).filter(|it| !it.is_ready);
        tasks.extend(unready.chain([snapshot]).filter_map(|it| self.task_of(it)));
        let claim = snapshot.claim().filter(|key| self.claims.get(key).is_some_and(|it| !it.holds.is_empty()));
        tasks.extend(claim.map(Task::Claim));
        wake::claims(self, |request| matches!(request.source, Some(Source::Snapshot(..))), tasks);
    }

    fn task_of(&self, snapshot: &Snapshot) -> Option<Task> {
        match snapshot.content()? {
            name if self.contents.contains_key(&name) => Some(Task::Content(name)),
            _ => (!snapshot.is_ready).then(|| Task::Snapshot(snapshot.key.clone())),
        }
    }

    /// The tasks of the snapshots that wait for this claim.
    pub(super) fn snapshot_tasks_of(&self, claim: &ObjectKey) -> impl Iterator<Item = Task> {
        self.unready_snapshots_of(claim).filter_map(|it| self.task_of(it))
    }

    pub(super) fn unready_snapshot_tasks(&self) -> impl Iterator<Item = Task> {
        self.snapshots_by_claim.keys().flat_map(|claim| self.snapshot_tasks_of(claim))
    }

    pub(super) fn content_tasks_on(&self, disk: &DiskId) -> impl Iterator<Item = Task> {
        self.contents_by_disk.get(disk).cloned().map(Task::Content)
    }

    pub fn unready_snapshots_of<'a>(&'a self, claim: &ObjectKey) -> impl Iterator<Item = &'a Snapshot> + use<'a> {
        self.snapshots_by_claim.get(claim).filter_map(|key| self.snapshots.get(key)).map(AsRef::as_ref)
    }

    /// Those of its namespace that name its group, in the order of their names. None if it is in no group.
    pub fn group_of<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Snapshot> {
        let is_near = |key: &ObjectKey| snapshot.group_name().is_some() && key.namespace == snapshot.key.namespace;
        let first =
            self.snapshots.range(..&snapshot.key).rev().map(|(key, _)| key).take_while(|key| is_near(key)).last();
        let neighbours =
            self.snapshots.range(first.unwrap_or(&snapshot.key)..).take_while(move |(key, _)| is_near(key));
        neighbours.map(|(_, it)| it.as_ref()).filter(|it| it.group_name() == snapshot.group_name())
    }

    /// The content must agree, since a tenant can name any.
    pub fn content_of(&self, snapshot: &Snapshot) -> Option<&Content> {
        self.contents.get(&snapshot.content()?).map(AsRef::as_ref).filter(|it| it.is_of(snapshot))
    }

    /// The snapshot must agree too.
    pub fn snapshot_of(&self, content: &Content) -> Option<&Snapshot> {
        self.snapshots.get(&content.snapshot).map(AsRef::as_ref).filter(|it| content.is_of(it))
    }

    pub fn contents_naming<'a>(&'a self, handle: &'a Handle) -> impl Iterator<Item = &'a Content> {
        let on_disk = self.contents_by_disk.get(&handle.disk).filter_map(|name| self.contents.get(name));
        on_disk.map(AsRef::as_ref).filter(move |it| it.handle.as_ref() == Some(handle))
    }

    /// A content's snapshot, as its disk was last seen.
    pub fn record_of(&self, content: &Content) -> Option<&SnapshotRecord> {
        let (place, handle) = (content.place.as_ref()?, content.handle.as_ref()?);
        let listed = || {
            let disk = self.disks.get(place).filter(|it| it.present && it.disk_id == handle.disk)?;
            disk.snapshots.iter().find(|it| it.id == handle.id)
        };
        self.reports.get(place).filter(|it| it.fault.is_none()).map_or_else(listed, |report| report.whole(handle))
    }

    /// The whole snapshots of a node's disks, with their places.
    pub fn snapshots_on(&self, node: &NodeName) -> impl Iterator<Item = (&Place, &SnapshotRecord)> {
        let present = on_node(&self.disks, node).filter(|(_, it)| it.present);
        present.flat_map(|(place, it)| it.snapshots.iter().map(move |record| (place, record)))
    }

    pub fn state_of(&self, content: &Content) -> SnapshotState {
        match content.state {
            ContentState::Unready => SnapshotState::Pending,
            ContentState::Failed(_) => SnapshotState::Failed,
            ContentState::Ready if self.record_of(content).is_some() => SnapshotState::Ready,
            ContentState::Ready => SnapshotState::Unavailable,
        }
    }

    /// Each only once, although several nodes may show one folder.
    pub fn orphan_snapshots(&self) -> BTreeMap<Handle, (&Place, &SnapshotRecord)> {
        let listed = self.disks.iter().flat_map(|(place, disk)| {
            disk.snapshots.iter().map(move |it| (Handle { disk: disk.disk_id.clone(), id: it.id.clone() }, (place, it)))
        });
        listed.filter(|(handle, _)| self.contents_naming(handle).next().is_none()).collect()
    }

    pub fn snapshot_states(&self) -> impl Iterator<Item = SnapshotState> {
        let orphans = self.orphan_snapshots().into_keys().map(|_| SnapshotState::Orphan);
        self.contents.values().map(|it| self.state_of(it)).chain(orphans)
    }

    /// Why a content's place does not have its disk, as far as that is known. It completes "because".
    pub fn loss_of(&self, place: &Place, disk: &DiskId) -> Option<String> {
        if !self.nodes.contains_key(&place.node) {
            return Some(format!("node {} is gone", place.node));
        }
        let shows_another =
            self.reports.get(place).is_some_and(|it| it.fault.is_none() && it.disk.as_ref() != Some(disk));
        shows_another.then(|| format!("{place} does not show its disk"))
    }
}
