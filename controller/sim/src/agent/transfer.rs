//! What the agents do for a move or a clone. A copy is whole after a random number of sends.

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{
        self,
        FailureKind::{Busy, Conflict, InUse, Invalid, Transient},
    },
};

use crate::{
    cluster::Cluster,
    invariants,
    ledger::Milestone,
    node::{
        disk::{Arriving, Directory, Disk, Record, is_within},
        failure::{Answer, failure, refuse_if},
        registry::{Inbound, Outbound, Transfers},
    },
};

/// What a receiver reserves for each file or folder, beside its data.
const BYTES_FOR_AN_ENTRY: u64 = 2048;

pub(super) fn totals_of(writes: u32) -> rpc::Totals {
    rpc::Totals { bytes: writes.into(), entries: u64::from(writes) + 1 }
}

pub(super) fn needed_for(totals: rpc::Totals) -> u64 {
    totals.bytes + totals.entries * BYTES_FOR_AN_ENTRY
}

impl Disk {
    /// Says whether this call has taken the volume out of its place.
    pub(super) fn seal(
        &mut self,
        name: &VolumeName,
        ticket: &str,
        revocable: bool,
        is_being_cloned: bool,
    ) -> Answer<bool> {
        let record = self.recorded(name)?.clone();
        if self.is_sealed_under(name, ticket) {
            self.recorded(name)?.is_revocable &= revocable;
            return Ok(false);
        }
        refuse_if(record.ended_moves.contains(ticket), Conflict, "the move has ended")?;
        self.check_at_rest(name.as_str())?;
        refuse_if(!record.handed_out || is_being_cloned, Transient, "it is pending, or is being cloned")?;
        refuse_if(self.is_shared(&record.volume), Conflict, "its directory is shared")?;
        let data = self.directories.remove(&record.volume.directory);
        let data = data.ok_or_else(|| failure(Conflict, "its directory is missing"))?;
        self.sealed.insert(name.clone(), (ticket.to_owned(), data));
        self.recorded(name)?.is_revocable = revocable;
        Ok(true)
    }

    fn is_sealed_under(&self, name: &VolumeName, ticket: &str) -> bool {
        self.sealed.get(name).is_some_and(|(own, _)| own == ticket)
    }

    pub(super) fn unseal(&mut self, name: &VolumeName) {
        let (_, data) = self.sealed.remove(name).unwrap();
        self.directories.insert(self.records[name].volume.directory.clone(), data);
    }

    /// A volume that may be read: for a move it is sealed, and for a clone it is in its place.
    pub(super) fn departing(&mut self, call: &rpc::Depart) -> Answer<(rpc::Volume, Directory)> {
        let name = call.volume.parse().unwrap();
        if call.from_snapshot {
            let whole = self.snapshots.get(&name).filter(|it| it.listed.cut.is_some());
            let whole = whole.ok_or_else(|| failure(Conflict, "there is no such snapshot"))?;
            return Ok((whole.listed.volume.clone().unwrap(), whole.data.clone()));
        }
        let volume = self.recorded(&name)?.volume.clone();
        match self.sealed.get(&name) {
            seal if call.seal => refuse_if(seal.is_none_or(|it| it.0 != call.ticket), Transient, "it is not sealed")?,
            // A clone is the only way off such a disk.
            Some(_) if self.is_read_only => {}
            _ => self.check_at_rest(&call.volume)?,
        }
        let holds_another = self.overlapping(&volume).any(|it| !is_within(&volume.directory, &it.volume.directory));
        refuse_if(holds_another, Conflict, "another volume lies inside it")?;
        Ok((volume, self.data_of(&name).cloned().ok_or_else(|| failure(Conflict, "its directory is missing"))?))
    }

    /// Finds the ticket's copy or makes room for it. Says whether it is whole, and whether it is new.
    fn expect_copy(
        &mut self,
        name: &VolumeName,
        new: Arriving,
        has_turn: bool,
        fails_over: Option<&rpc::StandbyRef>,
    ) -> Answer<(bool, bool)> {
        if let Some(record) = self.records.get(name) {
            let is_admitted = record.admitted.as_ref() == Some(&new.ticket);
            return refuse_if(!is_admitted, Conflict, "another volume has its name").map(|()| (true, false));
        }
        let earlier = self.arriving.get(name);
        refuse_if(earlier.is_some_and(|it| it.ticket != new.ticket), Conflict, "another copy has its name")?;
        if earlier.is_some_and(|it| it.copy.is_some()) {
            return Ok((true, false));
        }
        refuse_if(!has_turn, Busy, "the node receives as many volumes as it may")?;
        let spoken_for = match (earlier.map(|it| it.reserved), fails_over) {
            (Some(reserved), _) => reserved,
            (None, Some(from)) => self.standby(&from.id.parse().unwrap()).map(|_| new.reserved)?,
            (None, None) => self.held_for_standby_of(name),
        };
        self.check_room(new.reserved.saturating_sub(spoken_for))?;
        if let Some(earlier) = self.arriving.get_mut(name) {
            (earlier.reserved, earlier.announced) = (earlier.reserved.max(new.reserved), new.announced);
            earlier.record.volume.bytes = earlier.record.volume.bytes.max(new.record.volume.bytes);
            return Ok((false, false));
        }
        self.check_vacant(&new.record.volume)?;
        self.arriving.insert(name.clone(), new);
        Ok((false, true))
    }

