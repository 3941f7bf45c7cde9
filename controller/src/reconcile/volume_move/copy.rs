//! The steps of a move that can be taken back, and the taking back.

use std::time::Duration;

use holdfast_proto::{
    Backend,
    rpc::{self, FailureKind},
    text::{printable, size},
};
use tokio::time::Instant;

use super::{Progress, decide::scheduled, evict};
use crate::{
    model::{CopyLocation, Move, MovePhase, MoveStatus, Place, World, figure},
    reconcile::{
        ApiError, CallError, Notice, Ports, Reason, State,
        copy_progress::{IN_VAIN, STANDS_STILL},
        loss, placement,
        transfer::{self, NodeError, Round, Transfer},
    },
};

/// For a mount to go that a finished pod has left, or for another transfer to end.
const PATIENCE: Duration = Duration::from_secs(1);

/// The status that ends the move, if a pod has been scheduled with the volume.
pub async fn check_idle(state: &State, ports: &impl Ports, it: &Move) -> Result<Option<MoveStatus>, ApiError> {
    let user = ports.live_users(&it.spec.claim).await?.into_iter().find(|pod| state.world().stops(it, pod));
    Ok(user.map(|pod| it.status.give_up(false, scheduled(&pod.key))))
}

pub async fn round(state: &State, ports: &impl Ports, it: &Move) -> Progress {
    let status = &it.status;
    let (Some(volume), Some(source), Some(to)) = (&status.volume, &status.source, &status.to) else {
        return Ok((status.give_up(true, "The journal is damaged".to_owned()), PATIENCE));
    };
    let is_sealed = status.total_bytes.is_some();
    if !is_sealed && let Some(cancelled) = check_idle(state, ports, it).await? {
        return Ok((cancelled, PATIENCE));
    }
    let limits = state.world().config.as_ref().map(|config| config.moves.clone()).unwrap_or_default();
    let transfer =
        Transfer { ticket: it.ticket(), volume, source, to, limits, keeps_seal: it.spec.evicts() && !is_sealed };
    let fail = |why: String| Ok((status.give_up(true, why), PATIENCE));
    let is_being_cloned = || !is_sealed && state.world().claims.get(&it.spec.claim).is_some_and(|claim| claim.is_held);
    let stumble = |setback: NodeError| match setback.kind() {
        Some(FailureKind::InUse) if is_sealed => {
            Ok((status.give_up(false, format!("The volume is in use: {setback}")), PATIENCE))
        }
        Some(FailureKind::InUse | FailureKind::Busy) => {
            Ok((status.enter(MovePhase::Copying, format!("Waiting: {setback}")), PATIENCE))
        }
        Some(FailureKind::Transient) if !is_being_cloned() && state.copy_progress.is_hopeless(&transfer.ticket) => {
            fail(format!("The volume stays where it was. Its copy {IN_VAIN}: {setback}"))
        }
        Some(FailureKind::Transient) | None => Err(setback.into()),
        Some(_) => fail(format!("The volume stays where it was: {setback}")),
    };
    let departure = transfer.depart(ports, true).await;
    if transfer.keeps_seal
        && departure.as_ref().err().is_none_or(|setback| setback.kind() == Some(FailureKind::InUse))
        && let Some(status) = evict::holders(state, ports, it).await?
    {
        return Ok((status, PATIENCE));
    }
    let departure = match departure {
        Ok(departure) => departure,
        Err(setback) => return stumble(setback),
    };
    let total_bytes = departure.totals.map(|totals| figure(totals.bytes));
    if let Some((bytes, follows)) =
        total_bytes.zip(it.spec.follows.as_ref()).filter(|(bytes, it)| *bytes > it.max_bytes)
    {
        return fail(format!(
            "The volume holds {}, more than followMaxSize ({})",
            size(bytes),
            size(follows.max_bytes)
        ));
    }
    let create = match order(&state.world(), &transfer, departure.volume.clone().unwrap_or_default()) {
        Ok(create) => create,
        Err(None) => return Err(ApiError::Stale.into()),
        Err(Some(why)) => return fail(why),
    };
    let status = MoveStatus { total_bytes: total_bytes.or(status.total_bytes), ..status.clone() };
    match transfer.advance(ports, departure, create.clone()).await {
        Ok(Round::Copying(bytes)) => {
            let mut reason = format!("Copying from node {} to node {to}", source.node);
            if state.copy_progress.stands_still(&transfer.ticket, bytes) {
                reason = format!("{reason}. {STANDS_STILL}");
                if let Some(claim) = state.world().claims.get(&it.spec.claim).filter(|_| reason != status.reason) {
                    ports.notify(Notice::warning(
                        claim,
                        Reason::MoveWaiting,
                        format!("VolumeMove {}: {reason}", it.name),
                    ));
                }
            }
            Ok((MoveStatus { bytes: figure(bytes), ..status.enter(MovePhase::Copying, reason) }, Duration::ZERO))
        }
        Ok(Round::Whole(created)) => {
            let target = target(&transfer, &create, &created)
                .ok_or(NodeError { node: to.clone(), error: CallError::Nonsense })?;
            let copied = status.enter(MovePhase::Copied, "The copy is whole".to_owned());
            Ok((MoveStatus { bytes: total_bytes.unwrap_or_default(), target: Some(target), ..copied }, Duration::ZERO))
        }
        Err(setback) => stumble(setback),
    }
}

