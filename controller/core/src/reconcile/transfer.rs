//! Drives a [`VolumeCopy`] from agent to agent, one round at a time. No data passes through the controller, which only
//! tells each end the other's certificate.
//!
//! The copy's owner decides when to run a round, what a failure means, and what becomes of a whole copy.

use std::time::Duration;

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{self, FailureKind, call::Request, reply::Outcome},
};

use crate::{
    model::{CopyId, Read, Side, VolumeCopy},
    runtime::{
        CallError, Ports, State, copy_progress,
        gate::{self, Cause},
    },
    settings::Moves,
};

pub struct Transfer<'a, P> {
    pub copy: &'a VolumeCopy,
    state: &'a State,
    ports: &'a P,
    limits: Moves,
    /// Between two rounds over a volume in use.
    pub rest: Duration,
    /// The standby on the target that the first round starts from.
    seed: Option<rpc::StandbyRef>,
}

#[derive(Debug)]
pub enum Round {
    /// With the bytes so far, and whether that figure has stood still for long.
    Partial { bytes: u64, is_stalled: bool, rounds: Option<rpc::Rounds> },
    /// The copy is synced, and stays out of sight until it is admitted or aborted.
    Whole(rpc::Created),
}

/// What an error means for the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The agent gave no usable answer.
    NoAnswer,
    /// A process has the source mounted.
    InUse,
    /// The node has reached `moves.maxPerNode`.
    Busy,
    /// It may pass.
    Transient,
    /// It might have passed, but has come back for too long while the copy made no progress.
    Hopeless,
    /// Another attempt would fail in the same way.
    Final,
}

/// A failed call, and the node that it went to.
#[derive(Debug, thiserror::Error)]
#[error("on node {node}, {error}")]
pub struct NodeError {
    pub node: NodeName,
    pub error: CallError,
}

impl NodeError {
    pub fn nonsense(node: &NodeName) -> Self {
        Self { node: node.clone(), error: CallError::Nonsense }
    }

    pub fn kind(&self) -> Option<FailureKind> {
        if let CallError::Failed { kind, .. } = self.error { Some(kind) } else { None }
    }
}

impl<'a, P: Ports> Transfer<'a, P> {
    pub fn new(state: &'a State, ports: &'a P, copy: &'a VolumeCopy) -> Self {
        let cache = state.cache();
        let limits = cache.config.as_ref().map(|config| config.moves.clone()).unwrap_or_default();
        let seed = copy.read.is_in_rounds().then(|| cache.standby_to_start_from(&copy.volume, &copy.to)).flatten();
        Self { copy, state, ports, limits, rest: Duration::ZERO, seed }
    }

    /// Has the source made ready to be read. Each round begins with this. Its agent may still revoke a seal.
    pub async fn depart(&self) -> Result<rpc::Departure, NodeError> {
        self.ask_source(Request::Depart(self.depart_call())).await
    }

    /// Takes that right from the agent, or fails if it has been used. Only then is a whole copy known to be current.
    pub async fn make_seal_firm(&self) -> Result<(), NodeError> {
        self.ask_source(Request::Depart(rpc::Depart { revocable: false, ..self.depart_call() })).await.map(drop)
    }

    /// As [`Self::depart`], but the seal stays although the volume is in use, since its users are evicted next.
    pub async fn depart_in_use(&self) -> Result<rpc::Departure, NodeError> {
        match self.ask_source(Request::DepartInUse(self.depart_call())).await {
            Err(NodeError { error: CallError::Outdated, .. }) => self.depart().await,
            outcome => outcome,
        }
    }

    /// Takes about a second, unless the copy ends sooner. `create` describes the volume on the target.
    pub async fn round(&self, departure: rpc::Departure, create: rpc::Create) -> Result<Round, NodeError> {
        let (from, to) = (&self.copy.source.node, &self.copy.to);
        let Some(totals) = departure.totals else { return Ok(self.partial(0, None)) };
        let arrive = Request::Arrive(rpc::Arrive {
            create: Some(create),
            ticket: self.copy.id.to_string(),
            totals: Some(totals),
            sender_certificate: if to == from { Vec::new() } else { departure.certificate },
            max_transfers: self.max_transfers(),
            in_rounds: self.copy.read.is_in_rounds(),
            standby: self.seed.clone(),
        });
        let mut is_done = false;
        loop {
            let Outcome::Arrival(arrival) = self.call(to, arrive.clone()).await? else {
                return Err(NodeError::nonsense(to));
            };
            // Only the receiver's word counts.
            if arrival.whole {
                return arrival.created.map(Round::Whole).ok_or_else(|| NodeError::nonsense(to));
            } else if is_done {
                return Err(NodeError::nonsense(from));
            }
            let (ticket, bytes_per_second) = (self.copy.id.to_string(), self.limits.bandwidth.0);
            let rpc::Arrival { address, certificate, .. } = arrival;
            let rest_millis = u64::try_from(self.rest.as_millis()).unwrap_or(u64::MAX);
            let send = rpc::Send { ticket, address, certificate, bytes_per_second, rest_millis };
            match self.call(from, Request::Send(send)).await? {
                Outcome::Progress(rpc::Progress { done: true, .. }) => is_done = true,
                Outcome::Progress(it) => return Ok(self.partial(it.bytes.min(totals.bytes), it.rounds)),
                _ => return Err(NodeError::nonsense(from)),
            }
        }
    }

