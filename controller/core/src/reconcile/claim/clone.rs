//! Fills a new volume from another claim's.

use std::time::Duration;

use holdfast_types::rpc::{self, FailureKind};
use tokio::time::Instant;

use super::{clone_source::source, create::CreateRequest};
use crate::{
    model::{Cache, Claim, CopyLocation, ObjectKey, Read, Side, VolumeCopy},
    reconcile::transfer::{Failure, NodeError, Round, Transfer},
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
    (claim.is_held && !cache.unbound_claims().any(is_cloning)).then(|| Write::HoldClaim {
        claim: claim.key.clone(),
        version: claim.version.clone(),
        present: false,
    })
}

/// Copies for a while, and gives the volume once that is whole and in its place.
pub async fn advance(
    state: &State,
    ports: &impl Ports,
    claim: &Claim,
    key: &ObjectKey,
    create: &CreateRequest,
) -> Result<Option<rpc::Created>, Error> {
    state.copy_progress.check_rested(&copy_progress::key(&claim.clone_id(), &create.node.name))?;
    let original = ports.live_claim(key).await?.ok_or(ApiError::Stale)?;
    let name = original.volume.as_ref().and_then(|name| name.parse().ok()).ok_or(ApiError::Stale)?;
    let volume = ports.live_volume(&name).await?;
    let source = CopyLocation::of(source(&original, volume.as_ref()).or(Err(ApiError::Stale))?.1);
    if !original.is_held {
        ports.write(Write::HoldClaim { claim: key.clone(), version: original.version, present: true }).await?;
    }
    let message = format!("Copying claim {} from node {} to node {}", key.name, source.node, create.node.name);
    ports.notify(Event::normal(claim, Reason::Cloning, message));

    let copy =
        VolumeCopy { id: claim.clone_id(), volume: name, source, to: create.node.name.clone(), read: Read::Live };
    let transfer = Transfer::new(state, ports, &copy);
    let until = Instant::now() + ROUNDS_FOR;
    while Instant::now() < until {
        let departure = match transfer.depart().await {
            Ok(departure) => departure,
            Err(error) => return Err(stop(&transfer, &error, as_transient(&error)).await),
        };
        match transfer.round(departure, create.call.clone()).await {
            Ok(Round::Partial { is_stalled: false, .. }) => {}
            Ok(Round::Partial { .. }) => ports.notify(Event::warning(claim, Reason::Cloning, STALLED.to_owned())),
            Ok(Round::Whole(created)) => {
                let disk = Some(rpc::DiskRef { pool_path: created.pool_path, id: created.disk_id });
                let created = transfer.admit(disk, &create.terms.name).await.map_err(|it| for_claim(&copy, &it))?;
                let _ends_by_itself = transfer.abort(Side::Source).await;
                return Ok(Some(created));
            }
            Err(error) => return Err(stop(&transfer, &error, for_claim(&copy, &error)).await),
        }
    }
    Ok(None)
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
