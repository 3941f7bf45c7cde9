//! Seals and copies the volume of a move, and undoes both if the move is given up.

use std::time::Duration;

use holdfast_types::{
    Backend,
    rpc::{self, FailureKind},
    text::{printable, size},
};
use tokio::time::Instant;

use super::{
    decide::{copying, scheduled},
    group, holders,
    step_result::{StepError, StepResult},
    tell_wait,
};
use crate::{
    model::{
        Cache, CopyLocation, Ending, Move, MoveState, MoveStatus, Place, ProvisionerStatus, Read, Side, VolumeCopy,
        figure,
    },
    reconcile::{
        node_loss,
        placement::{self, Destination},
        transfer::{Failure, NodeError, Round, Transfer},
    },
    runtime::{
        ApiError, CallError, Ports, State,
        copy_progress::{KEEPS_FAILING, STALLED},
    },
};

/// For a mount to go that a finished pod has left, or for another transfer to end.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for an evicted pod, whose workload is down meanwhile.
const PATIENCE_WHILE_DOWN: Duration = Duration::from_millis(100);

/// How the rounds over a volume in use stand.
pub struct Sent {
    /// What the running round has looked at, of `total`.
    pub bytes: u64,
    pub total: u64,
    pub is_stalled: bool,
    /// Nothing while the volume is being measured.
    pub rounds: Option<rpc::Rounds>,
}

/// Keeps the rounds over a volume in use going for about a second. The inner error is how the step ends instead.
pub async fn in_use(
    state: &State,
    it: &Move,
    transfer: &Transfer<'_, impl Ports>,
) -> Result<Result<Sent, (MoveStatus, Duration)>, StepError> {
    let departure = match transfer.depart().await {
        Ok(departure) => departure,
        Err(error) => return after_error(state, it, transfer, error).map(Err),
    };
    let (total, record) = (departure.totals.map_or(0, |it| figure(it.bytes)), departure.volume.clone());
    let create = match create_call(&state.cache(), it, transfer.copy, record.unwrap_or_default())? {
        Ok(create) => create,
        Err(why) => return Ok(Err((it.status.fail(why), PATIENCE))),
    };
    match transfer.round(departure, create).await {
        Ok(Round::Partial { bytes, is_stalled, rounds }) => {
            Ok(Ok(Sent { bytes: figure(bytes), total, is_stalled, rounds }))
        }
        // The journal is from a backup, and pods may have written since that copy was made.
        Ok(Round::Whole(_)) => Ok(Err((
            it.status.fail("The volume stays where it was, because its copy is out of date".to_owned()),
            PATIENCE,
        ))),
        Err(error) => after_error(state, it, transfer, error).map(Err),
    }
}

/// The status that ends the move, if a pod has been scheduled with the volume.
pub async fn check_idle(state: &State, ports: &impl Ports, it: &Move) -> Result<Option<MoveStatus>, ApiError> {
    let user = ports.live_users(&it.spec.claim).await?.into_iter().find(|pod| state.cache().stops(it, pod));
    Ok(user.map(|pod| it.status.cancel(scheduled(&pod.key))))
}

/// Seals the source. The first round follows at once if the agent has measured the volume.
pub async fn seal(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy, evicted: &[String]) -> StepResult {
    if let Some(cancelled) = check_idle(state, ports, it).await? {
        return Ok((cancelled, PATIENCE));
    }
    let transfer = Transfer::new(state, ports, copy);
    let departure = if it.spec.evicts_holders() { transfer.depart_in_use().await } else { transfer.depart().await };
    if it.spec.evicts_holders()
        && departure.as_ref().err().is_none_or(|error| error.kind() == Some(FailureKind::InUse))
        && let Some(status) = holders::evict(state, ports, it, copy, evicted).await?
    {
        return Ok((status, PATIENCE));
    }
    round(state, ports, it, &transfer, departure, None).await
}

