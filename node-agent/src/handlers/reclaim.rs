//! Answers the calls that release volumes, purge the trash and erase data.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use holdfast_fs::Dir;
use holdfast_proto::{VolumeName, rpc};
use holdfast_store::{Claim, Disk, Permit, Release, Released, StoreError};
use tokio::time::{sleep, timeout};

use crate::{error::Error, node::NodeState, queue::PoolQueue};

/// A release rests on a live read of the PV. After a disk has hung for longer, an admin may have set Retain.
const RELEASE_VALID_FOR: Duration = Duration::from_secs(30);
/// A release waits this long for its erasure, which spares the controller a second round for a small volume.
const QUICK_ERASURE: Duration = Duration::from_millis(500);
/// The kubelet reports a helper's end up to a second late, so at first the agent looks for itself.
const FOLLOW_HELPER_EVERY: Duration = Duration::from_millis(100);
const FOLLOW_HELPER_FOR: Duration = Duration::from_secs(5);

/// What a release has left to do.
enum Remaining {
    Nothing(rpc::Released),
    /// The data is in this directory, under the volume's name.
    Erase(Arc<PoolQueue>, Dir),
}

/// Until when a call that has just come may move data into `erasing`.
pub fn deadline() -> Instant {
    Instant::now() + RELEASE_VALID_FOR
}

pub async fn release(
    node: &NodeState,
    call: rpc::Release,
    permit: Option<Permit>,
    deadline: Instant,
) -> Result<rpc::Released, Error> {
    let release = Release {
        volume: call.volume.parse()?,
        directory: call.directory.parse()?,
        teardown: call.teardown.try_into().or(Err(StoreError::UnknownCall))?,
        ticket: (!call.ticket.is_empty()).then(|| call.ticket.parse()).transpose()?,
        keep: call.keep,
        last_claim: Some(Claim { namespace: call.claim_namespace, name: call.claim_name, uid: String::new() })
            .filter(|claim| !claim.name.is_empty()),
        permit,
        deadline,
    };
    let _lock = match &release.ticket {
        Some(ticket) => Some(node.transfers.end_sending(ticket).await?),
        None => None,
    };
    let attempt = async || {
        let release = release.clone();
        node.on_disk(call.disk.clone(), move |node, queue, disk| release_on_disk(node, queue, disk, &release)).await
    };
    let mut remaining = attempt().await?;
    if call.erase
        && let Remaining::Erase(queue, erasing) = remaining
    {
        let volume = &release.volume;
        let mut erasure = tokio::spawn(queue.erase(volume.clone(), Arc::new(erasing), volume.to_string()));
        if timeout(QUICK_ERASURE, &mut erasure).await.is_err() {
            node.note_change(&queue.path);
            note_change_after(node, &queue, erasure);
            return Ok(rpc::Released::default());
        }
        // Only a release can tell that all is gone, and make that durable.
        remaining = attempt().await?;
    }
    match remaining {
        Remaining::Nothing(released) => Ok(released),
        Remaining::Erase(queue, _) => {
            node.note_change(&queue.path);
            tokio::spawn(follow_helper(node.clone(), queue, release.volume));
            Ok(rpc::Released::default())
        }
    }
}

fn release_on_disk(
    node: &NodeState,
    queue: &Arc<PoolQueue>,
    mut disk: Disk<'_>,
    release: &Release,
) -> Result<Remaining, StoreError> {
    let Release { volume, directory, ticket, .. } = release;
    if queue.is_erasing(volume) {
        return Ok(Remaining::Nothing(rpc::Released::default()));
    }
    if ticket.is_none() && node.transfers.is_read(&queue.path, volume) {
        return Err(StoreError::BeingCloned(volume.clone()));
    }
    let released = disk.release(release)?;
    if release.keep.is_some() || ticket.is_some() {
        node.note_change(&queue.path);
    }
    Ok(Remaining::Nothing(match released {
        Released::Gone => rpc::Released { gone: true, kept: false },
        Released::Kept => rpc::Released { gone: true, kept: true },
        Released::LeftToScript => rpc::Released::default(),
        Released::SetAside => return Ok(Remaining::Erase(Arc::clone(queue), disk.into_erasing())),
        Released::TooFullToMove(parent) => {
            let erasure = queue.erase(volume.clone(), Arc::new(parent), directory.split().1.to_owned());
            note_change_after(node, queue, erasure);
            node.note_change(&queue.path);
            rpc::Released::default()
        }
    }))
}

/// Tells the controller as soon as `volume`, or other data in `erasing`, has gone.
async fn follow_helper(node: NodeState, queue: Arc<PoolQueue>, volume: VolumeName) {
    let Ok(_only) = queue.following_helper.try_acquire() else { return };
    let (mut before, mut changed_at) = (BTreeSet::from([volume]), Instant::now());
    while let Ok(Some(now)) = node.on_any_disk(&queue, |disk| Ok(disk.pending_erasures()?)).await {
        if !before.is_subset(&now) {
            node.note_change(&queue.path);
            changed_at = Instant::now();
        }
        if now.is_empty() || changed_at.elapsed() > FOLLOW_HELPER_FOR {
            return;
        }
        before = now;
        sleep(FOLLOW_HELPER_EVERY).await;
    }
}

pub async fn purge(node: &NodeState, call: rpc::Purge, permit: Option<Permit>, deadline: Instant) -> Result<(), Error> {
    let id = call.id.parse()?;
    node.on_disk(call.disk, move |node, queue, mut disk| {
        disk.purge(&id, permit.as_ref(), deadline).map(|()| node.note_change(&queue.path))
    })
    .await
}

pub async fn erase(node: &NodeState, call: rpc::Erase) -> Result<(), Error> {
    let volumes = call.volumes.iter().map(|name| name.parse()).collect::<Result<Vec<VolumeName>, _>>()?;
    node.on_disk(call.disk, move |node, queue, disk| {
        let erasing = Arc::new(disk.into_erasing());
        for volume in volumes {
            note_change_after(node, queue, queue.erase(volume.clone(), Arc::clone(&erasing), volume.to_string()));
        }
        Ok(())
    })
    .await
}

/// The erasure goes on if the caller does not.
fn note_change_after(node: &NodeState, queue: &PoolQueue, erasure: impl Future + Send + 'static) {
    let (node, path) = (node.clone(), queue.path.clone());
    tokio::spawn(async move {
        erasure.await;
        node.note_change(&path);
    });
}
