//! The calls to the node that receives a move or a clone.

use std::{net::SocketAddr, sync::Arc};

use holdfast_copy::{CopyError, Identity, Job, Listener, Watch};
use holdfast_proto::{VolumeName, process::lock, rpc};
use holdfast_store::{Made, StoreError, parse_create};

use super::create;
use crate::{
    error::Error,
    node::NodeState,
    transfers::{Inbound, Place, Slot},
};

pub async fn arrive(node: &NodeState, call: rpc::Arrive) -> Result<rpc::Arrival, Error> {
    let ticket: VolumeName = call.ticket.parse()?;
    let create = call.create.ok_or(StoreError::Incomplete("a volume"))?;
    let (totals, sender) = (call.totals.ok_or(StoreError::Incomplete("the totals"))?, call.sender_certificate);
    if !sender.is_empty() && node.pod_ip.is_none() {
        return Err(Error::NoPodIp);
    }
    node.open_accounts(&create.neighbours).await?;
    let (new, mut candidates) = parse_create(create)?;
    let (volume, inbound) = (new.name().clone(), &node.transfers.inbound);
    let _turns = (node.transfers.turn(&ticket).await, node.turns.take([volume.clone()].into()).await);

    let slot = match inbound.renew(&ticket).filter(|slot| slot.state.sender == sender) {
        Some(slot) => Some(slot),
        None => {
            let (place, address, verdict) = Default::default();
            let state = Inbound { sender, identity: Identity::new()?, totals: totals.into(), place, address, verdict };
            inbound.begin(&ticket, call.max_transfers, state).await?
        }
    };
    if let Some(verdict) = slot.as_ref().and_then(|slot| slot.state.verdict.get()) {
        inbound.end(&ticket).await?;
        return Err(CopyError::Relayed(verdict.clone()).into());
    }
    let has_slot = slot.as_ref().is_some_and(|slot| inbound.resume(slot, call.max_transfers));
    let known = slot.as_ref().and_then(|slot| slot.state.place.get());
    if let Some(place) = known {
        // No other path may get a second copy because this one is slow to answer.
        candidates.retain(|candidate| candidate.path == place.lane.path);
        if place.volume != volume || candidates.is_empty() {
            return Err(Error::TicketReused(ticket));
        }
    }
    let new = new.into_copy(ticket.clone(), totals, has_slot);
    let made = create::make(node, Arc::new(new), candidates).await.map_err(Error::in_transfer);
    match (made, &slot) {
        (Ok(Made { created, is_whole: true, .. }), _) => {
            inbound.end(&ticket).await?;
            Ok(rpc::Arrival { created: Some(created), whole: true, ..Default::default() })
        }
        (Ok(Made { created, .. }), Some(slot)) => {
            *lock(&slot.state.totals) = totals;
            expect(node, slot, volume, ticket, created).inspect_err(|_| slot.control.stop())
        }
        (Ok(_), None) => Err(StoreError::Busy("receives").into()),
        (Err(error), _) => {
            slot.iter().filter(|_| known.is_none()).for_each(|slot| slot.control.stop());
            Err(error)
        }
    }
}

/// Starts the listener, if one is needed and there is none.
fn expect(
    node: &NodeState,
    slot: &Arc<Slot<Inbound>>,
    volume: VolumeName,
    ticket: VolumeName,
    created: rpc::Created,
) -> Result<rpc::Arrival, Error> {
    let Inbound { sender, identity, place, address, .. } = &slot.state;
    let (lane, disk) = (node.lane(&created.pool_path.parse()?), created.disk_id.parse()?);
    place.get_or_init(|| Place { host: Arc::clone(&node.host), lane, disk, volume, ticket });
    if let Some(ip) = node.pod_ip.filter(|_| !slot.state.is_local() && address.get().is_none()) {
        let (listener, own) = (Listener::bind(ip, identity, sender)?, Arc::clone(slot));
        address.get_or_init(|| listener.address);
        Job::start(Watch::new(vec![Arc::clone(&slot.control)])?, move |watch| {
            let served = listener.serve(watch, || own.state.open());
            match &served {
                Err(CopyError::Relayed(verdict)) => _ = own.state.verdict.set(verdict.clone()),
                _ => own.control.stop(),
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

pub async fn admit(node: &NodeState, call: rpc::Admit) -> Result<rpc::Created, Error> {
    let (volume, ticket): (VolumeName, VolumeName) = (call.volume.parse()?, call.ticket.parse()?);
    let _turn = node.transfers.turn(&ticket).await;
    let committed = node.on_disk(call.disk, move |node, lane, mut disk| {
        node.note_change(&lane.path);
        let committed = disk.admit(&volume, &ticket, call.handed_out);
        if committed.is_ok() {
            disk.post_share()?;
        }
        Ok(committed)
    });
    committed.await?.map_err(|error| Error::from(error).in_transfer())
}
