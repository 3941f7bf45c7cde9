//! The calls to the node that sends a move or a clone.

use std::{
    sync::{Arc, Mutex, atomic::Ordering},
    time::Duration,
};

use holdfast_copy::{Job, Lease, LeaseGuard, TlsIdentity, measure, parse_address};
use holdfast_proto::{
    VolumeName,
    process::lock,
    rpc::{self, FailureKind},
};
use holdfast_store::{Record, StoreError, parse_disk};

use crate::{
    error::Error,
    node::NodeState,
    transfers::{Attempt, Destination, Outbound, Read, Slot, VolumeLocation},
};

pub async fn prepare_send(node: &NodeState, call: rpc::Depart, keeps_seal: bool) -> Result<rpc::Departure, Error> {
    let (record, slot) = prepare_source(node, call, keeps_seal).await.map_err(Error::in_transfer)?;
    let totals = match slot.state.rounds.totals() {
        None => measured(node, &slot).await?,
        known => known,
    };
    Ok(rpc::Departure { volume: Some(record.into()), totals, certificate: slot.state.identity.certificate.clone() })
}

/// Gives nothing if that takes more than a second.
async fn measured(node: &NodeState, slot: &Arc<Slot<Outbound>>) -> Result<Option<rpc::Totals>, Error> {
    let mut job = match &mut *lock(&slot.state.measuring) {
        Some(job) => job.clone(),
        none => {
            claim_slot(node, slot)?;
            let (watch, own) = (LeaseGuard::new(vec![Arc::clone(&slot.lease)])?, Arc::clone(slot));
            let work =
                move |watch: &LeaseGuard| own.state.open().and_then(|(data, is_fixed)| measure(&data, is_fixed, watch));
            none.insert(Job::start(watch, work)?).clone()
        }
    };
    Ok(job.outcome().await.inspect_err(|error| {
        *lock(&slot.state.measuring) = None;
        if error.kind() != FailureKind::Transient {
            slot.lease.stop();
        }
    })?)
}

fn claim_slot(node: &NodeState, slot: &Slot<Outbound>) -> Result<(), Error> {
    let has_slot = node.transfers.outbound.resume(slot, slot.state.most.load(Ordering::Relaxed));
    if has_slot { Ok(()) } else { Err(StoreError::Busy("sends").into()) }
}

async fn prepare_source(
    node: &NodeState,
    call: rpc::Depart,
    keeps_seal: bool,
) -> Result<(Record, Arc<Slot<Outbound>>), Error> {
    let (volume, ticket): (VolumeName, VolumeName) = (call.volume.parse()?, call.ticket.parse()?);
    let ((path, disk), outbound) = (parse_disk(call.disk.clone())?, &node.transfers.outbound);
    let _lock = node.transfers.lock_ticket(&ticket).await;
    let read = match call {
        rpc::Depart { in_rounds: true, .. } => Read::InRounds,
        rpc::Depart { seal: true, .. } => Read::Sealed,
        rpc::Depart { from_snapshot: true, .. } => Read::Snapshot,
        rpc::Depart { must_rest: true, .. } => Read::AtRest,
        _ => Read::Live,
    };
    // A clone is read in another way once a pod uses its source, and a move if its receiver knows no rounds.
    let is_current = |slot: &Arc<Slot<Outbound>>| {
        let both = [read, slot.state.read];
        slot.state.read == read || (both.contains(&Read::Sealed) && !both.contains(&Read::InRounds))
    };
    let earlier = outbound.renew(&ticket).filter(is_current);
    let is_new = earlier.is_none();
    let slot = match earlier {
        Some(slot) => slot,
        None => {
            let (host, queue) = (Arc::clone(&node.host), node.queue(&path));
            let state = Outbound {
                location: VolumeLocation {
                    host,
                    queue,
                    disk: disk.clone(),
                    volume: volume.clone(),
                    ticket: ticket.clone(),
                },
                read,
                is_sealed: false.into(),
                rounds: Default::default(),
                identity: TlsIdentity::new()?,
                measuring: Mutex::default(),
                attempt: Mutex::default(),
                progress: 0.into(),
                most: 0.into(),
            };
            outbound.begin(&ticket, call.max_transfers, state).await?.ok_or(StoreError::Busy("sends"))?
        }
    };
    let location = &slot.state.location;
    if (&location.queue.path, &location.disk, &location.volume, slot.state.read) != (&path, &disk, &volume, read) {
        return Err(Error::TicketReused(ticket));
    }
    slot.state.most.store(call.max_transfers, Ordering::Relaxed);
    let (seal, revocable) = (call.seal.then(|| ticket.clone()), call.revocable);
    if call.seal {
        node.transfers.revocable.note(&ticket, revocable.then(|| (call.disk.clone(), volume.clone())))?;
    }
    let (is_checked, keeps_seal) = (slot.state.is_sealed.load(Ordering::SeqCst), keeps_seal || call.in_rounds);
    let record = node.on_disk(call.disk, move |node, queue, mut disk| {
        if read == Read::Snapshot {
            return disk.open_snapshot(&volume).map(|(record, _)| (record, false));
        }
        if queue.is_erasing(&volume) {
            return Err(StoreError::StillErasing(volume));
        }
        if let Some(ticket) = &seal {
            let is_being_cloned = node.transfers.is_read(&queue.path, &volume);
            let is_fresh = disk.seal(&volume, ticket, revocable, is_being_cloned)?;
            if is_fresh || !is_checked {
                node.note_change(&queue.path);
                let checked = disk.check_unused(&volume, ticket);
                // An older seal may have been copied, and that copy would miss what is written from now on.
                if is_fresh && !keeps_seal && matches!(checked, Err(StoreError::Mounted { .. })) {
                    disk.unseal(&volume, ticket)?;
                }
                checked?;
            }
        }
        let record = disk.check_source(&volume, seal.as_ref())?;
        // Asked here, since this call comes also in a long round, in a rest, and while the other node is away.
        let is_short_of_space = read == Read::InRounds && seal.is_none() && disk.is_short_of_space()?;
        Ok((record, is_short_of_space && disk.reflink_room(&volume)?.is_some()))
    });
    match record.await {
        Ok((record, is_short_of_space)) => {
            if is_short_of_space && slot.state.rounds.give_up_reflinks() {
                lock(&slot.state.attempt).take().inspect(|attempt| attempt.lease.stop());
            }
            slot.state.is_sealed.fetch_or(call.seal, Ordering::SeqCst);
            Ok((record, slot))
        }
        // What the rounds know must outlast the last mounts of a pod that has ended, and a snapshot.
        Err(error)
            if call.in_rounds && !is_checked && matches!(error.kind(), FailureKind::InUse | FailureKind::Transient) =>
        {
            Err(error)
        }
        Err(error) => {
            // Only a seal that has been checked for users keeps its slot.
            if is_new || !matches!(error, Error::Stalled(_)) {
                slot.lease.stop();
            }
            Err(error)
        }
    }
}

