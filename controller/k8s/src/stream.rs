//! Watches as streams that never end.

use futures::{Stream, StreamExt};
use holdfast_proto::process::WatchBackoff;
use kube::runtime::{utils::Backoff, watcher};

use crate::{Watchable, crd};

/// A watch that never ends. It logs its errors, and pauses after each.
pub fn attempts<K: Watchable>(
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

pub fn cause(error: &watcher::Error) -> Option<&kube::Error> {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    if let InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) = error { Some(cause) } else { None }
}

/// The same, less the errors.
pub fn events<K: Watchable>(api: kube::Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> {
    attempts(api, config).filter_map(|event| std::future::ready(event.ok()))
}

/// Each state of one object, and `None` whenever it is found to be absent.
pub fn states<K: Watchable>(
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
