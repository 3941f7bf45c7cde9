//! Turns each agent's stream into calls with replies.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use holdfast_core::{
    model::{Change, Place, Task},
    runtime::{CallError, State},
};
use holdfast_k8s::Agents;
use holdfast_proto::{
    NodeName,
    process::{jittered, lock},
    rpc::{self, agent_message::Body, call::Request, reply::Outcome},
    text::printable,
};
use tokio::{
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{Instant, timeout, timeout_at},
};
use tonic::{Status, Streaming};

use super::preauth::Admission;

const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// A token is reviewed once for each stream, and must not be good for ever.
const MAX_STREAM_AGE: Duration = Duration::from_secs(60 * 60);
const MAX_UNSENT_CALLS: usize = 256;

/// Boxed, since each channel keeps room for dozens even while it is idle.
type Outbox = mpsc::Sender<Box<rpc::Call>>;

/// Who waits for the reply to each call.
type Waiters = Mutex<BTreeMap<u64, oneshot::Sender<Option<Outcome>>>>;

/// One agent's stream, which ends when this is dropped.
struct Session {
    id: u64,
    level: u32,
    outbox: Outbox,
    waiters: Arc<Waiters>,
    reader: AbortHandle,
    _keeps_the_connection_open: Admission,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.reader.abort();
        lock(&self.waiters).clear();
    }
}

pub struct Sessions {
    state: Arc<State>,
    /// `None` once the term is over.
    by_node: Mutex<Option<BTreeMap<NodeName, Session>>>,
    next_id: AtomicU64,
}

impl Sessions {
    pub fn new(state: Arc<State>) -> Self {
        Self { state, by_node: Mutex::new(Some(BTreeMap::new())), next_id: AtomicU64::new(1) }
    }

    /// Makes this the node's one stream, and returns the calls to send on it.
    pub fn attach(
        self: &Arc<Self>,
        node: NodeName,
        level: u32,
        admission: Admission,
        messages: Streaming<rpc::AgentMessage>,
    ) -> Result<mpsc::Receiver<Box<rpc::Call>>, Status> {
        let mut by_node = lock(&self.by_node);
        let by_node = by_node.as_mut().ok_or_else(|| Status::unavailable("this controller no longer leads"))?;
        let (id, (outbox, calls), waiters) =
            (self.new_id(), mpsc::channel(MAX_UNSENT_CALLS), Arc::<Waiters>::default());
        let reader =
            tokio::spawn(Arc::clone(self).read(node.clone(), id, messages, Arc::clone(&waiters))).abort_handle();
        by_node.insert(
            node.clone(),
            Session { id, level, outbox, waiters, reader, _keeps_the_connection_open: admission },
        );
        self.state.observe(Change::Attached(node, Instant::now()));
        Ok(calls)
    }

    /// Ends every stream, and takes no more.
    pub fn close(&self) {
        lock(&self.by_node).take();
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    async fn read(
        self: Arc<Self>,
        node: NodeName,
        id: u64,
        mut messages: Streaming<rpc::AgentMessage>,
        waiters: Arc<Waiters>,
    ) {
        let end = Instant::now() + jittered(MAX_STREAM_AGE);
        let note = |status: &Status| tracing::info!(%node, "cannot read an agent's stream: {}", printable(status.message(), 200));
        while let Ok(Ok(Some(message))) = timeout_at(end, messages.message()).await.map(|next| next.inspect_err(note)) {
            if Instant::now() >= end {
                break;
            }
            match message.body {
                Some(Body::Reply(reply)) => {
                    if let Some(waiter) = lock(&waiters).remove(&reply.id) {
                        let _given_up = waiter.send(reply.outcome);
                    }
                }
                Some(Body::DiskChanged(change)) => self.disk_changed(&node, &change.pool_path),
                Some(Body::Hello(_)) | None => {}
            }
        }
        tracing::info!(%node, "an agent's stream ended");
        if let Some(by_node) = lock(&self.by_node).as_mut()
            && by_node.get(&node).is_some_and(|session| session.id == id)
        {
            by_node.remove(&node);
            self.state.observe(Change::Detached(node, Instant::now()));
        }
    }

    /// A node cannot have the controller track paths of its own choosing.
    fn disk_changed(&self, node: &NodeName, path: &str) {
        let Ok(path) = path.parse() else { return };
        let place = Place { node: node.clone(), path };
        let cache = self.state.cache();
        if cache.cares_about(&place) {
            self.state.wake([Task::Disk(place)]);
        }
    }
}

impl Agents for Sessions {
    async fn call(&self, node: &NodeName, request: Request) -> Result<Outcome, CallError> {
        let (id, (reply_to, reply)) = (self.new_id(), oneshot::channel());
        let level = request.level();
        let call = rpc::Call::within_limit(id, request)
            .map(Box::new)
            .map_err(|failure| CallError::Failed { kind: failure.kind(), message: failure.message })?;
        let outbox = {
            let by_node = lock(&self.by_node);
            let session = by_node.as_ref().and_then(|by_node| by_node.get(node)).ok_or(CallError::Detached)?;
            if session.level < level {
                return Err(CallError::Outdated);
            }
            let mut waiters = lock(&session.waiters);
            // The oldest calls are the first to be given up.
            while let Some(given_up) = waiters.first_entry().filter(|entry| entry.get().is_closed()) {
                given_up.remove();
            }
            waiters.insert(id, reply_to);
            session.outbox.clone()
        };
        let exchange = async move {
            outbox.send(call).await.ok()?;
            drop(outbox);
            reply.await.ok()
        };
        match timeout(CALL_DEADLINE, exchange).await.or(Err(CallError::Timeout))?.ok_or(CallError::Detached)? {
            Some(Outcome::Failure(failure)) => {
                Err(CallError::Failed { kind: failure.kind(), message: printable(&failure.message, 800) })
            }
            outcome => outcome.ok_or(CallError::Nonsense),
        }
    }
}
