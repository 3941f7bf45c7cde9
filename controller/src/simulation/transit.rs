//! What the agents do for a move. The copying itself is tested on real disks.

use holdfast_proto::{
    NodeName, VolumeName,
    wire::{self, FailureKind, reply::Outcome},
};

use super::{
    machine::{Directory, Disk, failure},
    promises,
    truth::Truth,
};
use crate::reconcile::CallError;

pub struct Arriving {
    pub ticket: String,
    pub record: wire::Volume,
    /// Once it is whole.
    copy: Option<Directory>,
}

type Answer = Result<Outcome, CallError>;

const DONE: Answer = Ok(Outcome::Done(wire::Done {}));

impl Disk {
    pub fn check_unsealed(&self, name: &VolumeName) -> Result<(), CallError> {
        if self.sealed.contains_key(name) { Err(failure(FailureKind::Transient, "it is sealed")) } else { Ok(()) }
    }

    pub fn transits(&self) -> Vec<wire::Transit> {
        let sealed = self.sealed.iter().map(|(name, (ticket, _))| (&self.records[name].0, ticket, true));
        let all = sealed.chain(self.arriving.values().map(|it| (&it.record, &it.ticket, false)));
        all.map(|(record, ticket, sealed)| wire::Transit {
            volume: Some(record.clone()),
            ticket: ticket.clone(),
            sealed,
        })
        .collect()
    }
}

impl Truth {
    pub fn depart(&mut self, node: &NodeName, call: wire::Depart) -> Answer {
        let name: VolumeName = call.volume.parse().unwrap();
        let running = self.api.pods.values().filter(|pod| pod.ready && pod.node.as_ref() == Some(node));
        let is_mounted = running
            .flat_map(|pod| &pod.claims)
            .any(|key| self.api.claims.get(key).is_some_and(|it| it.volume.as_ref() == Some(&call.volume)));
        let disk = self.expect(node, call.disk)?;
        let (record, handed_out) =
            disk.records.get(&name).cloned().ok_or_else(|| failure(FailureKind::Conflict, "no record"))?;
        match disk.sealed.get(&name) {
            Some((ticket, _)) if *ticket == call.ticket => {}
            None if is_mounted => return Err(failure(FailureKind::InUse, "it is mounted")),
            None if handed_out => {
                drop(disk.sealed.insert(name, (call.ticket, disk.directories.remove(&record.directory).unwrap())))
            }
            _ => return Err(failure(FailureKind::Transient, "it is pending, or another move has it")),
        }
        let totals = Some(wire::Totals { bytes: 1, entries: 1 });
        Ok(Outcome::Departure(wire::Departure { volume: Some(record), totals, certificate: vec![1] }))
    }

    pub fn arrive(&mut self, node: &NodeName, call: wire::Arrive) -> Answer {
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
        Ok(Outcome::Arrival(wire::Arrival {
            created: Some(created),
            whole,
            address: node.to_string(),
            certificate: vec![2],
        }))
    }

    pub fn send(&mut self, node: &NodeName, call: &wire::Send) -> Answer {
        let (to, done): (NodeName, _) = (call.address.parse().unwrap(), self.rng.bool());
        let source =
            self.disk_of(node).sealed.values().find(|(ticket, _)| *ticket == call.ticket).map(|it| it.1.clone());
        let is_reachable = self.machines[&to].is_on;
        let arriving = self.disk_of(&to).arriving.values_mut().find(|it| it.ticket == call.ticket && is_reachable);
        let (source, arriving) =
            source.zip(arriving).ok_or_else(|| failure(FailureKind::Transient, "the link is cut"))?;
        arriving.copy = arriving.copy.take().or(done.then_some(source));
        Ok(Outcome::Progress(wire::Progress { bytes: done.into(), done }))
    }

    pub fn admit(&mut self, node: &NodeName, call: wire::Admit) -> Answer {
        let (name, disk): (VolumeName, _) = (call.volume.parse().unwrap(), self.expect(node, call.disk)?);
        if disk.arriving.get(&name).is_some_and(|it| it.ticket == call.ticket && it.copy.is_some()) {
            let Arriving { ticket, record, copy } = disk.arriving.remove(&name).unwrap();
            disk.directories.insert(record.directory.clone(), copy.unwrap());
            disk.records.insert(name.clone(), (record, true));
            disk.admitted.insert(name.clone(), ticket);
        }
        let is_there = disk.records.contains_key(&name) && disk.admitted.get(&name) == Some(&call.ticket);
        is_there
            .then(|| Outcome::Created(wire::Created::default()))
            .ok_or_else(|| failure(FailureKind::Conflict, "no copy"))
    }

    pub fn abort(&mut self, node: &NodeName, call: wire::Abort) -> Answer {
        let disk = if call.disk.is_some() { self.expect(node, call.disk)? } else { self.disk_of(node) };
        for (name, (_, directory)) in disk.sealed.extract_if(.., |_, (ticket, _)| *ticket == call.ticket) {
            disk.directories.insert(disk.records[&name].0.directory.clone(), directory);
        }
        disk.erasing.extend(disk.arriving.extract_if(.., |_, it| it.ticket == call.ticket).map(|(name, _)| name));
        DONE
    }

    pub fn release_old_copy(&mut self, node: &NodeName, call: wire::Release) -> Answer {
        let (name, disk): (VolumeName, _) = (call.volume.parse().unwrap(), self.expect(node, call.disk)?);
        let is_condemned_now = disk.sealed.extract_if(.., |_, (ticket, _)| *ticket == call.ticket).count() > 0;
        if is_condemned_now {
            disk.records.remove(&name);
            disk.erasing.insert(name.clone());
            promises::check_old_copy_condemned(self, &name);
        }
        Ok(Outcome::Released(wire::Released { gone: !self.disk_of(node).erasing.contains(&name), kept: false }))
    }
}
