//! What an agent does for snapshots. A cut under a pause fails at random.

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{
        self,
        FailureKind::{Conflict, InUse, Transient},
        SnapshotStep,
    },
};

use crate::{
    cluster::Cluster,
    ledger::Milestone,
    node::{
        disk::{Directory, Entry, Record, SnapshotCopy},
        failure::{Answer, failure, refuse_if},
    },
    snapshot_checks,
};

impl Cluster {
    pub(super) fn take_snapshots(
        &mut self,
        node: &NodeName,
        call: rpc::TakeSnapshots,
    ) -> Answer<rpc::SnapshotProgress> {
        let (step, ticket) = (call.step(), call.snapshots[0].id.clone());
        let done = rpc::SnapshotProgress { done: true, ..Default::default() };
        if step == SnapshotStep::Finish {
            call.snapshots.iter().try_for_each(|it| self.finish_snapshot(node, it, call.cut))?;
            return Ok(rpc::SnapshotProgress { whole: true, ..done });
        }
        let transfers = self.transfers(node);
        let latest =
            transfers.cuts.renew(&ticket).filter(|it| it.snapshots == call.snapshots).map(|it| (it.cut, it.step()));
        let is_next = match latest {
            Some(latest) if latest == (call.cut, step) => return Ok(done),
            Some((cut, at)) if cut == call.cut => at < step && (step != SnapshotStep::Sync || at == SnapshotStep::Cut),
            _ => step == SnapshotStep::Level,
        };
        refuse_if(!is_next, Transient, "the agent is at another attempt")?;
        call.snapshots.iter().for_each(|it| transfers.end_cut_of(&it.id));

        let mut wholes = Vec::new();
        for new in &call.snapshots {
            wholes.push(self.begin_snapshot(node, new)?);
        }
        if wholes.iter().all(|it| *it) {
            return Ok(rpc::SnapshotProgress { whole: true, ..done });
        }
        refuse_if(wholes.contains(&true), Conflict, "a part of the group is whole")?;
        let has_paused = step != SnapshotStep::Level && !call.pods.is_empty();
        if has_paused && self.rng.u8(..4) == 0 {
            return Ok(rpc::SnapshotProgress { obstacle: "the last round is too slow".into(), has_paused, ..done });
        }
        call.snapshots.iter().try_for_each(|new| self.run_round(node, new, &call))?;
        self.transfers(node).cuts.begin(&ticket, 0, call);
        Ok(rpc::SnapshotProgress { has_paused, ..done })
    }

    fn source_of(&mut self, node: &NodeName, new: &rpc::NewSnapshot) -> Answer<(rpc::Volume, Directory)> {
        self.expect(node, new.disk.clone())?
            .departing(&rpc::Depart { volume: new.volume.clone(), ..Default::default() })
    }

    /// Says whether it is whole.
    fn begin_snapshot(&mut self, node: &NodeName, new: &rpc::NewSnapshot) -> Answer<bool> {
        let id: VolumeName = new.id.parse().unwrap();
        if let Some(begun) = self.expect(node, new.disk.clone())?.snapshots.get(&id) {
            return Ok(begun.listed.cut.is_some());
        }
        let ((volume, data), disk) = (self.source_of(node, new)?, self.disk_of(node));
        let (bytes, rpc::NewSnapshot { namespace, name, protects_node, .. }) = (data.writes.into(), new.clone());
        disk.check_room(bytes)?;
        let listed = rpc::Snapshot {
            id: new.id.clone(),
            volume: Some(volume),
            namespace,
            name,
            bytes,
            protects_node,
            ..Default::default()
        };
        disk.snapshots.insert(id, SnapshotCopy { listed, data, noted: None, unpaused: Vec::new() });
        Ok(false)
    }

