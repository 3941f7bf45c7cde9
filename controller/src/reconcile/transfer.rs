//! One round of a copy from agent to agent, for a move or a clone. No data passes through the controller, which only
//! tells each end the other's certificate.

use holdfast_proto::{
    NodeName, VolumeName,
    rpc::{self, FailureKind, call::Request, reply::Outcome},
};

use super::{
    CallError, Ports, State,
    gate::{self, Cause},
};
use crate::{model::CopyLocation, settings::Moves};

#[derive(Debug)]
pub struct Transfer<'a> {
    pub ticket: String,
    pub volume: &'a VolumeName,
    pub source: &'a CopyLocation,
    pub to: &'a NodeName,
    pub limits: Moves,
    /// The seal stays although the volume is in use, since its users are evicted next.
    pub keeps_seal: bool,
}

#[derive(Debug)]
pub enum Round {
    /// With the bytes so far.
    Copying(u64),
    Whole(rpc::Created),
}

/// A failed call, and where.
#[derive(Debug, thiserror::Error)]
#[error("on node {node}, {error}")]
pub struct NodeError {
    pub node: NodeName,
    pub error: CallError,
}

impl NodeError {
    pub fn kind(&self) -> Option<FailureKind> {
        if let CallError::Failed { kind, .. } = self.error { Some(kind) } else { None }
    }
}

pub async fn call(ports: &impl Ports, node: &NodeName, request: Request) -> Result<Outcome, NodeError> {
    ports.call(node, request).await.map_err(|error| NodeError { node: node.clone(), error })
}

fn nonsense(node: &NodeName) -> NodeError {
    NodeError { node: node.clone(), error: CallError::Nonsense }
}

/// Ends all that a ticket has on a node. `moved` is the volume, if the node may have a move's copy of it.
pub async fn abort(
    state: &State,
    ports: &impl Ports,
    (node, disk): (&NodeName, Option<rpc::DiskRef>),
    ticket: &str,
    moved: Option<&VolumeName>,
) -> Result<(), NodeError> {
    let outcome = match gate::authorize(state, ports, Cause::GivenUp { node, disk: disk.as_ref(), ticket, moved }).await
    {
        Ok(permit) => permit.carry_out(ports).await.map(drop),
        Err(_) => Err(CallError::Timeout),
    };
    outcome.map_err(|error| NodeError { node: node.clone(), error })
}

/// Puts a whole copy into its place.
pub async fn admit(ports: &impl Ports, node: &NodeName, admit: rpc::Admit) -> Result<rpc::Created, NodeError> {
    let Outcome::Created(created) = call(ports, node, Request::Admit(admit)).await? else { return Err(nonsense(node)) };
    Ok(created)
}

impl Transfer<'_> {
    pub async fn depart(&self, ports: &impl Ports, seal: bool) -> Result<rpc::Departure, NodeError> {
        let depart = rpc::Depart {
            disk: self.source.disk_ref(),
            volume: self.volume.to_string(),
            ticket: self.ticket.clone(),
            seal,
            max_transfers: self.limits.max_per_node.get(),
        };
        let plain = Request::Depart(depart.clone());
        let request = if self.keeps_seal { Request::DepartInUse(depart) } else { plain.clone() };
        let outcome = match call(ports, &self.source.node, request).await {
            Err(NodeError { error: CallError::Outdated, .. }) => call(ports, &self.source.node, plain).await,
            outcome => outcome,
        };
        match outcome? {
            Outcome::Departure(departure) => Ok(departure),
            _ => Err(nonsense(&self.source.node)),
        }
    }

    /// Takes about a second, unless the copy ends sooner.
    pub async fn advance(
        &self,
        ports: &impl Ports,
        departure: rpc::Departure,
        create: rpc::Create,
    ) -> Result<Round, NodeError> {
        let Some(totals) = departure.totals else { return Ok(Round::Copying(0)) };
        let arrive = Request::Arrive(rpc::Arrive {
            create: Some(create),
            ticket: self.ticket.clone(),
            totals: Some(totals),
            sender_certificate: if *self.to == self.source.node { Vec::new() } else { departure.certificate },
            max_transfers: self.limits.max_per_node.get(),
        });
        let mut is_done = false;
        loop {
            let Outcome::Arrival(arrival) = call(ports, self.to, arrive.clone()).await? else {
                return Err(nonsense(self.to));
            };
            // Only the receiver's word counts.
            if arrival.whole {
                return arrival.created.map(Round::Whole).ok_or_else(|| nonsense(self.to));
            } else if is_done {
                return Err(nonsense(&self.source.node));
            }
            let (ticket, bytes_per_second) = (self.ticket.clone(), self.limits.bandwidth.0);
            let send =
                rpc::Send { ticket, address: arrival.address, certificate: arrival.certificate, bytes_per_second };
            match call(ports, &self.source.node, Request::Send(send)).await? {
                Outcome::Progress(rpc::Progress { done: true, .. }) => is_done = true,
                Outcome::Progress(progress) => return Ok(Round::Copying(progress.bytes.min(totals.bytes))),
                _ => return Err(nonsense(&self.source.node)),
            }
        }
    }
}
