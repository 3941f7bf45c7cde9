//! What the agents do for the calls that remove data, and for the trash.

use holdfast_proto::{
    NodeName, VolumeName,
    rpc::{self, FailureKind, amend::Change, permit::Call, reply::Outcome},
};

use super::super::{
    agent::{Answer, DONE, Directory, Disk, failure},
    cluster::{Blindness, Cluster},
    erasure_check::{self, Erased},
    invariants::{self, Milestone},
};
use crate::reconcile::CallError;

pub struct Entry {
    pub record: rpc::Volume,
    pub data: Directory,
    pub keep: rpc::Keep,
    pub is_deleted: bool,
}

fn released(gone: bool) -> Answer {
    Ok(Outcome::Released(rpc::Released { gone, kept: false }))
}

impl Cluster {
    pub fn carry_out(&mut self, node: &NodeName, permit: rpc::Permit) -> Answer {
        match permit.call.clone().unwrap() {
            Call::Release(call) => self.release(node, &call, &permit),
            Call::Abort(call) => self.abort(node, call, permit.keep_whole_copy),
            Call::Settle(call) => {
                let name = call.volume.parse().unwrap();
                let directory = self.expect(node, call.disk)?.records.get(&name).map(|it| it.0.directory.clone());
                let is_needed = directory.is_some_and(|it| self.check_unneeded(node, &it, &permit.others).is_err());
                self.disk_of(node).settle(&name, is_needed);
                DONE
            }
            Call::Purge(call) => {
                let (id, disk) = (call.id.parse().unwrap(), self.expect(node, call.disk)?);
                let vacated = disk.trash.get(&id).map(|it| it.record.directory.clone()).filter(|it| !disk.is_taken(it));
                if let Some(other) = vacated.and_then(|it| self.namer(node, &it, &permit.others)) {
                    return Err(failure(FailureKind::InUse, &format!("PV {other} leads there")));
                }
                if let Some(entry) = self.disk_of(node).trash.remove(&id) {
                    self.disk_of(node).erasing.insert(id);
                    erasure_check::check(self, node, &entry.data, Erased::FromTrash);
                }
                DONE
            }
        }
    }

    fn namer(&self, node: &NodeName, directory: &str, others: &[rpc::NamedPath]) -> Option<String> {
        let sees = self.blindness != Some(Blindness::Symlinks);
        others.iter().find(|it| sees && self.resolve(node, &it.path) == Some(directory)).map(|it| it.volume.clone())
    }

    fn mounter(&self, node: &NodeName, directory: &str) -> Option<u32> {
        (self.blindness != Some(Blindness::Symlinks) && self.is_mounted(node, directory)).then_some(1)
    }

    fn check_unneeded(&self, node: &NodeName, directory: &str, others: &[rpc::NamedPath]) -> Result<(), CallError> {
        let is_needed = self.namer(node, directory, others).is_some() || self.mounter(node, directory).is_some();
        if is_needed { Err(failure(FailureKind::InUse, "something leads there")) } else { Ok(()) }
    }

    pub fn examine(&self, node: &NodeName, call: &rpc::Examine) -> Outcome {
        let find = |directory: &String| {
            let exists = self.shown_on(node).directories.contains_key(directory);
            let named_by = self.namer(node, directory, &call.others).unwrap_or_default();
            rpc::Finding {
                exists,
                has_files: exists,
                named_by,
                mounted_by: self.mounter(node, directory),
                ..Default::default()
            }
        };
        Outcome::Examined(rpc::Examined { findings: call.directories.iter().map(find).collect() })
    }

