//! The standbys of one group receive one cut.

use std::{net::IpAddr, slice, sync::OnceLock};

use holdfast_copy::{CopyError, Job, LeaseGuard, Listener, Mirrors, Receiver, TlsIdentity};
use holdfast_proto::{process::lock, rpc::StandbyArrival};
use holdfast_store::{Cut, Generation, Incoming};
use tokio::sync::watch;

use super::Standbys;
use crate::transfers::{VolumeLocation, in_thread};

pub struct Reception {
    pub members: Vec<Recipient>,
    pub cut: Cut,
    /// Its certificate.
    pub sender: Vec<u8>,
    /// It has an address once the sender may come.
    pub arrival: watch::Sender<StandbyArrival>,
    pub job: OnceLock<Job<()>>,
}

pub struct Recipient {
    /// It has the standby's ID for a ticket.
    pub location: VolumeLocation,
    pub last_sent: u64,
}

impl Reception {
    /// Blocks until every standby is level with the cut.
    pub fn run(&self, standbys: &Standbys, ip: IpAddr, watch: &LeaseGuard) -> Result<(), CopyError> {
        let locations = || self.members.iter().map(|it| &it.location);
        let lock = |it: &VolumeLocation| Ok(it.on_disk(|disk| disk.standby_home(&it.ticket))?.lock()?);
        let _locks = locations().map(lock).collect::<Result<Vec<_>, CopyError>>()?;
        // One that has begun to keep a cut shows that all have received it.
        let wholes = locations().map(|it| it.on_disk(|disk| disk.whole_generation(&it.ticket)));
        let wholes: Vec<_> = wholes.collect::<Result<_, _>>()?;
        let agreed: Vec<u64> = wholes.iter().flatten().copied().collect();
        locations().try_for_each(|it| keep(standbys, it, &agreed, watch))?;
        if wholes.iter().all(|whole| *whole == Some(self.cut.id)) {
            return Ok(());
        }

        let (has, identity) = (self.members.iter().map(Recipient::has).collect::<Result<_, _>>()?, TlsIdentity::new()?);
        let listener = Listener::bind(ip, &identity, &self.sender)?;
        let (address, certificate) = (listener.address.to_string(), identity.certificate);
        self.arrival.send_replace(StandbyArrival { done: false, address, certificate, has });
        let mut link = listener.into_link(watch)?;
        for it in locations() {
            let record = || it.on_disk(|disk| disk.note_received(&it.ticket, self.cut));
            link = link.receive_round(watch, || open(it), record).inspect_err(|_| make_room(it))?;
        }
        link.close();
        locations().try_for_each(|it| keep(standbys, it, &[self.cut.id], watch))
    }
}

impl Recipient {
    /// The cut from which it needs only the changes, or zero.
    fn has(&self) -> Result<u64, CopyError> {
        let (id, last_sent) = (&self.location.ticket, self.last_sent);
        let (continues, home) =
            self.location.on_disk(|disk| Ok((disk.continues_from(id, last_sent)?, disk.incoming_home(id)?)))?;
        Generation::erase_disowned(&home).map_err(in_thread)?;
        Ok(if continues { last_sent } else { 0 })
    }
}

fn open(standby: &VolumeLocation) -> Result<Receiver, CopyError> {
    let Incoming { data, farm, totals } = standby.on_disk(|disk| disk.open_incoming(&standby.ticket))?;
    Ok(Receiver::open(data, &standby.ticket, totals, None, None, Box::new(|_| Ok(())))?.working_in(farm))
}

/// A round that has filled the disk must not leave it so.
fn make_room(standby: &VolumeLocation) {
    let home = standby.on_disk(|disk| disk.incoming_in_the_way(&standby.ticket));
    if let Err(error) = home.and_then(|home| home.iter().try_for_each(Incoming::erase).map_err(in_thread)) {
        tracing::warn!(standby = %standby.ticket, "cannot erase the partial copy of a standby: {error}");
    }
}

/// Brings the kept copy level, if the incoming one holds one of these cuts or is the only whole one.
fn keep(standbys: &Standbys, standby: &VolumeLocation, agreed: &[u64], watch: &LeaseGuard) -> Result<(), CopyError> {
    let id = &standby.ticket;
    let Some(pair) = standby.on_disk(|disk| disk.open_for_keeping(id, agreed))? else { return Ok(()) };
    let (mut mirrors, pairs) =
        (lock(&standbys.kept).remove(id).unwrap_or_else(Mirrors::lasting), slice::from_ref(&pair));
    if mirrors.last_round(pairs, watch)?.is_disturbed {
        return Err(CopyError::NotAtRest);
    }
    mirrors.settle(pairs)?;
    standby.on_disk(|disk| disk.note_kept(id))?;
    lock(&standbys.kept).insert(id.clone(), mirrors);
    Ok(())
}
