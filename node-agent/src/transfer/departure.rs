//! The calls to a transfer's source.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

use holdfast_proto::{
    VolumeName,
    process::lock,
    rpc::{self, FailureKind, Totals},
};

use super::{
    Content, Fault, PORTS,
    arrival::Inbound,
    channel::Channel,
    control::{Control, Job, Throttle, Watch},
    registry::{Place, Slot},
    sender::{Source, send},
    tls::Identity,
    verdict::sort,
    walk::measure,
};
use crate::{Agent, disk::Record, error::Error, request};

pub struct Outbound {
    pub place: Place,
    pub is_sealed: bool,
    identity: Identity,
    measuring: Mutex<Option<Job<Totals>>>,
    attempt: Mutex<Option<Attempt>>,
    progress: AtomicU64,
    /// How many volumes the node may send at once.
    most: AtomicU32,
}

#[derive(Clone)]
struct Attempt {
    /// The receiver's certificate, which is new whenever its listener is.
    receiver: Vec<u8>,
    control: Arc<Control>,
    job: Job<()>,
}

enum Destination {
    Remote(SocketAddr, Vec<u8>),
    Local(Arc<Slot<Inbound>>),
}

impl Outbound {
    fn open(&self) -> Result<Content, Error> {
        let Place { volume, ticket, .. } = &self.place;
        self.place.on_disk(|disk| {
            let (record, folder) = disk.departing(volume, self.is_sealed.then_some(ticket))?;
            disk.content(&record, folder)
        })
    }

