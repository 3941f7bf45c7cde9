//! Serves `/metrics`. Ten thousand volumes make ten megabytes, so the text is streamed and never held whole.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::get,
};
use holdfast_core::runtime::State;
use holdfast_proto::process::lock;
use prometheus_client::encoding::prometheus_text;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::{exposition::Exposition, gauges::Gauges};

/// Each holds a thread and its readings until its client has read all, or is cut off. More wait their turn.
pub(super) const MAX_SCRAPES: usize = 4;
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Endpoint {
    source: Arc<Mutex<Option<Source>>>,
    turns: Arc<Semaphore>,
}

#[derive(Clone)]
struct Source {
    state: Arc<State>,
    is_synced: bool,
}

/// The endpoint is a leader's until this is dropped.
pub struct Leading<'a>(&'a Endpoint);

impl Default for Endpoint {
    fn default() -> Self {
        Self { source: Arc::default(), turns: Arc::new(Semaphore::new(MAX_SCRAPES)) }
    }
}

impl Endpoint {
    pub fn routes(&self) -> Router {
        let endpoint = self.clone();
        Router::new().route("/metrics", get(move || endpoint.clone().scrape()))
    }

    pub fn lead(&self, state: &Arc<State>) -> Leading<'_> {
        *lock(&self.source) = Some(Source { state: Arc::clone(state), is_synced: false });
        Leading(self)
    }

    pub(super) async fn scrape(self) -> Response {
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        let source = lock(&self.source).clone();
        let exposition = source.map_or_else(Exposition::default, |Source { state, is_synced }| Exposition {
            counts: Some(state.counters.counts()),
            readings: is_synced.then(|| Gauges::of(&state.cache())),
        });
        let (sender, chunks) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            let (_turn, mut chunker) = (turn, Chunker { chunk: String::new(), sender });
            if exposition.write(&mut chunker).and_then(|()| chunker.flush()).is_err() {
                tracing::debug!("a client of /metrics has left early");
            }
        });
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], Body::from_stream(ReceiverStream::new(chunks)))
            .into_response()
    }
}

impl Leading<'_> {
    /// Until now, the cache held only a part of the cluster.
    pub fn synced(&self) {
        lock(&self.0.source).iter_mut().for_each(|source| source.is_synced = true);
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        *lock(&self.0.source) = None;
    }
}

struct Chunker {
    chunk: String,
    sender: mpsc::Sender<Result<String, Infallible>>,
}

impl Chunker {
    fn flush(&mut self) -> fmt::Result {
        self.sender.blocking_send(Ok(std::mem::take(&mut self.chunk))).or(Err(fmt::Error))
    }
}

impl fmt::Write for Chunker {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.chunk.push_str(text);
        if self.chunk.len() < CHUNK_BYTES { Ok(()) } else { self.flush() }
    }
}