    /// Puts a whole copy into its place, and gives its writes.
    fn put_in_place(&mut self, name: &VolumeName, ticket: &str, handed_out: bool) -> Answer<u32> {
        let arriving = self.arriving.get(name).filter(|it| it.ticket == ticket);
        let arriving = arriving.ok_or_else(|| failure(Conflict, "another volume has its name"))?;
        let copy = arriving.copy.clone().ok_or_else(|| failure(Transient, "the copy is not whole"))?;
        self.check_vacant(&arriving.record.volume)?;
        let (Arriving { ticket, record, .. }, writes) = (self.arriving.remove(name).unwrap(), copy.writes);
        self.directories.insert(record.volume.directory.clone(), copy);
        self.records.insert(name.clone(), Record { handed_out, admitted: Some(ticket), ..record });
        Ok(writes)
    }
}

impl Cluster {
    pub(super) fn new_certificate(&mut self) -> Vec<u8> {
        self.rng.u32(..).to_be_bytes().into()
    }

    pub(super) fn depart(&mut self, node: &NodeName, call: &rpc::Depart, keeps_seal: bool) -> Answer<rpc::Departure> {
        let (certificate, outbound) = (self.new_certificate(), &mut self.transfers(node).outbound);
        // A clone is read in another way once a pod uses its source.
        let way = |it: &rpc::Depart| (it.from_snapshot, it.must_rest);
        let is_current = |end: &Outbound| {
            end.call.in_rounds == call.in_rounds && (end.call.seal || call.seal || way(&end.call) == way(call))
        };
        let (ticket, is_new) = (&call.ticket, !outbound.get(&call.ticket).is_some_and(is_current));
        if is_new {
            let end =
                Outbound { call: call.clone(), certificate, totals: None, sent: None, rounds: Default::default() };
            outbound.begin(ticket, call.max_transfers, end);
        }
        let end = outbound.renew(ticket).ok_or_else(|| failure(Busy, "the node sends as many volumes as it may"))?;
        (end.call.max_transfers, end.call.revocable) = (call.max_transfers, call.revocable);
        let (is_checked, asked) = (!is_new && end.call.seal, rpc::Depart { seal: call.seal, ..end.call.clone() });
        refuse_if(
            *call != if call.in_rounds { asked } else { end.call.clone() },
            Invalid,
            "the ticket is of another volume",
        )?;
        let revocable = &mut self.transfers(node).revocable;
        revocable.remove(ticket);
        revocable.extend((call.seal && call.revocable).then(|| (ticket.clone(), call.clone())));

        let ready = self.ready(node, call, !is_checked, keeps_seal || call.in_rounds);
        let outbound = &mut self.transfers(node).outbound;
        if call.in_rounds && !is_checked && ready.as_ref().is_err_and(|it| matches!(it.kind(), InUse | Transient)) {
            outbound.renew(ticket).unwrap().call.seal = false;
        } else if ready.is_err() {
            outbound.end(ticket);
        }
        let ((volume, Directory { writes, .. }), end) = (ready?, outbound.renew(ticket).unwrap());
        end.call.seal = call.seal;
        if let Some((_, found, _)) = end.rounds.latest {
            end.totals = Some(totals_of(found));
        }
        let totals = *end.totals.get_or_insert(totals_of(writes));
        Ok(rpc::Departure { volume: Some(volume), totals: Some(totals), certificate: end.certificate.clone() })
    }

    fn ready(
        &mut self,
        node: &NodeName,
        call: &rpc::Depart,
        is_unchecked: bool,
        keeps_seal: bool,
    ) -> Answer<(rpc::Volume, Directory)> {
        let name = call.volume.parse().unwrap();
        let (is_being_cloned, disk) = (self.transfers(node).is_cloning(&name), self.expect(node, call.disk.clone())?);
        let is_fresh = call.seal && disk.seal(&name, &call.ticket, call.revocable, is_being_cloned)?;
        let (volume, data) = disk.departing(call)?;
        if call.seal && (is_fresh || is_unchecked) && self.is_mounted(node, &volume.directory) {
            // An older seal may have been copied.
            if is_fresh && !keeps_seal {
                self.disk_of(node).unseal(&name);
            }
            return Err(failure(InUse, "it is mounted"));
        }
        Ok((volume, data))
    }