/// The volume to make on the other node. The PV has the last word, since the record is the source node's. An error
/// with no words means that the cache is not ready.
fn order(world: &World, transfer: &Transfer<'_>, record: rpc::Volume) -> Result<rpc::Create, Option<String>> {
    let volume = world.volumes.get(transfer.volume).filter(|_| world.config.is_some()).ok_or(None)?;
    let (home, claim) = (volume.home().filter(|home| transfer.source.is(home)), volume.claim.as_ref().ok_or(None)?);
    let home = home.filter(|home| world.stance(home.provisioner()) != crate::model::Stance::Unknown).ok_or(None)?;
    let node = world.nodes.get(transfer.to).ok_or(None)?;
    let (_, pool) =
        placement::berth(world, volume, home, node).map_err(|unfit| format!("Node {} {unfit}", node.name))?;
    let limit = placement::limit(world, volume, home).into();
    let record = rpc::Volume {
        name: volume.name.to_string(),
        directory: home.directory.to_string(),
        bytes: volume.bytes.max(record.bytes),
        claim_namespace: claim.namespace.to_string(),
        claim_name: claim.name.to_string(),
        claim_uid: volume.claim_uid.clone().unwrap_or_default(),
        provisioner: home.guest.as_ref().map(|guest| guest.provisioner.clone()).unwrap_or_default(),
        class: Some(volume.class.clone()).filter(|it| !it.is_empty()).unwrap_or(record.class),
        limit,
        ..record
    };
    let candidate =
        |path| loss::candidate(world, &Place { node: node.name.clone(), path }, &pool.rules, Instant::now());
    Ok(rpc::Create {
        volume: Some(record),
        candidates: pool.paths.iter().cloned().map(candidate).collect(),
        rules: Some(pool.rules),
        // The copy brings its own owner and mode.
        mode: 0o700,
        neighbours: world.paths_on(&node.name),
        parent_mode: world
            .classes
            .get(&volume.class)
            .and_then(|it| it.parameters.as_ref().ok()?.guest.as_ref()?.parent_mode),
        ..rpc::Create::default()
    })
}

/// Gives nothing for an answer that strays from the order.
fn target(transfer: &Transfer<'_>, order: &rpc::Create, created: &rpc::Created) -> Option<CopyLocation> {
    let (limit, is_offered) =
        (Backend::named(created.limit()), order.candidates.iter().any(|it| it.pool_path == created.pool_path));
    let wanted = Backend::serving(order.volume.as_ref()?.limit());
    (is_offered && limit.map_or(wanted.is_empty(), |limit| wanted.contains(&limit))).then_some(CopyLocation {
        node: transfer.to.clone(),
        pool_path: created.pool_path.parse().ok()?,
        disk_id: created.disk_id.parse().ok()?,
        mount_point: printable(&created.mount_point, 1024),
        directory: transfer.source.directory.clone(),
        limit,
    })
}

/// What an absent agent cannot undo now, the task of its disk undoes when it reports.
pub async fn undo(state: &State, ports: &impl Ports, it: &Move) -> Progress {
    let (status, ticket) = (&it.status, it.ticket());
    if let Some(source) = &status.source {
        let aborted = transfer::abort(state, ports, (&source.node, source.disk_ref()), &ticket, None).await;
        let is_there =
            state.world().reports.get(&source.place()).is_some_and(|it| it.disk.as_ref() == Some(&source.disk_id));
        aborted.or_else(|setback| if is_there { Err(setback) } else { Ok(()) })?;
    }
    if let Some(to) = &status.to {
        let _left_to_the_disk = transfer::abort(state, ports, (to, None), &ticket, status.volume.as_ref()).await;
    }
    Ok((
        status.enter(if status.failed { MovePhase::Failed } else { MovePhase::Cancelled }, status.reason.clone()),
        PATIENCE,
    ))
}
