//! Gives an idle claim's volume the data of a snapshot. The DiskRequest is the journal.
//!
//! The snapshot is first restored beside the volume, which costs the claim nothing. One call then swaps the two.

use std::time::Duration;

use holdfast_types::{
    Backend, VolumeName,
    rpc::{self, FailureKind, call::Request, reply::Outcome},
};
use tokio::time::Instant;

use super::{
    disk_request::{Stop, TOO_OLD},
    node_loss, snapshot,
    transfer::{Failure, NodeError, Round, Transfer},
};
use crate::{
    model::{
        Cache, CopyId, CopyLocation, DiskRequest, ObjectKey, Phase, Read, Side, Volume, VolumeAttributes, VolumeCopy,
    },
    runtime::{
        ApiError, CallError, Error, Event, Ports, Reason, State,
        gate::{self, Cause},
    },
};

/// A rollback copies a whole volume.
const TOO_OLD_SECONDS: i64 = 24 * 60 * 60;
const ROUNDS_FOR: Duration = Duration::from_secs(10);
/// The kubelet unmounts a volume a moment after its pod has gone.
const UNMOUNTED_WITHIN_SECONDS: i64 = 30;

/// What the request names.
pub struct Wanted<'a> {
    pub volume: &'a VolumeName,
    pub snapshot: &'a ObjectKey,
    pub snapshot_uid: &'a str,
    pub keep_seconds: u32,
}

/// Works for a while, and says whether it is done.
pub async fn advance(
    state: &State,
    ports: &impl Ports,
    request: &DiskRequest,
    wanted: Wanted<'_>,
) -> Result<bool, Stop> {
    let (place, id) = (request.spec.place(), CopyId::RollBack(request.version.uid.clone()));
    let ticket: VolumeName = id.to_string().parse().or(Err(ApiError::Stale))?;
    let refused = |why: &str| Stop::Refused(why.to_owned());
    let volume = ports.live_volume(wanted.volume).await?.filter(|it| it.phase == Phase::Bound);
    let volume = volume.ok_or_else(|| refused("the claim's PV is not Bound; see `kubectl holdfast explain`"))?;
    let attrs = volume.attrs().filter(|it| it.is_at(&place, &request.spec.disk_id));
    let attrs = attrs.ok_or_else(|| refused("the volume has moved; run the command again"))?;
    let key = volume.claim.as_ref().filter(|it| it.namespace == wanted.snapshot.namespace);
    let key = key.ok_or_else(|| refused("the snapshot is of another namespace than the claim"))?;

    let mut sent = None;
    // A swap that has begun needs the snapshot no more, and is never refused.
    if !has_begun(ports, (&volume, attrs), &ticket).await.map_err(|error| Stop::Failed(error.into()))? {
        if ports.now().saturating_sub(request.created) > TOO_OLD_SECONDS {
            return Err(refused(TOO_OLD));
        }
        check_idle(ports, key).await?;
        let (uid, from, handle) = snapshot::live_source(ports, wanted.snapshot).await?.map_err(of_snapshot)?;
        if uid != wanted.snapshot_uid {
            return Err(refused("the snapshot was made again; run the command again"));
        }
        snapshot::cached_source(&state.cache(), wanted.snapshot, attrs.limit == Some(Backend::Block), volume.bytes)
            .map_err(of_snapshot)?;
        let source = CopyLocation::of_snapshot(&from, &handle).ok_or(ApiError::Stale)?;
        let copy =
            VolumeCopy { id: id.clone(), volume: handle.id, source, to: place.node.clone(), read: Read::Snapshot };
        let create = create_call(&state.cache(), (&volume, attrs), &ticket);
        if !restore(&Transfer::new(state, ports, &copy), create).await? {
            return Ok(false);
        }
        // The agent cannot see a pod that has started meanwhile on another node of a shared file system.
        check_idle(ports, key).await?;
        sent = Some(copy);
    }
    match gate::authorize(state, ports, Cause::RolledBack(&volume, &id, wanted.keep_seconds))
        .await?
        .carry_out(ports)
        .await
    {
        Err(CallError::Failed { kind: FailureKind::InUse, .. })
            if ports.now().saturating_sub(request.created) < UNMOUNTED_WITHIN_SECONDS =>
        {
            return Err(ApiError::Stale.into());
        }
        Err(error @ CallError::Failed { kind: FailureKind::Transient, .. }) => return Err(Stop::Failed(error.into())),
        swapped => swapped?,
    };
    // Not before the swap: if the snapshot is on the volume's own disk, this discards the copy too.
    if let Some(copy) = &sent {
        let _ends_by_itself = Transfer::new(state, ports, copy).abort(Side::Source).await;
    }
    if let Some(claim) = state.cache().claim_of(&volume) {
        let message =
            format!("The claim has the data of snapshot {}. What it had is in the trash", wanted.snapshot.name);
        ports.notify(Event::normal(claim, Reason::RolledBack, message));
    }
    Ok(true)
}

