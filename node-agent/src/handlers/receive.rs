//! The calls to the node that receives a move or a clone.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use holdfast_copy::{CopyError, Job, LeaseGuard, Listener, TlsIdentity};
use holdfast_proto::{VolumeName, process::lock, rpc};
use holdfast_store::{Provisioned, StoreError, parse_create, parse_disk};

use super::create;
use crate::{
    error::Error,
    node::NodeState,
    transfers::{FromStandby, Inbound, Slot, VolumeLocation},
};

pub async fn prepare_receive(node: &NodeState, call: rpc::Arrive) -> Result<rpc::Arrival, Error> {
    let ticket: VolumeName = call.ticket.parse()?;
    let create = call.create.ok_or(StoreError::MissingField("a volume"))?;
    let (totals, sender) = (call.totals.ok_or(StoreError::MissingField("the totals"))?, call.sender_certificate);
    if !sender.is_empty() && node.pod_ip.is_none() {
        return Err(Error::NoPodIp);
    }
    node.open_accounts(&create.neighbours).await?;
    let (new, mut candidates) = parse_create(create)?;
    let (volume, inbound) = (new.name().clone(), &node.transfers.inbound);
    let standby = call.standby.map(|it| locate_standby(node, &volume, it)).transpose()?;
    let failover = standby.clone().and_then(|(standby, cut)| Some((standby, cut?)));
    let _locks = (node.transfers.lock_ticket(&ticket).await, node.volume_locks.take([volume.clone()].into()).await);

    let slot = match inbound.renew(&ticket).filter(|slot| slot.state.sender == sender) {
        Some(slot) => Some(slot),
        None => {
            let (location, address, final_failure) = Default::default();
            let state = Inbound {
                sender,
                identity: TlsIdentity::new()?,
                totals: totals.into(),
                location,
                address,
                final_failure,
                from_standby: Mutex::new(match standby {
                    Some((standby, None)) => FromStandby::Seed(standby),
                    _ => FromStandby::Nothing,
                }),
            };
            inbound.begin(&ticket, call.max_transfers, state).await?
        }
    };
    if let Some(final_failure) = slot.as_ref().and_then(|slot| slot.state.final_failure.get()) {
        inbound.end(&ticket).await?;
        return Err(CopyError::Relayed(final_failure.clone()).into());
    }
    let has_slot = slot.as_ref().is_some_and(|slot| inbound.resume(slot, call.max_transfers));
    let known = slot.as_ref().and_then(|slot| slot.state.location.get());
    if let Some(location) = known {
        // No other path may get a second copy because this one is slow to answer.
        candidates.retain(|candidate| candidate.path == location.queue.path);
        if location.volume != volume || candidates.is_empty() {
            return Err(Error::TicketReused(ticket));
        }
    }
    let new = new
        .into_copy(ticket.clone(), totals, has_slot)
        .failing_over(failover.as_ref().map(|(it, _)| it.ticket.clone()));
    let made = create::make(node, Arc::new(new), candidates).await.map_err(Error::in_transfer);
    match (made, &slot) {
        (Ok(Provisioned { created, is_whole: true, .. }), _) => {
            inbound.end(&ticket).await?;
            Ok(rpc::Arrival { created: Some(created), whole: true, ..Default::default() })
        }
        (Ok(Provisioned { created, .. }), Some(slot)) => {
            *lock(&slot.state.totals) = totals;
            let arrival = listen(node, slot, volume, ticket, created).inspect_err(|_| slot.lease.stop())?;
            if let Some((standby, cut)) = failover {
                fail_over(node, slot, standby, cut).await.inspect_err(|_| slot.lease.stop())?;
            }
            Ok(arrival)
        }
        (Ok(_), None) => Err(StoreError::Busy("receives").into()),
        (Err(error), _) => {
            slot.iter().filter(|_| known.is_none()).for_each(|slot| slot.lease.stop());
            Err(error)
        }
    }
}

/// With the cut that is to become the copy, if any.
fn locate_standby(
    node: &NodeState,
    volume: &VolumeName,
    standby: rpc::StandbyRef,
) -> Result<(VolumeLocation, Option<u64>), Error> {
    let ((path, disk), ticket) = (parse_disk(standby.disk)?, standby.id.parse()?);
    let (host, queue, volume) = (Arc::clone(&node.host), node.queue(&path), volume.clone());
    Ok((VolumeLocation { host, queue, disk, volume, ticket }, standby.cut))
}

/// Has the standby become the copy, unless that is under way, and waits a second for it.
async fn fail_over(
    node: &NodeState,
    slot: &Arc<Slot<Inbound>>,
    standby: VolumeLocation,
    cut: u64,
) -> Result<(), Error> {
    node.transfers.standbys.end(&standby.ticket).await?;
    let mut job = match &mut *lock(&slot.state.from_standby) {
        FromStandby::Failover(job) => job.clone(),
        other => {
            let (watch, own) = (LeaseGuard::new(vec![Arc::clone(&slot.lease)])?, Arc::clone(slot));
            let job = Job::start(watch, move |watch| own.state.fail_over(&standby, cut, watch))?;
            *other = FromStandby::Failover(job.clone());
            job
        }
    };
    Ok(job.outcome().await.map(drop)?)
}

/// Starts the listener, if one is needed and there is none.
fn listen(
    node: &NodeState,
    slot: &Arc<Slot<Inbound>>,
    volume: VolumeName,
    ticket: VolumeName,
    created: rpc::Created,
) -> Result<rpc::Arrival, Error> {
    let Inbound { sender, identity, location, address, .. } = &slot.state;
    let (queue, disk) = (node.queue(&created.pool_path.parse()?), created.disk_id.parse()?);
    location.get_or_init(|| VolumeLocation { host: Arc::clone(&node.host), queue, disk, volume, ticket });
    if let Some(ip) = node.pod_ip.filter(|_| !slot.state.is_local() && address.get().is_none()) {
        let (listener, own) = (Listener::bind(ip, identity, sender)?, Arc::clone(slot));
        address.get_or_init(|| listener.address);
        Job::start(LeaseGuard::new(vec![Arc::clone(&slot.lease)])?, move |watch| {
            let served = listener.serve(watch, || {
                own.state.seed(watch);
                own.state.open()
            });
            match &served {
                Err(CopyError::Relayed(final_failure)) => _ = own.state.final_failure.set(final_failure.clone()),
                _ => own.lease.stop(),
            }
            served
        })?;
    }
    Ok(rpc::Arrival {
        created: Some(created),
        whole: false,
        address: address.get().map(SocketAddr::to_string).unwrap_or_default(),
        certificate: address.get().map(|_| identity.certificate.clone()).unwrap_or_default(),
    })
}

pub async fn commit(node: &NodeState, call: rpc::Admit) -> Result<rpc::Created, Error> {
    let (volume, ticket): (VolumeName, VolumeName) = (call.volume.parse()?, call.ticket.parse()?);
    let _lock = node.transfers.lock_ticket(&ticket).await;
    let committed = node.on_disk(call.disk, move |node, queue, mut disk| {
        node.note_change(&queue.path);
        let committed = disk.commit_copy(&volume, &ticket, call.handed_out);
        if committed.is_ok() {
            disk.update_account()?;
        }
        Ok(committed)
    });
    committed.await?.map_err(|error| Error::from(error).in_transfer())
}
