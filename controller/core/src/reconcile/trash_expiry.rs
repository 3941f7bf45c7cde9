//! Erases the entries of the trash whose time has run out.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    model::{Place, TrashEntry},
    runtime::{
        Error, Event, Next, Ports, REMINDER, Reason, State,
        gate::{self, Cause, Denial, Leftover},
    },
};

/// Later ones wait for the next run, which follows at once.
const MAX_PURGES: usize = 50;
/// What keeps an entry does not wake this task when it ends.
const RECHECK_KEPT: Duration = Duration::from_secs(30);

/// Purges the entries of one place whose time has run out.
pub async fn reconcile(state: &State, ports: &impl Ports, place: &Place) -> Result<Next, Error> {
    let (now, began) = (ports.now(), Instant::now());
    let shown = state.cache().reports.get(place).and_then(|it| Some((it.disk.clone()?, it.trash.clone())));
    let Some((disk, entries)) = shown else { return Ok(Next::Never) };
    let tell = |warning, reason, entry: &TrashEntry, what: &str| {
        let message = format!("{}, of claim {}, in the trash of {} {what}", entry.id, entry.record.claim(), place.path);
        let event = state.cache().nodes.get(&place.node).map(|node| Event::normal(node, reason, message));
        event.into_iter().for_each(|event| ports.notify(Event { warning, ..event }));
    };
    // A timer does not follow a clock that is set.
    let next_expiry = entries.values().filter_map(|entry| entry.time_left(now)).min().map(|left| left.min(REMINDER));
    let (mut outcome, mut purges) = (Ok(Next::Never.or_sooner(next_expiry)), 0);
    for entry in entries.values().filter(|entry| entry.time_left(now).is_none()) {
        let leftover = Leftover::trashed(place, &disk, entry);
        let objection = gate::objection_to_expiry(&state.cache(), leftover);
        let purge = async {
            objection.map_or(Ok(()), |why| Err(Denial::Kept(why)))?;
            purges += 1;
            Ok(gate::authorize(state, ports, Cause::Expired(leftover, began)).await?.carry_out(ports).await?)
        };
        match purge.await {
            Ok(_) => tell(false, Reason::TrashExpired, entry, "is being erased, because its time has run out"),
            Err(Denial::Kept(why) | Denial::NotYet(why)) => {
                tell(true, Reason::TrashKept, entry, &format!("is kept beyond its time, because {why}"));
                outcome = outcome.map(|next| next.or_sooner(Some(RECHECK_KEPT)));
            }
            Err(Denial::Failed(error)) => {
                if let Error::Call(crate::runtime::CallError::Failed { message, .. }) = &error {
                    tell(true, Reason::TrashKept, entry, &format!("cannot be erased: {message}"));
                }
                outcome = Err(error);
            }
        }
        if purges == MAX_PURGES {
            break;
        }
    }
    outcome
}
