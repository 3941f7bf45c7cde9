//! Keeps the [`Cache`](holdfast_core::model::Cache) in step with the API server.

use std::{collections::BTreeSet, convert::Infallible, pin::pin};

use futures::StreamExt;
use holdfast_core::{
    keys::PROVISIONER,
    model::{
        Capacity, CapacityKey, Change, Class, DiskObject, Move, MoveObject, MovePhase, Node, ObjectKey, Pod,
        RequestObject, StatefulSet, SurveyObject, Task, Volume, volume_name,
    },
    runtime::{Event, InvolvedObject, REMINDER, Reason, State},
};
use k8s_openapi::{Metadata, api::storage::v1::CSIDriver, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, Client, runtime::watcher};
use tokio::sync::Semaphore;

use crate::{Events, Watchable, crd, watch_events::WatchEvents};

const KINDS: u32 = 12;

pub(crate) fn name<T: std::str::FromStr>(meta: &ObjectMeta) -> Option<T> {
    meta.name.as_ref()?.parse().ok()
}

/// The watches of one term.
pub struct Watches<'a> {
    pub(crate) client: &'a Client,
    pub(crate) state: &'a State,
    events: &'a Events,
    /// One permit for each kind that has been listed.
    listed: Semaphore,
}

impl<'a> Watches<'a> {
    pub fn new(client: &'a Client, state: &'a State, events: &'a Events) -> Self {
        Self { client, state, events, listed: Semaphore::new(0) }
    }

    /// Waits until every kind has been listed once, or found to lack its CRD. Before that, the absence of an object means nothing.
    pub async fn synced(&self) {
        drop(self.listed.acquire_many(KINDS).await);
    }

    pub async fn run(&self) -> Infallible {
        tokio::join!(
            self.mirror(self.all(), ObjectKey::of, |claim| self.state.heed(claim), Change::Claim),
            self.mirror(self.all(), volume_name, Volume::digest, Change::Volume),
            self.mirror(self.all(), name, Node::digest, Change::Node),
            self.mirror(self.all(), name, Class::digest, Change::Class),
            self.mirror(
                self.all(),
                ObjectKey::of,
                |pod| Pod::digest(pod, self.client.default_namespace()),
                Change::Pod
            ),
            self.mirror(self.all(), ObjectKey::of, StatefulSet::digest, Change::StatefulSet),
            self.mirror(self.all(), DiskObject::place_of, DiskObject::digest, Change::DiskStatus),
            self.mirror(self.all(), DiskObject::place_of, SurveyObject::digest, Change::Survey),
            self.mirror(self.all(), name, |it| self.read_move(it), Change::Move),
            self.mirror(self.all(), name, |it: RequestObject| it.digest().map(Box::new), Change::Request),
            self.mirror(
                Api::default_namespaced(self.client.clone()),
                CapacityKey::of,
                Capacity::digest,
                Change::Capacity
            ),
            self.mirror(
                self.all(),
                |meta| (meta.name.as_deref() == Some(PROVISIONER)).then_some(()),
                |driver: CSIDriver| driver.spec.storage_capacity,
                |(), heeds| Change::PublishesCapacity(heeds == Some(true)),
            ),
        )
        .0
    }

    /// One that cannot be read is left alone, and says so.
    fn read_move(&self, object: MoveObject) -> Option<Box<Move>> {
        let (subject, it) = (InvolvedObject::of(&object), object.digest());
        let problem = match &it {
            Some(it) => (it.status.phase == MovePhase::Unreadable).then_some(it.status.reason.as_str()),
            None => Some(
                "The spec of this VolumeMove is damaged or comes from a later release, so Holdfast does not run it. \
                 Upgrade Holdfast, or delete the VolumeMove",
            ),
        };
        if let Some(message) = problem {
            self.events.notify(Event::warning(subject, Reason::ObjectUnreadable, message.to_owned()));
        }
        it.map(Box::new)
    }

    pub(crate) fn all<K: Watchable>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    async fn mirror<K: Watchable + Metadata<Ty = ObjectMeta>, Key: Ord + Clone, Digest>(
        &self,
        api: Api<K>,
        key_of: impl Fn(&ObjectMeta) -> Option<Key>,
        digest: impl Fn(K) -> Option<Digest>,
        change: impl Fn(Key, Option<Digest>) -> Change,
    ) -> Infallible {
        self.mirror_to(&self.listed, api, key_of, digest, change).await
    }

    /// Adds a permit to `listed` once the kind has been listed.
    pub(crate) async fn mirror_to<K: Watchable + Metadata<Ty = ObjectMeta>, Key: Ord + Clone, Digest>(
        &self,
        listed: &Semaphore,
        api: Api<K>,
        key_of: impl Fn(&ObjectMeta) -> Option<Key>,
        digest: impl Fn(K) -> Option<Digest>,
        change: impl Fn(Key, Option<Digest>) -> Change,
    ) -> Infallible {
        let mut events =
            pin!(crate::stream::attempts(api, watcher::Config::default().page_size(crate::client::PAGE)).fuse());
        let (mut remarks, mut reminders) = (WatchEvents::<K>::new(self.events), tokio::time::interval(REMINDER));
        // `unlisted` holds what a new list has not shown yet: at its end, that is what went while the watch was down.
        let (mut known, mut unlisted, mut synced) = (BTreeSet::new(), BTreeSet::new(), false);
        loop {
            let event = tokio::select! {
                biased;
                event = events.select_next_some() => event,
                _ = reminders.tick() => {
                    remarks.remind();
                    continue;
                }
            };
            if remarks.hear(&event) {
                // What could not be written meanwhile need not wait for its next try.
                let places: Vec<_> = self.state.cache().reports.keys().cloned().collect();
                self.state.wake(places.into_iter().flat_map(|it| [Task::Disk(it.clone()), Task::Survey(it)]));
            }
            match event {
                Ok(watcher::Event::Init) => unlisted.append(&mut known),
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    let Some(key) = key_of(object.meta()) else { continue };
                    unlisted.remove(&key);
                    known.insert(key.clone());
                    self.state.observe(change(key, digest(object)));
                }
                Ok(watcher::Event::Delete(object)) => {
                    let Some(key) = key_of(object.meta()) else { continue };
                    known.remove(&key);
                    self.state.observe(change(key, None));
                }
                Err(ref error) if !crate::stream::cause(error).is_some_and(crd::is_missing::<K>) => {}
                // A kind that is not installed has no objects, and must not keep claims from being served.
                Ok(watcher::Event::InitDone) | Err(_) => {
                    if event.is_err() {
                        unlisted.append(&mut known);
                    }
                    std::mem::take(&mut unlisted).into_iter().for_each(|key| self.state.observe(change(key, None)));
                    listed.add_permits(usize::from(!std::mem::replace(&mut synced, true)));
                }
            }
        }
    }
}