pub async fn send(node: &NodeState, call: rpc::Send) -> Result<rpc::Progress, Error> {
    let ticket: VolumeName = call.ticket.parse()?;
    let address = (!call.address.is_empty()).then(|| parse_address(&call.address)).transpose()?;
    let ticket_lock = node.transfers.lock_ticket(&ticket).await;
    let slot = node.transfers.outbound.renew(&ticket).ok_or_else(|| StoreError::UnknownTicket(ticket.clone()))?;
    node.transfers.throttle.set(call.bytes_per_second);
    let destination = match address {
        Some(address) => Destination::Remote(address, call.certificate),
        None => match node.transfers.inbound.renew(&ticket).filter(|inbound| inbound.state.is_local()) {
            Some(inbound) => Destination::Local(inbound),
            None if slot.is_done.load(Ordering::Relaxed) => return Ok(progress(&slot, Some(true))),
            None => return Err(StoreError::UnknownTicket(ticket).into()),
        },
    };
    let may_rest = !slot.state.is_fixed() && lock(&slot.state.attempt).is_none();
    if may_rest && slot.state.rounds.is_resting(Duration::from_millis(call.rest_millis)) {
        return Ok(progress(&slot, Some(false)));
    }
    let mut job = attempt(node, &slot, destination)?;
    drop(ticket_lock);
    let outcome = job.outcome().await;
    if matches!(outcome, Ok(Some(false)) | Err(_)) {
        lock(&slot.state.attempt).take_if(|attempt| attempt.job.is(&job));
    }
    match outcome {
        Ok(is_whole) => Ok(progress(&slot, is_whole)),
        Err(error) => {
            if error.kind() != FailureKind::Transient {
                // If it is in use, the next `Depart` call looks for users again, and lifts the seal.
                slot.lease.stop();
            } else if !matches!(slot.state.read, Read::Sealed | Read::Snapshot) {
                // It may have outgrown what was announced.
                *lock(&slot.state.measuring) = None;
            }
            Err(error.into())
        }
    }
}

/// The attempt for this destination, which is started if there is none.
fn attempt(node: &NodeState, slot: &Arc<Slot<Outbound>>, destination: Destination) -> Result<Job<bool>, Error> {
    let receiver = destination.certificate().to_vec();
    let other_end =
        if let Destination::Local(inbound) = &destination { Some(Arc::clone(&inbound.lease)) } else { None };
    let mut current = lock(&slot.state.attempt);
    match &*current {
        Some(attempt) if attempt.receiver == receiver && attempt.lease.renew() => return Ok(attempt.job.clone()),
        Some(attempt) => attempt.lease.stop(),
        None => {}
    }
    claim_slot(node, slot)?;
    let lease = Arc::<Lease>::default();
    let watch = LeaseGuard::new([Arc::clone(&slot.lease), Arc::clone(&lease)].into_iter().chain(other_end).collect())?;
    let (own, transfers) = (Arc::clone(slot), Arc::clone(&node.transfers));
    slot.is_done.store(false, Ordering::Relaxed);
    let job = Job::start(watch, move |watch| {
        let copied = own.state.copy(destination, &transfers.throttle, watch);
        copied.inspect(|is_whole| own.is_done.store(*is_whole, Ordering::Relaxed))
    })?;
    Ok(current.insert(Attempt { receiver, lease, job }).job.clone())
}

/// `is_whole` is absent while an attempt is running.
fn progress(slot: &Slot<Outbound>, is_whole: Option<bool>) -> rpc::Progress {
    let rounds = (slot.state.read == Read::InRounds).then(|| slot.state.rounds.report(is_whole.is_none()));
    rpc::Progress { bytes: slot.state.progress.load(Ordering::Relaxed), done: is_whole == Some(true), rounds }
}
