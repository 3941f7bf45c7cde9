//! What the agents do for a move or a clone. The copying itself is tested on real disks.

use holdfast_proto::{
    NodeName, VolumeName,
    rpc::{self, FailureKind, reply::Outcome},
};

use super::super::{
    agent::{Answer, DONE, Directory, Disk, POOL_PATH, failure},
    cluster::Cluster,
    invariants::{self, Milestone},
};
use crate::reconcile::CallError;

pub struct Arriving {
    pub ticket: String,
    pub record: rpc::Volume,
    /// Once it is whole.
    copy: Option<Directory>,
}

impl Disk {
    pub fn check_unsealed(&self, name: &VolumeName) -> Result<(), CallError> {
        if self.sealed.contains_key(name) { Err(failure(FailureKind::Transient, "it is sealed")) } else { Ok(()) }
    }

    /// Admits the ticket's copy if that is whole, and gives its writes.
    fn put_in_place(&mut self, ticket: &str, handed_out: bool) -> Option<u32> {
        let (name, arrived) = self.arriving.extract_if(.., |_, it| it.ticket == ticket && it.copy.is_some()).next()?;
        let (Arriving { ticket, record, .. }, copy) = (&arrived, arrived.copy.clone()?);
        self.directories.insert(record.directory.clone(), copy.clone());
        self.records.insert(name.clone(), (record.clone(), handed_out));
        self.admitted.insert(name, ticket.clone());
        Some(copy.writes)
    }

    pub fn transits(&self) -> Vec<rpc::Transit> {
        let sealed = self.sealed.iter().map(|(name, (ticket, _))| (&self.records[name].0, ticket, true));
        let all = sealed.chain(self.arriving.values().map(|it| (&it.record, &it.ticket, false)));
        all.map(|(record, ticket, sealed)| rpc::Transit {
            volume: Some(record.clone()),
            ticket: ticket.clone(),
            sealed,
        })
        .collect()
    }
}

impl Cluster {
    pub fn depart(&mut self, node: &NodeName, call: rpc::Depart) -> Answer {
        let name: VolumeName = call.volume.parse().unwrap();
        let record = self.expect(node, call.disk)?.records.get(&name).cloned();
        let (record, handed_out) = record.ok_or_else(|| failure(FailureKind::Conflict, "no record"))?;
        let (is_mounted, disk) = (self.is_mounted(node, &record.directory), self.disk_of(node));
        match disk.sealed.get(&name) {
            None if !call.seal => drop(disk.cloned.insert(call.ticket, name)),
            Some((ticket, _)) if *ticket == call.ticket => {}
            None if disk.ended_moves.contains(&call.ticket) => {
                return Err(failure(FailureKind::Conflict, "it has ended"));
            }
            None if is_mounted => return Err(failure(FailureKind::InUse, "it is mounted")),
            None if handed_out => {
                drop(disk.sealed.insert(name, (call.ticket, disk.directories.remove(&record.directory).unwrap())))
            }
            _ => return Err(failure(FailureKind::Transient, "it is pending, or another move has it")),
        }
        let totals = Some(rpc::Totals { bytes: 1, entries: 1 });
        Ok(Outcome::Departure(rpc::Departure { volume: Some(record), totals, certificate: vec![1] }))
    }

    pub fn arrive(&mut self, node: &NodeName, call: rpc::Arrive) -> Answer {
        let create = call.create.unwrap();
        let (created, record, disk) = (self.site(node, &create)?, create.volume.unwrap(), self.disk_of(node));
        let name: VolumeName = record.name.parse().unwrap();
        let whole = match disk.arriving.get(&name) {
            Some(it) if it.ticket == call.ticket => it.copy.is_some(),
            None if disk.records.contains_key(&name) && disk.admitted.get(&name) == Some(&call.ticket) => true,
            None if !disk.is_taken(&record.directory) => {
                disk.admit(record.bytes)?;
                disk.arriving.insert(name, Arriving { ticket: call.ticket, record, copy: None }).is_some()
            }
            _ => return Err(failure(FailureKind::Conflict, "the directory is taken")),
        };
        Ok(Outcome::Arrival(rpc::Arrival {
            created: Some(created),
            whole,
            address: node.to_string(),
            certificate: vec![2],
        }))
    }

    pub fn send(&mut self, node: &NodeName, call: &rpc::Send) -> Answer {
        let (to, done): (NodeName, _) = (call.address.parse().unwrap(), self.rng.bool());
        let disk = self.disk_of(node);
        let sealed = disk.sealed.values().find(|(ticket, _)| *ticket == call.ticket).map(|it| &it.1);
        let in_place = || disk.directories.get(&disk.records.get(disk.cloned.get(&call.ticket)?)?.0.directory);
        let source = sealed.or_else(in_place).cloned();
        let is_reachable = self.hosts[&to].is_on;
        let arriving = self.disk_of(&to).arriving.values_mut().find(|it| it.ticket == call.ticket && is_reachable);
        let (source, arriving) =
            source.zip(arriving).ok_or_else(|| failure(FailureKind::Transient, "the link is cut"))?;
        let source = Directory { volume: arriving.record.name.parse().unwrap(), ..source };
        arriving.copy = arriving.copy.take().or(done.then_some(source));
        Ok(Outcome::Progress(rpc::Progress { bytes: done.into(), done }))
    }

    pub fn admit(&mut self, node: &NodeName, call: rpc::Admit) -> Answer {
        let (name, disk): (VolumeName, _) = (call.volume.parse().unwrap(), self.expect(node, call.disk)?);
        if let Some(writes) = disk.put_in_place(&call.ticket, call.handed_out).filter(|_| !call.handed_out) {
            self.ledger.writes.insert(name.clone(), writes);
            self.ledger.milestones.insert(Milestone::Cloned);
        }
        let (mount_point, disk) = (self.hosts[node].mount_point(), self.shown_on(node));
        let record = disk.records.get(&name).filter(|_| disk.admitted.get(&name) == Some(&call.ticket));
        Ok(Outcome::Created(rpc::Created {
            pool_path: POOL_PATH.to_owned(),
            disk_id: disk.id.as_ref().unwrap().to_string(),
            mount_point,
            directory: record.ok_or_else(|| failure(FailureKind::Conflict, "no copy"))?.0.directory.clone(),
            ..rpc::Created::default()
        }))
    }

    pub fn abort(&mut self, node: &NodeName, call: rpc::Abort, keep_whole_copy: bool) -> Answer {
        let disk = if call.disk.is_some() { self.expect(node, call.disk)? } else { self.disk_of(node) };
        if keep_whole_copy {
            disk.put_in_place(&call.ticket, true);
        }
        for (name, (ticket, directory)) in disk.sealed.extract_if(.., |_, (ticket, _)| *ticket == call.ticket) {
            disk.directories.insert(disk.records[&name].0.directory.clone(), directory);
            disk.ended_moves.insert(ticket);
        }
        disk.cloned.remove(&call.ticket);
        let copies = Vec::from_iter(disk.arriving.extract_if(.., |_, it| it.ticket == call.ticket));
        disk.erasing.extend(copies.iter().map(|(name, _)| name.clone()));
        for (name, _) in copies.iter().filter(|(_, it)| it.copy.is_some() && it.ticket.starts_with("move")) {
            invariants::check_whole_copy_condemned(self, name);
        }
        DONE
    }
}
