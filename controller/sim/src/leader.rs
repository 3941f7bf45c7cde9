//! A leading controller, and the unreliable network between it and everything else.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use futures::future::join_all;
use holdfast_core::{
    model::{
        Change, Claim, DiskRequest, Move, Node, ObjectKey, Pod, Version, Volume,
        snapshot::{Content, Handle, Snapshot},
    },
    runtime::{ApiError, CallError, Event, Message, Ports, Reason, State, Write},
};
use holdfast_types::{
    NodeName, ObjectName, VolumeName,
    rpc::{SnapshotStep, call::Request, reply::Outcome},
};
use k8s_openapi::api::core::v1::PersistentVolume;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver},
    task::spawn_local,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    agent::is_a_look,
    cluster::Cluster,
    invariants,
    setup::{LONGEST_TRANSIT, settings},
    sim::Sim,
    snapshots, standby_checks,
    watches::{Leader, WATCHES},
};

const USUAL_TRANSIT: Duration = Duration::from_millis(30);

/// Starts a new leader. Those before it go on for `overlap`, and agents change over at any time within it.
pub fn start(sim: &Sim, overlap: Duration) {
    let state = Rc::new(State::default());
    let (watches, inboxes): (Vec<_>, Vec<_>) = (0..WATCHES).map(|_| mpsc::unbounded_channel()).unzip();
    sim.peek(|cluster| {
        let id = cluster.leaders.last_key_value().map_or(0, |(id, _)| id + 1);
        settings(cluster.has_standbys)
            .iter()
            .cloned()
            .chain(snapshots::settings())
            .chain(cluster.api.list())
            .filter(|it| cluster.shows(it))
            .for_each(|change| state.observe(change));
        let (link, own_state) = (Link { sim: sim.clone(), id }, Rc::clone(&state));
        let work = spawn_local(async move {
            let watches = inboxes.into_iter().enumerate().map(|(watch, inbox)| link.watch(&own_state, watch, inbox));
            tokio::select! {
                biased;
                _ = join_all(watches) => {}
                never = holdfast_core::reconcile::run(&own_state, &link) => match never {},
            }
        });
        let frozen_until = [Instant::now(); WATCHES];
        cluster.leaders.insert(id, Leader { state, frozen_until, watches, work: work.abort_handle() });
        for node in cluster.hosts.keys().cloned().collect::<Vec<_>>() {
            attach_after(sim, node, cluster.delay(overlap + USUAL_TRANSIT));
        }
        let sim = sim.clone();
        spawn_local(async move {
            sleep(overlap).await;
            sim.peek(|cluster| cluster.leaders.retain(|other, _| *other >= id));
        });
    });
}

/// Has a node's agent dial the newest leader, if its machine is on then.
pub fn attach_after(sim: &Sim, node: NodeName, delay: Duration) {
    let sim = sim.clone();
    spawn_local(async move {
        sleep(delay).await;
        sim.peek(|cluster| {
            detach(cluster, &node);
            let host = cluster.hosts.get_mut(&node).unwrap();
            if let Some((id, leader)) = cluster.leaders.last_key_value().filter(|_| host.is_on) {
                host.leader = Some(*id);
                leader.state.observe(Change::Attached(node, Instant::now()));
            }
        });
    });
}

pub fn detach(cluster: &mut Cluster, node: &NodeName) {
    let id = cluster.hosts.get_mut(node).unwrap().leader.take();
    if let Some(leader) = id.and_then(|id| cluster.leaders.get(&id)) {
        leader.state.observe(Change::Detached(node.clone(), Instant::now()));
    }
}

struct Link {
    sim: Sim,
    id: u64,
}

