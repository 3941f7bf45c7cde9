//! Carries out a DiskRequest. The plugin's plan may be old by now, so all that it rests on is checked again.

use std::time::Duration;

use holdfast_types::{
    ObjectName, RelativePath, VolumeName,
    rpc::{self, call::Request},
};
use tokio::time::Instant;

use super::{node_loss, restore, roll_back};
use crate::{
    model::{Action, Answer, Cache, Orphan, ProvisionerStatus, RequestSpec, Stamp, short_hash, snapshot::Handle},
    runtime::{
        ApiError, CallError, Error, Next, Ports, QUIET_WAIT, State, Write,
        gate::{self, Denial, Leftover},
        metric_labels::{Cause, Operation},
    },
    settings::Pool,
};

/// Whoever asked for a purge has given up by now, and other data may have the name. It allows for clocks that differ.
const TOO_OLD_SECONDS: i64 = 120;
pub(super) const TOO_OLD: &str = "the request is too old; run the command again, and check the controller's clock";
/// For the node's agent.
const PATIENCE: Duration = Duration::from_secs(20);
/// The plugin deletes its request once it has read the answer, unless it was interrupted.
const LIFETIME: Duration = Duration::from_secs(60);

pub(super) enum Stop {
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

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Kept(why) | Denial::NotYet(why) => Self::Refused(why),
            Denial::Failed(error) => error.into(),
        }
    }
}

pub async fn reconcile(state: &State, ports: &impl Ports, name: &ObjectName, waited: Duration) -> Result<Next, Error> {
    let Some(request) = state.cache().requests.get(name).cloned() else { return Ok(Next::Never) };
    let (name, version) = (name.clone(), request.version.clone());
    if request.answer.is_some() {
        if waited < LIFETIME {
            return Ok(Next::After(LIFETIME - waited));
        }
        ports.write(Write::RemoveRequest { name, uid: version.uid }).await?;
        return Ok(Next::Never);
    }
    if let Stamp::Due(stamp) = request.stamp.clone() {
        match ports.write(Write::StampRequest(name.clone(), version.clone(), stamp)).await {
            // The role may still be an earlier release's.
            Err(ApiError::Refused(_)) => {}
            // The write wakes this task.
            written => return Ok(written.map(|()| Next::Never)?),
        }
    }
    let operation = match request.spec.action {
        Action::Restore { .. } | Action::BringBack { .. } => Operation::Restore,
        Action::RollBack { .. } => Operation::RollBack,
        _ => Operation::Purge,
    };
    state.counters.attempt(operation, &version.uid);
    let outcome = if request.stamp == Stamp::MadeAgain {
        Err(Stop::Refused("the request was made again from a saved one; run the command again".to_owned()))
    } else if operation == Operation::Purge && ports.now().saturating_sub(request.created) > TOO_OLD_SECONDS {
        Err(Stop::Refused(TOO_OLD.to_owned()))
    } else if let Action::RollBack { volume, snapshot, snapshot_uid, keep_seconds } = &request.spec.action {
        let wanted = roll_back::Wanted { volume, snapshot, snapshot_uid, keep_seconds: *keep_seconds };
        match roll_back::advance(state, ports, &request, wanted).await {
            Ok(false) => return Ok(Next::After(Duration::ZERO)),
            // The swap may be half done, so it is never given up for want of an answer.
            Err(Stop::Failed(error)) => {
                if waited >= PATIENCE && !matches!(error, Error::Api(ApiError::Stale)) {
                    roll_back::tell_of_wait(state, ports, volume, &error);
                }
                return Err(error);
            }
            outcome => outcome.map(|_| None),
        }
    } else {
        perform(state, ports, &request.spec).await
    };
    match &outcome {
        Ok(_) => state.counters.success(operation, &version.uid),
        Err(Stop::Refused(_)) => state.counters.failure(operation, Cause::Conflict),
        Err(Stop::Rejected(error)) => state.counters.failure(operation, error.into()),
        Err(Stop::Failed(error)) => state.counters.error(operation, error),
    }
    let answer = match outcome {
        Ok(record) => Answer { done: true, record, ..Answer::default() },
        Err(Stop::Refused(reason)) => Answer { reason, ..Answer::default() },
        Err(Stop::Rejected(error)) => Answer { reason: error.to_string(), ..Answer::default() },
        // An entry may have left the trash, and a tenant could not reach it as an orphan.
        Err(Stop::Failed(error)) if let Action::BringBack { claim, .. } = &request.spec.action => {
            if waited >= QUIET_WAIT && !matches!(error, Error::Api(ApiError::Stale)) {
                restore::tell_of_wait(state, ports, claim, &name, &error);
            }
            return Err(error);
        }
        Err(Stop::Failed(error)) if waited < PATIENCE => return Err(error),
        Err(Stop::Failed(error)) => Answer { reason: error.to_string(), ..Answer::default() },
    };
    tracing::info!(request = %name, action = ?request.spec.action, answer.done, answer.reason, "answered a request");
    ports.write(Write::AnswerRequest { name, version, answer: Box::new(answer) }).await?;
    Ok(Next::Never)
}

