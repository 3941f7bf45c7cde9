//! Provisions a claim.

mod caveats;
mod clone;
mod clone_source;
mod consistency;
mod create;
mod decide;
mod earlier_data;
mod redirect;
mod refusal;
mod unscheduled;
mod validate;

use std::time::Duration;

use futures::future::{try_join, try_join_all};
use holdfast_types::rpc::{FailureKind, call::Request, reply::Outcome};
use tokio::time::Instant;

use self::{
    caveats::caveats,
    clone::Made,
    create::CreateRequest,
    decide::{RECHECK_UNWATCHED, Step, companions, decide, reject_node},
    earlier_data::Verdict,
};
use super::{shared_path, snapshot};
use crate::{
    model::{Cache, Change, Claim, Crowding, ObjectKey, Place, Task},
    runtime::{ApiError, CallError, Error, Event, Next, Ports, Reason, State, Write, metric_labels::Operation, script},
};

pub use super::node_capacity::Ineligible;
pub use redirect::misdirected;
pub use refusal::Refusal;
pub use unscheduled::prospects;
pub use validate::validate;

/// Long enough for the scheduler to try a dozen other nodes. It has an end, since it keeps other claims away too.
const CROWDED_FOR: Duration = Duration::from_secs(120);

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let Some(mut claim) = state.cache().claims.get(key).cloned() else { return Ok(Next::Never) };
    let release = {
        let cache = state.cache();
        clone::release(&cache, &claim).or_else(|| snapshot::release(&cache, &claim))
    };
    if let Some(write) = release {
        ports.write(write).await?;
    }
    let others: Vec<Claim> = companions(&state.cache(), &claim).cloned().collect();
    let mut step = decide(&state.cache(), &claim, &others, waited, Instant::now());
    if matches!(step, Step::Provision(_)) {
        // A stale event must not bring back a volume that was deleted.
        let reads = try_join_all(others.iter().map(|other| ports.live_claim(&other.key)));
        let (Some(live), others) = try_join(ports.live_claim(key), reads).await? else { return Ok(Next::Never) };
        step = decide(&state.cache(), &live, &Vec::from_iter(others.into_iter().flatten()), waited, Instant::now());
        claim = live;
    }
    let operation = operation(&claim);
    let count_failure = |error: &Error| state.counters.error(operation, error);
    loop {
        step = match step {
            Step::Nothing => return Ok(Next::Never),
            Step::Wait { event, recheck } => {
                event.into_iter().for_each(|event| ports.notify(event));
                return Ok(Next::After(recheck));
            }
            Step::Select { node, event } => {
                ports.write(Write::SelectNode { claim: key.clone(), version: claim.version, node }).await?;
                event.into_iter().for_each(|event| ports.notify(event));
                return Ok(Next::Never);
            }
            Step::AwaitScheduler(nodes) => {
                state.wake(nodes.into_iter().map(|node| Task::Capacity(Some(node))));
                return Ok(Next::After(RECHECK_UNWATCHED));
            }
            Step::Redirect { pod, event } => {
                state.wake([Task::Pod(pod)]);
                Step::Wait { event, recheck: RECHECK_UNWATCHED }
            }
            Step::ConfirmNodeGone(node) => match ports.live_node(&node).await? {
                Some(_) => return Err(ApiError::Stale.into()),
                None => reject_node(&state.cache(), &claim, node.as_str(), &Ineligible::Gone),
            },
            Step::Provision(create) => {
                match provision(state, ports, &claim, &create).await.inspect_err(count_failure) {
                    Ok(next) => return Ok(next),
                    Err(Error::Call(CallError::Failed {
                        kind: kind @ (FailureKind::DiskUnfit | FailureKind::NoRoom),
                        message,
                    })) => {
                        correct_capacity(state, &create, kind);
                        reject_node(&state.cache(), &claim, create.node.name.as_str(), &Ineligible::Disk(message))
                    }
                    Err(error @ (Error::Call(CallError::Detached) | Error::Api(ApiError::Stale))) => return Err(error),
                    Err(error) => {
                        let message = format!("Cannot make the volume on node {}: {error}", create.node.name);
                        ports.notify(Event::warning(&claim, Reason::ProvisioningFailed, message));
                        return Err(error);
                    }
                }
            }
        };
    }
}

