//! Writes Events in the background, so that no reconciler waits for one or fails with it.
//!
//! One cause is one Event object. It is written again when its figures change, and when it returns after it had passed.

mod cause;
mod throttle;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use holdfast_core::{
    keys::MANAGER,
    runtime::{ApiError, Event, InvolvedObject, REPORTER, Reporter, counters::Counters},
};
use holdfast_proto::{process::lock, text::printable};
use k8s_openapi::{
    api::core::v1::{Event as EventObject, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use self::throttle::{Draft, Ledger, is_routine};
use crate::request;

const MAX_MESSAGE_BYTES: usize = 1024;

pub struct Events {
    /// This controller's pod, which is told what concerns the whole install.
    pub own_pod: InvolvedObject,
    /// Otherwise the Events that every volume gets are only logged.
    pub writes_routine: bool,
    ledger: Mutex<Ledger>,
    bell: Notify,
    counters: Arc<Counters>,
}

impl Events {
    pub fn new(own_pod: InvolvedObject, counters: Arc<Counters>) -> Self {
        Self { own_pod, writes_routine: true, ledger: Mutex::default(), bell: Notify::new(), counters }
    }

    /// One at a time, so that they never take much of the API server.
    pub async fn keep_writing(&self, client: &Client) -> Infallible {
        loop {
            let next = lock(&self.ledger).take(Instant::now());
            match next {
                Ok(draft) if !self.writes_routine && is_routine(&draft.event) => {}
                Ok(draft) => {
                    let id = draft.id;
                    if let Err(error) = write(client, draft).await {
                        tracing::debug!("cannot write an Event: {error}");
                        lock(&self.ledger).forget(id);
                    }
                }
                Err(due) => tokio::select! {
                    () = self.bell.notified() => {}
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                },
            }
        }
    }

    pub fn notify(&self, mut event: Event) {
        event.message = printable(&event.message, MAX_MESSAGE_BYTES);
        let is_news = lock(&self.ledger).note(&event, REPORTER.try_with(Reporter::clone).ok(), Instant::now());
        self.bell.notify_one();
        if !is_news {
            return;
        }
        let Event { subject: InvolvedObject { kind, namespace, name, .. }, reason, warning, message } = event;
        if warning {
            self.counters.warning(reason);
            tracing::warn!(kind, namespace, name, ?reason, "{message}");
        } else {
            tracing::info!(kind, namespace, name, ?reason, "{message}");
        }
    }

    /// Ends a run of `reporter`. What it has told before, and not in this run, has passed.
    pub fn close(&self, reporter: &Reporter) {
        lock(&self.ledger).close(reporter);
    }

    /// A whole run: these are all that `reporter` has to say now.
    pub fn restate(&self, reporter: &Reporter, events: impl IntoIterator<Item = Event>) {
        REPORTER.sync_scope(reporter.clone(), || events.into_iter().for_each(|event| self.notify(event)));
        self.close(reporter);
    }
}

async fn write(client: &Client, Draft { event, id, count, at }: Draft) -> Result<(), ApiError> {
    let Event { subject, reason, warning, message } = event;
    // Kubernetes keeps the Events of cluster-scoped objects in `default`.
    let api: Api<EventObject> = Api::namespaced(client.clone(), subject.namespace.as_deref().unwrap_or("default"));
    let stem = subject.name[..subject.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let (name, now) = (format!("{stem}.{id:016x}"), Time(at));
    let object = EventObject {
        metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(subject.api_version().to_owned()),
            kind: Some(subject.kind.to_owned()),
            namespace: subject.namespace,
            name: Some(subject.name),
            uid: Some(subject.uid),
            ..ObjectReference::default()
        },
        type_: Some(if warning { "Warning" } else { "Normal" }.to_owned()),
        reason: Some(format!("{reason:?}")),
        message: Some(message.clone()),
        source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
        reporting_component: Some(MANAGER.to_owned()),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now.clone()),
        count: Some(1),
        ..EventObject::default()
    };
    match request(api.create(&PostParams::default(), &object)).await {
        Err(ApiError::Exists) => {
            let repeat =
                Patch::Merge(serde_json::json!({"count": count.max(2), "lastTimestamp": now, "message": message}));
            request(api.patch(&name, &PatchParams::default(), &repeat)).await.map(drop)
        }
        other => other.map(drop),
    }
}
