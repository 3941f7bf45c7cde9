//! Carries out a DiskRequest. The plugin's plan may be old by now, so all that it rests on is checked again.

use std::time::Duration;

use holdfast_proto::{
    ObjectName, RelativePath, VolumeName,
    wire::{self, call::Request, reply::Outcome},
};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{ApiError, CallError, Error, Next, Ports, State, Write, loss};
use crate::{
    metrics::{Cause, Operation},
    model::{Action, Answer, ObjectKey, Orphan, RequestSpec, Stance, Volume, World, short_hash},
    settings::Pool,
};

/// Whoever asked for a purge has given up by now, and other data may have the name. It allows for clocks that differ.
const TOO_OLD_SECONDS: i64 = 120;
/// For the node's agent.
const PATIENCE: Duration = Duration::from_secs(20);
/// The plugin deletes its request once it has read the answer, unless it was interrupted.
const LIFETIME: Duration = Duration::from_secs(60);

enum Stop {
    Refused(String),
    /// By the agent, which would do so again.
    Rejected(CallError),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        match error.into() {
            Error::Call(error @ (CallError::Failed { .. } | CallError::Outdated)) => Self::Rejected(error),
            error => Self::Failed(error),
        }
    }
}

pub async fn reconcile(state: &State, ports: &impl Ports, name: &ObjectName, waited: Duration) -> Result<Next, Error> {
    let Some(request) = state.world().requests.get(name).cloned() else { return Ok(Next::Never) };
    let (name, version) = (name.clone(), request.version);
    if request.answer.is_some() {
        if waited < LIFETIME {
            return Ok(Next::After(LIFETIME - waited));
        }
        ports.write(Write::RemoveRequest { name, uid: version.uid }).await?;
        return Ok(Next::Never);
    }
    let operation =
        if matches!(request.spec.action, Action::Restore { .. }) { Operation::Restore } else { Operation::Purge };
    state.tally.attempt(operation, &version.uid);
    let is_old = Timestamp::now().as_second().saturating_sub(request.created) > TOO_OLD_SECONDS;
    let outcome = if is_old && !matches!(request.spec.action, Action::Restore { .. }) {
        Err(Stop::Refused("the request is too old; ask again, and check the controller's clock".to_owned()))
    } else {
        perform(state, ports, &request.spec).await
    };
    match &outcome {
        Ok(_) => state.tally.success(operation, &version.uid),
        Err(Stop::Refused(_)) => state.tally.failure(operation, Cause::Conflict),
        Err(Stop::Rejected(error)) => state.tally.failure(operation, error.into()),
        Err(Stop::Failed(error)) => state.tally.error(operation, error),
    }
    let answer = match outcome {
        Ok(record) => Answer { done: true, record, ..Answer::default() },
        Err(Stop::Refused(reason)) => Answer { reason, ..Answer::default() },
        Err(Stop::Rejected(error)) => Answer { reason: error.to_string(), ..Answer::default() },
        Err(Stop::Failed(error)) if waited < PATIENCE => return Err(error),
        Err(Stop::Failed(error)) => Answer { reason: error.to_string(), ..Answer::default() },
    };
    tracing::info!(request = %name, action = ?request.spec.action, answer.done, answer.reason, "answered a request");
    ports.write(Write::AnswerRequest { name, version, answer: Box::new(answer) }).await?;
    Ok(Next::Never)
}

async fn perform(state: &State, ports: &impl Ports, spec: &RequestSpec) -> Result<Option<Orphan>, Stop> {
    match &spec.action {
        Action::Restore { name, claim } => return restore(ports, spec, name, claim).await.map(Some),
        Action::PurgeTrash(id) => {
            check_unclaimed(state, ports, id).await?;
            if !ports.look(&spec.place()).await?.trash.contains_key(id) {
                return Err(Stop::Refused("it is no longer in the trash".to_owned()));
            }
            ports.call(&spec.node, Request::Purge(wire::Purge { disk: spec.disk_ref(), id: id.to_string() })).await?;
        }
        Action::PurgeOrphan(name) => {
            let directory = record_of(ports, spec, name).await?.directory;
            check_unnamed(ports, spec, name).await?;
            check_unclaimed(state, ports, name).await?;
            check_unused(&state.world(), spec, name, &directory).map_err(Stop::Refused)?;
            release(ports, spec, name, &directory).await?;
        }
        Action::PurgeStray(directory) => {
            let (name, call) = record_for_stray(&state.world(), spec, directory).map_err(Stop::Refused)?;
            ports.call(&spec.node, Request::Adopt(call)).await?;
            release(ports, spec, &name, directory).await?;
        }
    }
    Ok(None)
}