    fn run_round(&mut self, node: &NodeName, new: &rpc::NewSnapshot, call: &rpc::TakeSnapshots) -> Answer {
        let (_, data) = self.source_of(node, new)?;
        let unpaused =
            snapshot_checks::writers_of(self, node, &new.volume).filter(|pod| !call.pods.contains(pod)).collect();
        let copy = self.disk_of(node).snapshots.get_mut(&new.id.parse().unwrap()).unwrap();
        copy.noted = (call.step() == SnapshotStep::Sync).then_some(call.cut);
        if call.step() == SnapshotStep::Sync {
            copy.listed.bytes = copy.data.writes.into();
        }
        if call.step() == SnapshotStep::Cut {
            (copy.data, copy.unpaused) = (data, unpaused);
        }
        Ok(())
    }

    fn finish_snapshot(&mut self, node: &NodeName, new: &rpc::NewSnapshot, cut: u64) -> Answer {
        self.transfers(node).end_cut_of(&new.id);
        let id = new.id.parse().unwrap();
        let copy = self.expect(node, new.disk.clone())?.snapshots.get_mut(&id).filter(|it| it.noted == Some(cut));
        let copy = copy.ok_or_else(|| failure(Conflict, "it has another cut"))?;
        if copy.listed.cut.replace(rpc::Cut { id: cut, at: 1, pause_micros: 0 }).is_none() {
            snapshot_checks::check_whole(self, node, &id);
        }
        Ok(())
    }

    pub(super) fn discard_snapshot(&mut self, node: &NodeName, call: rpc::DiscardSnapshot) -> Answer {
        let (id, transfers): (VolumeName, _) = (call.id.parse().unwrap(), self.transfers(node));
        transfers.end_cut_of(&call.id);
        if !call.only_partial {
            transfers.outbound.end(&call.id);
        }
        let (is_read, disk) = (transfers.is_cloning(&id), self.expect(node, call.disk)?);
        refuse_if(is_read, InUse, "it is being restored")?;
        let Some(is_whole) = disk.snapshots.get(&id).map(|it| it.listed.cut.is_some()) else { return Ok(()) };
        if !(is_whole && call.only_partial) {
            refuse_if(!disk.erasing.insert(id.clone()), Transient, "earlier data of its name is being erased")?;
            disk.snapshots.remove(&id);
            if is_whole {
                snapshot_checks::check_erased(self, &id);
            }
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self, node: &NodeName, call: rpc::RollBack, permit: &rpc::Permit) -> Answer {
        let (name, ticket): (VolumeName, VolumeName) = (call.volume.parse().unwrap(), call.ticket.parse().unwrap());
        let (is_read, disk) = (self.transfers(node).is_cloning(&name), self.expect(node, call.disk)?);
        let mut record = disk.recorded(&name)?.clone();
        if record.restored_from.as_ref() == Some(&ticket) {
            return Ok(());
        }
        let copy = disk.arriving.get(&ticket).and_then(|it| it.copy.clone());
        let copy = copy.ok_or_else(|| failure(Transient, "the copy is not whole"))?;
        disk.seal(&name, &call.ticket, false, is_read)?;
        self.check_unneeded(node, &record, permit).inspect_err(|_| self.disk_of(node).unseal(&name))?;

        let (id, keep) = (format!("{name}-{}", self.api.fresh()).parse().unwrap(), call.keep.unwrap());
        let (disk, writes) = (self.disk_of(node), copy.writes);
        let ((_, data), _, _) =
            (disk.sealed.remove(&name).unwrap(), disk.records.remove(&name), disk.arriving.remove(&ticket));
        disk.trash.insert(
            id,
            Entry { record: Record { is_old_copy: true, ..record.clone() }, data, keep, is_deleted: false },
        );
        record.ended_moves.insert(call.ticket);
        disk.trash.insert(ticket.clone(), Entry { record, data: copy, keep, is_deleted: false });
        disk.put_back(&ticket)?;
        self.ledger.writes.insert(name, writes);
        self.ledger.milestones.insert(Milestone::RolledBack);
        Ok(())
    }
}