async fn perform(state: &State, ports: &impl Ports, spec: &RequestSpec) -> Result<Option<Orphan>, Stop> {
    let (place, disk) = (&spec.place(), &spec.disk_id);
    let purge = async |leftover| gate::authorize(state, ports, gate::Cause::Purged(leftover)).await;
    let (entry, record, stray);
    let permit = match &spec.action {
        Action::Restore { name, claim } => return restore::ready(ports, spec, name, claim).await.map(Some),
        Action::BringBack { name, claim, claim_uid, keep_seconds } => {
            let keep = Duration::from_secs(*keep_seconds);
            return restore::bring_back(state, ports, spec, name, (claim, claim_uid), keep).await.map(|()| None);
        }
        Action::PurgeTrash(id) => {
            entry = ports.look(place).await?.trash.remove(id);
            let entry = entry.as_ref().ok_or_else(|| Stop::Refused("it is no longer in the trash".to_owned()))?;
            purge(Leftover::trashed(place, disk, entry)).await?
        }
        Action::RollBack { .. } => return Err(ApiError::Stale.into()),
        Action::PurgeSnapshot(id) => {
            let handle = Handle { disk: disk.clone(), id: id.clone() };
            gate::authorize(state, ports, gate::Cause::SnapshotPurged(place, &handle)).await?
        }
        Action::PurgeOrphan(name) => {
            record = restore::record_of(ports, spec, name).await?.0;
            purge(Leftover::orphan(place, disk, &record)).await?
        }
        Action::PurgeStray(directory) => {
            let (name, call) = record_for_stray(&state.cache(), spec, directory).map_err(Stop::Refused)?;
            stray = name;
            let permit = purge(Leftover::stray(place, disk, &stray, directory)).await?;
            ports.call(&spec.node, Request::Adopt(call)).await?;
            permit
        }
    };
    match permit.carry_out(ports).await?.kept {
        true => Err(Stop::Refused("only its record is gone, since another volume has the same files".to_owned())),
        false => Ok(None),
    }
}

/// The agent erases nothing that has no record.
fn record_for_stray(
    cache: &Cache,
    spec: &RequestSpec,
    directory: &RelativePath,
) -> Result<(VolumeName, rpc::Adopt), String> {
    let place = spec.place();
    let names = cache.config.iter().flat_map(|config| &config.local_path).flat_map(|it| &it.provisioners);
    let provisioner = names
        .clone()
        .next()
        .filter(|_| names.clone().all(|name| cache.provisioner_status(name) == ProvisionerStatus::Served))
        .filter(|_| cache.pool_at(&place).is_some_and(|pool| pool.rules.guest))
        .ok_or("its folder is not Holdfast's to look after; finish the switch from local-path-provisioner first")?;
    let name: VolumeName =
        format!("stray-{}", short_hash(directory.as_str())).parse().map_err(|error| format!("{error}"))?;
    let unknown = || "unknown".to_owned();
    let volume = rpc::Volume {
        name: name.to_string(),
        directory: directory.to_string(),
        claim_namespace: unknown(),
        claim_name: unknown(),
        class: unknown(),
        provisioner: provisioner.clone(),
        ..rpc::Volume::default()
    };
    let candidate = node_loss::candidate(cache, &place, &Pool::LOCAL_PATH_RULES, Instant::now());
    Ok((name, rpc::Adopt { volume: Some(volume), candidate: Some(candidate) }))
}
