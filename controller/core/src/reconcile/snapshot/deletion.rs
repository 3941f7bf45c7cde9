//! Lets a content go, after its data if the gate agrees. Data that stays is listed as an orphan.

use std::time::Duration;

use super::subject;
use crate::{
    keys,
    model::snapshot::{Content, ContentState},
    runtime::{
        CallError, Error, Event, Next, Ports, QUIET_WAIT, REMINDER, Reason, State, Write,
        gate::{self, Cause, Denial},
    },
};

pub async fn reconcile(state: &State, ports: &impl Ports, content: &Content, waited: Duration) -> Result<Next, Error> {
    if !content.has_finalizer() {
        return Ok(Next::Never);
    }
    let tell = |reason, message| ports.notify(Event::warning(subject(&state.cache(), content), reason, message));
    let kept_because = match gate::authorize(state, ports, Cause::SnapshotDeleted(&content.name)).await {
        Ok(permit) => match permit.carry_out(ports).await {
            Ok(_) => None,
            Err(error) => Some(excuse(state, content, &error).ok_or(error).inspect_err(|error| {
                if waited >= QUIET_WAIT {
                    let fix = "To let the snapshot go and keep its data, set its content's deletionPolicy to Retain";
                    tell(Reason::SnapshotWaiting, format!("The snapshot's data cannot be erased yet: {error}. {fix}"));
                }
            })?),
        },
        Err(Denial::Kept(why)) => Some(why),
        Err(Denial::NotYet(why)) => {
            if waited < QUIET_WAIT {
                return Ok(Next::After(QUIET_WAIT - waited));
            }
            tell(Reason::SnapshotWaiting, why);
            return Ok(Next::After(REMINDER));
        }
        Err(Denial::Failed(error)) => return Err(error),
    };
    let finalizers = content.finalizers.iter().filter(|it| *it != keys::CONTENT_FINALIZER).cloned().collect();
    ports.write(Write::HoldContent(content.name.clone(), content.version.clone(), finalizers)).await?;
    if let Some(why) = kept_because.filter(|_| content.state == ContentState::Ready) {
        let message = format!("The snapshot's data is kept, because {why}. `kubectl holdfast snapshots` lists it");
        ports.notify(Event::normal(subject(&state.cache(), content), Reason::SnapshotKept, message));
    }
    Ok(Next::Never)
}

/// Why the content need not wait for its agent. It completes "because".
fn excuse(state: &State, content: &Content, error: &CallError) -> Option<String> {
    // A partial copy is erased whenever its disk shows again.
    let has_failed = matches!(content.state, ContentState::Failed(_)).then(|| error.to_string());
    state.cache().loss_of(content.place.as_ref()?, &content.handle.as_ref()?.disk).or(has_failed)
}

/// Deletes a content that was never ready, once its snapshot is gone.
pub async fn remove_if_forsaken(state: &State, ports: &impl Ports, content: &Content) -> Result<Next, Error> {
    let has_failed = matches!(content.state, ContentState::Failed(_));
    let seems_wanted = has_failed && state.cache().snapshot_of(content).is_some();
    if content.volume.is_some()
        && !seems_wanted
        && !ports.live_snapshot(&content.snapshot).await?.is_some_and(|it| content.is_of(&it))
    {
        ports.write(Write::RemoveContent(content.name.clone(), content.version.clone())).await?;
    }
    Ok(Next::Never)
}
