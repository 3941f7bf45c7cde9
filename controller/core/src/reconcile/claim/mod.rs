//! Provisions a claim.

mod clone;
mod decide;
mod order;
mod refusal;
mod screen;
mod unplaced;

use std::time::Duration;

use futures::future::{try_join, try_join_all};
use holdfast_types::rpc::{FailureKind, call::Request, reply::Outcome};
use tokio::time::Instant;

use self::{
    decide::{RECHECK_UNWATCHED, Step, companions, decide, turn_away},
    order::Order,
};
use crate::{
    model::{Change, Claim, Crowding, ObjectKey, Place, Task, World},
    runtime::{ApiError, CallError, Error, Next, Notice, Ports, Reason, State, Write, labels::Operation, script},
};

pub use super::offer::Unfit;
pub use refusal::Refusal;
pub use screen::screen;
pub use unplaced::prospects;

/// Long enough for the scheduler to try a dozen other nodes. It has an end, since it keeps other claims away too.
const CROWDED_FOR: Duration = Duration::from_secs(120);

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let Some(mut claim) = state.world().claims.get(key).cloned() else { return Ok(Next::Never) };
    let release = clone::release(&state.world(), &claim);
    if let Some(write) = release {
        ports.write(write).await?;
    }
    let others: Vec<Claim> = companions(&state.world(), &claim).cloned().collect();
    let mut step = decide(&state.world(), &claim, &others, waited, Instant::now());
    if matches!(step, Step::Provision(_)) {
        // A stale event must not bring back a volume that was deleted.
        let reads = try_join_all(others.iter().map(|other| ports.live_claim(&other.key)));
        let (Some(live), others) = try_join(ports.live_claim(key), reads).await? else { return Ok(Next::Never) };
        step = decide(&state.world(), &live, &Vec::from_iter(others.into_iter().flatten()), waited, Instant::now());
        claim = live;
    }
    let operation = operation(&claim);
    let count_failure = |error: &Error| state.tally.error(operation, error);
    loop {
        step = match step {
            Step::Nothing => return Ok(Next::Never),
            Step::Wait { notice, recheck } => {
                notice.into_iter().for_each(|notice| ports.notify(notice));
                return Ok(Next::After(recheck));
            }
            Step::Select { node, notice } => {
                ports.write(Write::SelectNode { claim: key.clone(), version: claim.version, node }).await?;
                notice.into_iter().for_each(|notice| ports.notify(notice));
                return Ok(Next::Never);
            }
            Step::AwaitScheduler(nodes) => {
                state.wake(nodes.into_iter().map(|node| Task::Capacity(Some(node))));
                return Ok(Next::After(RECHECK_UNWATCHED));
            }
            Step::ConfirmNodeGone(node) => match ports.live_node(&node).await? {
                Some(_) => return Err(ApiError::Stale.into()),
                None => turn_away(&state.world(), &claim, node.as_str(), &Unfit::Gone),
            },
            Step::Provision(order) => match provision(state, ports, &claim, &order).await.inspect_err(count_failure) {
                Ok(next) => return Ok(next),
                Err(Error::Call(CallError::Failed {
                    kind: kind @ (FailureKind::DiskUnfit | FailureKind::NoRoom),
                    message,
                })) => {
                    correct_capacity(state, &order, kind);
                    turn_away(&state.world(), &claim, order.node.name.as_str(), &Unfit::Disk(message))
                }
                Err(error @ (Error::Call(CallError::Detached) | Error::Api(ApiError::Stale))) => return Err(error),
                Err(error) => {
                    let message = format!("Cannot make the volume on node {}: {error}", order.node.name);
                    ports.notify(Notice::warning(&claim, Reason::ProvisioningFailed, message));
                    return Err(error);
                }
            },
        };
    }
}

/// What the claim is told in this world, with no agent asked.
pub fn notice(world: &World, claim: &Claim, waited: Duration) -> Option<Notice> {
    let others: Vec<Claim> = companions(world, claim).cloned().collect();
    let step = match decide(world, claim, &others, waited, Instant::now()) {
        Step::ConfirmNodeGone(node) => turn_away(world, claim, node.as_str(), &Unfit::Gone),
        step => step,
    };
    if let Step::Wait { notice, .. } | Step::Select { notice, .. } = step { notice } else { None }
}

/// The scheduler has chosen a node that cannot serve, and must not again.
fn correct_capacity(state: &State, order: &Order, kind: FailureKind) {
    let (node, now) = (&order.node.name, Instant::now());
    let refused = order.crowding(&state.world(), now).filter(|_| kind == FailureKind::NoRoom);
    let crowding = refused.map(|(class, refused)| (class, Crowding { refused, until: now + CROWDED_FOR }));
    state.observe(Change::Crowding(node.clone(), now, crowding));
    let places = order
        .call
        .candidates
        .iter()
        .filter_map(|it| Some(Place { node: node.clone(), path: it.pool_path.parse().ok()? }));
    state.wake(places.map(Task::Disk).chain([Task::Capacity(Some(node.clone()))]));
}

fn operation(claim: &Claim) -> Operation {
    if claim.original().is_some() { Operation::Clone } else { Operation::Provision }
}

async fn provision(state: &State, ports: &impl Ports, claim: &Claim, order: &Order) -> Result<Next, Error> {
    state.tally.attempt(operation(claim), &claim.version.uid);
    let created = match claim.original() {
        Some(original) => clone::advance(state, ports, claim, &original, order).await?,
        None => match ports.call(&order.node.name, Request::Create(order.call.clone())).await? {
            Outcome::Created(created) => Some(created),
            _ => return Err(CallError::Nonsense.into()),
        },
    };
    let Some(created) = created else { return Ok(Next::After(Duration::ZERO)) };
    if !created.shortfall.is_empty() {
        let message = format!("The volume is made, but on node {}, {}", order.node.name, created.shortfall);
        ports.notify(Notice::warning(claim, Reason::MayNotFit, message));
    }
    let volume = order.fulfilled(created).ok_or(CallError::Nonsense)?;
    if let Some(setup) = order.setup(&volume.home)
        && !script::has_run(state, ports, &setup).await?
    {
        return Ok(Next::Never);
    }
    let path = volume.home.path();
    let message = format!("Made volume {} at {path} on node {}", volume.terms.name, order.node.name);
    match ports.write(Write::CreateVolume(Box::new(volume))).await {
        Ok(()) => {
            state.tally.success(operation(claim), &claim.version.uid);
            ports.notify(Notice::normal(claim, Reason::ProvisioningSucceeded, message));
            order
                .caveat()
                .into_iter()
                .for_each(|caveat| ports.notify(Notice::warning(claim, Reason::NodeMayVanish, caveat)));
        }
        Err(ApiError::Exists) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(Next::Never)
}
