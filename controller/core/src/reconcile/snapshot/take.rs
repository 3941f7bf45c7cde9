//! Takes the snapshot of a new content. In a group, the task of the first does that for all.

use std::{collections::BTreeMap, time::Duration};

use holdfast_types::rpc::{self, FailureKind};

use super::{
    deletion,
    group::{Members, members},
    hold, mark, subject,
};
use crate::{
    model::{
        Phase, Place, Report, Task,
        snapshot::{Content, ContentState, Handle, NOT_TAKEN, Snapshot, SnapshotRecord},
    },
    reconcile::cut::{self, Member, Progress},
    runtime::{
        ApiError, CallError, Error, Event, Next, Ports, QUIET_WAIT, Reason, State, Write,
        metric_labels::{Cause, Operation},
    },
};

/// For what wakes no content, such as the end of a group's patience.
const RECHECK: Duration = Duration::from_secs(10);

/// What one run has seen. The members of a group are often on one disk.
type Reports = BTreeMap<Place, Report>;

/// Why a run ends early. Each text completes "because".
enum Stop {
    Wait(String, Duration),
    /// The snapshot is never taken.
    Fail(String),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub async fn reconcile(state: &State, ports: &impl Ports, content: &Content, waited: Duration) -> Result<Next, Error> {
    state.counters.attempt(Operation::Snapshot, &content.version.uid);
    let tell = |reason, message| ports.notify(Event::warning(subject(&state.cache(), content), reason, message));
    let wait = |why: String| tell(Reason::SnapshotWaiting, format!("The snapshot waits, because {why}"));
    match take(state, ports, content).await {
        Ok(next) => Ok(next),
        Err(Stop::Wait(_, recheck)) if waited < QUIET_WAIT => Ok(Next::After(recheck.min(QUIET_WAIT - waited))),
        Err(Stop::Wait(why, recheck)) => {
            wait(why);
            Ok(Next::After(recheck))
        }
        Err(Stop::Fail(why)) => {
            let message = format!("{NOT_TAKEN}, because {why}");
            mark(ports, content, Err(message.clone())).await?;
            state.counters.failure(Operation::Snapshot, Cause::Conflict);
            tell(Reason::SnapshotFailed, message);
            Ok(Next::Never)
        }
        Err(Stop::Error(error)) => {
            state.counters.error(Operation::Snapshot, &error);
            if waited >= QUIET_WAIT && !matches!(error, Error::Api(ApiError::Stale)) {
                wait(error.to_string());
            }
            Err(error)
        }
    }
}

async fn take(state: &State, ports: &impl Ports, content: &Content) -> Result<Next, Stop> {
    let cached = state.cache().snapshot_of(content).cloned();
    if let Some(snapshot) = cached {
        hold(state, ports, &snapshot).await?;
    }
    if !content.has_status {
        // The write wakes this task.
        ports.write(Write::MarkContent(content.name.clone(), content.version.clone(), None)).await?;
        return Ok(Next::Never);
    }
    let mut reports = Reports::new();
    let own = look(state, ports, &mut reports, content).await;
    if let Ok(Some((handle, record))) = own {
        return publish(state, ports, content, handle, record).await;
    }
    let Some(snapshot) = ports.live_snapshot(&content.snapshot).await?.filter(|it| content.is_of(it)) else {
        own?;
        return Ok(deletion::remove_if_forsaken(state, ports, content).await?);
    };
    if snapshot.terminating {
        return Err(Stop::Fail("it was deleted".to_owned()));
    }
    own?;
    let members = match members(&state.cache(), &snapshot, content, ports.now()) {
        Members::All(members) => members,
        Members::Incomplete(why) => return Err(Stop::Wait(why, RECHECK)),
        Members::Broken(why) => return Err(Stop::Fail(why)),
    };
    let is_first = members.first().is_some_and(|(_, first)| first.name == content.name);
    for (_, other) in members.iter().filter(|(_, it)| it.name != content.name) {
        match look(state, ports, &mut reports, other).await? {
            Some((_, SnapshotRecord { taken: Some(taken), .. })) => return finish(ports, content, taken.cut).await,
            _ if other.state == ContentState::Ready => {
                return Err(Stop::Fail(
                    "the rest of its group is of an earlier instant; take them all again".to_owned(),
                ));
            }
            _ => {}
        }
    }
    if !is_first {
        return Err(Stop::Wait(
            format!("snapshot {} of its group is not ready; see its Events", members[0].0.key.name),
            RECHECK,
        ));
    }
    let mut sources = Vec::new();
    for (snapshot, content) in &members {
        sources.push(prepare(state, ports, snapshot, content).await?);
    }
    match cut::advance(state, ports, &sources).await? {
        Progress::Working => Ok(Next::After(Duration::ZERO)),
        Progress::Resting(why, rest) => Err(Stop::Wait(format!("{why}. It is tried again"), rest)),
        Progress::Failed(why) => Err(Stop::Fail(why)),
        Progress::Whole => {
            state.cut_attempts.forget(&sources[0].id);
            state.wake(members.iter().skip(1).map(|(_, it)| Task::Content(it.name.clone())));
            let (handle, record) = look(state, ports, &mut Reports::new(), content).await?.ok_or(ApiError::Stale)?;
            publish(state, ports, content, handle, record).await
        }
    }
}

/// The content's snapshot, if its disk has it whole.
async fn look(
    state: &State,
    ports: &impl Ports,
    reports: &mut Reports,
    content: &Content,
) -> Result<Option<(Handle, SnapshotRecord)>, Stop> {
    let (Some(place), Some(handle)) = (&content.place, &content.handle) else { return Ok(None) };
    let seen = match reports.remove(place) {
        Some(report) => Ok(report),
        None => ports.look(place).await,
    };
    let report = match seen {
        Ok(report) => reports.entry(place.clone()).or_insert(report),
        Err(_) if ports.live_node(&place.node).await?.is_none() => {
            return Err(Stop::Fail(format!("node {} is gone; recover the volume first", place.node)));
        }
        Err(error) => {
            return Err(Stop::Wait(format!("{place} cannot be read: {error}; run `kubectl holdfast doctor`"), RECHECK));
        }
    };
    if report.disk.as_ref() != Some(&handle.disk) {
        return Err(Stop::Fail(format!(
            "{place} does not show the volume's disk; mount it, and take the snapshot again"
        )));
    }
    if report.whole(handle).is_some() && state.cache().record_of(content).is_none() {
        state.wake([Task::Disk(place.clone())]);
    }
    Ok(report.whole(handle).map(|record| (handle.clone(), record.clone())))
}

async fn publish(
    state: &State,
    ports: &impl Ports,
    content: &Content,
    handle: Handle,
    record: SnapshotRecord,
) -> Result<Next, Stop> {
    let pause = match record.taken.map_or(0, |it| it.pause_micros) {
        0 => "with no pause".to_owned(),
        micros => format!("with a pause of {} ms", micros.div_ceil(1000)),
    };
    let node = content.place.as_ref().map_or("", |place| place.node.as_str());
    let message = format!("Took a snapshot of claim {} on node {node}, {pause}", record.claim);
    mark(ports, content, Ok((handle, record))).await?;
    state.counters.success(Operation::Snapshot, &content.version.uid);
    ports.notify(Event::normal(subject(&state.cache(), content), Reason::Snapshotted, message));
    Ok(Next::Never)
}

/// For a member of a group that a crash has left behind the others.
async fn finish(ports: &impl Ports, content: &Content, cut: u64) -> Result<Next, Stop> {
    let (place, handle) = content.place.as_ref().zip(content.handle.as_ref()).ok_or(ApiError::Stale)?;
    let (disk, volume) =
        (place.disk_ref(&handle.disk), content.volume.as_ref().map(ToString::to_string).unwrap_or_default());
    let snapshot = rpc::NewSnapshot { disk, volume, id: handle.id.to_string(), ..Default::default() };
    match cut::finish(ports, &place.node, snapshot, cut).await {
        Err(CallError::Failed { kind: FailureKind::Conflict, message }) => Err(Stop::Fail(message)),
        finished => Ok(finished.map(|()| Next::After(Duration::ZERO))?),
    }
}

/// Checks the member's volume live, and has its content say where the snapshot will be.
async fn prepare(state: &State, ports: &impl Ports, snapshot: &Snapshot, content: &Content) -> Result<Member, Stop> {
    let (key, name) = snapshot.claim().zip(content.volume.as_ref()).ok_or(ApiError::Stale)?;
    if let Some(it) = state.cache().move_holding(name).filter(|it| it.status.source.is_some()) {
        return Err(Stop::Wait(format!("VolumeMove {} has the volume; wait for it, or delete it", it.name), RECHECK));
    }
    let gone = || Stop::Fail(format!("claim {} no longer has the volume that it had; take a new snapshot", key.name));
    let claim =
        ports.live_claim(&key).await?.filter(|it| it.volume.as_deref() == Some(name.as_str())).ok_or_else(gone)?;
    // A move or a repair takes the PV away for a moment.
    let volume = ports.live_volume(name).await?.filter(|it| it.phase == Phase::Bound);
    let volume =
        volume.ok_or_else(|| Stop::Wait(format!("PV {name} is not Bound; see `kubectl holdfast explain`"), RECHECK))?;
    let attrs = volume.attrs().filter(|_| volume.claim_uid.as_ref() == Some(&claim.version.uid)).ok_or_else(gone)?;
    match &content.handle {
        Some(handle) if content.place.as_ref() == Some(&attrs.place) && handle.disk == attrs.disk => {
            Ok(Member::new(&state.cache(), handle.id.clone(), &snapshot.key, key, (&volume, attrs)))
        }
        _ => {
            let annotations = Content::whereabouts(&attrs.place, &attrs.disk);
            ports.write(Write::AnnotateContent(content.name.clone(), content.version.clone(), annotations)).await?;
            Err(ApiError::Stale.into())
        }
    }
}
