//! Requests to the API server that decode little, since the benchmark shares its cores with what it measures.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{DeleteParams, GetParams, ListParams, PostParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use crate::api::connection;

pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const NODES: &str = "/api/v1/nodes";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";
pub const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

const DEADLINE: Duration = Duration::from_secs(90);
const AT_ONCE: usize = 16;

/// An object of any kind, without its managed fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    items: Vec<Object>,
}

pub fn pods(namespace: &str) -> String {
    format!("{NAMESPACES}/{namespace}/pods")
}

pub fn claims(namespace: &str) -> String {
    format!("{NAMESPACES}/{namespace}/persistentvolumeclaims")
}

pub fn accounts(namespace: &str) -> String {
    format!("{NAMESPACES}/{namespace}/serviceaccounts")
}

async fn answer<T>(path: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = timeout(DEADLINE, request).await.with_context(|| format!("no answer for {path}"))?;
    answer.with_context(|| format!("a request for {path} failed"))
}

/// Takes a refusal with this status code for success.
pub fn allow<T>(code: u16, result: Result<T>) -> Result<()> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code) => Ok(()),
        result => result.map(drop),
    }
}

pub async fn create(path: &str, object: &Value) -> Result<Object> {
    create_as(None, path, object).await
}

/// The manager's name goes into the object's managed fields.
pub async fn create_as(manager: Option<&str>, path: &str, object: &Value) -> Result<Object> {
    let params = PostParams { field_manager: manager.map(str::to_owned), ..PostParams::default() };
    let request = Request::new(path).create(&params, serde_json::to_vec(object)?)?;
    answer(path, connection()?.client.request(request)).await
}

pub async fn replace(path: &str, object: &Value) -> Result<()> {
    let name = object["metadata"]["name"].as_str().context("the object has no name")?;
    let request = Request::new(path).replace(name, &PostParams::default(), serde_json::to_vec(object)?)?;
    answer(path, connection()?.client.request_text(request)).await.map(drop)
}

/// Writes the status that the object carries, which most kinds drop at creation.
pub async fn set_status(path: &str, object: &Value) -> Result<()> {
    let name = object["metadata"]["name"].as_str().context("the object has no name")?;
    let body = serde_json::to_vec(object)?;
    let request = Request::new(path).replace_subresource("status", name, &PostParams::default(), body)?;
    answer(path, connection()?.client.request_text(request)).await.map(drop)
}

pub async fn get(path: &str, name: &str) -> Result<Object> {
    answer(path, connection()?.client.request(Request::new(path).get(name, &GetParams::default())?)).await
}

pub async fn list(path: &str, labels: &str) -> Result<Vec<Object>> {
    let request = Request::new(path).list(&ListParams::default().labels(labels))?;
    Ok(answer(path, connection()?.client.request::<List>(request)).await?.items)
}

pub async fn delete(path: &str, name: &str) -> Result<()> {
    let request = Request::new(path).delete(name, &DeleteParams::default())?;
    allow(404, answer(path, connection()?.client.request_text(request)).await)
}

pub async fn text(path: &str) -> Result<String> {
    answer(path, connection()?.client.request_text(Request::new(path).list(&ListParams::default())?)).await
}

/// Runs many requests, a few at a time, and keeps their order.
pub async fn many<T>(requests: impl IntoIterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(AT_ONCE).try_collect().await
}

/// The resource version from which [`follow`] sees all later changes.
pub async fn version(path: &str) -> Result<String> {
    let request = Request::new(path).list(&ListParams::default().limit(1))?;
    Ok(answer(path, connection()?.client.request::<List>(request)).await?.metadata.resource_version)
}

/// Hands over each change, and whether the object still exists. It returns only with an error.
pub async fn follow(path: String, mut version: String, mut seen: impl FnMut(Object, bool)) -> Result<()> {
    loop {
        let request = Request::new(&path).watch(&WatchParams::default(), &version)?;
        let mut events = connection()?.client.request_events::<Object>(request).await?.boxed();
        while let Some(event) = events.try_next().await? {
            let (object, exists) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(mark) => {
                    version = mark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => bail!("the watch of {path} failed: {}", status.message),
            };
            version.clone_from(&object.metadata.resource_version);
            seen(object, exists);
        }
    }
}