async fn restore(ports: &impl Ports, spec: &RequestSpec, name: &VolumeName, claim: &ObjectKey) -> Result<Orphan, Stop> {
    check_unnamed(ports, spec, name).await?;
    let call = wire::Restore {
        disk: spec.disk_ref(),
        id: name.to_string(),
        claim_namespace: claim.namespace.to_string(),
        claim_name: claim.name.to_string(),
    };
    ports.call(&spec.node, Request::Restore(call)).await?;
    record_of(ports, spec, name).await
}

async fn record_of(ports: &impl Ports, spec: &RequestSpec, name: &VolumeName) -> Result<Orphan, Stop> {
    let call = wire::Describe { disk: spec.disk_ref(), volumes: vec![name.to_string()] };
    let Outcome::Described(described) = ports.call(&spec.node, Request::Describe(call)).await? else {
        return Err(CallError::Nonsense.into());
    };
    let record = described.volumes.into_iter().filter_map(Orphan::from_record).find(|it| it.name == *name);
    record.ok_or_else(|| Stop::Refused("the disk no longer has it".to_owned()))
}

/// Reads past the caches that no PV leads to this volume, and that none is about to.
async fn check_unnamed(ports: &impl Ports, spec: &RequestSpec, name: &VolumeName) -> Result<(), Stop> {
    // The PV is read on both sides of the moves, since a move takes it away for a moment.
    let before = ports.live_volume(name).await?;
    let moves = ports.live_moves().await?;
    if let Some(it) = moves.iter().find(|it| !it.status.phase.has_ended() && it.status.volume.as_ref() == Some(name)) {
        return Err(Stop::Refused(format!("VolumeMove {} has not ended", it.name)));
    }
    let after = ports.live_volume(name).await?;
    if before.is_some() != after.is_some() {
        return Err(ApiError::Stale.into());
    }
    match after {
        Some(volume) if volume.home().is_none_or(|home| home.disk == spec.disk_id) => {
            Err(Stop::Refused(format!("PV {name} may name it; see `kubectl holdfast repair --dry-run`")))
        }
        _ => Ok(()),
    }
}

/// A claim that names the volume must be seen to have its data elsewhere.
async fn check_unclaimed(state: &State, ports: &impl Ports, name: &VolumeName) -> Result<(), Stop> {
    let Some(claim) = state.world().claim_naming(name).map(|claim| claim.key.clone()) else { return Ok(()) };
    if let Some(home) = ports.live_volume(name).await?.as_ref().and_then(Volume::home)
        && ports.look(&home.place).await.is_ok_and(|report| report.has_data_of(name, &home.disk))
    {
        return Ok(());
    }
    Err(Stop::Refused(format!("claim {claim} has no other copy; restore it, or delete the claim first")))
}

fn check_unused(world: &World, spec: &RequestSpec, name: &VolumeName, directory: &RelativePath) -> Result<(), String> {
    if world.is_being_restored(name) {
        return Err("it is being restored".to_owned());
    }
    world.rival(&spec.place(), None, directory).map_or(Ok(()), |it| Err(format!("PV {} names its files", it.name)))
}

/// The agent erases nothing that has no record.
fn record_for_stray(
    world: &World,
    spec: &RequestSpec,
    directory: &RelativePath,
) -> Result<(VolumeName, wire::Adopt), String> {
    let place = spec.place();
    let names = world.config.iter().flat_map(|config| &config.local_path).flat_map(|it| &it.provisioners);
    let provisioner = names
        .clone()
        .next()
        .filter(|_| names.clone().all(|name| world.stance(name) == Stance::Served))
        .filter(|_| world.pool_at(&place).is_some_and(|pool| pool.rules.guest))
        .ok_or("its folder is not Holdfast's to look after; finish the switch from local-path-provisioner first")?;
    let name: VolumeName =
        format!("stray-{}", short_hash(directory.as_str())).parse().map_err(|error| format!("{error}"))?;
    check_unused(world, spec, &name, directory)?;
    let unknown = || "unknown".to_owned();
    let volume = wire::Volume {
        name: name.to_string(),
        directory: directory.to_string(),
        claim_namespace: unknown(),
        claim_name: unknown(),
        class: unknown(),
        provisioner: provisioner.clone(),
        ..wire::Volume::default()
    };
    let candidate = loss::candidate(world, &place, &Pool::GUEST_RULES, Instant::now());
    Ok((name, wire::Adopt { volume: Some(volume), candidate: Some(candidate) }))
}

async fn release(
    ports: &impl Ports,
    spec: &RequestSpec,
    name: &VolumeName,
    directory: &RelativePath,
) -> Result<(), Stop> {
    let (disk, volume, directory) = (spec.disk_ref(), name.to_string(), directory.to_string());
    let call = wire::Release { disk, volume, directory, ..wire::Release::default() };
    match ports.call(&spec.node, Request::Release(call)).await? {
        Outcome::Released(wire::Released { kept: false, .. }) => Ok(()),
        Outcome::Released(_) => {
            Err(Stop::Refused("only its record is gone, since another volume has the same files".to_owned()))
        }
        _ => Err(CallError::Nonsense.into()),
    }
}
