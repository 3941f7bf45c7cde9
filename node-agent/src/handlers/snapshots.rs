//! The calls that take snapshots, discard them, and roll a volume back.

use std::{sync::Arc, time::Instant};

use holdfast_copy::{CopyError, Job, LeaseGuard};
use holdfast_proto::{
    VolumeName,
    process::lock,
    rpc::{self, SnapshotProgress, SnapshotStep},
};
use holdfast_store::{NewSnapshot, Permit, StoreError, parse_disk};

use crate::{
    error::Error,
    node::NodeState,
    snapshots::{Group, Member, Terms},
    transfers::{Slot, VolumeLocation},
};

/// Each has a thread, and reads as fast as its disk can.
const MAX_GROUPS_AT_ONCE: u32 = 8;

pub async fn take(node: &NodeState, call: rpc::TakeSnapshots) -> Result<SnapshotProgress, Error> {
    let step = call.step.try_into().or(Err(StoreError::UnknownCall))?;
    let member = |call: rpc::NewSnapshot| {
        let ((path, disk), new) = (parse_disk(call.disk.clone())?, NewSnapshot::try_from(call)?);
        let (host, queue, volume, ticket) =
            (Arc::clone(&node.host), node.queue(&path), new.volume.clone(), new.id.clone());
        Ok(Member { new, location: VolumeLocation { host, queue, disk, volume, ticket } })
    };
    let members = call.snapshots.iter().cloned().map(member).collect::<Result<Vec<_>, StoreError>>()?;
    let ids: Vec<_> = members.iter().map(|it| it.new.id.clone()).collect();
    let lock = node.transfers.lock_tickets(ids.iter().cloned().collect()).await;
    if step == SnapshotStep::Finish {
        return finish(node, call, &ids).await;
    }
    node.open_accounts(&call.neighbours).await?;
    let slot = slot_of(node, members, step).await?;
    let terms = Terms::new(call.cut, call.pods, call.max_pause_millis, node.freezer.clone());
    let (mut job, is_own) = job_for(&slot, step, terms)?;
    drop(lock);
    match job.outcome().await {
        Ok(Some(progress)) if is_own => {
            if progress.whole {
                slot.lease.stop();
            }
            Ok(progress)
        }
        Err(error) if is_own => {
            slot.lease.stop();
            slot.state.members.iter().for_each(|it| node.note_change(&it.location.queue.path));
            Err(error.into())
        }
        _ => Ok(SnapshotProgress::default()),
    }
}

/// The slot of just these snapshots. Only the first step may begin one.
async fn slot_of(node: &NodeState, members: Vec<Member>, step: SnapshotStep) -> Result<Arc<Slot<Group>>, Error> {
    let (groups, first) = (&node.transfers.snapshots, members.first().ok_or(StoreError::MissingField("a snapshot"))?);
    let is_same =
        |slot: &Arc<Slot<Group>>| slot.state.members.iter().map(|it| &it.new).eq(members.iter().map(|it| &it.new));
    if let Some(slot) = groups.renew(&first.new.id).filter(is_same) {
        return Ok(slot);
    }
    if step != SnapshotStep::Level {
        return Err(CopyError::Stopped.into());
    }
    for member in &members {
        node.transfers.end_snapshot(&member.new.id).await?;
    }
    let ticket = first.new.id.clone();
    groups.begin(&ticket, MAX_GROUPS_AT_ONCE, Group::new(members)).await?.ok_or(Error::TooManySnapshotsAtOnce)
}

/// The job of this step, or the one that must end before it can begin, and whether it is the former.
fn job_for(slot: &Arc<Slot<Group>>, step: SnapshotStep, terms: Terms) -> Result<(Job<SnapshotProgress>, bool), Error> {
    let mut current = lock(&slot.state.step);
    match &*current {
        Some((cut, at, job)) if (*cut, *at) == (terms.cut, step) => return Ok((job.clone(), true)),
        Some((_, _, job)) if !job.has_ended() => return Ok((job.clone(), false)),
        Some((cut, at, _)) if *cut == terms.cut && *at < step => {}
        Some((cut, ..)) if *cut != terms.cut && step == SnapshotStep::Level => {}
        None if step == SnapshotStep::Level => {}
        _ => return Err(CopyError::Stopped.into()),
    }
    let (cut, own, watch) = (terms.cut, Arc::clone(slot), LeaseGuard::new(vec![Arc::clone(&slot.lease)])?);
    let job = Job::start(watch, move |watch| own.state.run(step, &terms, watch))?;
    *current = Some((cut, step, job.clone()));
    Ok((job, true))
}

async fn finish(node: &NodeState, call: rpc::TakeSnapshots, ids: &[VolumeName]) -> Result<SnapshotProgress, Error> {
    for (snapshot, id) in call.snapshots.into_iter().zip(ids.iter().cloned()) {
        node.transfers.end_snapshot(&id).await?;
        node.on_disk(snapshot.disk, move |node, queue, mut disk| {
            disk.finish_snapshot(&id, call.cut).map(|()| node.note_change(&queue.path))
        })
        .await?;
    }
    Ok(SnapshotProgress { done: true, whole: true, ..SnapshotProgress::default() })
}

pub async fn discard(
    node: &NodeState,
    call: rpc::DiscardSnapshot,
    permit: Permit,
    deadline: Instant,
) -> Result<(), Error> {
    let id: VolumeName = call.id.parse()?;
    let _lock = node.transfers.lock_ticket(&id).await;
    node.transfers.end_snapshot(&id).await?;
    // The snapshot that a clone is made from has the clone's ticket for its ID.
    if !call.only_partial {
        node.transfers.outbound.end(&id).await?;
    }
    node.on_disk(call.disk, move |node, queue, mut disk| {
        if node.transfers.is_read(&queue.path, &id) {
            return Err(StoreError::SnapshotInUse(id));
        }
        disk.discard_snapshot(&id, call.only_partial, &permit, deadline).map(|()| node.note_change(&queue.path))
    })
    .await
}

pub async fn roll_back(node: &NodeState, call: rpc::RollBack, permit: Permit, deadline: Instant) -> Result<(), Error> {
    let (volume, ticket): (VolumeName, VolumeName) = (call.volume.parse()?, call.ticket.parse()?);
    let keep = call.keep.ok_or(StoreError::MissingField("the time in the trash"))?;
    let _lock = node.transfers.lock_ticket(&ticket).await;
    node.on_disk(call.disk, move |node, queue, mut disk| {
        node.note_change(&queue.path);
        disk.replace_data(&volume, &ticket, keep, node.transfers.is_read(&queue.path, &volume), (&permit, deadline))
    })
    .await
}
