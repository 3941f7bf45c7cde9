//! Does for VolumeSnapshots what a CSI driver and its sidecar would. The cluster's snapshot-controller binds the
//! contents that are made here, and copies their status to their snapshots.
//!
//! | File | Job |
//! |---|---|
//! | `begin` | Gives a snapshot its class and its content |
//! | `take` | Has the data of a new content copied |
//! | `group` | Decides which snapshots are of one instant |
//! | `deletion` | Has the data erased, or lets the content go without that |
//! | `source` | Whether a snapshot may fill a claim |

mod begin;
mod deletion;
mod group;
mod source;
mod take;
#[cfg(test)]
mod tests;

use std::time::Duration;

use holdfast_types::ObjectName;

pub use self::{
    begin::reconcile as begin,
    source::{cached_source, live_source},
};
use crate::{
    model::{
        Cache, Claim, Hold, Place,
        snapshot::{Content, ContentState, Handle, Snapshot, SnapshotApi, SnapshotRecord},
    },
    runtime::{ApiError, Error, Event, InvolvedObject, Next, Ports, QUIET_WAIT, REMINDER, Reason, State, Write},
    settings::Pool,
};

pub async fn reconcile(state: &State, ports: &impl Ports, name: &ObjectName, waited: Duration) -> Result<Next, Error> {
    let Some(content) = state.cache().contents.get(name).cloned() else { return Ok(Next::Never) };
    match content.state {
        _ if content.terminating => deletion::reconcile(state, ports, &content, waited).await,
        ContentState::Failed(_) => deletion::remove_if_forsaken(state, ports, &content).await,
        ContentState::Unready if content.volume.is_some() => take::reconcile(state, ports, &content, waited).await,
        ContentState::Unready | ContentState::Ready => keep_true(state, ports, &content, waited).await,
    }
}

/// Takes a finalizer off a claim that no snapshot needs any more.
pub fn release(cache: &Cache, claim: &Claim) -> Option<Write> {
    let unready = || cache.unready_snapshots_of(&claim.key).map(|it| (it, cache.content_of(it)));
    let has_failed = |(_, content): (&Snapshot, Option<&Content>)| {
        content.is_some_and(|it| matches!(it.state, ContentState::Failed(_)))
    };
    let is_needless = |hold: &&Hold| match hold {
        _ if cache.snapshot_api == SnapshotApi::Unknown => false,
        Hold::Snapshotting => {
            !unready().any(|(it, content)| content.map_or_else(|| begin::is_due(cache, it), Content::is_being_taken))
        }
        // The snapshot-controller would keep it until the failed snapshot is deleted.
        Hold::SnapshotSource => claim.terminating && unready().next().is_some() && unready().all(has_failed),
        Hold::Cloning => false,
    };
    let hold = *claim.holds.iter().find(is_needless)?;
    Some(Write::HoldClaim { claim: claim.key.clone(), version: claim.version.clone(), hold, present: false })
}

/// Keeps the claim of a snapshot that is yet to be taken from going, unless it is too late for that.
async fn hold(state: &State, ports: &impl Ports, snapshot: &Snapshot) -> Result<(), ApiError> {
    let claim = snapshot.claim().and_then(|key| state.cache().claims.get(&key).cloned());
    let Some(Claim { key, version, .. }) =
        claim.filter(|it| !it.terminating && !it.holds.contains(&Hold::Snapshotting))
    else {
        return Ok(());
    };
    match ports.write(Write::HoldClaim { claim: key, version, hold: Hold::Snapshotting, present: true }).await {
        // The change that the cache has missed wakes the snapshot.
        Err(ApiError::Stale) => Ok(()),
        written => written,
    }
}

/// The snapshot, which its tenant can see, or else the content.
fn subject(cache: &Cache, content: &Content) -> InvolvedObject {
    cache.snapshot_of(content).map_or_else(|| content.into(), Into::into)
}

async fn mark(
    ports: &impl Ports,
    content: &Content,
    outcome: Result<(Handle, SnapshotRecord), String>,
) -> Result<(), Error> {
    Ok(ports.write(Write::MarkContent(content.name.clone(), content.version.clone(), Some(Box::new(outcome)))).await?)
}

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    Locate(Place),
    MarkReady(SnapshotRecord),
    /// The text completes "because".
    Unavailable(String),
}

/// For a content whose snapshot should exist already.
async fn keep_true(state: &State, ports: &impl Ports, content: &Content, waited: Duration) -> Result<Next, Error> {
    let step = decide(&state.cache(), content);
    match (step, &content.handle) {
        (Step::Locate(place), Some(handle)) => {
            let annotations = Content::whereabouts(&place, &handle.disk);
            ports.write(Write::AnnotateContent(content.name.clone(), content.version.clone(), annotations)).await?;
        }
        (Step::MarkReady(record), Some(handle)) => mark(ports, content, Ok((handle.clone(), record))).await?,
        // The report may be from just before the snapshot became whole.
        (Step::Unavailable(_), _) if waited < QUIET_WAIT => return Ok(Next::After(QUIET_WAIT - waited)),
        (Step::Unavailable(why), _) => {
            let message = format!("The snapshot cannot be restored, because {why}");
            ports.notify(Event::warning(subject(&state.cache(), content), Reason::SnapshotUnavailable, message));
            return Ok(Next::After(REMINDER));
        }
        _ => {}
    }
    Ok(Next::Never)
}

fn decide(cache: &Cache, content: &Content) -> Step {
    let Some(handle) = &content.handle else {
        return Step::Unavailable("its content's snapshotHandle is not a disk ID, a slash and an ID; write the content again with a handle from `kubectl holdfast snapshots -A -o json`".to_owned());
    };
    let holders =
        || Vec::from_iter(cache.reports.iter().filter(|(_, it)| it.whole(handle).is_some()).map(|(place, _)| place));
    let Some(place) = &content.place else {
        return match holders()[..] {
            [] => Step::Unavailable(format!("no node shows snapshot {handle}; bring its disk back")),
            // They all show one folder, or copies of one disk.
            [place, ..] => Step::Locate(place.clone()),
        };
    };
    let why = match (cache.loss_of(place, &handle.disk), cache.reports.get(place).filter(|it| it.fault.is_none())) {
        (Some(why), _) => why,
        (None, None) => return Step::Nothing,
        (None, Some(report)) => match report.whole(handle) {
            Some(_) if content.state == ContentState::Ready => return Step::Nothing,
            Some(record) => return Step::MarkReady(record.clone()),
            None => format!("the disk at {place} no longer has it"),
        },
    };
    // A node is trusted only with its own snapshots, so it takes an admin to say that another has this one now.
    Step::Unavailable(match holders().first() {
        Some(other) if other.path == place.path && cache.pool_at(other).is_some_and(Pool::is_shared) => {
            return Step::Locate((*other).clone());
        }
        Some(other) => format!(
            "{why}. It shows at {other}; to use that, run `kubectl annotate volumesnapshotcontent {} {}-`",
            content.name,
            crate::keys::NODE
        ),
        None => format!("{why}; bring the disk back, or delete the snapshot"),
    })
}
