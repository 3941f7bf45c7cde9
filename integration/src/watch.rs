//! A record of pods that may not live long enough to be polled.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::task::JoinHandle;

use crate::api::{Objects, connection};
use crate::components::{self, Component};
use crate::config::Pool;
use crate::wait::{wait_for, wait_until};

#[derive(Default)]
struct Record {
    open: bool,
    pods: Vec<Pod>,
    present: Vec<Option<String>>,
    most_at_once: usize,
}

impl Record {
    fn note(&mut self, pod: Pod, present: bool) {
        self.present.retain(|uid| *uid != pod.metadata.uid);
        if present && pod.metadata.deletion_timestamp.is_none() {
            self.present.push(pod.uid());
        }
        self.most_at_once = self.most_at_once.max(self.present.len());
        match self.pods.iter_mut().find(|known| known.metadata.uid == pod.metadata.uid) {
            Some(known) => *known = pod,
            None => self.pods.push(pod),
        }
    }
}

/// Records the product's pods from the moment that it is opened.
pub struct PodWatch {
    record: Arc<Mutex<Record>>,
    task: JoinHandle<()>,
}

impl PodWatch {
    /// Records the helpers of one pool path, on any node.
    pub fn helpers(pool: &Pool) -> Result<Self> {
        let path = pool.path.clone();
        Self::open(Component::Helper, move |pod| pod.annotations().get(components::POOL_PATH) == Some(&path))
    }

    /// Records those pods of a component that `wanted` picks.
    pub fn open(component: Component, wanted: impl Fn(&Pod) -> bool + Send + 'static) -> Result<Self> {
        let record = Arc::new(Mutex::new(Record::default()));
        let pods = Objects::<Pod>::within(components::NAMESPACE).api()?;
        let config = watcher::Config::default().labels(&component.selector());
        let shared = Arc::clone(&record);
        let task = connection()?.runtime.spawn(async move {
            let mut changes = watcher(pods, config).default_backoff().boxed();
            while let Some(change) = changes.next().await {
                use watcher::Event::{Apply, Delete, InitApply, InitDone};
                match change {
                    Ok(InitDone) => lock(&shared).open = true,
                    Ok(InitApply(pod) | Apply(pod)) if wanted(&pod) => lock(&shared).note(pod, true),
                    Ok(Delete(pod)) if wanted(&pod) => lock(&shared).note(pod, false),
                    _ => {}
                }
            }
        });
        let watch = Self { record, task };
        wait_until("the watch of pods is open", || Ok(lock(&watch.record).open))?;
        Ok(watch)
    }

    /// The last known state of every pod so far, oldest first.
    pub fn seen(&self) -> Vec<Pod> {
        lock(&self.record).pods.clone()
    }

    /// The names of all pods so far.
    pub fn names(&self) -> Vec<String> {
        self.seen().iter().map(ResourceExt::name_any).collect()
    }

    /// Waits for the first pod.
    pub fn first(&self) -> Result<Pod> {
        wait_for("a watched pod to appear", || Ok(self.seen().into_iter().next()))
    }

    /// The largest number of pods that were there together, not counting those being deleted.
    pub fn most_at_once(&self) -> usize {
        lock(&self.record).most_at_once
    }

    /// Waits until every pod so far has been deleted.
    pub fn wait_removed(&self) -> Result<()> {
        wait_until("the watched pods are removed", || Ok(lock(&self.record).present.is_empty()))
    }
}

impl Drop for PodWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn lock(record: &Mutex<Record>) -> MutexGuard<'_, Record> {
    record.lock().unwrap_or_else(PoisonError::into_inner)
}
