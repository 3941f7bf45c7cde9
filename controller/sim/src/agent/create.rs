//! The calls that give a directory a record, settle it, or make it larger.

use std::cmp::Reverse;

use holdfast_types::{
    DiskId, NodeName, VolumeName,
    eligibility::check_identity,
    rpc::{
        self,
        FailureKind::{Conflict, DiskUnfit},
    },
};

use crate::{
    cluster::Cluster,
    node::{
        disk::{Directory, Disk, Record, overlap},
        failure::{Answer, failure, refuse_if},
    },
    setup::POOL_PATH,
};

impl Cluster {
    /// Checks that the pool path shows the disk that PVs name, or one that may take its place.
    pub(super) fn check_disk(&self, node: &NodeName, candidate: &rpc::Candidate) -> Answer {
        let (path, shown) = (POOL_PATH.parse().unwrap(), self.shown_on(node).id.as_ref());
        check_identity(&path, &candidate.known_disks, shown, &self.hosts[node].mount_point())
            .map_err(|misfit| failure(DiskUnfit, &misfit.to_string()))
    }

    /// A blank disk gets its ID only if it has the room that is wanted of it.
    pub(super) fn take_into_use(&mut self, node: &NodeName, wanted: u64) -> Answer<&mut Disk> {
        let (position, disk) = (self.hosts[node].shown(), self.disk_of(node));
        if disk.id.is_none() {
            disk.check_room(wanted)?;
            disk.id = Some(DiskId::from_bits(position as u128));
        }
        Ok(disk)
    }

    pub(super) fn created(&self, node: &NodeName, name: &VolumeName) -> rpc::Created {
        let disk = self.shown_on(node);
        rpc::Created {
            pool_path: POOL_PATH.to_owned(),
            disk_id: disk.id.as_ref().unwrap().to_string(),
            mount_point: self.hosts[node].mount_point(),
            directory: disk.record(name).unwrap().volume.directory.clone(),
            ..rpc::Created::default()
        }
    }

    /// Makes the volumes of one pod: all of them, or none.
    pub(super) fn create(&mut self, node: &NodeName, mut call: rpc::Create) -> Answer<rpc::Created> {
        let rpc::Volume { name, .. } = call.volume.as_ref().unwrap();
        let (own, is_local_path): (VolumeName, _) = (name.parse().unwrap(), call.rules.unwrap().guest);
        let companions = std::mem::take(&mut call.companions);
        let (mut calls, mut made) = (Vec::from_iter([call].into_iter().chain(companions)), Vec::new());
        calls.sort_by_key(|call| Reverse(call.volume.as_ref().unwrap().bytes));
        for call in calls {
            match self.create_one(node, call) {
                Ok(new) => made.extend(new),
                Err(failure) => {
                    made.iter().for_each(|name| self.disk_of(node).settle(name, false));
                    return Err(failure);
                }
            }
        }
        let disk = self.shown_on(node);
        let lack = disk.check_room(disk.records[&own].volume.bytes).err().filter(|_| is_local_path);
        Ok(rpc::Created { shortfall: lack.map(|it| it.message).unwrap_or_default(), ..self.created(node, &own) })
    }

    /// Gives the volume's name, unless an earlier call has made it.
    fn create_one(&mut self, node: &NodeName, call: rpc::Create) -> Answer<Option<VolumeName>> {
        let (volume, is_local_path) = (call.volume.unwrap(), call.rules.unwrap().guest);
        let (name, wanted): (VolumeName, _) =
            (volume.name.parse().unwrap(), if is_local_path { 0 } else { volume.bytes });
        self.check_disk(node, &call.candidates[0])?;
        let disk = self.take_into_use(node, wanted)?;
        disk.check_at_rest(&volume.name)?;
        if let Some(earlier) = disk.records.get(&name) {
            if disk.has_directory(&earlier.volume.directory)? {
                return Ok(None);
            }
            refuse_if(earlier.handed_out, Conflict, "its directory is missing")?;
            disk.records.remove(&name);
        }
        disk.check_room(wanted)?;
        let is_found = is_local_path
            && (disk.inherit(&volume)? || (call.takes_existing && disk.directories.contains_key(&volume.directory)));
        if !is_found {
            disk.check_vacant(&volume)?;
            disk.directories.insert(volume.directory.clone(), Directory { volume: name.clone(), writes: 0 });
        }
        disk.records.insert(name.clone(), Record { is_found, ..Record::new(volume, false) });
        Ok(Some(name))
    }