    fn copy(&self, destination: Destination, throttle: &Throttle, watch: &Watch) -> Result<(), Error> {
        let (Self { place, is_sealed, progress, .. }, content) = (self, &self.open()?);
        // A pod that had resolved the path before the seal may have got its mount since.
        let confirm = || match is_sealed {
            true => place.on_disk(|disk| disk.check_unused(&place.volume, &place.ticket)),
            // One that was sealed on a read-only disk may be released once that is mended.
            false => place.on_disk(|disk| disk.departing(&place.volume, None).map(drop)),
        };
        let source = Source { content, is_sealed: *is_sealed, watch, throttle, progress, confirm: &confirm };
        match destination {
            Destination::Remote(address, certificate) => {
                send(&source, &mut Channel::dial(address, self.identity.client(&certificate)?, watch)?)
            }
            Destination::Local(inbound) => {
                send(&source, &mut inbound.state.open()?).inspect(|()| inbound.is_done.store(true, Ordering::Relaxed))
            }
        }
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, Fault> {
    let is_an_agents = |address: &SocketAddr| {
        let ip = address.ip().to_canonical();
        PORTS.contains(&address.port()) && !ip.is_unspecified() && !ip.is_multicast()
    };
    text.parse().ok().filter(is_an_agents).ok_or_else(|| Fault::BadAddress(text.to_owned()))
}

impl Agent {
    pub(crate) async fn depart(&self, call: rpc::Depart, keeps_seal: bool) -> Result<rpc::Departure, Error> {
        let (record, slot) = self.ready(call, keeps_seal).await.map_err(sort)?;
        let mut job = match &mut *lock(&slot.state.measuring) {
            Some(job) => job.clone(),
            none => {
                self.take_turn(&slot)?;
                let (watch, own) = (Watch::new(vec![Arc::clone(&slot.control)])?, Arc::clone(&slot));
                let work = move |watch: &Watch| measure(&own.state.open()?, own.state.is_sealed, watch);
                none.insert(Job::start(watch, work)?).clone()
            }
        };
        let totals = job.outcome().await.inspect_err(|error| {
            *lock(&slot.state.measuring) = None;
            if error.kind() != FailureKind::Transient {
                slot.control.stop();
            }
        })?;
        Ok(rpc::Departure { volume: Some(record.into()), totals, certificate: slot.state.identity.certificate.clone() })
    }

    fn take_turn(&self, slot: &Slot<Outbound>) -> Result<(), Error> {
        let has_turn = self.transfers.outbound.resume(slot, slot.state.most.load(Ordering::Relaxed));
        if has_turn { Ok(()) } else { Err(Error::Busy("sends")) }
    }

    async fn ready(&self, call: rpc::Depart, keeps_seal: bool) -> Result<(Record, Arc<Slot<Outbound>>), Error> {
        let (volume, ticket): (VolumeName, VolumeName) = (call.volume.parse()?, call.ticket.parse()?);
        let ((path, disk), outbound) = (request::disk(call.disk.clone())?, &self.transfers.outbound);
        let _turn = self.transfers.turn(&ticket).await;
        let earlier = outbound.renew(&ticket);
        let is_new = earlier.is_none();
        let slot = match earlier {
            Some(slot) => slot,
            None => {
                let (host, lane) = (Arc::clone(&self.host), self.lane(&path));
                let state = Outbound {
                    place: Place { host, lane, disk: disk.clone(), volume: volume.clone(), ticket: ticket.clone() },
                    is_sealed: call.seal,
                    identity: Identity::new()?,
                    measuring: Mutex::default(),
                    attempt: Mutex::default(),
                    progress: 0.into(),
                    most: 0.into(),
                };
                outbound.begin(&ticket, call.max_transfers, state).await?.ok_or(Error::Busy("sends"))?
            }
        };
        let Outbound { place, is_sealed, .. } = &slot.state;
        if (&place.lane.path, &place.disk, &place.volume, *is_sealed) != (&path, &disk, &volume, call.seal) {
            return Err(Error::TicketReused(ticket));
        }
        slot.state.most.store(call.max_transfers, Ordering::Relaxed);
        let seal = call.seal.then(|| ticket.clone());
        let record = self.on_disk(call.disk, move |agent, lane, mut disk| {
            if lane.is_erasing(&volume) {
                return Err(Error::StillErasing(volume));
            }
            if let Some(ticket) = &seal {
                let is_being_cloned = agent.transfers.is_cloning(&lane.path, &volume);
                let is_fresh = disk.seal(&volume, ticket, is_being_cloned).map_err(Fault::of_seal)?;
                if is_fresh || is_new {
                    agent.note_change(&lane.path);
                    let checked = disk.check_unused(&volume, ticket);
                    // An older seal may have been copied, and that copy would miss what is written from now on.
                    if is_fresh && !keeps_seal && matches!(checked, Err(Error::Mounted { .. })) {
                        disk.unseal(&volume, ticket)?;
                    }
                    checked?;
                }
            }
            disk.departing(&volume, seal.as_ref()).map(|(record, _)| record)
        });
        match record.await {
            Ok(record) => Ok((record, slot)),
            Err(error) => {
                // Only a seal that has been checked for users has a departure.
                if is_new || !matches!(error, Error::Stalled(_)) {
                    slot.control.stop();
                }
                Err(error)
            }
        }
    }

    pub(crate) async fn send(&self, call: rpc::Send) -> Result<rpc::Progress, Error> {
        let ticket: VolumeName = call.ticket.parse()?;
        let address = (!call.address.is_empty()).then(|| parse_address(&call.address)).transpose()?;
        let turn = self.transfers.turn(&ticket).await;
        let slot = self.transfers.outbound.renew(&ticket).ok_or_else(|| Error::UnknownTicket(ticket.clone()))?;
        self.transfers.throttle.set(call.bytes_per_second);
        let destination = match address {
            Some(address) => Destination::Remote(address, call.certificate),
            None => match self.transfers.inbound.renew(&ticket).filter(|inbound| inbound.state.is_local()) {
                Some(inbound) => Destination::Local(inbound),
                None if slot.is_done.load(Ordering::Relaxed) => return Ok(progress(&slot, true)),
                None => return Err(Error::UnknownTicket(ticket)),
            },
        };
        let mut job = self.attempt(&slot, destination)?;
        drop(turn);
        match job.outcome().await {
            Ok(outcome) => Ok(progress(&slot, outcome.is_some())),
            Err(error) => {
                lock(&slot.state.attempt).take_if(|attempt| attempt.job.is(&job));
                if error.kind() != FailureKind::Transient {
                    // If it is in use, the next departure looks for users again, and lifts the seal.
                    slot.control.stop();
                } else if !slot.state.is_sealed {
                    // It may have outgrown what was announced.
                    *lock(&slot.state.measuring) = None;
                }
                Err(error)
            }
        }
    }

    /// The attempt for this destination, which is started if there is none.
    fn attempt(&self, slot: &Arc<Slot<Outbound>>, destination: Destination) -> Result<Job<()>, Error> {
        let (receiver, other_end) = match &destination {
            Destination::Remote(_, certificate) => (certificate.clone(), None),
            Destination::Local(inbound) => {
                (inbound.state.identity.certificate.clone(), Some(Arc::clone(&inbound.control)))
            }
        };
        let mut current = lock(&slot.state.attempt);
        match &*current {
            Some(attempt) if attempt.receiver == receiver && attempt.control.renew() => return Ok(attempt.job.clone()),
            Some(attempt) => attempt.control.stop(),
            None => {}
        }
        self.take_turn(slot)?;
        let control = Arc::<Control>::default();
        let watch =
            Watch::new([Arc::clone(&slot.control), Arc::clone(&control)].into_iter().chain(other_end).collect())?;
        let (own, transfers) = (Arc::clone(slot), Arc::clone(&self.transfers));
        slot.is_done.store(false, Ordering::Relaxed);
        let job = Job::start(watch, move |watch| {
            own.state
                .copy(destination, &transfers.throttle, watch)
                .inspect(|()| own.is_done.store(true, Ordering::Relaxed))
        })?;
        Ok(current.insert(Attempt { receiver, control, job }).job.clone())
    }
}

fn progress(slot: &Slot<Outbound>, done: bool) -> rpc::Progress {
    rpc::Progress { bytes: slot.state.progress.load(Ordering::Relaxed), done }
}
