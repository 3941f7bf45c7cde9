//! Makes the volumes of one pod: all of them, or none.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use futures::future::join_all;
use holdfast_proto::{PoolPath, VolumeName, process::lock, rpc};
use tokio::sync::Notify;

use crate::{
    Agent,
    disk::{self, Disk, Made, Offer},
    error::Error,
    inspect::inspect,
    lane::Lane,
    request::{self, Candidate, NewVolume},
};

/// The volumes that calls are making now. No call may hear of a volume that another could still take back.
#[derive(Debug, Default)]
pub struct Turns {
    taken: Mutex<BTreeSet<VolumeName>>,
    freed: Notify,
}

pub struct Turn<'a>(&'a Turns, BTreeSet<VolumeName>);

impl Turns {
    pub async fn take(&self, names: BTreeSet<VolumeName>) -> Turn<'_> {
        loop {
            let freed = self.freed.notified();
            if let mut taken = lock(&self.taken)
                && taken.is_disjoint(&names)
            {
                taken.extend(names.iter().cloned());
                return Turn(self, names);
            }
            freed.await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).retain(|name| !self.1.contains(name));
        self.0.freed.notify_waiters();
    }
}

impl Agent {
    pub(crate) async fn create(&self, mut call: rpc::Create) -> Result<rpc::Created, Error> {
        self.open_accounts(&call.neighbours).await?;
        let companions = std::mem::take(&mut call.companions);
        let mut orders = [call].into_iter().chain(companions).map(request::create).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<VolumeName> = orders.iter().map(|(new, _)| new.record.name.clone()).collect();
        let _turn = self.turns.take(names.iter().cloned().collect()).await;

        // The largest has the fewest places to go.
        orders.sort_by_key(|(new, _)| std::cmp::Reverse(new.record.bytes));
        let mut made = Vec::new();
        for (new, candidates) in orders {
            let (name, claim) = (new.record.name.clone(), new.record.claim.name.clone());
            match self.make(Arc::new(new), candidates).await {
                Ok(volume) => made.push((name, volume)),
                Err(error) => {
                    self.take_back(made).await;
                    return Err(if names.len() > 1 {
                        Error::InCompany(names.len(), claim, Box::new(error))
                    } else {
                        error
                    });
                }
            }
        }
        let own = made.into_iter().find(|(name, _)| Some(name) == names.first());
        own.map(|(_, volume)| volume.created).ok_or(Error::Incomplete("a volume"))
    }

    /// An agent that has just started may not have looked at every path of a file system yet.
    pub(crate) async fn open_accounts(&self, paths: &[String]) -> Result<(), Error> {
        let paths = paths.iter().map(|path| path.parse()).collect::<Result<Vec<PoolPath>, _>>()?;
        let unknown = paths.iter().filter(|path| !self.host.accounts.knows(path));
        // One that cannot be read takes no volumes itself, and must not stop the others.
        join_all(unknown.map(async |path| drop(inspect(&self.host, &self.lane(path)).await))).await;
        Ok(())
    }

    pub(crate) async fn make(&self, new: Arc<NewVolume>, candidates: Vec<Candidate>) -> Result<Made, Error> {
        let mut refusals = Vec::new();
        // Another call can take the room that a path has just offered, and some faults show only in the making.
        for candidate in self.rank(&new, candidates, &mut refusals).await {
            let (agent, new, lane) = (self.clone(), Arc::clone(&new), self.lane(&candidate.path));
            let step = move |index: &mut _| {
                // The caller may be gone by now, and someone must settle the volume.
                let made = disk::create(&agent.host, index, &candidate, &new)?;
                // A transfer asks for its copy again every second.
                if made.is_new || new.copy.is_none() {
                    agent.note_change(&candidate.path);
                }
                Ok(made)
            };
            match lane.run(step).await {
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
        &self,
        new: &Arc<NewVolume>,
        candidates: Vec<Candidate>,
        refusals: &mut Vec<Error>,
    ) -> Vec<Candidate> {
        if candidates.len() == 1 {
            return candidates;
        }
        let offers = join_all(candidates.into_iter().map(|candidate| {
            let (host, new, lane) = (Arc::clone(&self.host), Arc::clone(new), self.lane(&candidate.path));
            async move { lane.run(move |index| Ok((disk::offer(&host, index, &candidate, &new)?, candidate))).await }
        }));
        let mut offers: Vec<(Offer, Candidate)> =
            offers.await.into_iter().filter_map(|offer| offer.map_err(|refusal| refusals.push(refusal)).ok()).collect();
        offers.sort_by_key(|(offer, _)| std::cmp::Reverse(*offer));
        offers.into_iter().map(|(_, candidate)| candidate).collect()
    }

    /// What this fails to remove stays pending, and is settled like any other.
    async fn take_back(&self, made: Vec<(VolumeName, Made)>) {
        for (name, Made { created, .. }) in made.into_iter().filter(|(_, made)| made.is_new) {
            let disk = rpc::DiskRef { pool_path: created.pool_path, id: created.disk_id };
            let step = move |agent: &Self, lane: &Arc<Lane>, mut disk: Disk<'_>| {
                agent.note_change(&lane.path);
                disk.settle(&name, false)
            };
            let _stays_pending = self.on_disk(Some(disk), step).await;
        }
    }
}