/// What the claim is told by this cache, with no agent asked.
pub fn event(cache: &Cache, claim: &Claim, waited: Duration) -> Option<Event> {
    let others: Vec<Claim> = companions(cache, claim).cloned().collect();
    let step = match decide(cache, claim, &others, waited, Instant::now()) {
        Step::ConfirmNodeGone(node) => reject_node(cache, claim, node.as_str(), &Ineligible::Gone),
        step => step,
    };
    if let Step::Wait { event, .. } | Step::Select { event, .. } | Step::Redirect { event, .. } = step {
        event
    } else {
        None
    }
}

/// The scheduler has chosen a node that cannot serve, and must not again.
fn correct_capacity(state: &State, create: &CreateRequest, kind: FailureKind) {
    let (node, now) = (&create.node.name, Instant::now());
    let refused = create.crowding(&state.cache(), now).filter(|_| kind == FailureKind::NoRoom);
    let crowding = refused.map(|(class, refused)| (class, Crowding { refused, until: now + CROWDED_FOR }));
    state.observe(Change::Crowding(node.clone(), now, crowding));
    state.wake(create.places().map(Task::Disk).chain([Task::Capacity(Some(node.clone()))]));
}

fn operation(claim: &Claim) -> Operation {
    if is_copy(claim) { Operation::Clone } else { Operation::Provision }
}

fn is_copy(claim: &Claim) -> bool {
    claim.original().or_else(|| claim.snapshot()).is_some()
}

async fn provision(state: &State, ports: &impl Ports, claim: &Claim, create: &CreateRequest) -> Result<Next, Error> {
    let earlier = if is_copy(claim) { None } else { earlier_data::look(state, ports, claim, create).await };
    let warning = match earlier {
        Some(Verdict::Follow(node, event)) => {
            let (key, version) = (claim.key.clone(), claim.version.clone());
            ports.write(Write::SelectNode { claim: key, version, node: Some(node) }).await?;
            ports.notify(event);
            return Ok(Next::Never);
        }
        Some(Verdict::Warn(event)) => Some(event),
        None => None,
    };
    let steward = match create.places().next().filter(|_| create.terms.parameters.is_shared()) {
        Some(place) => shared_path::steward(state, ports, &place).await,
        None => None,
    };
    let delegated = steward.map(|node| create.through(&state.cache(), &node));
    let create = delegated.as_ref().unwrap_or(create);
    state.counters.attempt(operation(claim), &claim.version.uid);
    let made = match (claim.original(), claim.snapshot()) {
        (Some(original), _) => clone::advance(state, ports, claim, &original, create).await?,
        (_, Some(snapshot)) => clone::restore(state, ports, claim, &snapshot, create).await?,
        _ => match ports.call(&create.node.name, Request::Create(create.call.clone())).await? {
            Outcome::Created(created) => Made::Volume(created),
            _ => return Err(CallError::Nonsense.into()),
        },
    };
    let created = match made {
        Made::Volume(created) => created,
        Made::NotYet(wait) => return Ok(Next::After(wait)),
    };
    if !created.shortfall.is_empty() {
        let message = format!("The volume is made, but on node {}, {}", create.node.name, created.shortfall);
        ports.notify(Event::warning(claim, Reason::MayNotFit, message));
    }
    let mut volume = create.fulfilled(created).ok_or(CallError::Nonsense)?;
    if volume.attrs.local_path.is_some() {
        volume.attrs.hidden_from_kubelet = is_hidden(state, ports, &volume.attrs.place).await?;
    }
    if let Some(setup) = create.setup(&volume.attrs)
        && !script::has_run(state, ports, &setup).await?
    {
        return Ok(Next::Never);
    }
    let path = volume.attrs.path();
    let message = format!("Made volume {} at {path} on node {}", volume.terms.name, create.node.name);
    let caveats = caveats(&state.cache(), create, &volume.attrs);
    match ports.write(Write::CreateVolume(Box::new(volume))).await {
        Ok(()) => {
            state.counters.success(operation(claim), &claim.version.uid);
            ports.notify(Event::normal(claim, Reason::ProvisioningSucceeded, message));
            let caveats = caveats.into_iter().map(|(reason, message)| Event::warning(claim, reason, message));
            caveats.chain(warning).for_each(|event| ports.notify(event));
        }
        Err(ApiError::Exists) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(Next::Never)
}

/// A PV's type cannot be corrected later, so a path that has not been reported yet is looked at now.
async fn is_hidden(state: &State, ports: &impl Ports, place: &Place) -> Result<bool, CallError> {
    let reported = state.cache().reports.get(place).filter(|it| it.fault.is_none()).map(|it| it.hidden_from_kubelet);
    match reported {
        Some(is_hidden) => Ok(is_hidden),
        None => Ok(ports.look(place).await?.hidden_from_kubelet),
    }
}