    fn release(&mut self, node: &NodeName, call: &rpc::Release, permit: &rpc::Permit) -> Answer {
        let (name, disk): (VolumeName, _) = (call.volume.parse().unwrap(), self.expect(node, call.disk.clone())?);
        let is_old_copy = !call.ticket.is_empty();
        let is_meant = !is_old_copy || disk.sealed.get(&name).is_some_and(|(ticket, _)| *ticket == call.ticket);
        let Some((record, _)) = disk.records.get(&name).cloned().filter(|_| is_meant) else {
            return match disk.arriving.contains_key(&name) && !is_old_copy {
                true => Err(failure(FailureKind::Transient, "it is arriving")),
                false => released(!disk.erasing.contains(&name)),
            };
        };
        if !is_old_copy {
            disk.check_unsealed(&name)?;
        }
        if disk.former_claims.contains(&(name.clone(), permit.claim_uid.clone())) {
            return Err(failure(FailureKind::InUse, "it is another claim's now"));
        }
        self.check_unneeded(node, &record.directory, &permit.others)?;
        let (id, disk) = (format!("{name}-{}", self.api.fresh()).parse().unwrap(), self.disk_of(node));
        if disk.is_full && call.keep.is_some() {
            return Err(failure(FailureKind::Transient, "the disk is too full for the trash"));
        }
        disk.records.remove(&name);
        disk.old_copies.remove(&name);
        let data =
            disk.sealed.remove(&name).map(|it| it.1).or_else(|| disk.directories.remove(&record.directory)).unwrap();
        if is_old_copy {
            invariants::check_old_copy_condemned(self, &name, &data);
        } else if !permit.claim_uid.is_empty() {
            invariants::check_condemned(self, &name);
        }
        let erased = match () {
            () if is_old_copy => Erased::OldCopy(&call.directory),
            () if permit.claim_uid.is_empty() => Erased::Purged(&call.directory),
            () => Erased::Reclaimed(&call.directory),
        };
        erasure_check::check(self, node, &data, erased);
        let disk = self.disk_of(node);
        match call.keep {
            Some(keep) => drop(disk.trash.insert(id, Entry { record, data, keep, is_deleted: !is_old_copy })),
            None if call.erase => {}
            None => drop(disk.erasing.insert(name.clone())),
        }
        released(!disk.erasing.contains(&name))
    }

    pub fn amend(&mut self, node: &NodeName, call: rpc::Amend) -> Answer {
        let (name, disk): (VolumeName, _) = (call.name.parse().unwrap(), self.expect(node, call.disk)?);
        match call.change.unwrap() {
            Change::Rebind(binding) => disk.rebind(&name, binding.claim_name, binding.claim_uid)?,
            Change::MarkOldCopy(_) => drop(disk.old_copies.insert(name)),
            Change::PutBack(_) => {
                let record =
                    disk.trash.get(&name).ok_or_else(|| failure(FailureKind::Conflict, "no entry"))?.record.clone();
                disk.take_from_trash(&name, record)?;
            }
            Change::DropRecord(_) => unreachable!("no two records share a directory here"),
        }
        DONE
    }

    pub fn restore(&mut self, node: &NodeName, call: rpc::Restore) -> Answer {
        let (id, disk): (VolumeName, _) = (call.id.parse().unwrap(), self.expect(node, call.disk)?);
        if let Some(entry) = disk.trash.get(&id) {
            let record = rpc::Volume { name: call.id.clone(), directory: call.id, ..entry.record.clone() };
            let writes = entry.data.writes;
            disk.take_from_trash(&id, record)?;
            self.ledger.writes.insert(id.clone(), writes);
            self.ledger.milestones.insert(Milestone::Restored);
        }
        self.disk_of(node).rebind(&id, call.claim_name, String::new()).and(DONE)
    }
}

impl Disk {
    fn take_from_trash(&mut self, id: &VolumeName, record: rpc::Volume) -> Result<(), CallError> {
        let volume: VolumeName = record.name.parse().unwrap();
        if self.is_taken(&record.directory) || self.records.contains_key(&volume) {
            return Err(failure(FailureKind::Conflict, "the directory is taken"));
        }
        let writes = self.trash.remove(id).unwrap().data.writes;
        self.directories.insert(record.directory.clone(), Directory { volume: volume.clone(), writes });
        self.records.insert(volume, (record, true));
        Ok(())
    }

    fn rebind(&mut self, name: &VolumeName, claim: String, uid: String) -> Result<(), CallError> {
        let (record, _) = self.records.get_mut(name).ok_or_else(|| failure(FailureKind::Conflict, "no record"))?;
        if record.claim_name != claim && self.former_claims.contains(&(name.clone(), uid.clone())) {
            return Err(failure(FailureKind::InUse, "it has been given to another claim"));
        }
        let former = std::mem::replace(&mut record.claim_uid, uid.clone());
        record.claim_name = claim;
        self.former_claims.extend((!former.is_empty()).then(|| (name.clone(), former)));
        self.former_claims.remove(&(name.clone(), uid));
        self.old_copies.remove(name);
        Ok(())
    }

    pub fn listed_trash(&self) -> Vec<rpc::Trashed> {
        let listed = |(id, entry): (&VolumeName, &Entry)| rpc::Trashed {
            id: id.to_string(),
            volume: Some(entry.record.clone()),
            keep: Some(entry.keep),
            bytes: None,
        };
        self.trash.iter().map(listed).collect()
    }
}
