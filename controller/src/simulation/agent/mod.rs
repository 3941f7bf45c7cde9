//! The hosts, their disks, and what an agent does to those. The agent's own crash safety is tested on real disks.

mod release;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};

use holdfast_proto::{
    DiskId, NodeName, VolumeName,
    rpc::{self, FailureKind, call::Request, reply::Outcome},
};
use tokio::time::Instant;

use self::{release::Entry, transfer::Arriving};
use super::cluster::Cluster;
use crate::{
    model::{Place, Task},
    reconcile::CallError,
};

pub const POOL_PATH: &str = "/mnt/data/pool";
pub const GI: u64 = 1 << 30;
const MOUNT_POINT: &str = "/mnt/data";

pub type Answer = Result<Outcome, CallError>;
pub const DONE: Answer = Ok(Outcome::Done(rpc::Done {}));

pub struct Host {
    pub id: String,
    pub is_on: bool,
    pub off_since: Instant,
    /// Until then, its disk answers nothing.
    pub hung_until: Instant,
    /// The leader that its agent has a stream to.
    pub leader: Option<u64>,
    /// What the pool path leads to while no disk is mounted.
    pub root_disk: usize,
    pub mounted: Option<usize>,
    /// The first disk that a machine of this name had.
    pub first_disk: usize,
}

#[derive(Default)]
pub struct Disk {
    pub id: Option<DiskId>,
    /// The cap on the sum of its volumes.
    pub size: u64,
    /// With whether the volume was handed out.
    pub records: BTreeMap<VolumeName, (rpc::Volume, bool)>,
    pub directories: BTreeMap<String, Directory>,
    pub erasing: BTreeSet<VolumeName>,
    /// Each with its ticket. A sealed volume keeps its record.
    pub sealed: BTreeMap<VolumeName, (String, Directory)>,
    pub arriving: BTreeMap<VolumeName, Arriving>,
    pub admitted: BTreeMap<VolumeName, String>,
    /// The sources of clones, by ticket.
    pub cloned: BTreeMap<String, VolumeName>,
    pub trash: BTreeMap<VolumeName, Entry>,
    /// From one name in the pool path to another.
    pub symlinks: BTreeMap<String, String>,
    pub old_copies: BTreeSet<VolumeName>,
    pub former_claims: BTreeSet<(VolumeName, String)>,
    pub ended_moves: BTreeSet<String>,
    pub is_full: bool,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub struct Directory {
    pub volume: VolumeName,
    /// Each start of a pod makes one.
    pub writes: u32,
}

pub fn place(node: &NodeName) -> Place {
    Place { node: node.clone(), path: POOL_PATH.parse().unwrap() }
}

pub fn failure(kind: FailureKind, message: &str) -> CallError {
    CallError::Failed { kind, message: message.to_owned() }
}

pub fn is_a_look(request: &Request) -> bool {
    matches!(request, Request::Inspect(_) | Request::Describe(_) | Request::Examine(_) | Request::FindStrays(_))
}

impl Host {
    pub fn shown(&self) -> usize {
        self.mounted.unwrap_or(self.root_disk)
    }

    pub fn mount_point(&self) -> String {
        if self.mounted.is_some() { MOUNT_POINT } else { "/" }.to_owned()
    }
}

impl Cluster {
    pub fn new_disk(&mut self, size: u64) -> usize {
        self.disks.push(Disk { size, ..Disk::default() });
        self.disks.len() - 1
    }

    pub fn disk_of(&mut self, node: &NodeName) -> &mut Disk {
        &mut self.disks[self.hosts[node].shown()]
    }

    /// The agent's DiskChanged.
    pub fn ring(&self, node: &NodeName) {
        if let Some(leader) = self.hosts[node].leader.and_then(|id| self.leaders.get(&id)) {
            leader.state.wake([Task::Disk(place(node))]);
        }
    }

