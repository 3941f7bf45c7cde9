//! Simulated agents. Each holds a TLS connection of its own, and dials and backs off as a real one does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use holdfast_proto::process::{backoff, jittered};
use holdfast_proto::wire::controller_client::ControllerClient;
use holdfast_proto::wire::{self, agent_message::Body, call::Request, reply::Outcome};
use holdfast_proto::{Leader, LeaderSpec};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use super::seed::{Machine, POOL_PATH};
use crate::api::connection;
use crate::product::NAMESPACE;

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
const PATIENCE: Duration = Duration::from_mins(3);

#[derive(Default)]
struct Roll {
    /// When each node's latest stream was accepted.
    attached: BTreeMap<String, Instant>,
    unknown_calls: usize,
    last_error: String,
}

pub struct Fleet {
    /// A thread of their own, so that their handshakes delay no time stamp.
    runtime: Handle,
    leader: watch::Receiver<Option<LeaderSpec>>,
    roll: watch::Sender<Roll>,
    tasks: JoinSet<()>,
    pub size: usize,
}

impl Fleet {
    pub fn new() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (publish, leader)) = (runtime.handle().clone(), watch::channel(None));
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        let leaders = kube::Api::<Leader>::namespaced(connection()?.client.clone(), NAMESPACE);
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            let mut leaders = watcher(leaders, watcher::Config::default()).default_backoff().applied_objects().boxed();
            while let Some(leader) = leaders.next().await {
                let Ok(Leader { spec, .. }) = leader else { continue };
                publish.send_if_modified(|known| known.replace(spec.clone()) != Some(spec));
            }
        });
        Ok(Self { runtime: handle, leader, roll: watch::Sender::default(), tasks, size: 0 })
    }

    pub fn add(&mut self, machine: Machine) {
        self.size += 1;
        self.tasks.spawn_on(follow_leaders(machine, self.leader.clone(), self.roll.clone()), &self.runtime);
    }

    /// Waits until each agent has been accepted since a time, and says how long after it the last one was.
    pub async fn attached_since(&self, since: Instant) -> Result<Duration> {
        let count = |roll: &Roll| roll.attached.values().filter(|time| **time >= since).count();
        // The agents note the times themselves, so a slow look costs no precision and takes no CPU from them.
        let start = Instant::now();
        while count(&self.roll.borrow()) < self.size {
            if start.elapsed() > PATIENCE {
                let roll = self.roll.borrow();
                bail!("only {} of {} agents attached. The last error: {}", count(&roll), self.size, roll.last_error);
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(self.roll.borrow().attached.values().max().map_or(Duration::ZERO, |last| *last - since))
    }

    /// Any of these means that the controller does not take the simulated nodes for healthy and idle.
    pub fn unknown_calls(&self) -> usize {
        self.roll.borrow().unknown_calls
    }
}

async fn follow_leaders(machine: Machine, mut leaders: watch::Receiver<Option<LeaderSpec>>, roll: watch::Sender<Roll>) {
    loop {
        let leader = leaders.borrow_and_update().clone();
        tokio::select! {
            changed = leaders.changed() => if changed.is_err() { return },
            Some(()) = async { redial(&machine, leader.as_ref()?, &roll).await } => {}
        }
    }
}

async fn redial(machine: &Machine, leader: &LeaderSpec, roll: &watch::Sender<Roll>) -> Option<()> {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        if let Err(error) = attach(machine, leader, roll).await {
            roll.send_modify(|roll| roll.last_error = format!("{error:#}"));
        }
        failures = if started.elapsed() > DIAL_TIMEOUT { 1 } else { failures + 1 };
        sleep(jittered(backoff(failures, FIRST_RETRY, LONGEST_RETRY))).await;
    }
}

#[allow(clippy::needless_update, reason = "the messages gain fields")]
async fn attach(machine: &Machine, leader: &LeaderSpec, roll: &watch::Sender<Roll>) -> Result<()> {
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let send = |body| outbox.send(wire::AgentMessage { body: Some(body), ..Default::default() }).context("no stream");
    send(Body::Hello(wire::Hello { node: machine.node.clone(), version: "simulated".into(), ..Default::default() }))?;
    let mut request = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
    request.metadata_mut().insert("authorization", format!("Bearer {}", machine.token).parse()?);
    let pinned =
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&leader.certificate)).domain_name(Leader::NAME);
    let endpoint = Endpoint::from_shared(format!("https://{}", leader.address))?
        .tls_config(pinned)?
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE);
    let dial = async { anyhow::Ok(ControllerClient::new(endpoint.connect().await?).attach(request).await?) };
    let mut calls = timeout(DIAL_TIMEOUT, dial).await??.into_inner();
    roll.send_modify(|roll| roll.attached.extend([(machine.node.clone(), Instant::now())]));
    while let Some(call) = calls.message().await? {
        let outcome = match call.request {
            Some(Request::Inspect(inspect)) if inspect.pool_path == POOL_PATH => Outcome::DiskReport(report(machine)),
            _ => {
                roll.send_modify(|roll| roll.unknown_calls += 1);
                let (kind, message) = (wire::FailureKind::Invalid.into(), "this agent is simulated".to_owned());
                Outcome::Failure(wire::Failure { kind, message, ..Default::default() })
            }
        };
        send(Body::Reply(wire::Reply { id: call.id, outcome: Some(outcome), ..Default::default() }))?;
    }
    Ok(())
}

#[allow(clippy::needless_update, reason = "the messages gain fields")]
fn report(machine: &Machine) -> wire::DiskReport {
    let promised = (machine.volumes.len() as u64) << 20;
    wire::DiskReport {
        disk_id: machine.disk.clone(),
        mount_point: "/".to_owned(),
        volumes: machine.volumes.clone(),
        space: Some(wire::Space { file_system: 1, total: 1 << 40, free: 1 << 39, promised, ..Default::default() }),
        ..Default::default()
    }
}
