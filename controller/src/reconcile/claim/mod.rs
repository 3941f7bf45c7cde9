//! Provisions a claim.

mod decide;
mod order;
mod refusal;

use std::time::Duration;

use holdfast_proto::wire::{FailureKind, call::Request, reply::Outcome};
pub use order::{NewVolume, Terms};
use tokio::time::Instant;

use self::{
    decide::{Step, decide, turn_away},
    order::Order,
    refusal::Unfit,
};
use super::{ApiError, CallError, Error, Next, Notice, Ports, Reason, State, Write};
use crate::model::{Claim, ObjectKey};

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let Some(mut claim) = state.world().claims.get(key).cloned() else { return Ok(Next::Never) };
    let mut step = decide(&state.world(), &claim, waited, Instant::now());
    if matches!(step, Step::Provision(_)) {
        // A stale event must not bring back a volume that was deleted.
        let Some(live) = ports.live_claim(key).await? else { return Ok(Next::Never) };
        step = decide(&state.world(), &live, waited, Instant::now());
        claim = live;
    }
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
            Step::ConfirmNodeGone(node) => match ports.live_node(&node).await? {
                Some(_) => return Err(ApiError::Stale.into()),
                None => turn_away(&state.world(), &claim, node.as_str(), &Unfit::Gone),
            },
            Step::Provision(order) => match provision(ports, &claim, &order).await {
                Ok(()) => return Ok(Next::Never),
                Err(Error::Call(CallError::Failed { kind: FailureKind::DiskUnfit, message })) => {
                    turn_away(&state.world(), &claim, order.node.name.as_str(), &Unfit::Disk(message))
                }
                Err(error @ Error::Call(CallError::Detached)) => return Err(error),
                Err(error) => {
                    let message = format!("Cannot make the volume on node {}: {error}", order.node.name);
                    ports.notify(Notice::warning(&claim, Reason::ProvisioningFailed, message));
                    return Err(error);
                }
            },
        };
    }
}

async fn provision(ports: &impl Ports, claim: &Claim, order: &Order) -> Result<(), Error> {
    let Outcome::Created(created) = ports.call(&order.node.name, Request::Create(order.call.clone())).await? else {
        return Err(CallError::Nonsense.into());
    };
    let volume = order.fulfilled(created).ok_or(CallError::Nonsense)?;
    let path = volume.home.place.path.join(&volume.home.directory);
    let message = format!("Made volume {} at {path} on node {}", volume.terms.name, order.node.name);
    match ports.write(Write::CreateVolume(Box::new(volume))).await {
        Ok(()) => {
            ports.notify(Notice::normal(claim, Reason::ProvisioningSucceeded, message));
            order
                .caveat()
                .into_iter()
                .for_each(|caveat| ports.notify(Notice::warning(claim, Reason::NodeMayVanish, caveat)));
        }
        Err(ApiError::Exists) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
