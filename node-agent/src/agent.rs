//! Answers the controller's calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::future::join_all;
use holdfast_proto::{
    PoolPath, RelativePath, VolumeName,
    process::lock,
    wire::{self, call::Request, reply::Outcome},
};
use tokio::sync::Notify;

use crate::{
    disk::{self, Disk, Offer, Released},
    error::Error,
    fs::{Folder, FsError},
    inspect::{fingerprint, inspect},
    lane::Lane,
    request::{self, Candidate, NewVolume},
};

/// A release rests on a live read of the PV. After a disk has hung for longer, an admin may have set Retain.
const RELEASE_VALID_FOR: Duration = Duration::from_secs(30);

const SURVEY_EVERY: Duration = Duration::from_secs(5);

/// The disks of one node. Clones share them.
#[derive(Clone, Debug)]
pub struct Agent {
    host: Arc<Path>,
    lanes: Arc<Mutex<BTreeMap<PoolPath, Arc<Lane>>>>,
    changed: Arc<(Mutex<BTreeSet<PoolPath>>, Notify)>,
}

impl Agent {
    /// An agent for the node whose `/` is mounted at `host_root`.
    pub fn new(host_root: &Path) -> Result<Self, FsError> {
        Folder::at(host_root)?;
        Ok(Self { host: host_root.into(), lanes: Arc::default(), changed: Arc::default() })
    }

    /// Performs one call.
    pub async fn answer(&self, request: Option<Request>) -> Outcome {
        let done = |()| Outcome::Done(wire::Done {});
        let result = match request {
            Some(Request::Create(call)) => self.create(call).await.map(Outcome::Created),
            Some(Request::Settle(call)) => self.settle(call).await.map(done),
            Some(Request::Release(call)) => self.release(call).await.map(Outcome::Released),
            Some(Request::Erase(call)) => self.erase(call).await.map(done),
            Some(Request::Inspect(call)) => self.inspect(call).await.map(Outcome::DiskReport),
            Some(Request::Describe(call)) => self.describe(call).await.map(Outcome::Described),
            None => Err(Error::UnknownCall),
        };
        result.unwrap_or_else(|error| Outcome::Failure(error.into()))
    }

    /// Waits for a pool path that the controller should inspect again.
    pub async fn next_change(&self) -> PoolPath {
        let (paths, bell) = &*self.changed;
        loop {
            if let Some(path) = lock(paths).pop_first() {
                return path;
            }
            bell.notified().await;
        }
    }

    fn note_change(&self, path: &PoolPath) {
        let (paths, bell) = &*self.changed;
        lock(paths).insert(path.clone());
        bell.notify_one();
    }

    fn lane(&self, path: &PoolPath) -> Arc<Lane> {
        Arc::clone(lock(&self.lanes).entry(path.clone()).or_insert_with(|| Arc::new(Lane::new(path.clone()))))
    }

    /// Runs `step` on the disk that the call names, and on no other.
    async fn on_disk<T: Send + 'static>(
        &self,
        disk: Option<wire::DiskRef>,
        step: impl FnOnce(&Self, &Arc<Lane>, Disk<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (path, id) = request::disk(disk)?;
        let (agent, lane) = (self.clone(), self.lane(&path));
        Arc::clone(&lane).run(move |index| step(&agent, &lane, Disk::expect(&agent.host, &path, &id, index)?)).await
    }

    async fn create(&self, call: wire::Create) -> Result<wire::Created, Error> {
        let (new, candidates) = request::create(call)?;
        let new = Arc::new(new);
        let (agent, candidate) = (self.clone(), self.choose(&new, candidates).await?);
        let lane = self.lane(&candidate.path);
        lane.run(move |index| {
            // The caller may be gone by now, and someone must settle the volume.
            disk::create(&agent.host, index, &candidate, &new).inspect(|_| agent.note_change(&candidate.path))
        })
        .await
    }

