//! The calls that have passed the controller's gate. The invariants are checked wherever data leaves its place.

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{
        self,
        FailureKind::{Conflict, InUse, Transient},
        permit::Call,
        reply::Outcome,
    },
};

use crate::{
    cluster::{Blindness, Cluster},
    erasure_check::{self, Erased},
    invariants,
    ledger::Milestone,
    node::{
        disk::{Entry, Record, is_within, overlap},
        failure::{Answer, refuse_if},
    },
    setup::POOL_PATH,
    standby_checks,
};

const GONE: rpc::Released = rpc::Released { gone: true, kept: false };
const SET_ASIDE: rpc::Released = rpc::Released { gone: false, kept: false };
const KEPT: rpc::Released = rpc::Released { gone: true, kept: true };

impl Cluster {
    pub(super) fn carry_out(&mut self, node: &NodeName, permit: &rpc::Permit) -> Answer<Outcome> {
        match permit.call.clone().unwrap() {
            Call::Release(call) => return self.release(node, &call, permit).map(Outcome::Released),
            Call::Abort(call) => self.abort(node, call, permit.keep_whole_copy)?,
            Call::Purge(call) => self.purge(node, call, permit)?,
            Call::DiscardSnapshot(call) => self.discard_snapshot(node, call)?,
            Call::DiscardStandby(call) => self.discard_standby(node, call)?,
            Call::RollBack(call) => self.roll_back(node, call, permit)?,
            Call::Settle(call) => {
                let (name, disk) = (call.volume.parse().unwrap(), self.expect(node, call.disk)?);
                let own =
                    disk.records.get(&name).filter(|it| disk.data_of(&name).is_some() && !disk.is_shared(&it.volume));
                let is_needed = own.cloned().is_some_and(|it| self.check_unneeded(node, &it, permit).is_err());
                self.disk_of(node).settle(&name, call.handed_out || is_needed);
            }
        }
        Ok(Outcome::Done(rpc::Done {}))
    }

    /// Another PV whose path leads to the directory, into it, or to a folder above it.
    pub(super) fn namer(&self, node: &NodeName, directory: &str, others: &[rpc::NamedPath]) -> Option<String> {
        let leads_there = |it: &&rpc::NamedPath| {
            let spelt = it.path.strip_prefix(POOL_PATH).and_then(|rest| rest.strip_prefix('/'));
            spelt.into_iter().chain(self.resolve(node, &it.path)).any(|name| overlap(name, directory))
        };
        others.iter().find(leads_there).filter(|_| self.sees_paths()).map(|it| it.volume.clone())
    }

    pub(super) fn sees_mount(&self, node: &NodeName, directory: &str) -> bool {
        self.sees_paths() && self.is_mounted(node, directory)
    }

    fn sees_paths(&self) -> bool {
        self.blindness != Some(Blindness::Symlinks)
    }

    fn check_unnamed(&self, node: &NodeName, directory: &str, permit: &rpc::Permit) -> Answer {
        refuse_if(self.namer(node, directory, &permit.others).is_some(), InUse, "another PV leads there")
    }

    pub(super) fn check_unneeded(&self, node: &NodeName, record: &Record, permit: &rpc::Permit) -> Answer {
        self.check_unnamed(node, &record.volume.directory, permit)?;
        refuse_if(record.former_claims.contains(&permit.claim_uid), InUse, "it has been given to another claim")?;
        refuse_if(self.sees_mount(node, &record.volume.directory), InUse, "it is mounted")
    }

    fn purge(&mut self, node: &NodeName, call: rpc::Purge, permit: &rpc::Permit) -> Answer {
        let (id, disk) = (call.id.parse().unwrap(), self.expect(node, call.disk)?);
        let vacated = disk.trash.get(&id).map(|it| it.record.volume.directory.clone()).filter(|it| !disk.is_taken(it));
        vacated.map_or(Ok(()), |directory| self.check_unnamed(node, &directory, permit))?;
        if let Some(entry) = self.disk_of(node).trash.remove(&id) {
            standby_checks::check_unasked(self, &id, &entry.record, Erased::FromTrash);
            self.disk_of(node).erasing.insert(id);
            erasure_check::check(self, node, &entry.data, Erased::FromTrash);
        }
        Ok(())
    }

