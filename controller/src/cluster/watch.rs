//! Keeps the [`World`](crate::model::World) in step with the API server.

use std::{collections::BTreeSet, convert::Infallible, pin::pin};

use futures::StreamExt;
use k8s_openapi::{api::storage::v1::CSIDriver, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, Client, runtime::watcher};
use tokio::sync::Semaphore;

use super::Watchable;
use crate::{
    keys::PROVISIONER,
    model::{
        Capacity, CapacityKey, Change, Claim, Class, DiskObject, MoveObject, Node, ObjectKey, Pod, RequestObject,
        StatefulSet, SurveyObject, Volume,
    },
    reconcile::State,
};

const KINDS: u32 = 12;

/// The watches of one term.
pub struct Watches<'a> {
    client: &'a Client,
    state: &'a State,
    /// One permit for each kind that has been listed.
    listed: Semaphore,
}

impl<'a> Watches<'a> {
    pub fn new(client: &'a Client, state: &'a State) -> Self {
        Self { client, state, listed: Semaphore::new(0) }
    }

    /// Waits until every kind has been listed once. Before that, the absence of an object means nothing.
    pub async fn synced(&self) {
        drop(self.listed.acquire_many(KINDS).await);
    }

    pub async fn run(&self) -> Infallible {
        fn name<T: std::str::FromStr>(meta: &ObjectMeta) -> Option<T> {
            meta.name.as_ref()?.parse().ok()
        }
        tokio::join!(
            self.mirror(self.all(), ObjectKey::of, Claim::digest, Change::Claim),
            self.mirror(self.all(), name, Volume::digest, Change::Volume),
            self.mirror(self.all(), name, Node::digest, Change::Node),
            self.mirror(self.all(), name, Class::digest, Change::Class),
            self.mirror(
                self.all(),
                ObjectKey::of,
                |pod| Pod::digest(pod, self.client.default_namespace()),
                Change::Pod
            ),
            self.mirror(self.all(), ObjectKey::of, StatefulSet::digest, Change::StatefulSet),
            self.mirror(self.all(), DiskObject::place_of, DiskObject::digest, Change::Inventory),
            self.mirror(self.all(), DiskObject::place_of, SurveyObject::digest, Change::Survey),
            self.mirror(self.all(), name, |it: MoveObject| it.digest().map(Box::new), Change::Move),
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

    fn all<K: Watchable>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    async fn mirror<K: Watchable, Key: Ord + Clone, Digest>(
        &self,
        api: Api<K>,
        key_of: impl Fn(&ObjectMeta) -> Option<Key>,
        digest: impl Fn(K) -> Option<Digest>,
        change: impl Fn(Key, Option<Digest>) -> Change,
    ) -> Infallible {
        let mut events = pin!(super::events(api, watcher::Config::default().page_size(super::PAGE)).fuse());
        // `unlisted` holds what a new list has not shown yet: at its end, that is what went while the watch was down.
        let (mut known, mut unlisted, mut synced) = (BTreeSet::new(), BTreeSet::new(), false);
        loop {
            match events.select_next_some().await {
                watcher::Event::Init => unlisted.append(&mut known),
                watcher::Event::Apply(object) | watcher::Event::InitApply(object) => {
                    let Some(key) = key_of(object.meta()) else { continue };
                    unlisted.remove(&key);
                    known.insert(key.clone());
                    self.state.observe(change(key, digest(object)));
                }
                watcher::Event::Delete(object) => {
                    let Some(key) = key_of(object.meta()) else { continue };
                    known.remove(&key);
                    self.state.observe(change(key, None));
                }
                watcher::Event::InitDone => {
                    std::mem::take(&mut unlisted).into_iter().for_each(|key| self.state.observe(change(key, None)));
                    self.listed.add_permits(usize::from(!std::mem::replace(&mut synced, true)));
                }
            }
        }
    }
}
