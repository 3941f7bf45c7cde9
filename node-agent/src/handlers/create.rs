//! Makes the volumes of one pod: all of them, or none.

use std::sync::Arc;

use futures::future::join_all;
use holdfast_proto::{VolumeName, rpc};
use holdfast_store::{Candidate, Disk, NewVolume, Offer, Provisioned, StoreError, parse_create};

use crate::{error::Error, node::NodeState, queue::PoolQueue};

pub async fn create(node: &NodeState, mut call: rpc::Create) -> Result<rpc::Created, Error> {
    node.open_accounts(&call.neighbours).await?;
    let companions = std::mem::take(&mut call.companions);
    let mut orders = [call].into_iter().chain(companions).map(parse_create).collect::<Result<Vec<_>, _>>()?;
    let names: Vec<VolumeName> = orders.iter().map(|(new, _)| new.name().clone()).collect();
    let _lock = node.volume_locks.take(names.iter().cloned().collect()).await;

    // The largest has the fewest places to go.
    orders.sort_by_key(|(new, _)| std::cmp::Reverse(new.bytes()));
    let mut made = Vec::new();
    for (new, candidates) in orders {
        let (name, claim) = (new.name().clone(), new.claim_name().to_owned());
        match make(node, Arc::new(new), candidates).await {
            Ok(volume) => made.push((name, volume)),
            Err(error) => {
                roll_back(node, made).await;
                return Err(if names.len() > 1 {
                    Error::InPodGroup(names.len(), claim, Box::new(error))
                } else {
                    error
                });
            }
        }
    }
    let own = made.into_iter().find(|(name, _)| Some(name) == names.first());
    Ok(own.ok_or(StoreError::MissingField("a volume"))?.1.created)
}

pub async fn make(node: &NodeState, new: Arc<NewVolume>, candidates: Vec<Candidate>) -> Result<Provisioned, Error> {
    let mut refusals = Vec::new();
    // Another call can take the room that a path has just offered, and some faults show only in the making.
    for candidate in rank(node, &new, candidates, &mut refusals).await {
        let (node, new, queue) = (node.clone(), Arc::clone(&new), node.queue(&candidate.path));
        let step = move |cache: &mut _| {
            // The caller may be gone by now, and someone must settle the volume.
            let made = holdfast_store::create(&node.host, cache, &candidate, &new)?;
            // A transfer asks for its copy again every second.
            if made.is_new || !new.is_copy() {
                node.note_change(&candidate.path);
            }
            Ok(made)
        };
        match queue.run(step).await {
            Err(refusal) if matches!(refusal.kind(), rpc::FailureKind::NoRoom | rpc::FailureKind::DiskUnfit) => {
                refusals.push(refusal)
            }
            outcome => return outcome,
        }
    }
    Err(Error::NoPathFits(refusals))
}

/// First the path that holds the volume already, and then those with most room.
async fn rank(
    node: &NodeState,
    new: &Arc<NewVolume>,
    candidates: Vec<Candidate>,
    refusals: &mut Vec<Error>,
) -> Vec<Candidate> {
    if candidates.len() == 1 {
        return candidates;
    }
    let offers =
        join_all(candidates.into_iter().map(|candidate| {
            let (host, new, queue) = (Arc::clone(&node.host), Arc::clone(new), node.queue(&candidate.path));
            async move {
                queue.run(move |cache| Ok((holdfast_store::offer(&host, cache, &candidate, &new)?, candidate))).await
            }
        }));
    let mut offers: Vec<(Offer, Candidate)> =
        offers.await.into_iter().filter_map(|offer| offer.map_err(|refusal| refusals.push(refusal)).ok()).collect();
    offers.sort_by_key(|(offer, _)| std::cmp::Reverse(*offer));
    offers.into_iter().map(|(_, candidate)| candidate).collect()
}

/// What this fails to remove stays pending, and is settled like any other.
async fn roll_back(node: &NodeState, made: Vec<(VolumeName, Provisioned)>) {
    for (name, Provisioned { created, .. }) in made.into_iter().filter(|(_, made)| made.is_new) {
        let disk = rpc::DiskRef { pool_path: created.pool_path, id: created.disk_id };
        let step = move |node: &NodeState, queue: &Arc<PoolQueue>, mut disk: Disk<'_>| {
            node.note_change(&queue.path);
            disk.settle(&name, false)
        };
        let _stays_pending = node.on_disk(Some(disk), step).await;
    }
}
