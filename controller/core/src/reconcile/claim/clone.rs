//! Fills a new volume from another claim's, or from a snapshot.

use std::time::Duration;

use holdfast_types::rpc::{self, FailureKind};
use tokio::time::Instant;

use super::{
    clone_source::source,
    consistency::{self, Choice},
    create::CreateRequest,
};
use crate::{
    model::{Cache, Claim, CopyLocation, Hold, ObjectKey, Read, Side, VolumeCopy},
    reconcile::{
        snapshot,
        transfer::{Failure, NodeError, Round, Transfer},
    },
    runtime::{
        ApiError, CallError, Error, Event, Ports, Reason, State, Write,
        copy_progress::{self, KEEPS_FAILING, STALLED},
    },
};

/// The live reads are made again after this long.
const ROUNDS_FOR: Duration = Duration::from_secs(10);

/// Takes the finalizer off a claim of which no clone is being made.
pub fn release(cache: &Cache, claim: &Claim) -> Option<Write> {
    let is_cloning = |it: &Claim| {
        let has_begun = it.request.as_ref().is_some_and(|it| {
            it.selected_node.is_some() || cache.classes.get(&it.class).is_some_and(|class| !class.waits_for_consumer)
        });
        has_begun && !it.terminating && it.original().as_ref() == Some(&claim.key)
    };
    (claim.holds.contains(&Hold::Cloning) && !cache.unbound_claims().any(is_cloning)).then(|| Write::HoldClaim {
        claim: claim.key.clone(),
        version: claim.version.clone(),
        hold: Hold::Cloning,
        present: false,
    })
}

/// How a run has ended.
pub enum Made {
    /// It is whole, and in its place.
    Volume(rpc::Created),
    /// The next run is due in this time.
    NotYet(Duration),
}

/// Copies the claim `key` for a while.
pub async fn advance(
    state: &State,
    ports: &impl Ports,
    claim: &Claim,
    key: &ObjectKey,
    create: &CreateRequest,
) -> Result<Made, Error> {
    state.copy_progress.check_rested(&copy_progress::key(&claim.clone_id(), &create.node.name))?;
    let original = ports.live_claim(key).await?.ok_or(ApiError::Stale)?;
    let name = original.volume.as_ref().and_then(|name| name.parse().ok()).ok_or(ApiError::Stale)?;
    let volume = ports.live_volume(&name).await?;
    let bound @ (_, attrs) = source(&original, volume.as_ref()).or(Err(ApiError::Stale))?;
    if !original.holds.contains(&Hold::Cloning) {
        let version = original.version.clone();
        ports.write(Write::HoldClaim { claim: key.clone(), version, hold: Hold::Cloning, present: true }).await?;
    }
    let message = format!("Copying claim {} from node {} to node {}", key.name, attrs.place.node, create.node.name);
    ports.notify(Event::normal(claim, Reason::Cloning, message));
    let (volume, read) = match consistency::choose(state, ports, claim, key, bound).await? {
        Choice::Read(volume, read) => (volume, read),
        Choice::Wait(wait) => return Ok(Made::NotYet(wait)),
    };
    let copy = VolumeCopy {
        id: claim.clone_id(),
        volume,
        source: CopyLocation::of(attrs),
        to: create.node.name.clone(),
        read,
    };
    fill(state, ports, claim, &copy, create).await
}

/// Copies the VolumeSnapshot `key` for a while.
pub async fn restore(
    state: &State,
    ports: &impl Ports,
    claim: &Claim,
    key: &ObjectKey,
    create: &CreateRequest,
) -> Result<Made, Error> {
    state.copy_progress.check_rested(&copy_progress::key(&claim.clone_id(), &create.node.name))?;
    let (_, place, handle) = snapshot::live_source(ports, key).await?.or(Err(ApiError::Stale))?;
    let message = format!("Restoring snapshot {} from node {} to node {}", key.name, place.node, create.node.name);
    ports.notify(Event::normal(claim, Reason::Cloning, message));
    let (source, to) = (CopyLocation::of_snapshot(&place, &handle).ok_or(ApiError::Stale)?, create.node.name.clone());
    fill(
        state,
        ports,
        claim,
        &VolumeCopy { id: claim.clone_id(), volume: handle.id, source, to, read: Read::Snapshot },
        create,
    )
    .await
}

async fn fill(
    state: &State,
    ports: &impl Ports,
    claim: &Claim,
    copy: &VolumeCopy,
    create: &CreateRequest,
) -> Result<Made, Error> {
    let transfer = Transfer::new(state, ports, copy);
    let until = Instant::now() + ROUNDS_FOR;
    while Instant::now() < until {
        let round = match transfer.depart().await {
            Ok(departure) => {
                transfer.round(departure, create.call.clone()).await.map_err(|it| (for_claim(copy, &it), it))
            }
            Err(error) => Err((as_transient(&error), error)),
        };
        match round {
            Ok(Round::Partial { is_stalled: false, .. }) => {}
            Ok(Round::Partial { .. }) => ports.notify(Event::warning(claim, Reason::Cloning, STALLED.to_owned())),
            Ok(Round::Whole(_)) if consistency::was_disturbed(ports, claim, copy).await? => {
                transfer.abort(Side::Target).await.map_err(|it| as_transient(&it))?;
                break;
            }
            Ok(Round::Whole(created)) => {
                let disk = Some(rpc::DiskRef { pool_path: created.pool_path, id: created.disk_id });
                let created = transfer.admit(disk, &create.terms.name).await.map_err(|it| for_claim(copy, &it))?;
                let _ends_by_itself = transfer.abort(Side::Source).await;
                return Ok(Made::Volume(created));
            }
            Err((_, cause)) if consistency::reconsiders(state, copy, &cause) => break,
            Err((error, cause)) => return Err(stop(&transfer, &cause, error).await),
        }
    }
    Ok(Made::NotYet(Duration::ZERO))
}

/// Only what the clone's own node refuses is a reason to choose another node for it.
fn for_claim(copy: &VolumeCopy, error: &NodeError) -> CallError {
    let is_refusal = error.node == copy.to && error.kind() != Some(FailureKind::Transient);
    if is_refusal { error.error.clone() } else { as_transient(error) }
}

fn as_transient(error: &impl ToString) -> CallError {
    CallError::Failed { kind: FailureKind::Transient, message: error.to_string() }
}

/// Ends this attempt after `cause`, and returns the error for the claim. A claim cannot fail, so it is tried again.
async fn stop(transfer: &Transfer<'_, impl Ports>, cause: &NodeError, mut error: CallError) -> Error {
    match transfer.record_failure(cause) {
        Failure::Transient | Failure::Busy => return error.into(),
        Failure::NoAnswer => {}
        Failure::InUse | Failure::Final => transfer.rest(error.clone()),
        Failure::Hopeless => {
            error = as_transient(&format!("the copy {KEEPS_FAILING}: {error}"));
            transfer.rest(error.clone());
        }
    }
    // A clone that cannot be made must not keep one of the node's few turns to send.
    let _ends_by_itself = transfer.abort(Side::Source).await;
    error.into()
}
