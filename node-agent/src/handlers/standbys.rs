//! The calls that send and receive standbys, and that discard them.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use holdfast_copy::{CopyError, Job, LeaseGuard, parse_address};
use holdfast_proto::{
    VolumeName,
    rpc::{self, StandbyArrival, StandbyProgress, StandbyStep},
};
use holdfast_store::{Cut, Disk, NewMirror, NewStandby, Permit, StoreError, admit_standby, parse_disk};

use super::reclaim::deadline;
use crate::{
    error::Error,
    node::NodeState,
    queue::PoolQueue,
    snapshots::Terms,
    standbys::{Mirrored, Reception, Recipient, Step},
    transfers::{Slot, VolumeLocation},
};

/// In each direction. Each has a thread, and reads or writes as fast as its disk can.
const MAX_GROUPS_AT_ONCE: u32 = 8;

pub async fn send(node: &NodeState, call: rpc::SendStandbys) -> Result<StandbyProgress, Error> {
    let step = match (call.step.try_into().or(Err(StoreError::UnknownCall))?, call.arrival.unwrap_or_default()) {
        (StandbyStep::Level, _) => Step::Level,
        (StandbyStep::Cut, _) => Step::Cut,
        (StandbyStep::Send, StandbyArrival { address, certificate, has, .. }) => {
            Step::Send { address: parse_address(&address)?, certificate, has }
        }
    };
    let member = |call: rpc::Mirror| {
        let (new, (path, disk)) = (NewMirror::try_from(&call)?, parse_disk(call.disk)?);
        let (host, queue, volume, ticket) =
            (Arc::clone(&node.host), node.queue(&path), new.volume.clone(), new.id.clone());
        Ok(Mirrored {
            new,
            rules: call.rules.unwrap_or_default(),
            location: VolumeLocation { host, queue, disk, volume, ticket },
        })
    };
    let members = call.mirrors.into_iter().map(member).collect::<Result<Vec<_>, StoreError>>()?;
    let lock = node.transfers.lock_tickets(distinct(members.iter().map(|it| &it.new.id))?).await;
    node.open_accounts(&call.neighbours).await?;
    let (standbys, throttle) = (&node.transfers.standbys, &node.transfers.throttle);
    let source = standbys.source_of(members).await?;
    source.keep_files_open_for(Duration::from_millis(call.keep_open_millis));
    if matches!(step, Step::Send { .. }) {
        throttle.set(call.bytes_per_second);
    }
    let mut job = match source.job_of(call.cut, &step) {
        Some(job) => job,
        None => {
            source.halt().await?;
            // An attempt that has begun goes on, so that no pause is wasted.
            if step == Step::Level && standbys.sending() >= MAX_GROUPS_AT_ONCE as usize {
                return Err(Error::TooManyStandbysAtOnce);
            }
            let terms = Terms::new(call.cut, call.pods, call.max_pause_millis, node.freezer.clone());
            source.start(step, terms, Arc::clone(throttle))?
        }
    };
    drop(lock);
    Ok(job.outcome().await.inspect_err(|_| source.give_up(&job))?.unwrap_or_default())
}

/// Two members with one ID would wait for each other's lock.
fn distinct<'a>(ids: impl ExactSizeIterator<Item = &'a VolumeName>) -> Result<BTreeSet<VolumeName>, StoreError> {
    let (count, set): (_, BTreeSet<_>) = (ids.len(), ids.cloned().collect());
    if count > 0 && count == set.len() { Ok(set) } else { Err(StoreError::MissingField("an ID for each standby")) }
}