    /// Puts the whole copy into its place on that disk of the target, as the volume `name`.
    pub async fn admit(&self, disk: Option<rpc::DiskRef>, name: &VolumeName) -> Result<rpc::Created, NodeError> {
        let handed_out = match self.copy.id {
            CopyId::Move(_) => true,
            // It is pending until its PV is written, like any new volume.
            CopyId::Clone(_) | CopyId::RollBack(_) => false,
        };
        let admit = rpc::Admit { disk, volume: name.to_string(), ticket: self.copy.id.to_string(), handed_out };
        match self.call(&self.copy.to, Request::Admit(admit)).await? {
            Outcome::Created(created) => Ok(created),
            _ => Err(NodeError::nonsense(&self.copy.to)),
        }
    }

    /// Ends all that the copy has on one node: it lifts the seal of the source, or erases what the target has received.
    pub async fn abort(&self, side: Side) -> Result<(), NodeError> {
        let outcome = match gate::authorize(self.state, self.ports, Cause::GivenUp(self.copy, side)).await {
            Ok(permit) => permit.carry_out(self.ports).await.map(drop),
            Err(_) => Err(CallError::Timeout),
        };
        outcome.map_err(|error| NodeError { node: self.copy.node(side).clone(), error })
    }

    /// Classifies an error of a round, and counts it against the copy if it is transient.
    pub fn record_failure(&self, error: &NodeError) -> Failure {
        match error.kind() {
            None => Failure::NoAnswer,
            Some(FailureKind::InUse) => Failure::InUse,
            Some(FailureKind::Busy) => Failure::Busy,
            Some(FailureKind::Transient) if self.state.copy_progress.is_hopeless(&self.key()) => Failure::Hopeless,
            Some(FailureKind::Transient) => Failure::Transient,
            Some(_) => Failure::Final,
        }
    }

    /// Holds the next attempt back for a while, during which this error is reported.
    pub fn rest(&self, error: CallError) {
        self.state.copy_progress.rest(&self.key(), error);
    }

    fn partial(&self, bytes: u64, rounds: Option<rpc::Rounds>) -> Round {
        if rounds.is_some_and(|it| !it.running) {
            self.state.copy_progress.forget(&self.key());
        }
        Round::Partial { bytes, is_stalled: self.state.copy_progress.is_stalled(&self.key(), bytes), rounds }
    }

    /// A last round waits for no other copy, since a workload is down meanwhile.
    fn max_transfers(&self) -> u32 {
        if self.copy.read == Read::LastRound { 0 } else { self.limits.max_per_node.get() }
    }

    fn key(&self) -> String {
        copy_progress::key(&self.copy.id, &self.copy.to)
    }

    fn depart_call(&self) -> rpc::Depart {
        rpc::Depart {
            disk: self.copy.source.disk_ref(),
            volume: self.copy.volume.to_string(),
            ticket: self.copy.id.to_string(),
            seal: self.copy.read.seals(),
            max_transfers: self.max_transfers(),
            revocable: self.copy.read.seals(),
            in_rounds: self.copy.read.is_in_rounds(),
            from_snapshot: self.copy.read == Read::Snapshot,
            must_rest: self.copy.read == Read::AtRest,
        }
    }

    async fn ask_source(&self, request: Request) -> Result<rpc::Departure, NodeError> {
        match self.call(&self.copy.source.node, request).await? {
            Outcome::Departure(departure) => Ok(departure),
            _ => Err(NodeError::nonsense(&self.copy.source.node)),
        }
    }

    async fn call(&self, node: &NodeName, request: Request) -> Result<Outcome, NodeError> {
        self.ports.call(node, request).await.map_err(|error| NodeError { node: node.clone(), error })
    }
}