    pub(super) fn adopt(&mut self, node: &NodeName, call: rpc::Adopt) -> Answer<rpc::Created> {
        self.check_disk(node, &call.candidate.unwrap())?;
        let (volume, disk) = (call.volume.unwrap(), self.shown_on(node));
        let name: VolumeName = volume.name.parse().unwrap();
        disk.check_at_rest(&volume.name)?;
        disk.overlapping(&volume).try_for_each(|other| disk.check_at_rest(&other.volume.name))?;
        refuse_if(!disk.has_directory(&volume.directory)?, Conflict, "there is no such directory")?;
        let records = &mut self.take_into_use(node, 0)?.records;
        let record = records.entry(name.clone()).or_insert_with(|| Record::new(volume.clone(), true));
        refuse_if(record.volume.directory != volume.directory, Conflict, "its record names another directory")?;
        record.handed_out = true;
        Ok(self.created(node, &name))
    }

    pub(super) fn reattach(&mut self, node: &NodeName, call: rpc::Reattach) -> Answer {
        refuse_if(call.mount_point != self.hosts[node].mount_point(), DiskUnfit, "the disk is not mounted")?;
        let disk = self.shown_on(node);
        for volume in &call.volumes {
            refuse_if(!disk.has_directory(&volume.directory)?, Conflict, "there is no such directory")?;
        }
        if disk.id.is_none() {
            let disk = self.take_into_use(node, 0)?;
            disk.replaces = call.old_disk.unwrap().id.parse().ok();
            disk.records.extend(call.volumes.into_iter().map(|it| (it.name.parse().unwrap(), Record::new(it, true))));
        }
        Ok(())
    }
}

impl Disk {
    /// Whether a new local-path volume gets a directory that was retained for its namespace.
    fn inherit(&mut self, new: &rpc::Volume) -> Answer<bool> {
        let is_there = self.directories.contains_key(&new.directory);
        for old in self.overlapping(new) {
            self.check_at_rest(&old.volume.name)?;
            let is_left = old.handed_out && old.is_local_path() && old.volume.directory == new.directory;
            let may_pass = is_left && (!is_there || old.volume.claim_namespace == new.claim_namespace);
            refuse_if(!may_pass, Conflict, "the directory is taken")?;
        }
        self.records.retain(|_, old| is_there || !overlap(&old.volume.directory, &new.directory));
        Ok(self.is_shared(new))
    }

    /// A volume that no PV names is kept if it is the only one to have a directory with data.
    pub(super) fn settle(&mut self, name: &VolumeName, is_named: bool) {
        let Some(record) = self.records.get(name).filter(|it| !it.handed_out).cloned() else { return };
        let data = self.directories.get(&record.volume.directory);
        let has_data = match record.is_found {
            true => data.is_some() && !self.is_shared(&record.volume),
            false => data.is_some_and(|it| it.writes > 0),
        };
        if is_named || has_data {
            self.records.insert(name.clone(), Record { handed_out: true, ..record });
            return;
        }
        self.records.remove(name);
        if !record.is_found {
            self.directories.remove(&record.volume.directory);
        }
    }

    pub(super) fn expand(&mut self, name: &VolumeName, bytes: u64) -> Answer {
        let record = self.recorded(name)?.clone();
        self.check_at_rest(name.as_str())?;
        if !record.is_local_path() {
            refuse_if(!self.has_directory(&record.volume.directory)?, Conflict, "its directory is missing")?;
            self.check_room(bytes.saturating_sub(record.volume.bytes))?;
        }
        self.recorded(name)?.volume.bytes = record.volume.bytes.max(bytes);
        Ok(())
    }
}