/// Goes on with a copy whose source is sealed.
pub async fn resume(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy, total_bytes: u64) -> StepResult {
    let transfer = Transfer::new(state, ports, copy);
    let departure = transfer.depart().await;
    round(state, ports, it, &transfer, departure, Some(total_bytes)).await
}

/// `known_total` is the size of the volume, if the status has it.
async fn round<P: Ports>(
    state: &State,
    ports: &P,
    it: &Move,
    transfer: &Transfer<'_, P>,
    departure: Result<rpc::Departure, NodeError>,
    known_total: Option<u64>,
) -> StepResult {
    let (status, copy) = (&it.status, transfer.copy);
    let departure = match departure {
        Ok(departure) => departure,
        Err(error) => return after_error(state, it, transfer, error),
    };
    let measured = departure.totals.map(|totals| figure(totals.bytes));
    if let Some((bytes, follows)) = measured.zip(it.spec.follows.as_ref()).filter(|(bytes, it)| *bytes > it.max_bytes) {
        let (bytes, most) = (size(bytes), size(follows.max_bytes));
        let why = format!("The volume holds {bytes}, which is more than followMaxSize ({most}) allows");
        return Ok((status.fail(why), PATIENCE));
    }
    let create = match create_call(&state.cache(), it, copy, departure.volume.clone().unwrap_or_default())? {
        Ok(create) => create,
        Err(why) => return Ok((status.fail(why), PATIENCE)),
    };
    let total = measured.or(known_total);
    let having_copied = |bytes| match total {
        Some(total_bytes) => status.with_state(MoveState::Copying { copy: copy.clone(), bytes, total_bytes }),
        None => status.stored().clone(),
    };
    match transfer.round(departure, create.clone()).await {
        Ok(Round::Partial { bytes, is_stalled, .. }) => {
            let reason = if is_stalled { format!("{}. {STALLED}", copying(copy)) } else { copying(copy) };
            if is_stalled && reason != status.reason {
                tell_wait(state, ports, it, &reason);
            }
            Ok((having_copied(figure(bytes)).with_reason(reason), Duration::ZERO))
        }
        Ok(Round::Whole(created)) => {
            let target = target(copy, &create, &created).ok_or_else(|| NodeError::nonsense(&copy.to))?;
            let whole = having_copied(total.unwrap_or_default());
            // That may take hours, so the seal stays revocable meanwhile.
            if let Some(claim) = group::still_copying(&state.cache(), it) {
                return Ok((whole.with_reason(group::waiting_for(&claim)), PATIENCE));
            }
            // Before the journal says Copied, since an earlier release would go on from there without asking.
            if let Err(error) = transfer.make_seal_firm().await {
                return after_error(state, it, transfer, error);
            }
            let reason = format!("The copy on node {} is complete", copy.to);
            Ok((whole.enter(MoveState::Copied { copy: copy.clone(), target }, reason), Duration::ZERO))
        }
        Err(error) => after_error(state, it, transfer, error),
    }
}

/// Waits, tries again or gives up, after an agent's error.
fn after_error(state: &State, it: &Move, transfer: &Transfer<'_, impl Ports>, error: NodeError) -> StepResult {
    let is_sealed = matches!(it.status.state(), MoveState::Copying { .. });
    // An agent of an earlier release knows no rounds, and copies the whole.
    if error.error == CallError::Outdated && transfer.copy.read == Read::LastRound {
        return Ok((MoveStatus { rounds: None, ..it.status.stored().clone() }, Duration::ZERO));
    }
    let is_being_cloned = || state.cache().claims.get(&it.spec.claim).is_some_and(|claim| claim.is_copied());
    // The seal waits for a clone or a snapshot of the volume, however long that takes.
    if error.kind() == Some(FailureKind::Transient) && !is_sealed && is_being_cloned() {
        return Err(error.into());
    }
    let status = match transfer.record_failure(&error) {
        Failure::Transient | Failure::NoAnswer => return Err(error.into()),
        Failure::InUse if is_sealed => {
            it.status.cancel(format!("The volume stays where it was, because it is in use: {error}"))
        }
        Failure::InUse | Failure::Busy => it.status.with_reason(format!("Waiting to copy the volume, because {error}")),
        Failure::Hopeless => {
            it.status.fail(format!("The volume stays where it was, because the copy {KEEPS_FAILING}: {error}"))
        }
        Failure::Final => it.status.fail(format!("The volume stays where it was, because {error}")),
    };
    Ok((status, if group::has_evicted(&state.cache(), it) { PATIENCE_WHILE_DOWN } else { PATIENCE }))
}