    fn release(&mut self, node: &NodeName, call: &rpc::Release, permit: &rpc::Permit) -> Answer<rpc::Released> {
        let name: VolumeName = call.volume.parse().unwrap();
        self.transfers(node).outbound.end(&call.ticket);
        self.expect(node, call.disk.clone())?;
        refuse_if(call.ticket.is_empty() && self.transfers(node).is_cloning(&name), Transient, "it is being cloned")?;
        let released = self.condemn(node, &name, call, permit)?;
        if released == SET_ASIDE && call.erase {
            self.disk_of(node).erasing.remove(&name);
            return self.condemn(node, &name, call, permit);
        }
        Ok(released)
    }

    fn condemn(
        &mut self,
        node: &NodeName,
        name: &VolumeName,
        call: &rpc::Release,
        permit: &rpc::Permit,
    ) -> Answer<rpc::Released> {
        let (is_old_copy, disk) = (!call.ticket.is_empty(), self.shown_on(node));
        let Some(record) = disk.record(name).cloned() else {
            if disk.erasing.contains(name) {
                return Ok(SET_ASIDE);
            }
            let is_reused = disk.all_records().any(|other| overlap(&other.volume.directory, &call.directory));
            let is_unrecorded = !is_old_copy && !is_reused && disk.has_directory(&call.directory)?;
            return refuse_if(is_unrecorded, Conflict, "the directory has no record").map(|()| GONE);
        };
        if !is_old_copy {
            disk.check_at_rest(&call.volume)?;
        } else if disk.sealed.get(name).is_none_or(|(ticket, _)| *ticket != call.ticket) {
            return Ok(GONE);
        }
        refuse_if(record.volume.directory != call.directory, Conflict, "its record names another directory")?;
        if is_old_copy {
            self.check_unnamed(node, &call.directory, permit)?;
        } else if disk.overlapping(&record.volume).any(|other| is_within(&call.directory, &other.volume.directory)) {
            self.disk_of(node).records.remove(name);
            return Ok(KEPT);
        } else {
            refuse_if(disk.is_shared(&record.volume), Conflict, "another volume lies inside it")?;
        }
        if disk.data_of(name).is_some() {
            // Earlier data of its name must be erased first.
            if call.keep.is_none() && disk.erasing.contains(name) {
                return Ok(SET_ASIDE);
            }
            self.check_unneeded(node, &record, permit)?;
            refuse_if(disk.is_full && call.keep.is_some(), Transient, "the disk is too full for the trash")?;
            self.set_aside(node, record, call, permit);
        }
        let disk = self.disk_of(node);
        disk.records.remove(name);
        Ok(if disk.erasing.contains(name) { SET_ASIDE } else { GONE })
    }

    /// Moves a volume's data into the trash, or to where it is erased.
    fn set_aside(&mut self, node: &NodeName, mut record: Record, call: &rpc::Release, permit: &rpc::Permit) {
        let (name, is_old_copy): (VolumeName, _) = (call.volume.parse().unwrap(), !call.ticket.is_empty());
        let (id, disk) = (format!("{name}-{}", self.api.fresh()).parse().unwrap(), self.disk_of(node));
        let data =
            disk.sealed.remove(&name).map(|it| it.1).or_else(|| disk.directories.remove(&call.directory)).unwrap();
        let erased = if is_old_copy {
            invariants::check_old_copy_condemned(self, &name, &data);
            Erased::OldCopy(&call.directory)
        } else if permit.claim_uid.is_empty() {
            Erased::Purged(&call.directory)
        } else {
            invariants::check_condemned(self, &name);
            Erased::Reclaimed(&call.directory)
        };
        erasure_check::check(self, node, &data, erased);
        let Some(keep) = call.keep else {
            standby_checks::check_unasked(self, &name, &record, erased);
            self.disk_of(node).erasing.insert(name);
            return;
        };
        self.ledger.milestones.extend(record.is_old_primary.then_some(Milestone::KeptOldPrimary));
        if !call.claim_name.is_empty() {
            let volume = &mut record.volume;
            (volume.claim_namespace, volume.claim_name) = (call.claim_namespace.clone(), call.claim_name.clone());
            volume.claim_uid.clear();
        }
        let is_old_copy = is_old_copy || record.is_old_copy;
        let record = Record { is_old_copy, admitted: None, restored_from: None, ..record };
        self.disk_of(node).trash.insert(id, Entry { record, data, keep, is_deleted: !is_old_copy });
    }
}
