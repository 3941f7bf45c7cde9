//! Answers the objects through which tenants list, restore and roll back what is their own.
//!
//! RBAC says who may create one in a namespace, and that namespace is all that its answer may tell of or act on. They
//! never enter the cache, so a flood of them holds up no claim.

mod queries;
mod requests;

use std::{cell::RefCell, collections::BTreeSet, convert::Infallible, time::Duration};

use futures::StreamExt;
use holdfast_core::{
    model::{Answer, Tenant, VolumeRequestObject},
    runtime::{ApiError, State},
};
use holdfast_k8s::{Watchable, only, request, stream};
use holdfast_proto::text::printable;
use holdfast_view::query::QueryObject;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::sleep};

/// The plugin has read its answer by then.
const LIFETIME: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);
/// Of all tenants together.
const MAX_API_REQUESTS: usize = 4;
/// Answers are large, so these two are small.
const MAX_QUERIES: usize = 2;
const PAGE: u32 = 10;

/// What one object asks.
struct Asked<S> {
    tenant: Tenant,
    uid: String,
    /// In seconds, by the API server's clock.
    created: i64,
    spec: S,
}

/// A status, or why there is only a refusal.
type Outcome = Result<Value, String>;

struct Desk<'a> {
    client: &'a Client,
    state: &'a State,
    turns: Semaphore,
}

/// The cache must be synced.
pub async fn serve(client: &Client, state: &State) -> Infallible {
    let desk = Desk { client, state, turns: Semaphore::new(MAX_API_REQUESTS) };
    tokio::join!(
        desk.serve(MAX_QUERIES, |it: QueryObject| (it.spec, it.status), async |asked| desk.answer_query(asked).await),
        // A rollback may take hours, and holds next to nothing meanwhile.
        desk.serve(
            Semaphore::MAX_PERMITS,
            |it: VolumeRequestObject| (it.spec, it.status),
            async |asked| desk.answer_request(asked).await
        ),
    )
    .0
}

impl Desk<'_> {
    async fn send<T>(&self, call: impl AsyncFnOnce() -> kube::Result<T>) -> Result<T, ApiError> {
        let _turn = self.turns.acquire().await;
        Box::pin(request(call())).await
    }

    /// Answers each object once, and removes it a little later.
    async fn serve<K: Watchable<Scope = NamespaceResourceScope>, S: DeserializeOwned>(
        &self,
        at_once: usize,
        split: fn(K) -> (Value, Option<Value>),
        answer: impl AsyncFn(Asked<S>) -> Result<Outcome, ApiError>,
    ) -> Infallible {
        let (busy, seats) = (RefCell::new(BTreeSet::new()), Semaphore::new(at_once));
        let news = stream::events(Api::<K>::all(self.client.clone()), watcher::Config::default().page_size(PAGE));
        let news = news.filter_map(async |event| {
            let (watcher::Event::Apply(object) | watcher::Event::InitApply(object)) = event else { return None };
            let is_new = busy.borrow_mut().insert(object.uid()?);
            is_new.then_some((object.namespace()?, object.name_any(), object.uid()?))
        });
        let handle = async |(namespace, name, uid): (String, String, String)| {
            let api = Api::<K>::namespaced(self.client.clone(), &namespace);
            let attend = async || {
                let _seat = seats.acquire().await;
                Box::pin(self.attend(&api, (&name, &uid), split, &answer)).await
            };
            while let Err(error) = attend().await {
                tracing::warn!(namespace, name, "cannot answer a {}: {error}", K::kind(&()));
                sleep(if matches!(error, ApiError::Refused(_)) { LIFETIME } else { RETRY }).await;
            }
            sleep(LIFETIME).await;
            let remove = async || api.delete(&name, &only(&uid, None)).await.map(drop);
            while let Err(ApiError::Timeout | ApiError::Unavailable(_)) = self.send(remove).await {
                sleep(LIFETIME).await;
            }
            busy.borrow_mut().remove(&uid);
        };
        news.for_each_concurrent(None, handle).await;
        std::future::pending().await
    }

    async fn attend<K: Watchable, S: DeserializeOwned>(
        &self,
        api: &Api<K>,
        (name, uid): (&str, &String),
        split: fn(K) -> (Value, Option<Value>),
        answer: &impl AsyncFn(Asked<S>) -> Result<Outcome, ApiError>,
    ) -> Result<(), ApiError> {
        let object = self.send(async || api.get_opt(name).await).await?;
        let Some(object) = object.filter(|it| it.uid().as_ref() == Some(uid)) else { return Ok(()) };
        let (namespace, created) = (object.namespace().unwrap_or_default(), seconds(&object));
        let (spec, None) = split(object) else { return Ok(()) };
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let Some(live) = self.send(async || namespaces.get_opt(&namespace).await).await? else { return Ok(()) };
        let tenant = Tenant { namespace: namespace.parse().or(Err(ApiError::Stale))?, created: seconds(&live) };
        let outcome = match serde_json::from_value(spec) {
            Ok(spec) => answer(Asked { tenant, uid: uid.clone(), created, spec }).await?,
            Err(error) => Err(format!("its spec cannot be read ({error}); use the plugin of the controller's release")),
        };
        let status = outcome.unwrap_or_else(|why| json!(Answer { reason: printable(&why, 1000), ..Answer::default() }));
        // Another object may have the name by now, even in a later namespace of that name.
        let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "status": status}));
        self.send(async || api.patch_status(name, &PatchParams::default(), &patch).await.map(drop)).await
    }
}

/// With no time, an object is later than any claim.
fn seconds(object: &impl ResourceExt) -> i64 {
    object.creation_timestamp().map_or(i64::MAX, |time| time.0.as_second())
}
