//! Answers the controller's calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::Path,
    sync::{Arc, Mutex},
};

use holdfast_proto::{
    PoolPath,
    process::lock,
    rpc::{self, call::Request, reply::Outcome},
    wire,
};
use tokio::sync::Notify;

use crate::{
    admission::Turns,
    disk::{self, Claim, Disk},
    error::Error,
    fs::{Folder, FsError, Site},
    host::Host,
    impression::Impression,
    inspect::inspect,
    lane::Lane,
    reclaim::deadline,
    request,
    transfer::Transfers,
};

/// The disks of one node. Clones share them.
#[derive(Clone, Debug)]
pub struct Agent {
    pub(crate) host: Arc<Host>,
    pub(crate) turns: Arc<Turns>,
    pub(crate) transfers: Arc<Transfers>,
    pub(crate) pod_ip: Option<IpAddr>,
    lanes: Arc<Mutex<BTreeMap<PoolPath, Arc<Lane>>>>,
    changed: Arc<(Mutex<BTreeSet<PoolPath>>, Notify)>,
}

impl Agent {
    /// An agent for the node whose `/` is mounted at `host_root`. Hard limits need it to be privileged.
    pub fn new(host_root: &Path, has_limits: bool) -> Result<Self, FsError> {
        Folder::at(host_root)?;
        let host = Arc::new(Host::new(host_root.to_owned(), has_limits));
        Ok(Self {
            host,
            turns: Arc::default(),
            transfers: Arc::default(),
            pod_ip: None,
            lanes: Arc::default(),
            changed: Arc::default(),
        })
    }

    /// Lets it receive volumes from other nodes, on this address of its own.
    pub fn with_pod_ip(self, pod_ip: Option<IpAddr>) -> Self {
        Self { pod_ip, ..self }
    }

    /// Performs one call, in the types that never change.
    pub async fn answer(&self, request: Option<wire::call::Request>) -> wire::reply::Outcome {
        self.perform(request.and_then(wire::call::Request::into_rpc)).await.into()
    }

    pub(crate) async fn perform(&self, request: Option<Request>) -> Outcome {
        let done = |()| Outcome::Done(rpc::Done {});
        let result = match request {
            Some(Request::Create(call)) => self.create(call).await.map(Outcome::Created),
            Some(Request::Settle(call)) => self.settle(call).await.map(done),
            Some(Request::Release(call)) => self.release(call, None, deadline()).await.map(Outcome::Released),
            Some(Request::Erase(call)) => self.erase(call).await.map(done),
            Some(Request::Inspect(call)) => self.inspect(call).await.map(Outcome::DiskReport),
            Some(Request::Describe(call)) => self.describe(call).await.map(Outcome::Described),
            Some(Request::Expand(call)) => self.expand(call).await.map(done),
            Some(Request::Adopt(call)) => self.adopt(call).await.map(Outcome::Created),
            Some(Request::FindStrays(call)) => self.find_strays(call).await.map(Outcome::Strays),
            Some(Request::Depart(call)) => self.depart(call, false).await.map(Outcome::Departure),
            Some(Request::DepartInUse(call)) => self.depart(call, true).await.map(Outcome::Departure),
            Some(Request::Arrive(call)) => self.arrive(call).await.map(Outcome::Arrival),
            Some(Request::Send(call)) => self.send(call).await.map(Outcome::Progress),
            Some(Request::Admit(call)) => self.admit(call).await.map(Outcome::Created),
            Some(Request::Abort(call)) => self.abort(call).await.map(done),
            Some(Request::Restore(call)) => self.restore(call).await.map(done),
            Some(Request::Purge(call)) => self.purge(call, None, deadline()).await.map(done),
            Some(Request::Permit(call)) => self.carry_out(call).await,
            Some(Request::Examine(call)) => self.examine(call).await.map(Outcome::Examined),
            Some(Request::Amend(call)) => self.amend(call).await.map(done),
            Some(Request::Reattach(call)) => self.reattach(call).await.map(done),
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

    pub(crate) fn note_change(&self, path: &PoolPath) {
        let (paths, bell) = &*self.changed;
        lock(paths).insert(path.clone());
        bell.notify_one();
    }

    pub(crate) fn lanes(&self) -> Vec<Arc<Lane>> {
        lock(&self.lanes).values().cloned().collect()
    }

    pub(crate) fn lane(&self, path: &PoolPath) -> Arc<Lane> {
        Arc::clone(lock(&self.lanes).entry(path.clone()).or_insert_with(|| Arc::new(Lane::new(path.clone()))))
    }

    /// Runs `step` on the disk that the call names, and on no other.
    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        disk: Option<rpc::DiskRef>,
        step: impl FnOnce(&Self, &Arc<Lane>, Disk<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (path, id) = request::disk(disk)?;
        let (agent, lane) = (self.clone(), self.lane(&path));
        Arc::clone(&lane).run(move |index| step(&agent, &lane, Disk::expect(&agent.host, &path, &id, index)?)).await
    }

    /// Runs `step` on whichever disk the lane's path shows, if any.
    pub(crate) async fn on_any_disk<T: Send + 'static>(
        &self,
        lane: &Arc<Lane>,
        step: impl FnOnce(Disk<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let (host, path) = (Arc::clone(&self.host), lane.path.clone());
        lane.run(move |index| Disk::open(&host, &path, &Site::find(&host.root, &path)?, index)?.map(step).transpose())
            .await
    }

    async fn expand(&self, call: rpc::Expand) -> Result<(), Error> {
        let (volume, rules) = (call.volume.parse()?, call.rules.ok_or(Error::Incomplete("the pool's rules"))?);
        self.open_accounts(&call.neighbours).await?;
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            if lane.is_erasing(&volume) {
                return Err(Error::DirectoryMissing(volume));
            }
            disk.expand(&volume, call.bytes, &rules).map(|()| agent.note_change(&lane.path))
        })
        .await
    }