    pub fn answer(&mut self, node: &NodeName, request: Request) -> Result<Outcome, CallError> {
        if self.hosts[node].hung_until > Instant::now() {
            return Err(failure(FailureKind::Transient, "the disk hangs"));
        }
        let only_reads = is_a_look(&request)
            || matches!(request, Request::Send(_) | Request::Depart(rpc::Depart { seal: false, .. }));
        if self.disk_of(node).is_read_only && !only_reads {
            return Err(failure(FailureKind::DiskUnfit, "the disk is read-only"));
        }
        let done = Outcome::Done(rpc::Done {});
        let outcome = match request {
            Request::Inspect(_) => return Ok(Outcome::DiskReport(self.inspect(node))),
            Request::Describe(call) => {
                let records = &self.expect(node, call.disk)?.records;
                let volumes = call.volumes.iter().filter_map(|name| Some(records.get(&name.parse().ok()?)?.0.clone()));
                return Ok(Outcome::Described(rpc::Described { volumes: volumes.collect() }));
            }
            Request::Create(mut call) => {
                let companions = std::mem::take(&mut call.companions);
                let volumes = [&call].into_iter().chain(&companions).filter_map(|call| call.volume.as_ref());
                let disk = self.disk_of(node);
                let new = volumes.filter(|it| !disk.records.contains_key(&it.name.parse().unwrap()));
                disk.admit(new.map(|volume| volume.bytes).sum())?;
                companions.into_iter().try_for_each(|companion| self.create(node, companion).map(drop))?;
                Outcome::Created(self.create(node, call)?)
            }
            Request::Expand(call) => {
                let (name, disk) = (call.volume.parse().unwrap(), self.expect(node, call.disk)?);
                let old = disk.records.get(&name).ok_or_else(|| failure(FailureKind::Conflict, "no record"))?.0.bytes;
                disk.check_unsealed(&name)?;
                disk.admit(call.bytes.saturating_sub(old))?;
                disk.records.entry(name).and_modify(|(record, _)| record.bytes = old.max(call.bytes));
                done
            }
            Request::Settle(call) => {
                self.expect(node, call.disk)?.settle(&call.volume.parse().unwrap(), call.handed_out);
                done
            }
            Request::Permit(permit) => self.carry_out(node, permit)?,
            Request::Release(_) | Request::Purge(_) | Request::Abort(_) => unreachable!("it has not passed the gate"),
            Request::Reattach(_) => unreachable!("no history copies a disk"),
            Request::Examine(call) => return Ok(self.examine(node, &call)),
            Request::Amend(call) => self.amend(node, call)?,
            Request::Restore(call) => self.restore(node, call)?,
            Request::Adopt(call) => self.adopt(node, call)?,
            Request::FindStrays(_) => {
                let disk = self.shown_on(node);
                let stray = |directory: &String| rpc::Stray { directory: directory.clone(), ..rpc::Stray::default() };
                let strays = disk.directories.keys().filter(|it| !disk.is_taken(it)).map(stray).collect();
                return Ok(Outcome::Strays(rpc::Strays { strays }));
            }
            Request::Depart(call) | Request::DepartInUse(call) => self.depart(node, call)?,
            Request::Arrive(call) => self.arrive(node, call)?,
            Request::Send(call) => return self.send(node, &call),
            Request::Admit(call) => self.admit(node, call)?,
            Request::Erase(call) => {
                self.expect(node, call.disk)?.erasing.retain(|name| !call.volumes.contains(&name.to_string()));
                done
            }
        };
        self.ring(node);
        Ok(outcome)
    }

    pub fn expect(&mut self, node: &NodeName, named: Option<rpc::DiskRef>) -> Result<&mut Disk, CallError> {
        let disk = self.disk_of(node);
        let is_shown = disk.id.as_ref().map(DiskId::to_string) == named.map(|it| it.id);
        is_shown.then_some(disk).ok_or_else(|| failure(FailureKind::DiskUnfit, "the disk is missing"))
    }

    fn inspect(&mut self, node: &NodeName) -> rpc::DiskReport {
        let mount_point = self.hosts[node].mount_point();
        let disk = self.disk_of(node);
        let records = |handed_out| disk.records.values().filter(move |it| it.1 == handed_out).map(|it| &it.0);
        let erasure = |name: &VolumeName| rpc::Erasure { volume: name.to_string(), ..rpc::Erasure::default() };
        let entries =
            |deleted| disk.trash.iter().filter(move |it| it.1.is_deleted == deleted).map(|it| it.0.to_string());
        let is_rebound = |it: &&rpc::Volume| {
            let mut marked = disk.former_claims.iter().map(|(name, _)| name).chain(&disk.old_copies);
            it.claim_uid.is_empty() || marked.any(|name| *name.as_str() == it.name)
        };
        rpc::DiskReport {
            disk_id: disk.id.as_ref().map(DiskId::to_string).unwrap_or_default(),
            mount_point,
            space: Some(rpc::Space {
                total: disk.size,
                free: if disk.is_full { 0 } else { disk.size },
                promised: disk.size - disk.room(),
                ..rpc::Space::default()
            }),
            pending: records(false).cloned().collect(),
            volumes: records(true).map(|record| record.name.clone()).collect(),
            transits: disk.transits(),
            unwritable: if disk.is_read_only { "the disk is read-only" } else { "" }.to_owned(),
            trash: disk.listed_trash(),
            trash_count: disk.trash.len() as u64,
            deleted: entries(true).collect(),
            old_copies: entries(false).chain(disk.old_copies.iter().map(ToString::to_string)).collect(),
            rebound: records(true)
                .filter(is_rebound)
                .map(|it| (it.name.clone(), format!("{}/{}", it.claim_namespace, it.claim_name)))
                .collect(),
            erasures: disk.erasing.iter().map(erasure).collect(),
            ..rpc::DiskReport::default()
        }
    }