    pub(super) fn arrive(&mut self, node: &NodeName, call: rpc::Arrive) -> Answer<rpc::Arrival> {
        let rpc::Arrive { create, ticket, totals, sender_certificate: sender, max_transfers, standby, .. } = call;
        let has_seed = standby.as_ref().is_some_and(|it| it.cut.is_none());
        let fails_over = standby.filter(|it| it.cut.is_some());
        let (rpc::Create { volume, candidates, rules, .. }, totals) = (create.unwrap(), totals.unwrap());
        let (volume, needed) = (volume.unwrap(), needed_for(totals));
        let (name, reserved) =
            (volume.name.parse().unwrap(), if rules.unwrap().guest { needed } else { volume.bytes.max(needed) });

        let (certificate, inbound) = (self.new_certificate(), &mut self.transfers(node).inbound);
        let is_known = inbound.renew(&ticket).is_some_and(|end| end.sender == sender);
        if !is_known {
            inbound.begin(&ticket, max_transfers, Inbound { sender, certificate: certificate.clone() });
        }
        let has_turn = inbound.resume(&ticket, max_transfers);
        let new = Arriving {
            ticket: ticket.clone(),
            record: Record::new(volume, false),
            reserved,
            announced: totals.bytes,
            filled: 0,
            copy: None,
        };
        let found = self
            .check_disk(node, &candidates[0])
            .and_then(|()| self.take_into_use(node, reserved)?.expect_copy(&name, new, has_turn, fails_over.as_ref()));

        let inbound = &mut self.transfers(node).inbound;
        if found.as_ref().map_or(!is_known, |(whole, _)| *whole) {
            inbound.end(&ticket);
        }
        let ((whole, is_new), mut arrival) = (found?, rpc::Arrival::default());
        if let Some(end) = inbound.renew(&ticket) {
            // What was sent to another disk does not count.
            if is_new {
                end.certificate = certificate;
            }
            if !end.sender.is_empty() {
                (arrival.address, arrival.certificate) = (node.to_string(), end.certificate.clone());
            }
        }
        self.ledger.milestones.extend((has_seed && whole).then_some(Milestone::MovedToStandby));
        if let Some(from) = fails_over.filter(|_| !whole) {
            self.take_generation(node, from, &name).inspect_err(|_| self.transfers(node).inbound.end(&ticket))?;
        }
        Ok(rpc::Arrival { created: Some(self.created(node, &name)), whole, ..arrival })
    }

    pub(super) fn send(&mut self, node: &NodeName, call: &rpc::Send) -> Answer<rpc::Progress> {
        let (ticket, transfers) = (&call.ticket, self.transfers(node));
        let unknown = || failure(Transient, "the agent has no such transfer");
        let end = transfers.outbound.renew(ticket).ok_or_else(unknown)?.clone();
        let receiver = match call.address.is_empty() {
            true => transfers.inbound.renew(ticket).filter(|it| it.sender.is_empty()).map(|it| it.certificate.clone()),
            false => Some(call.certificate.clone()),
        };
        if let Some((_, bytes)) = end.sent.as_ref().filter(|(to, _)| receiver.as_ref().is_none_or(|it| it == to)) {
            return Ok(rpc::Progress { bytes: *bytes, done: true, rounds: None });
        }
        if !end.call.seal && end.rounds.is_resting(call.rest_millis) {
            return Ok(end.rounds.progress(false));
        }
        let receiver = receiver.ok_or_else(unknown)?;
        let has_turn = transfers.outbound.resume(ticket, end.call.max_transfers);
        refuse_if(!has_turn, Busy, "the node sends as many volumes as it may")?;

        let has_source = self.expect(node, end.call.disk.clone()).is_ok_and(|disk| disk.departing(&end.call).is_ok());
        let (progress, outbound) =
            (self.copy(node, &end, &call.address, &receiver), &mut self.transfers(node).outbound);
        match &progress {
            Ok(rpc::Progress { rounds: Some(rpc::Rounds { running: false, .. }), .. }) => outbound.yield_turn(ticket),
            Ok(rpc::Progress { bytes, done, .. }) => {
                outbound.advance(ticket, *done);
                outbound.renew(ticket).unwrap().sent = done.then_some((receiver, *bytes));
            }
            Err(failure) if failure.kind() == Transient => {
                outbound.renew(ticket).unwrap().rounds.latest.take_if(|_| has_source);
                outbound.yield_turn(ticket);
            }
            Err(_) => outbound.end(ticket),
        }
        progress
    }