pub async fn receive(node: &NodeState, call: rpc::ReceiveStandbys) -> Result<StandbyArrival, Error> {
    let news = call.standbys.into_iter().map(NewStandby::try_from).collect::<Result<Vec<_>, _>>()?;
    let cut = Cut::from(call.cut.ok_or(StoreError::MissingField("a cut"))?);
    let lock = node.transfers.lock_tickets(distinct(news.iter().map(|it| &it.id))?).await;
    let (receptions, first) = (&node.transfers.standbys.receptions, news[0].id.clone());
    let is_same = |slot: &Arc<Slot<Reception>>| {
        let Reception { members, sender, .. } = &slot.state;
        (slot.state.cut.id, sender) == (cut.id, &call.sender_certificate)
            && members.iter().map(|it| &it.location.ticket).eq(news.iter().map(|it| &it.id))
    };
    let done = StandbyArrival { done: true, ..StandbyArrival::default() };
    let slot = match receptions.renew(&first).filter(is_same) {
        Some(slot) => slot,
        None => {
            node.open_accounts(&call.neighbours).await?;
            match begin(node, news, cut, call.sender_certificate).await.map_err(Error::in_transfer)? {
                Some(slot) => slot,
                None => return Ok(done),
            }
        }
    };
    drop(lock);
    let (mut job, mut arrival) =
        (slot.state.job.get().ok_or(CopyError::Stopped)?.clone(), slot.state.arrival.subscribe());
    let is_ready = async { arrival.wait_for(|it| !it.address.is_empty()).await.map(drop) };
    let outcome = tokio::select! {
        biased;
        outcome = job.outcome() => outcome,
        _ = is_ready, if !call.is_sent => Ok(None),
    };
    if !matches!(outcome, Ok(None)) {
        slot.lease.stop();
    }
    Ok(outcome?.map_or_else(|| slot.state.arrival.borrow().clone(), |()| done))
}

/// Gives nothing if the standbys are level with the cut already.
async fn begin(
    node: &NodeState,
    news: Vec<NewStandby>,
    cut: Cut,
    sender: Vec<u8>,
) -> Result<Option<Arc<Slot<Reception>>>, Error> {
    let (ip, standbys, first) = (node.pod_ip.ok_or(Error::NoPodIp)?, &node.transfers.standbys, news[0].id.clone());
    for new in &news {
        standbys.end(&new.id).await?;
    }
    let (mut members, mut are_level) = (Vec::new(), true);
    for new in news {
        let (host, queue, last_sent) = (Arc::clone(&node.host), node.queue(new.path()), new.last_sent);
        let (volume, ticket, own_host) = (new.volume().clone(), new.id.clone(), Arc::clone(&host));
        let (disk, is_level) = queue.run(move |cache| admit_standby(&own_host, cache, &new, cut)).await?;
        are_level &= is_level;
        members.push(Recipient { location: VolumeLocation { host, queue, disk, volume, ticket }, last_sent });
    }
    if are_level {
        return Ok(None);
    }
    let reception = Reception { members, cut, sender, arrival: Default::default(), job: OnceLock::new() };
    let slot =
        standbys.receptions.begin(&first, MAX_GROUPS_AT_ONCE, reception).await?.ok_or(Error::TooManyStandbysAtOnce)?;
    let (own, node, watch) = (Arc::clone(&slot), node.clone(), LeaseGuard::new(vec![Arc::clone(&slot.lease)])?);
    let job = Job::start(watch, move |watch| {
        let received = own.state.run(&node.transfers.standbys, ip, watch);
        own.state.members.iter().for_each(|it| node.note_change(&it.location.queue.path));
        received
    });
    let job = job.inspect_err(|_| slot.lease.stop())?;
    slot.state.job.get_or_init(|| job);
    Ok(Some(slot))
}

pub async fn discard(
    node: &NodeState,
    call: rpc::DiscardStandby,
    permit: Permit,
    deadline: Instant,
) -> Result<(), Error> {
    let id: VolumeName = call.id.parse()?;
    let _lock = node.transfers.lock_ticket(&id).await;
    node.transfers.standbys.end(&id).await?;
    node.transfers.standbys.forget_kept(&id);
    node.on_disk(call.disk, move |node, queue, mut disk| {
        disk.discard_standby(&id, call.keep, (Some(&permit), deadline)).map(|()| node.note_change(&queue.path))
    })
    .await
}

/// Erases a disk's mirrors when it runs short of space. A volume matters more than the age of its standby.
pub async fn shed_mirrors(node: &NodeState, queue: &Arc<PoolQueue>) -> Result<(), Error> {
    let rules = node.transfers.standbys.rules();
    for id in node.on_any_disk(queue, move |disk| disk.mirrors_in_the_way(&rules)).await?.unwrap_or_default() {
        let _lock = node.transfers.lock_ticket(&id).await;
        node.transfers.standbys.end(&id).await?;
        let own = id.clone();
        let discard = move |mut disk: Disk<'_>| {
            disk.discard_standby(&own, None, (None, deadline())).map(|()| disk.into_erasing())
        };
        if let Some(erasing) = node.on_any_disk(queue, discard).await? {
            tokio::spawn(queue.erase(id.clone(), Arc::new(erasing), id.to_string()));
        }
    }
    Ok(())
}
