//! The two ends of `keepDeletedFor`: for how long a release keeps the data, and its purge after that.

use std::time::Duration;

use holdfast_proto::wire::{self, call::Request};
use k8s_openapi::jiff::Timestamp;

use super::{Error, Notice, Ports, REMINDER, Reason, State};
use crate::{
    model::{Place, Report},
    settings::{Policy, ProtectNode},
};

/// Later ones wait for the next run, which follows at once.
const MAX_PURGES: usize = 50;

pub fn keep(policy: &Policy) -> Option<wire::Keep> {
    let since = Timestamp::now().as_second();
    let seconds = policy.keep_deleted_for.as_secs_f64().ceil() as i64;
    let protects_node = policy.protect_node() == ProtectNode::Always;
    (seconds > 0).then(|| wire::Keep { since, until: since.saturating_add(seconds), protects_node })
}

/// Purges the entries whose time has run out, and says when to look again.
pub async fn expire(
    state: &State,
    ports: &impl Ports,
    place: &Place,
    report: &Report,
) -> Result<Option<Duration>, Error> {
    let now = Timestamp::now().as_second();
    let is_awaited = |id| {
        let world = state.world();
        world.is_being_restored(id) || world.claim_naming(id).is_some()
    };
    let mut outcome = Ok(());
    for entry in report.trash.values().filter(|it| it.time_left(now).is_none() && !is_awaited(&it.id)).take(MAX_PURGES)
    {
        let call = wire::Purge { disk: report.disk_ref(place), id: entry.id.to_string() };
        if let Err(error) = ports.call(&place.node, Request::Purge(call)).await {
            outcome = Err(error);
        } else if let Some(node) = state.world().nodes.get(&place.node) {
            let (id, claim) = (&entry.id, entry.record.claim());
            let message =
                format!("Erasing {id}, of claim {claim}, from the trash in {}: its time has run out", place.path);
            ports.notify(Notice::normal(node, Reason::TrashExpired, message));
        }
    }
    outcome?;
    // A timer does not follow a clock that is set.
    Ok(report.trash.values().map(|entry| entry.time_left(now).map_or(REMINDER, |left| left.min(REMINDER))).min())
}