    fn copy(&mut self, node: &NodeName, from: &Outbound, address: &str, receiver: &[u8]) -> Answer<rpc::Progress> {
        let (volume, data) = self.expect(node, from.call.disk.clone())?.departing(&from.call)?;
        let (is_local, ticket, done) = (address.is_empty(), &from.call.ticket, self.rng.bool());
        let to = if is_local { node.clone() } else { address.parse().unwrap() };
        let is_expected = |it: &Inbound| it.certificate == receiver && (is_local || it.sender == from.certificate);
        let is_heard = self.hosts[&to].is_on && self.transfers(&to).inbound.get(ticket).is_some_and(is_expected);
        let is_mounted = (from.call.seal || from.call.must_rest) && self.is_mounted(node, &volume.directory);

        let mut copies = self.disk_of(&to).arriving.iter_mut();
        let copy = copies.find(|(_, it)| is_heard && it.ticket == *ticket && it.copy.is_none());
        let (name, arriving) = copy.ok_or_else(|| failure(Transient, "the link is cut"))?;
        if from.call.in_rounds && !from.call.seal {
            let has_ended = done || from.rounds.has_sent(receiver, data.writes);
            if has_ended {
                arriving.filled = arriving.announced;
            }
            self.transfers(&to).inbound.advance(ticket, false);
            if has_ended {
                self.transfers(&to).inbound.yield_turn(ticket);
            }
            let rounds = &mut self.transfers(node).outbound.renew(ticket).unwrap().rounds;
            if has_ended {
                rounds.end(receiver, data.writes);
            }
            return Ok(rounds.progress(!has_ended));
        }
        refuse_if(done && is_mounted, InUse, "it is mounted")?;
        arriving.copy = done.then(|| Directory { volume: name.clone(), writes: data.writes });
        self.transfers(&to).inbound.advance(ticket, done);
        Ok(rpc::Progress { bytes: if done { data.writes.into() } else { 0 }, done, rounds: None })
    }

    pub(super) fn admit(&mut self, node: &NodeName, call: rpc::Admit) -> Answer<rpc::Created> {
        let (name, disk): (VolumeName, _) = (call.volume.parse().unwrap(), self.expect(node, call.disk)?);
        if disk.recorded(&name)?.admitted.as_ref() != Some(&call.ticket) {
            let writes = disk.put_in_place(&name, &call.ticket, call.handed_out)?;
            if !call.handed_out {
                self.ledger.writes.insert(name.clone(), writes);
                self.ledger.milestones.insert(Milestone::Cloned);
            }
        }
        Ok(self.created(node, &name))
    }

    pub(super) fn abort(&mut self, node: &NodeName, call: rpc::Abort, keep_whole_copy: bool) -> Answer {
        let (ticket, names_disk) = (call.ticket, call.disk.is_some());
        let disk = if names_disk { self.expect(node, call.disk)? } else { self.disk_of(node) };
        let copy = disk.arriving.iter().find(|(_, it)| it.ticket == ticket);
        let mut copy = copy.map(|(name, it)| (name.clone(), it.copy.is_some()));
        if let Some((name, _)) = copy.take_if(|(_, is_whole)| *is_whole && keep_whole_copy) {
            disk.put_in_place(&name, &ticket, true)?;
        }
        if let Some(name) = disk.sealed.iter().find(|(_, it)| it.0 == ticket).map(|(name, _)| name.clone()) {
            // The agent notes the end only where it opens the disk before the abort.
            disk.recorded(&name)?.ended_moves.extend((names_disk || keep_whole_copy).then(|| ticket.clone()));
            disk.unseal(&name);
        }
        let transfers = self.transfers(node);
        transfers.revocable.remove(&ticket);
        transfers.outbound.end(&ticket);
        transfers.inbound.end(&ticket);
        if let (Some((name, is_whole)), disk) = (copy, self.disk_of(node)) {
            refuse_if(!disk.erasing.insert(name.clone()), Transient, "earlier data of its name is being erased")?;
            disk.arriving.remove(&name);
            if is_whole && ticket.starts_with("move") {
                invariants::check_whole_copy_condemned(self, &name);
            }
        }
        Ok(())
    }
}

impl Cluster {
    /// What an agent does last, if it finds that Holdfast is being removed.
    pub fn revoke_seals(&mut self, node: &NodeName) {
        for (ticket, call) in std::mem::take(&mut self.transfers(node).revocable) {
            let name: VolumeName = call.volume.parse().unwrap();
            let Some(disk) = self.expect(node, call.disk).ok().filter(|disk| !disk.is_read_only) else { continue };
            if disk.is_sealed_under(&name, &ticket) && disk.records[&name].is_revocable {
                disk.records.get_mut(&name).unwrap().ended_moves.insert(ticket);
                disk.unseal(&name);
                self.ledger.milestones.insert(Milestone::Revoked);
            }
        }
    }

    pub(super) fn transfers(&mut self, node: &NodeName) -> &mut Transfers {
        let transfers = &mut self.hosts.get_mut(node).unwrap().transfers;
        transfers.forget_expired();
        transfers
    }
}
