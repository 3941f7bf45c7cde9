//! The calls to a transfer's target, and the one that ends either side.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock},
};

use futures::future::join_all;
use holdfast_proto::{
    VolumeName,
    process::lock,
    rpc::{self, Failure, Totals},
};
use twox_hash::XxHash3_64;

use super::{
    Fault,
    control::{Job, Watch},
    journal::CHECKPOINT_BYTES,
    listener::Listener,
    receiver::{Receiver, Target},
    registry::{Place, Slot},
    tls::Identity,
    verdict::{Bound, sort},
};
use crate::{
    Agent,
    disk::{Disk, Made, Maker},
    error::Error,
    lane::Lane,
    request::{self, NewCopy},
};

/// Half a block, which is what a file wastes on average.
const BYTES_FOR_AN_ENTRY: u64 = 2048;

pub struct Inbound {
    /// Its certificate. Empty if it is on this node.
    sender: Vec<u8>,
    pub identity: Identity,
    totals: Mutex<Totals>,
    place: OnceLock<Place>,
    address: OnceLock<SocketAddr>,
    /// Why the copy cannot be made. The link may break before the sender has heard it.
    verdict: OnceLock<Failure>,
}

impl Inbound {
    pub fn is_local(&self) -> bool {
        self.sender.is_empty()
    }

    /// Begins an attempt.
    pub fn open(&self) -> Result<Receiver, Error> {
        let place = self.place.get().ok_or(Fault::Stopped)?;
        let own = place.clone();
        let save = Box::new(move |stage| own.on_disk(|disk| disk.note_stage(&own.volume, &own.ticket, stage)));
        let (totals, salt) = (*lock(&self.totals), XxHash3_64::oneshot(place.ticket.as_str().as_bytes()));
        // In one step, so that no earlier attempt can record another checkpoint before this one has the copy locked.
        place.on_disk(|disk| {
            let (content, checkpoint) = disk.open_copy(&place.volume, &place.ticket)?;
            let limit = disk.records.last_read(&place.volume).and_then(|it| Some((it.backend()?, it.bytes)));
            let bound = limit.map(|(backend, bytes)| Bound { backend, bytes, totals });
            Receiver::new(Target { content, totals, checkpoint, checkpoint_bytes: CHECKPOINT_BYTES, save, salt })
                .map(|receiver| receiver.within(bound))
        })
    }
}

impl Agent {
    pub(crate) async fn arrive(&self, call: rpc::Arrive) -> Result<rpc::Arrival, Error> {
        let ticket: VolumeName = call.ticket.parse()?;
        let create = call.create.ok_or(Error::Incomplete("a volume"))?;
        let (totals, sender) = (call.totals.ok_or(Error::Incomplete("the totals"))?, call.sender_certificate);
        if !sender.is_empty() && self.pod_ip.is_none() {
            return Err(Fault::NoPodIp.into());
        }
        self.open_accounts(&create.neighbours).await?;
        let (mut new, mut candidates) = request::create(create)?;
        let (volume, inbound) = (new.record.name.clone(), &self.transfers.inbound);
        let _turns = (self.transfers.turn(&ticket).await, self.turns.take([volume.clone()].into()).await);

        let slot = match inbound.renew(&ticket).filter(|slot| slot.state.sender == sender) {
            Some(slot) => Some(slot),
            None => {
                let (place, address, verdict) = Default::default();
                let state =
                    Inbound { sender, identity: Identity::new()?, totals: totals.into(), place, address, verdict };
                inbound.begin(&ticket, call.max_transfers, state).await?
            }
        };
        if let Some(verdict) = slot.as_ref().and_then(|slot| slot.state.verdict.get()) {
            inbound.end(&ticket).await?;
            return Err(Error::Relayed(verdict.clone()));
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
        // The receiver allows room for each entry, so a sender must not get that for nothing.
        let needed = totals.bytes.saturating_add(totals.entries.saturating_mul(BYTES_FOR_AN_ENTRY));
        // The size of a guest is only a wish, and may be more than any disk has.
        let reserved = if new.rules.guest { needed } else { new.record.bytes.max(needed) };
        new.copy = Some(NewCopy { ticket: ticket.clone(), reserved, has_slot });
        new.record = new.record.made_by(Maker::Agent);
        let made = self.make(Arc::new(new), candidates).await.map_err(sort);
        match (made, &slot) {
            (Ok(Made { created, is_whole: true, .. }), _) => {
                inbound.end(&ticket).await?;
                Ok(rpc::Arrival { created: Some(created), whole: true, ..Default::default() })
            }
            (Ok(Made { created, .. }), Some(slot)) => {
                *lock(&slot.state.totals) = totals;
                self.expect(slot, volume, ticket, created).inspect_err(|_| slot.control.stop())
            }
            (Ok(_), None) => Err(Error::Busy("receives")),
            (Err(error), _) => {
                slot.iter().filter(|_| known.is_none()).for_each(|slot| slot.control.stop());
                Err(error)
            }
        }
    }

    /// Starts the listener, if one is needed and there is none.
    fn expect(
        &self,
        slot: &Arc<Slot<Inbound>>,
        volume: VolumeName,
        ticket: VolumeName,
        created: rpc::Created,
    ) -> Result<rpc::Arrival, Error> {
        let Inbound { sender, identity, place, address, .. } = &slot.state;
        let (lane, disk) = (self.lane(&created.pool_path.parse()?), created.disk_id.parse()?);
        place.get_or_init(|| Place { host: Arc::clone(&self.host), lane, disk, volume, ticket });
        if let Some(ip) = self.pod_ip.filter(|_| !slot.state.is_local() && address.get().is_none()) {
            let (listener, own) = (Listener::bind(ip, identity.server(sender)?)?, Arc::clone(slot));
            address.get_or_init(|| listener.address);
            Job::start(Watch::new(vec![Arc::clone(&slot.control)])?, move |watch| {
                let served = listener.serve(watch, || own.state.open());
                match &served {
                    Err(Error::Relayed(verdict)) => _ = own.state.verdict.set(verdict.clone()),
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

    pub(crate) async fn admit(&self, call: rpc::Admit) -> Result<rpc::Created, Error> {
        let (volume, ticket): (VolumeName, VolumeName) = (call.volume.parse()?, call.ticket.parse()?);
        let _turn = self.transfers.turn(&ticket).await;
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            agent.note_change(&lane.path);
            let created = disk.admit(&volume, &ticket, call.handed_out).map_err(sort)?;
            disk.post_share()?;
            Ok(created)
        })
        .await
    }

    pub(crate) async fn abort(&self, call: rpc::Abort) -> Result<(), Error> {
        let ticket: VolumeName = call.ticket.parse()?;
        let _turn = self.transfers.turn(&ticket).await;
        let (sent, received) = tokio::join!(self.transfers.outbound.end(&ticket), self.transfers.inbound.end(&ticket));
        sent.and(received)?;
        if call.disk.is_some() {
            let step = move |agent: &Self, lane: &Arc<Lane>, mut disk: Disk<'_>| {
                agent.note_change(&lane.path);
                disk.abort(&ticket)
            };
            return self.on_disk(call.disk, step).await;
        }
        let aborts = self.lanes().into_iter().map(|lane| {
            let ticket = ticket.clone();
            async move {
                let aborted = self.on_any_disk(&lane, move |mut disk| disk.abort(&ticket)).await;
                self.note_change(&lane.path);
                aborted.map(drop)
            }
        });
        join_all(aborts).await.into_iter().collect()
    }
}
