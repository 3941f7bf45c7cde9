//! Writes Events in the background, so that no reconciler waits for one or fails with it.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::StreamExt;
use holdfast_proto::{process::lock, text::printable};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{MANAGER, request};
use crate::{
    metrics::Tally,
    reconcile::{ApiError, Notice},
};

/// The same notice is written at most this often.
const REPEAT_AFTER: Duration = Duration::from_secs(5 * 60);
/// Within that time, for one object and reason. A node chooses the words of some, and must not drown the rest.
const MAX_DIFFERENT_WARNINGS: i32 = 25;
const MAX_QUEUED: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1024;

/// When each recent notice was last queued, and how often, by its hash. Also the warnings of each subject and reason.
type Recent = Arc<Mutex<HashMap<u64, (Instant, i32)>>>;

pub struct Events {
    queue: mpsc::Sender<(Notice, u64, i32)>,
    recent: Recent,
    tally: Arc<Tally>,
}

impl Events {
    /// Also returns the future that does the writing.
    pub fn new(client: Client, tally: Arc<Tally>) -> (Self, impl Future<Output = Infallible>) {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let recent = Recent::default();
        let events = Self { queue, recent: Arc::clone(&recent), tally };
        let writer = async move {
            let (client, recent) = (&client, &recent);
            let write_one = |(notice, id, count)| async move {
                if let Err(error) = write(client, notice, id, count).await {
                    tracing::debug!("cannot write an Event: {error}");
                    lock(recent).remove(&id);
                }
            };
            // One at a time, so that in a burst the API server does the work itself first.
            ReceiverStream::new(queued).for_each(write_one).await;
            std::future::pending().await
        };
        (events, writer)
    }

    pub fn notify(&self, mut notice: Notice) {
        let (id, mut recent) = (hash(&notice), lock(&self.recent));
        let count = match recent.get(&id) {
            Some((at, _)) if at.elapsed() < REPEAT_AFTER => return,
            Some((_, count)) => count.saturating_add(1),
            None => 1,
        };
        if notice.warning {
            let (since, different) =
                recent.entry(hash(&(&notice.subject, notice.reason))).or_insert((Instant::now(), 0));
            if since.elapsed() >= REPEAT_AFTER {
                (*since, *different) = (Instant::now(), 0);
            }
            if *different == MAX_DIFFERENT_WARNINGS {
                return;
            }
            *different += 1;
            self.tally.warning(notice.reason);
        }
        notice.message = printable(&notice.message, MAX_MESSAGE_BYTES);
        let Notice { subject, reason, message, .. } = &notice;
        if notice.warning {
            tracing::warn!(
                kind = subject.kind,
                namespace = subject.namespace,
                name = subject.name,
                ?reason,
                "{message}"
            );
        } else {
            tracing::info!(
                kind = subject.kind,
                namespace = subject.namespace,
                name = subject.name,
                ?reason,
                "{message}"
            );
        }
        if recent.len() + 2 > recent.capacity() {
            recent.retain(|_, (at, _)| at.elapsed() < 3 * REPEAT_AFTER);
        }
        if self.queue.try_send((notice, id, count)).is_ok() {
            recent.insert(id, (Instant::now(), count));
        }
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

async fn write(client: &Client, notice: Notice, id: u64, count: i32) -> Result<(), ApiError> {
    let Notice { subject, reason, warning, message } = notice;
    // Kubernetes keeps the Events of cluster-scoped objects in `default`.
    let api: Api<Event> = Api::namespaced(client.clone(), subject.namespace.as_deref().unwrap_or("default"));
    let stem = subject.name[..subject.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let (name, now) = (format!("{stem}.{id:016x}"), Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some(subject.kind.to_owned()),
            namespace: subject.namespace,
            name: Some(subject.name),
            uid: Some(subject.uid),
            ..ObjectReference::default()
        },
        type_: Some(if warning { "Warning" } else { "Normal" }.to_owned()),
        reason: Some(format!("{reason:?}")),
        message: Some(message),
        source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
        reporting_component: Some(MANAGER.to_owned()),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now.clone()),
        count: Some(1),
        ..Event::default()
    };
    match request(api.create(&PostParams::default(), &event)).await {
        Err(ApiError::Exists) => {
            let repeat = Patch::Merge(serde_json::json!({"count": count.max(2), "lastTimestamp": now}));
            request(api.patch(&name, &PatchParams::default(), &repeat)).await.map(drop)
        }
        other => other.map(drop),
    }
}