    /// The path that holds the volume already, or else the one with most room.
    async fn choose(&self, new: &Arc<NewVolume>, candidates: Vec<Candidate>) -> Result<Candidate, Error> {
        if let [only] = &candidates[..] {
            return Ok(only.clone());
        }
        let offers = join_all(candidates.into_iter().map(|candidate| {
            let (host, new, lane) = (Arc::clone(&self.host), Arc::clone(new), self.lane(&candidate.path));
            async move { lane.run(move |index| Ok((disk::offer(&host, index, &candidate, &new)?, candidate))).await }
        }));
        let (mut best, mut refusals) = (None::<(Offer, Candidate)>, Vec::new());
        for outcome in offers.await {
            match outcome {
                Ok(offer) if best.as_ref().is_none_or(|best| offer.0 > best.0) => best = Some(offer),
                Ok(_) => {}
                Err(refusal) => refusals.push(refusal),
            }
        }
        best.map(|(_, candidate)| candidate).ok_or(Error::NoPathFits(refusals))
    }

    async fn settle(&self, call: wire::Settle) -> Result<(), Error> {
        let volume = call.volume.parse()?;
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            disk.settle(&volume, call.handed_out).map(|()| agent.note_change(&lane.path))
        })
        .await
    }

    async fn release(&self, call: wire::Release) -> Result<wire::Released, Error> {
        let (volume, directory): (VolumeName, RelativePath) = (call.volume.parse()?, call.directory.parse()?);
        let deadline = Instant::now() + RELEASE_VALID_FOR;
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            if lane.is_erasing(&volume) {
                return Ok(wire::Released { gone: false });
            }
            match disk.release(&volume, &directory, deadline)? {
                Released::Gone => return Ok(wire::Released { gone: true }),
                Released::SetAside => {}
                Released::TooFullToMove(parent) => {
                    agent.start_erasing(lane, volume, Arc::new(parent), directory.split().1.to_owned());
                }
            }
            agent.note_change(&lane.path);
            Ok(wire::Released { gone: false })
        })
        .await
    }

    async fn erase(&self, call: wire::Erase) -> Result<(), Error> {
        let volumes = call.volumes.iter().map(|name| name.parse()).collect::<Result<Vec<VolumeName>, _>>()?;
        self.on_disk(call.disk, move |agent, lane, disk| {
            let erasing = Arc::new(disk.erasing);
            for volume in volumes {
                agent.start_erasing(lane, volume.clone(), Arc::clone(&erasing), volume.to_string());
            }
            Ok(())
        })
        .await
    }

    fn start_erasing(&self, lane: &Arc<Lane>, volume: VolumeName, parent: Arc<Folder>, entry: String) {
        let (agent, path, erasure) = (self.clone(), lane.path.clone(), lane.erase(volume, parent, entry));
        tokio::spawn(async move {
            erasure.await;
            agent.note_change(&path);
        });
    }

    async fn inspect(&self, call: wire::Inspect) -> Result<wire::DiskReport, Error> {
        let lane = self.lane(&call.pool_path.parse()?);
        let report = inspect(&self.host, &lane).await;
        *lock(&lane.reported) = Some(fingerprint(&report));
        report
    }

    async fn describe(&self, call: wire::Describe) -> Result<wire::Described, Error> {
        let names: BTreeSet<String> = call.volumes.into_iter().collect();
        self.on_disk(call.disk, move |_, _, disk| {
            let records = disk.records.readable().filter(|(record, _)| names.contains(record.name.as_str()));
            Ok(wire::Described { volumes: records.map(|(record, _)| record.clone().into()).collect() })
        })
        .await
    }

    /// Notices what no call causes: a disk that comes or goes, or a directory that someone removes.
    ///
    /// It looks and does not watch, since inotify reports no mount above a path, and none on a path that is absent.
    pub async fn survey(&self) -> Infallible {
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            for lane in lock(&self.lanes).values().cloned() {
                let agent = self.clone();
                tokio::spawn(async move {
                    let seen = fingerprint(&inspect(&agent.host, &lane).await);
                    if lock(&lane.reported).replace(seen) != Some(seen) {
                        agent.note_change(&lane.path);
                    }
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_of_a_later_release_is_refused_in_words() {
        let agent = Agent::new(Path::new("/")).unwrap();
        let Outcome::Failure(failure) = agent.answer(None).await else { panic!("it was accepted") };
        assert!(failure.kind() == wire::FailureKind::Invalid && failure.message.contains("upgrade"));
    }
}
