//! What an agent does with the standbys on its disk. Those of a group get a cut one by one, so a fault can part them.

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{
        self,
        FailureKind::{Conflict, NoRoom, Transient},
        StandbyArrival,
    },
};

use super::transfer::needed_for;
use crate::{
    cluster::Cluster,
    ledger::Milestone,
    node::{
        disk::{Directory, Disk, Entry, Record},
        failure::{Answer, failure, refuse_if},
        standby::{Generation, Reception, Source, Stage, Standby},
    },
    standby_checks,
};

impl Disk {
    pub(super) fn standby(&mut self, id: &VolumeName) -> Answer<&mut Standby> {
        self.standbys.get_mut(id).ok_or_else(|| failure(Conflict, "there is no such standby"))
    }

    /// The room that a standby holds for the day on which its volume comes here.
    pub(super) fn held_for_standby_of(&self, volume: &VolumeName) -> u64 {
        let own = self.standbys.values().filter(|it| it.volume.name == volume.as_str());
        own.map(|it| it.reserved.saturating_sub(2 * needed_for(it.totals))).max().unwrap_or(0)
    }

    fn keep_generations(&mut self, ids: &[VolumeName], agreed: &[u64]) -> Answer {
        ids.iter().try_for_each(|id| self.standby(id).map(|it| it.stage.keep(agreed)))
    }
}

impl Cluster {
    pub(super) fn receive_standbys(&mut self, node: &NodeName, call: rpc::ReceiveStandbys) -> Answer<StandbyArrival> {
        let ids: Vec<VolumeName> = call.standbys.iter().map(|it| it.id.parse().unwrap()).collect();
        let (cut, sender) = (call.cut.unwrap(), call.sender_certificate);
        let (first, done) = (ids[0].to_string(), StandbyArrival { done: true, ..Default::default() });
        let known = self.transfers(node).receptions.renew(&first).cloned();
        if let Some(known) = known.filter(|it| (&it.ids, it.cut.id, &it.sender) == (&ids, cut.id, &sender)) {
            if known.received < ids.len() {
                return Ok(known.arrival);
            }
            self.transfers(node).receptions.end(&first);
            return self.disk_of(node).keep_generations(&ids, &[cut.id]).map(|()| done);
        }
        ids.iter().for_each(|id| self.transfers(node).end_standby(id.as_str()));
        call.standbys.iter().try_for_each(|new| self.reserve(node, new.clone(), cut)).inspect_err(|_| {
            let disk = self.shown_on(node);
            let is_full = disk.is_full && disk.standbys.get(&ids[0]).is_some_and(|it| it.stage.whole().is_some());
            self.ledger.milestones.extend(is_full.then_some(Milestone::RefusedByFullStandby));
        })?;

        let disk = self.disk_of(node);
        let wholes = Vec::from_iter(ids.iter().filter_map(|id| Some(disk.standbys[id].stage.whole()?.cut.id)));
        disk.keep_generations(&ids, &wholes)?;
        if wholes == vec![cut.id; ids.len()] {
            return Ok(done);
        }
        let has = ids.iter().zip(&call.standbys).map(|(id, new)| {
            let (incoming, last_sent) = (disk.standbys[id].stage.incoming(), new.mirrored.as_ref().unwrap().last_sent);
            if incoming.is_some_and(|it| it.cut.id == last_sent) { last_sent } else { 0 }
        });
        let (has, address) = (has.collect(), node.to_string());
        let arrival = StandbyArrival { done: false, has, address, certificate: self.new_certificate() };
        let reception = Reception { ids, cut, sender, arrival: arrival.clone(), received: 0 };
        self.transfers(node).receptions.begin(&first, 0, reception);
        Ok(arrival)
    }

    fn reserve(&mut self, node: &NodeName, new: rpc::NewStandby, cut: rpc::Cut) -> Answer {
        let (id, rpc::Mirrored { volume, totals, .. }) = (new.id.parse().unwrap(), new.mirrored.unwrap());
        let (volume, totals) = (volume.unwrap(), totals.unwrap());
        let data = needed_for(totals);
        let reserved = data + if new.rules.unwrap().guest { data } else { volume.bytes.max(data) };
        self.check_disk(node, &new.candidate.unwrap())?;
        let disk = self.take_into_use(node, 0)?;
        let old = disk.standbys.get(&id);
        refuse_if(old.is_some_and(|it| it.volume.name != volume.name), Conflict, "another standby has its ID")?;
        let (before, mut stage) = old.map_or((0, Stage::Receiving { kept: None }), |it| (it.reserved, it.stage));
        match &mut stage {
            Stage::Level(both) if both.cut.id == cut.id => both.cut.at = both.cut.at.max(cut.at),
            _ => {
                disk.check_room(reserved.saturating_sub(before))?;
                refuse_if(disk.is_full, NoRoom, "the disk is too full for a standby")?;
            }
        }
        let (source_node, source_disk) = (new.source_node, new.source_disk);
        disk.standbys.insert(id, Standby { volume, source_node, source_disk, totals, reserved, stage });
        // Another of its group may yet be refused.
        if reserved != before {
            self.ring(node);
        }
        Ok(())
    }