impl Link {
    async fn watch(&self, state: &State, watch: usize, mut inbox: UnboundedReceiver<Change>) {
        let mut batch = Vec::new();
        while inbox.recv_many(&mut batch, usize::MAX).await > 0 {
            let (due, relists) = self.sim.peek(|cluster| {
                let (usual, frozen) =
                    (Instant::now() + cluster.delay(USUAL_TRANSIT), cluster.leaders[&self.id].frozen_until);
                (usual.max(frozen[watch]), frozen[watch] > usual && cluster.rng.bool())
            });
            sleep_until(due).await;
            if relists {
                batch.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
                keep_last_states(&mut batch);
            }
            batch.drain(..).for_each(|change| state.observe(change));
        }
    }

    /// Gives nothing if the request or its reply is lost.
    async fn exchange<T: 'static>(&self, serve: impl FnOnce(&Sim, bool) -> T + 'static) -> Option<T> {
        let (out, back, luck) = self.sim.peek(|cluster| {
            let is_flaky = cluster.flaky_until > Instant::now();
            let longest = if is_flaky { LONGEST_TRANSIT } else { USUAL_TRANSIT };
            (cluster.delay(longest), cluster.delay(longest), if is_flaky { cluster.rng.u8(..8) } else { u8::MAX })
        });
        let (is_request_lost, is_reply_lost) = (luck == 0, luck <= 2);
        let sim = self.sim.clone();
        let arrival = spawn_local(async move {
            sleep(out).await;
            (!is_request_lost).then(|| serve(&sim, is_reply_lost))
        });
        let reply = arrival.await.unwrap();
        sleep(back).await;
        reply.filter(|_| !is_reply_lost)
    }

    async fn read<T: 'static>(&self, read: impl FnOnce(&mut Cluster) -> T + 'static) -> Result<T, ApiError> {
        self.exchange(|sim, _| sim.peek(read)).await.ok_or(ApiError::Timeout)
    }
}

/// A new list shows no state that has come and gone.
fn keep_last_states(batch: &mut Vec<Change>) {
    let mut seen = BTreeSet::new();
    batch.reverse();
    batch.retain(|change| match change {
        Change::Claim(key, _) | Change::Pod(key, _) => seen.insert(key.to_string()),
        Change::Volume(name, _) => seen.insert(name.to_string()),
        Change::Node(name, _) => seen.insert(name.to_string()),
        _ => true,
    });
    batch.reverse();
}

impl Ports for Link {
    async fn live_claim(&self, key: &ObjectKey) -> Result<Option<Claim>, ApiError> {
        let key = key.clone();
        self.read(move |cluster| {
            cluster.api.claims.get(&key).filter(|it| !cluster.hidden.contains(&it.version.uid)).cloned()
        })
        .await
    }

    async fn live_volume(&self, name: &VolumeName) -> Result<Option<Volume>, ApiError> {
        let name = name.clone();
        self.read(move |cluster| {
            cluster.api.volumes.get(&name).filter(|it| !cluster.hidden.contains(&it.version.uid)).cloned()
        })
        .await
    }

    async fn live_node(&self, name: &NodeName) -> Result<Option<(Node, Version)>, ApiError> {
        let name = name.clone();
        self.read(move |cluster| cluster.api.nodes.get(&name).cloned()).await
    }

    async fn live_object(&self, name: &VolumeName) -> Result<Option<PersistentVolume>, ApiError> {
        let name = name.clone();
        self.read(move |cluster| cluster.api.objects.get(&name).cloned()).await
    }

    async fn live_users(&self, claim: &ObjectKey) -> Result<Vec<Pod>, ApiError> {
        let claim = claim.clone();
        self.read(move |cluster| cluster.api.pods.values().filter(|pod| pod.claims.contains(&claim)).cloned().collect())
            .await
    }

    async fn live_move(&self, name: &ObjectName) -> Result<Option<Move>, ApiError> {
        let name = name.clone();
        self.read(move |cluster| cluster.api.moves.get(&name).cloned()).await
    }

    async fn live_moves(&self) -> Result<Vec<Move>, ApiError> {
        self.read(|cluster| cluster.api.moves.values().cloned().collect()).await
    }

