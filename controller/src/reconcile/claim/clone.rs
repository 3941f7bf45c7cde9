//! Fills a new volume from another claim's.

use std::time::Duration;

use holdfast_proto::{
    Backend,
    rpc::{self, FailureKind},
    text::size,
};
use tokio::time::Instant;

use super::order::Order;
use crate::{
    model::{Claim, CopyLocation, Home, ObjectKey, Phase, Request, Stage, Volume, World},
    reconcile::{
        ApiError, CallError, Error, Notice, Ports, Reason, State, Write,
        copy_progress::{IN_VAIN, STANDS_STILL},
        transfer::{self, NodeError, Round, Transfer},
    },
    settings::Parameters,
};

/// The live reads are made again after this long.
const ROUNDS_FOR: Duration = Duration::from_secs(10);

/// Checks, as far as the cache knows, that the clone can be made. The error completes "because".
pub fn screen(
    world: &World,
    claim: &Claim,
    request: &Request,
    parameters: &Parameters,
    bytes: u64,
) -> Result<(), String> {
    let key = claim.original().ok_or("it is in another namespace; copy the data by other means")?;
    let original =
        world.claims.get(&key).ok_or("it does not exist; create it, or create this claim without a dataSource")?;
    let (volume, home) = source(original, world.volume_of(original))?;
    if (home.limit == Some(Backend::Block)) != request.block {
        return Err("it has another volumeMode; create this claim with the same".to_owned());
    }
    if bytes < volume.bytes {
        return Err(format!("it is larger; create this claim with at least {}", size(volume.bytes)));
    }
    if parameters.guest.is_some() && world.scripts().is_some_and(|it| it.has(Stage::Setup)) {
        return Err("this claim's class has a setup script; use a class of Holdfast's own".to_owned());
    }
    Ok(())
}

/// The PV must be Bound to this very claim, since a tenant can name any.
fn source<'a>(original: &Claim, volume: Option<&'a Volume>) -> Result<(&'a Volume, &'a Home), &'static str> {
    if original.terminating && !original.is_held {
        return Err("it is being deleted");
    }
    let is_bound = |it: &&Volume| {
        it.phase == Phase::Bound
            && it.claim_uid.as_ref() == Some(&original.version.uid)
            && original.volume.as_deref() == Some(it.name.as_str())
    };
    let volume = volume.filter(is_bound).ok_or("it is not bound to a volume; the clone waits for that")?;
    Ok((volume, volume.home().ok_or("its volume is not Holdfast's")?))
}

/// Takes the finalizer off a claim of which no clone is being made.
pub fn release(world: &World, claim: &Claim) -> Option<Write> {
    let is_cloning = |it: &Claim| {
        let has_begun = it.request.as_ref().is_some_and(|it| {
            it.selected_node.is_some() || world.classes.get(&it.class).is_some_and(|class| !class.waits_for_consumer)
        });
        has_begun && !it.terminating && it.original().as_ref() == Some(&claim.key)
    };
    (claim.is_held && !world.unbound_claims().any(is_cloning)).then(|| Write::HoldClaim {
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
    order: &Order,
) -> Result<Option<rpc::Created>, Error> {
    let copy = format!("{} on {}", claim.clone_ticket(), order.node.name);
    state.copy_progress.check_rested(&copy)?;
    let original = ports.live_claim(key).await?.ok_or(ApiError::Stale)?;
    let name = original.volume.as_ref().and_then(|name| name.parse().ok()).ok_or(ApiError::Stale)?;
    let volume = ports.live_volume(&name).await?;
    let source = CopyLocation::of(source(&original, volume.as_ref()).or(Err(ApiError::Stale))?.1);
    if !original.is_held {
        ports.write(Write::HoldClaim { claim: key.clone(), version: original.version, present: true }).await?;
    }
    let message = format!("Copying claim {} from node {} to node {}", key.name, source.node, order.node.name);
    ports.notify(Notice::normal(claim, Reason::Cloning, message));

    let limits = state.world().config.as_ref().map(|config| config.moves.clone()).unwrap_or_default();
    let transfer = Transfer {
        ticket: claim.clone_ticket(),
        volume: &name,
        source: &source,
        to: &order.node.name,
        limits,
        keeps_seal: false,
    };
    // What the source's node says is no reason to choose another node for the clone.
    let at_source =
        |setback: NodeError| CallError::Failed { kind: FailureKind::Transient, message: setback.to_string() };
    let at_either = |it: NodeError| {
        if it.node == order.node.name && it.kind() != Some(FailureKind::Transient) { it.error } else { at_source(it) }
    };
    let until = Instant::now() + ROUNDS_FOR;
    while Instant::now() < until {
        let round = match transfer.depart(ports, false).await {
            Ok(departure) => {
                transfer.advance(ports, departure, order.call.clone()).await.map_err(|it| (it.kind(), at_either(it)))
            }
            Err(setback) => Err((setback.kind(), at_source(setback))),
        };
        let round = match round {
            Ok(round) => round,
            Err((kind, error)) => {
                let error = match kind {
                    Some(FailureKind::Transient) if state.copy_progress.is_hopeless(&copy) => CallError::Failed {
                        kind: FailureKind::Transient,
                        message: format!("the copy {IN_VAIN}: {error}"),
                    },
                    Some(FailureKind::Transient | FailureKind::Busy) => return Err(error.into()),
                    _ => error,
                };
                if kind.is_some() {
                    state.copy_progress.rest(&copy, error.clone());
                }
                // A clone that cannot be made must not keep one of the node's few turns to send.
                let _ends_by_itself =
                    transfer::abort(state, ports, (&source.node, source.disk_ref()), &transfer.ticket, None).await;
                return Err(error.into());
            }
        };
        if matches!(round, Round::Copying(bytes) if state.copy_progress.stands_still(&copy, bytes)) {
            ports.notify(Notice::warning(claim, Reason::Cloning, STANDS_STILL.to_owned()));
        }
        if let Round::Whole(created) = round {
            let disk = Some(rpc::DiskRef { pool_path: created.pool_path, id: created.disk_id });
            let admit = rpc::Admit {
                disk,
                volume: order.terms.name.to_string(),
                ticket: claim.clone_ticket(),
                handed_out: false,
            };
            let created = transfer::admit(ports, transfer.to, admit).await.map_err(at_either)?;
            let _ends_by_itself =
                transfer::abort(state, ports, (&source.node, source.disk_ref()), &transfer.ticket, None).await;
            return Ok(Some(created));
        }
    }
    Ok(None)
}
