//! The controller's dealings with the API server.

mod api;
pub mod config_map;
pub mod crd;
pub mod election;
mod events;
mod helper_pod;
pub mod local_path;
pub mod publish;
mod remarks;
pub mod watch;

use std::time::Duration;

pub use api::{Cluster, only, rehearse_replacement};
pub use events::Events;
use futures::{Stream, StreamExt};
pub use helper_pod::HelperTemplate;
use holdfast_proto::{
    process::WatchBackoff,
    text::{printable, with_causes},
};
use kube::{
    api::{Patch, PatchParams},
    runtime::{utils::Backoff, watcher},
};

use crate::{keys::MANAGER, reconcile::ApiError};

const API_DEADLINE: Duration = Duration::from_secs(15);

/// The objects in one answer to a list. Few, since each page is in memory whole.
const PAGE: u32 = 250;

/// Gives a request its deadline, since the client has none.
pub async fn request<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    tokio::time::timeout(API_DEADLINE, request).await.or(Err(ApiError::Timeout))?.map_err(|error| match error {
        kube::Error::Api(status) if status.is_already_exists() => ApiError::Exists,
        kube::Error::Api(status) if status.is_conflict() => ApiError::Stale,
        kube::Error::Api(status) if status.code >= 500 => ApiError::Unavailable(printable(&status.message, 600)),
        kube::Error::Api(status) => ApiError::Refused(printable(&status.message, 600)),
        other => ApiError::Unavailable(with_causes(&other)),
    })
}

/// Makes an object, or sets the given fields of it, by server-side apply.
pub async fn apply<K: Watchable>(api: &kube::Api<K>, name: &str, mut fields: serde_json::Value) -> kube::Result<()> {
    fields["apiVersion"] = K::api_version(&()).into();
    fields["kind"] = K::kind(&()).into();
    fields["metadata"]["name"] = name.into();
    api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(fields))
        .await
        .map(drop)
        .map_err(crd::named::<K>)
}

/// What a watch needs of a kind.
pub trait Watchable:
    kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static
{
}
impl<K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static>
    Watchable for K
{
}

/// A watch that never ends. It logs its errors, and pauses after each.
fn attempts<K: Watchable>(
    api: kube::Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> {
    let start = move || watcher(api.clone(), config.clone()).boxed();
    let state = (start(), start, WatchBackoff::default(), None);
    futures::stream::unfold(state, |(mut stream, start, mut backoff, pause)| async move {
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
        let (event, mut pause) = (stream.next().await?, None);
        match &event {
            // This comes before each list, also before one that fails.
            Ok(watcher::Event::Init) => {}
            Ok(_) => backoff.reset(),
            Err(error) => {
                tracing::warn!("cannot watch {}: {error}", K::plural(&()));
                pause = backoff.next();
                // Only a list shows that a kind is installed again, or that the right to read it is back.
                let is_forbidden = |it: &kube::Error| matches!(it, kube::Error::Api(status) if status.is_forbidden());
                if cause(error).is_some_and(|it| crd::is_missing::<K>(it) || is_forbidden(it)) {
                    stream = start();
                }
            }
        }
        Some((event, (stream, start, backoff, pause)))
    })
}

fn cause(error: &watcher::Error) -> Option<&kube::Error> {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    if let InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) = error { Some(cause) } else { None }
}

/// The same, less the errors.
fn events<K: Watchable>(api: kube::Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> {
    attempts(api, config).filter_map(|event| std::future::ready(event.ok()))
}

/// Each state of one object, and `None` whenever it is found to be absent.
fn states<K: Watchable>(
    api: kube::Api<K>,
    name: &str,
) -> impl futures::stream::FusedStream<Item = Option<K>> + Unpin + use<K> {
    let mut listed = None;
    let states =
        events(api, watcher::Config::default().fields(&format!("metadata.name={name}"))).filter_map(move |event| {
            std::future::ready(match event {
                watcher::Event::Apply(object) => Some(Some(object)),
                watcher::Event::Delete(_) => Some(None),
                watcher::Event::Init => listed.take().and(None),
                watcher::Event::InitApply(object) => listed.replace(object).and(None),
                watcher::Event::InitDone => Some(listed.take()),
            })
        });
    Box::pin(states.fuse())
}
