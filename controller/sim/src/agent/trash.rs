//! The calls that take a volume out of the trash, or bring a record in line with the cluster.

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{
        self,
        FailureKind::{Conflict, InUse},
        amend::Change,
    },
};

use crate::{
    cluster::Cluster,
    ledger::Milestone,
    node::{
        disk::{Directory, Disk, Entry, Record},
        failure::{Answer, failure, refuse_if},
    },
};

impl Cluster {
    pub(super) fn amend(&mut self, node: &NodeName, call: rpc::Amend) -> Answer {
        let (name, disk): (VolumeName, _) = (call.name.parse().unwrap(), self.expect(node, call.disk)?);
        match call.change.unwrap() {
            Change::Rebind(binding) => disk.recorded(&name)?.bind(binding),
            Change::PutBack(_) => disk.put_back(&name),
            Change::DropRecord(heirs) => disk.drop_record(&name, &heirs.volumes),
            Change::MarkOldCopy(_) => {
                if let Ok(record) = disk.recorded(&name) {
                    record.is_old_copy = true;
                } else if let Some(entry) = disk.trash.get_mut(&name) {
                    entry.record.is_old_copy = true;
                }
                Ok(())
            }
        }
    }

    pub(super) fn restore(&mut self, node: &NodeName, call: rpc::Restore) -> Answer {
        let (id, disk): (VolumeName, _) = (call.id.parse().unwrap(), self.expect(node, call.disk)?);
        if disk.record(&id).is_none() {
            let mut record = disk.entry(&id)?.record.clone();
            (record.volume.name, record.volume.directory) = (call.id.clone(), call.id.clone());
            let writes = disk.take_from_trash(&id, record)?;
            self.ledger.writes.insert(id.clone(), writes);
            self.ledger.milestones.insert(Milestone::Restored);
        }
        let disk = self.disk_of(node);
        disk.check_at_rest(&call.id)?;
        let (record, claim_namespace, claim_name) = (disk.recorded(&id)?, call.claim_namespace, call.claim_name);
        refuse_if(!record.handed_out, Conflict, "it is pending")?;
        record.bind(rpc::Binding { claim_namespace, claim_name, ..rpc::Binding::default() })
    }
}

impl Record {
    fn bind(&mut self, binding: rpc::Binding) -> Answer {
        let (rpc::Binding { claim_namespace, claim_name, claim_uid, class }, volume) = (binding, &mut self.volume);
        let is_another = (&claim_namespace, &claim_name) != (&volume.claim_namespace, &volume.claim_name);
        refuse_if(is_another && self.former_claims.contains(&claim_uid), InUse, "it has been given to another claim")?;
        (volume.claim_namespace, volume.claim_name) = (claim_namespace, claim_name);
        self.former_claims.insert(std::mem::replace(&mut volume.claim_uid, claim_uid));
        self.former_claims.retain(|uid| !uid.is_empty() && *uid != volume.claim_uid);
        if !class.is_empty() {
            volume.class = class;
        }
        self.is_old_copy = false;
        Ok(())
    }
}

impl Disk {
    fn entry(&self, id: &VolumeName) -> Answer<&Entry> {
        self.trash.get(id).ok_or_else(|| failure(Conflict, "it is not in the trash"))
    }

    /// Gives the entry's writes.
    fn take_from_trash(&mut self, id: &VolumeName, record: Record) -> Answer<u32> {
        self.check_vacant(&record.volume)?;
        let (name, writes): (VolumeName, _) =
            (record.volume.name.parse().unwrap(), self.trash.remove(id).unwrap().data.writes);
        self.directories.insert(record.volume.directory.clone(), Directory { volume: name.clone(), writes });
        self.records.insert(
            name,
            Record { handed_out: true, is_old_primary: false, restored_from: Some(id.clone()), ..record },
        );
        Ok(writes)
    }

    pub(super) fn put_back(&mut self, id: &VolumeName) -> Answer {
        if self.records.iter().any(|(name, it)| it.restored_from.as_ref() == Some(id) && name != id) {
            return Ok(());
        }
        let record = Record { is_old_copy: false, ..self.entry(id)?.record.clone() };
        let rpc::Volume { name, directory, .. } = &record.volume;
        refuse_if(self.record(&name.parse().unwrap()).is_some(), Conflict, "another volume has its name")?;
        // The kubelet may have made an empty directory in its place.
        if !self.is_shared(&record.volume) && self.directories.get(directory).is_some_and(|it| it.writes == 0) {
            self.directories.remove(directory);
        }
        self.take_from_trash(id, record).map(drop)
    }

    fn drop_record(&mut self, name: &VolumeName, heirs: &[String]) -> Answer {
        self.check_at_rest(name.as_str())?;
        let Some(Record { volume, .. }) = self.records.get(name) else { return Ok(()) };
        let is_heir =
            |it: &Record| it.handed_out && it.volume.directory == volume.directory && heirs.contains(&it.volume.name);
        if self.overlapping(volume).any(is_heir) {
            self.records.remove(name);
        }
        Ok(())
    }

    pub(super) fn listed_trash(&self) -> Vec<rpc::Trashed> {
        let listed = |(id, entry): (&VolumeName, &Entry)| rpc::Trashed {
            id: id.to_string(),
            volume: Some(entry.record.volume.clone()),
            keep: Some(entry.keep),
            bytes: None,
        };
        self.trash.iter().map(listed).collect()
    }
}