    /// Where a volume would go, if the path shows a disk that may take it.
    pub fn site(&mut self, node: &NodeName, call: &rpc::Create) -> Result<rpc::Created, CallError> {
        let (position, mount_point) = (self.hosts[node].shown(), self.hosts[node].mount_point());
        let (disk, known) = (&mut self.disks[position], &call.candidates[0].known_disks);
        let is_known = known.iter().any(|it| disk.id.as_ref().is_some_and(|id| id.as_str() == it.id));
        if !is_known && known.iter().any(|it| !it.replaceable || (it.mount_point != "/" && mount_point == "/")) {
            return Err(failure(FailureKind::DiskUnfit, "the disk is missing"));
        }
        let disk_id = disk.id.get_or_insert_with(|| DiskId::from_bits(position as u128)).to_string();
        let directory = call.volume.as_ref().unwrap().directory.clone();
        Ok(rpc::Created { pool_path: POOL_PATH.to_owned(), disk_id, mount_point, directory, ..rpc::Created::default() })
    }

    fn adopt(&mut self, node: &NodeName, call: rpc::Adopt) -> Answer {
        let (record, candidates) = (call.volume.unwrap(), Vec::from_iter(call.candidate));
        let name = record.name.parse().unwrap();
        if !self.disk_of(node).directories.contains_key(&record.directory) {
            return Err(failure(FailureKind::Conflict, "there is no such directory"));
        }
        let create = rpc::Create { volume: Some(record.clone()), candidates, ..rpc::Create::default() };
        let created = self.site(node, &create)?;
        self.disk_of(node).records.entry(name).or_insert((record, true));
        Ok(Outcome::Created(created))
    }

    fn create(&mut self, node: &NodeName, call: rpc::Create) -> Result<rpc::Created, CallError> {
        let (created, record, disk) = (self.site(node, &call)?, call.volume.unwrap(), self.disk_of(node));
        let (volume, directory): (VolumeName, _) = (record.name.parse().unwrap(), record.directory.clone());
        if !disk.records.contains_key(&volume) {
            if disk.is_taken(&directory) || disk.arriving.contains_key(&volume) {
                return Err(failure(FailureKind::Conflict, "the directory is taken"));
            }
            disk.directories.insert(directory.clone(), Directory { volume: volume.clone(), writes: 0 });
            disk.records.insert(volume, (record, false));
        }
        Ok(created)
    }
}

impl Disk {
    pub fn holds(&self, volume: &VolumeName) -> bool {
        self.records.contains_key(volume) || self.erasing.contains(volume)
    }

    fn all_records(&self) -> impl Iterator<Item = &rpc::Volume> {
        self.records.values().map(|(record, _)| record).chain(self.arriving.values().map(|it| &it.record))
    }

    pub fn is_taken(&self, directory: &str) -> bool {
        self.all_records().any(|record| record.directory == directory)
    }

    pub fn room(&self) -> u64 {
        let records = self.all_records().chain(self.trash.values().map(|entry| &entry.record));
        self.size - records.map(|record| record.bytes).sum::<u64>()
    }

    pub fn admit(&self, bytes: u64) -> Result<(), CallError> {
        if bytes == 0 || (bytes <= self.room() && !self.is_full) {
            Ok(())
        } else {
            Err(failure(FailureKind::NoRoom, "the disk is full"))
        }
    }

    pub fn settle(&mut self, volume: &VolumeName, is_named: bool) {
        let Some((record, handed_out @ false)) = self.records.get_mut(volume) else { return };
        if is_named || self.directories[&record.directory].writes > 0 {
            *handed_out = true;
        } else {
            self.directories.remove(&record.directory);
            self.records.remove(volume);
        }
    }
}
