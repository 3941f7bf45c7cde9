//! What a watch has to say: of keys that have no effect, and of its own trouble.

use std::{collections::BTreeMap, marker::PhantomData};

use holdfast_core::{
    runtime::{Event, InvolvedObject, Reason, Reporter},
    settings::known_keys,
};
use holdfast_proto::text::printable;
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::runtime::watcher;

use crate::{Events, Watchable, crd};

/// For one object. The rest follow once these are corrected.
const MAX_KEYS: usize = 5;

pub fn on_keys<K: Metadata<Ty = ObjectMeta>>(object: &K) -> Vec<Event> {
    let unknown_keys = known_keys::unknown_keys(K::KIND, object.metadata()).take(MAX_KEYS);
    unknown_keys.map(|slip| Event::warning(InvolvedObject::of(object), Reason::UnknownKey, slip.to_string())).collect()
}

/// Tells the controller's pod while a kind is out of reach for a reason that no retry mends, and when that ends.
pub struct Outage<'a, K> {
    events: &'a Events,
    is_on: bool,
    kind: PhantomData<K>,
}

impl<'a, K: Watchable> Outage<'a, K> {
    pub fn new(events: &'a Events) -> Self {
        Self { events, is_on: false, kind: PhantomData }
    }

    pub fn report(&mut self, error: &kube::Error) {
        let plural = K::plural(&());
        let failing = |fix| {
            let why = printable(&error.to_string(), 400);
            (
                Reason::WatchFailing,
                format!("Holdfast cannot read all {plural}, so work may wait. {fix}. The cause: {why}"),
            )
        };
        let (reason, message) = match error {
            _ if crd::is_missing::<K>(error) => (Reason::CrdMissing, crd::complaint(&plural)),
            kube::Error::Api(status) if status.is_forbidden() => {
                failing("Apply Holdfast's manifest again, to restore its roles")
            }
            // The client takes a line of a watch that it cannot read for a status with no code.
            kube::Error::Api(status) if status.code != 0 => return,
            kube::Error::Api(_) | kube::Error::SerdeError(_) => failing("Upgrade Holdfast"),
            _ => return,
        };
        self.is_on = true;
        self.say(Event::warning(self.events.own_pod.clone(), reason, message));
    }

    /// Says whether there was one.
    pub fn end(&mut self) -> bool {
        if self.is_on {
            let message = format!("Holdfast can use {} again", K::plural(&()));
            self.say(Event::normal(self.events.own_pod.clone(), Reason::WatchRestored, message));
        }
        std::mem::take(&mut self.is_on)
    }

    fn say(&self, event: Event) {
        self.events.restate(&Reporter::Watch(K::plural(&()).into_owned()), [event]);
    }
}

/// Those of one kind.
pub struct WatchEvents<'a, K> {
    outage: Outage<'a, K>,
    /// By UID, and only of the objects that have any.
    standing: BTreeMap<String, Vec<Event>>,
}

impl<'a, K: Watchable + Metadata<Ty = ObjectMeta>> WatchEvents<'a, K> {
    pub fn new(events: &'a Events) -> Self {
        Self { outage: Outage::new(events), standing: BTreeMap::new() }
    }

    /// Says whether this ends an outage.
    pub fn hear(&mut self, event: &watcher::Result<watcher::Event<K>>) -> bool {
        match event {
            Ok(watcher::Event::Init) => self.standing.clear(),
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => self.set(object, on_keys(object)),
            Ok(watcher::Event::Delete(object)) => self.set(object, Vec::new()),
            Ok(watcher::Event::InitDone) => return self.outage.end(),
            Err(error) => crate::stream::cause(error).into_iter().for_each(|cause| self.outage.report(cause)),
        }
        false
    }

    /// Events expire, and a key stays.
    pub fn remind(&self) {
        self.standing.iter().for_each(|(uid, events)| self.say(uid, events));
    }

    fn set(&mut self, object: &K, events: Vec<Event>) {
        let uid = object.metadata().uid.as_deref().unwrap_or_default();
        if self.standing.remove(uid).is_some() || !events.is_empty() {
            self.say(uid, &events);
        }
        if !events.is_empty() {
            self.standing.insert(uid.to_owned(), events);
        }
    }

    fn say(&self, uid: &str, events: &[Event]) {
        self.outage.events.restate(&Reporter::Watch(uid.to_owned()), events.iter().cloned());
    }
}