    /// The far end of a send. Says whether every standby has the cut.
    pub(super) fn take_delivery(&mut self, source: &Source, arrival: &StandbyArrival, writes: &[u32]) -> Answer<bool> {
        let node: NodeName = arrival.address.parse().unwrap();
        let is_own = |it: &&Reception| it.arrival == *arrival && it.sender == source.certificate;
        let reception = self.transfers(&node).receptions.all().find(is_own).cloned();
        let reception = reception.filter(|it| self.hosts[&node].is_on && it.received < it.ids.len());
        let Reception { ids, cut, received, .. } = reception.ok_or_else(|| failure(Transient, "the link is cut"))?;
        let (first, disk) = (ids[0].to_string(), self.shown_on(&node));
        if disk.is_full || disk.is_read_only || !ids.iter().all(|id| disk.standbys.contains_key(id)) {
            self.transfers(&node).receptions.end(&first);
            return Err(failure(Transient, "the other end cannot write"));
        }
        let until = self.rng.usize(received..=ids.len() + 1).min(ids.len());
        for (nth, id) in ids.iter().enumerate().take(until + 1).skip(received) {
            standby_checks::check_received(self, (&node, id), source, nth);
            let stage = &mut self.disk_of(&node).standby(id)?.stage;
            let (kept, incoming) = (stage.kept(), Generation { cut, writes: writes[nth] });
            *stage = if nth < until { Stage::Received { kept, incoming } } else { Stage::Receiving { kept } };
        }
        self.transfers(&node).receptions.renew(&first).unwrap().received = until;
        if until == ids.len() {
            let kept = self.rng.usize(..=ids.len());
            self.disk_of(&node).keep_generations(&ids[..kept], &[cut.id])?;
        }
        self.ring(&node);
        Ok(until == ids.len())
    }

    /// Makes one generation of a standby the whole copy that is arriving.
    pub(super) fn take_generation(&mut self, node: &NodeName, from: rpc::StandbyRef, name: &VolumeName) -> Answer {
        self.transfers(node).end_standby(&from.id);
        let disk = self.expect(node, from.disk)?;
        let taken = disk.standby(&from.id.parse().unwrap())?.stage.take(from.cut.unwrap());
        let writes = taken.ok_or_else(|| failure(Conflict, "the standby lacks that cut"))?.writes;
        let arriving = disk.arriving.get_mut(name).unwrap();
        arriving.copy = Some(Directory { volume: name.clone(), writes });
        let ticket = arriving.ticket.clone();
        self.ledger.standbys.taken.insert(ticket, writes);
        Ok(())
    }

    pub(super) fn discard_standby(&mut self, node: &NodeName, call: rpc::DiscardStandby) -> Answer {
        self.transfers(node).end_standby(&call.id);
        let (id, disk): (VolumeName, _) = (call.id.parse().unwrap(), self.expect(node, call.disk)?);
        if !disk.standbys.contains_key(&id) && !disk.mirrors.contains_key(&id) {
            return Ok(());
        }
        refuse_if(!disk.erasing.insert(id.clone()), Transient, "earlier data of its name is being erased")?;
        disk.mirrors.remove(&id);
        let Some(Standby { volume, stage, .. }) = disk.standbys.remove(&id) else { return Ok(()) };
        let Some(Generation { cut, writes }) = stage.whole().or(stage.next()) else { return Ok(()) };
        let data = Directory { volume: volume.name.parse().unwrap(), writes };
        if let Some(keep) = call.keep {
            let record = Record { is_old_copy: true, ..Record::new(volume, true) };
            let entry = Entry { record, data, keep, is_deleted: false };
            disk.trash.entry(format!("{id}-{:x}", cut.id).parse().unwrap()).or_insert(entry);
        } else {
            standby_checks::check_erased(self, &data.volume);
        }
        Ok(())
    }
}