    async fn adopt(&self, call: rpc::Adopt) -> Result<rpc::Created, Error> {
        let record = call.volume.ok_or(Error::Incomplete("a volume"))?.try_into()?;
        let candidate = request::candidate(call.candidate.ok_or(Error::Incomplete("a pool path"))?)?;
        let (host, lane) = (Arc::clone(&self.host), self.lane(&candidate.path));
        lane.run(move |index| disk::adopt(&host, index, &candidate, &record)).await
    }

    pub(crate) async fn settle(&self, call: rpc::Settle) -> Result<(), Error> {
        let volume = call.volume.parse()?;
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            disk.settle(&volume, call.handed_out).map(|()| agent.note_change(&lane.path))
        })
        .await
    }

    async fn restore(&self, call: rpc::Restore) -> Result<(), Error> {
        let (id, claim) =
            (call.id.parse()?, Claim { namespace: call.claim_namespace, name: call.claim_name, uid: String::new() });
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            agent.note_change(&lane.path);
            disk.restore(&id, claim)
        })
        .await
    }

    async fn inspect(&self, call: rpc::Inspect) -> Result<rpc::DiskReport, Error> {
        let lane = self.lane(&call.pool_path.parse()?);
        let report = inspect(&self.host, &lane).await;
        *lock(&lane.reported) = Some(Impression::of(&report));
        // After a reboot, pods wait for this.
        let agent = self.clone();
        tokio::spawn(async move { agent.enforce_limits(&lane).await });
        report
    }

    async fn describe(&self, call: rpc::Describe) -> Result<rpc::Described, Error> {
        let names: BTreeSet<String> = call.volumes.into_iter().collect();
        self.on_disk(call.disk, move |_, _, disk| {
            let records = disk.records.at_home().filter(|(record, _)| names.contains(record.name.as_str()));
            Ok(rpc::Described { volumes: records.map(|(record, _)| record.clone().into()).collect() })
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_of_a_later_release_is_refused_in_words() {
        let agent = Agent::new(Path::new("/"), false).unwrap();
        let Outcome::Failure(failure) = agent.perform(None).await else { panic!("it was accepted") };
        assert!(failure.kind() == rpc::FailureKind::Invalid && failure.message.contains("upgrade"));
    }
}