/// The volume to make on the other node.
///
/// The inner error is a sentence that says why the node cannot take it.
fn create_call(
    cache: &Cache,
    it: &Move,
    copy: &VolumeCopy,
    mut record: rpc::Volume,
) -> Result<Result<rpc::Create, String>, ApiError> {
    let cached = || {
        let volume = cache.volumes.get(&copy.volume).filter(|_| cache.config.is_some())?;
        let attrs = volume.attrs().filter(|it| {
            copy.source.is(it) && cache.provisioner_status(it.provisioner()) != ProvisionerStatus::Unknown
        })?;
        volume.claim.as_ref().and(Some((volume, attrs, cache.nodes.get(&copy.to)?)))
    };
    let (volume, attrs, node) = cached().ok_or(ApiError::Stale)?;
    let Destination { pool, paths } = match placement::destination(cache, (volume, attrs), node, Some(&it.spec)) {
        Ok(destination) => destination,
        Err(ineligible) => return Ok(Err(format!("Node {} {ineligible}", node.name))),
    };
    // A PV that is made again from the record must name the new pool.
    if it.spec.names_a_disk() && attrs.local_path.is_none() {
        record.parameters.insert("pool".to_owned(), pool.name.clone());
    }
    let record = placement::record(cache, (volume, attrs), record);
    let candidate =
        |path| node_loss::candidate(cache, &Place { node: node.name.clone(), path }, &pool.rules, Instant::now());
    Ok(Ok(rpc::Create {
        volume: Some(record),
        candidates: paths.into_iter().map(candidate).collect(),
        rules: Some(pool.rules),
        // The copy brings its own owner and mode.
        mode: 0o700,
        neighbours: cache.paths_on(&node.name),
        parent_mode: cache
            .classes
            .get(&volume.class)
            .and_then(|it| it.parameters.as_ref().ok()?.local_path.as_ref()?.parent_mode),
        ..rpc::Create::default()
    }))
}

/// Returns `None` if the reply does not match the request.
pub fn target(copy: &VolumeCopy, request: &rpc::Create, created: &rpc::Created) -> Option<CopyLocation> {
    let (limit, is_offered) =
        (Backend::named(created.limit()), request.candidates.iter().any(|it| it.pool_path == created.pool_path));
    let wanted = Backend::serving(request.volume.as_ref()?.limit());
    (is_offered && limit.map_or(wanted.is_empty(), |limit| wanted.contains(&limit))).then_some(CopyLocation {
        node: copy.to.clone(),
        pool_path: created.pool_path.parse().ok()?,
        disk_id: created.disk_id.parse().ok()?,
        mount_point: printable(&created.mount_point, 1024),
        directory: copy.source.directory.clone(),
        limit,
    })
}

/// What an absent agent cannot undo now, the task of its disk undoes when it reports.
pub async fn undo(state: &State, ports: &impl Ports, it: &Move, copy: &VolumeCopy, ending: Ending) -> StepResult {
    let (transfer, source) = (Transfer::new(state, ports, copy), &copy.source);
    let aborted = transfer.abort(Side::Source).await;
    let is_there =
        state.cache().reports.get(&source.place()).is_some_and(|it| it.disk.as_ref() == Some(&source.disk_id));
    if is_there {
        aborted?;
    }
    let _left_to_the_disk = transfer.abort(Side::Target).await;
    Ok((it.status.with_state(MoveState::Ended(ending)), PATIENCE))
}