/// The swap takes the copy through the trash.
async fn has_begun(
    ports: &impl Ports,
    (volume, attrs): (&Volume, &VolumeAttributes),
    ticket: &VolumeName,
) -> Result<bool, CallError> {
    if ports.look(&attrs.place).await?.trash.contains_key(ticket) {
        return Ok(true);
    }
    let call = rpc::Describe { disk: Some(attrs.disk_ref()), volumes: vec![volume.name.to_string()] };
    match ports.call(&attrs.place.node, Request::Describe(call)).await? {
        Outcome::Described(described) => Ok(described.restored_from.contains(&ticket.to_string())),
        _ => Err(CallError::Nonsense),
    }
}

async fn check_idle(ports: &impl Ports, claim: &ObjectKey) -> Result<(), Stop> {
    let user = ports.live_users(claim).await?.into_iter().find(|pod| pod.holds_volumes());
    user.map_or(Ok(()), |pod| Err(Stop::Refused(format!("pod {} uses the claim; stop it first", pod.key.name))))
}

/// Tells the claim why its rollback waits.
pub fn tell_of_wait(state: &State, ports: &impl Ports, volume: &VolumeName, error: &Error) {
    let cache = state.cache();
    if let Some(claim) = cache.volumes.get(volume).and_then(|it| cache.claim_of(it)) {
        let message = format!(
            "The rollback waits, because {error}. It goes on by itself, and may be half done, so keep its DiskRequest"
        );
        ports.notify(Event::warning(claim, Reason::SnapshotWaiting, message));
    }
}

fn of_snapshot(why: String) -> Stop {
    Stop::Refused(format!("the snapshot cannot be restored, because {why}"))
}

/// Says whether the copy is whole.
async fn restore(transfer: &Transfer<'_, impl Ports>, create: rpc::Create) -> Result<bool, Stop> {
    let stop = |error: NodeError| match transfer.record_failure(&error) {
        Failure::Final | Failure::Hopeless | Failure::InUse => Stop::Refused(error.to_string()),
        Failure::NoAnswer => Stop::Failed(error.error.into()),
        Failure::Busy | Failure::Transient => ApiError::Stale.into(),
    };
    let until = Instant::now() + ROUNDS_FOR;
    while Instant::now() < until {
        if let Round::Whole(_) =
            transfer.round(transfer.depart().await.map_err(stop)?, create.clone()).await.map_err(stop)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A volume like this one, on the same disk, under another name.
fn create_call(cache: &Cache, (volume, attrs): (&Volume, &VolumeAttributes), name: &VolumeName) -> rpc::Create {
    let rules = cache.rules_for(attrs, &attrs.place);
    let record = rpc::Volume {
        name: name.to_string(),
        directory: name.to_string(),
        limit: Backend::code(attrs.limit),
        provisioner: attrs.local_path.as_ref().map(|it| it.provisioner.clone()).unwrap_or_default(),
        ..volume.record()
    };
    rpc::Create {
        volume: Some(record),
        candidates: vec![node_loss::candidate(cache, &attrs.place, &rules, Instant::now())],
        rules: Some(rules),
        // The copy brings its own owner and mode.
        mode: 0o700,
        neighbours: cache.paths_on(&attrs.place.node),
        ..rpc::Create::default()
    }
}