    async fn live_requests(&self) -> Result<Vec<DiskRequest>, ApiError> {
        self.read(|cluster| cluster.api.requests.values().cloned().collect()).await
    }

    async fn live_snapshot(&self, key: &ObjectKey) -> Result<Option<Snapshot>, ApiError> {
        let key = key.clone();
        self.read(move |cluster| cluster.api.snapshots.snapshots.get(&key).cloned()).await
    }

    async fn live_content(&self, name: &ObjectName) -> Result<Option<Content>, ApiError> {
        let name = name.clone();
        self.read(move |cluster| cluster.api.snapshots.contents.get(&name).cloned()).await
    }

    async fn live_contents_naming(&self, handle: &Handle) -> Result<Vec<Content>, ApiError> {
        let handle = Some(handle.clone());
        self.read(move |cluster| {
            cluster.api.snapshots.contents.values().filter(|it| it.handle == handle).cloned().collect()
        })
        .await
    }

    async fn is_snapshot_api_going(&self) -> Result<bool, ApiError> {
        self.read(|_| false).await
    }

    async fn live_claims_and_volumes(&self, each: impl FnMut(Change)) -> Result<(), ApiError> {
        let list =
            |cluster: &mut Cluster| Vec::from_iter(cluster.api.list().into_iter().filter(|it| cluster.shows(it)));
        self.read(list).await.map(|all| all.into_iter().for_each(each))
    }

    fn now(&self) -> i64 {
        self.sim.peek(|cluster| cluster.now())
    }

    async fn write(&self, write: Write) -> Result<(), ApiError> {
        let id = self.id;
        let serve = move |cluster: &mut Cluster, is_reply_lost| {
            cluster.trace(format_args!("leader {id}: {write:?}"));
            invariants::note_write(cluster, &write);
            if cluster.api.admits(&write)? {
                invariants::check_write(cluster, &write);
                let now = cluster.now();
                cluster.api.perform(write, is_reply_lost, now);
            }
            Ok(())
        };
        self.exchange(|sim, is_lost| sim.step(|cluster| serve(cluster, is_lost)))
            .await
            .unwrap_or(Err(ApiError::Timeout))
    }

    async fn send(&self, node: &NodeName, message: Message) -> Result<Outcome, CallError> {
        let (id, own_node, request) = (self.id, node.clone(), message.into_request());
        let check_stream = || {
            let is_attached = self.sim.peek(|cluster| cluster.hosts[node].leader == Some(id));
            if is_attached { Ok(()) } else { Err(CallError::Detached) }
        };
        check_stream()?;
        if matches!(&request, Request::Send(it) if it.rest_millis == 0)
            || matches!(&request, Request::TakeSnapshots(it) if it.step() == SnapshotStep::Level)
        {
            sleep(Duration::from_secs(1)).await;
        }
        let changes_nothing = is_a_look(&request);
        let serve = move |cluster: &mut Cluster| {
            cluster.trace(format_args!("leader {id} to {own_node}: {request:?}"));
            match cluster.hosts[&own_node].is_on.then(|| cluster.answer(&own_node, request)) {
                Some(Outcome::Failure(it)) => Err(CallError::Failed { kind: it.kind(), message: it.message }),
                outcome => outcome.ok_or(CallError::Detached),
            }
        };
        let reply = self.exchange(move |sim, _| if changes_nothing { sim.peek(serve) } else { sim.step(serve) }).await;
        check_stream()?;
        reply.unwrap_or(Err(CallError::Timeout))
    }

    fn notify(&self, event: Event) {
        self.sim.peek(|cluster| {
            cluster.trace(format_args!("Event {:?} on {}: {}", event.reason, event.subject.name, event.message));
            if event.reason == Reason::FailedOver {
                let outcome = standby_checks::check_instant(cluster, &event);
                cluster.report(outcome);
            }
            cluster.ledger.reasons.insert(event.reason);
            cluster.ledger.told_at.insert(event.subject.uid, Instant::now());
        });
    }
}
