//! What a volume's agent does for its standby. A pause fails at random, and a send takes a random number of calls.

use holdfast_types::{
    NodeName, VolumeName,
    rpc::{
        self,
        FailureKind::{Conflict, NoRoom, Transient},
        StandbyProgress, StandbyStep,
    },
};

use super::transfer::totals_of;
use crate::{
    cluster::Cluster,
    node::{
        failure::{Answer, failure, refuse_if},
        standby::Source,
    },
    snapshot_checks::writers_of,
};

impl Cluster {
    pub(super) fn send_standbys(&mut self, node: &NodeName, call: rpc::SendStandbys) -> Answer<StandbyProgress> {
        let known = self.transfers(node).sources.iter().find(|it| it.mirrors == call.mirrors).cloned();
        call.mirrors.iter().for_each(|it| self.transfers(node).end_standby(&it.id));
        let mut source = known.unwrap_or_else(|| Source {
            mirrors: call.mirrors.clone(),
            certificate: self.new_certificate(),
            levelled: None,
            held: None,
            unpaused: Vec::new(),
            last_sent: 0,
            ended: None,
        });
        let is_repeat = |it: &rpc::SendStandbys| (it.cut, it.step, &it.arrival) == (call.cut, call.step, &call.arrival);
        let progress = match source.ended.take().filter(|(ended, _)| is_repeat(ended)) {
            Some((_, progress)) => Ok(progress),
            None => self.run_step(node, &mut source, &call),
        };
        source.ended = progress.clone().ok().filter(|it| it.done).map(|it| (call, it));
        self.transfers(node).sources.push(source);
        progress
    }

    fn run_step(&mut self, node: &NodeName, source: &mut Source, call: &rpc::SendStandbys) -> Answer<StandbyProgress> {
        let (step, levelled) = (call.step(), source.levelled.take());
        refuse_if(
            step == StandbyStep::Cut && levelled != Some(call.cut),
            Transient,
            "the agent is at another attempt",
        )?;
        let opened = call.mirrors.iter().map(|it| self.open_mirror(node, it, step == StandbyStep::Level));
        let (volumes, writes): (Vec<_>, Vec<_>) = opened.collect::<Answer<_>>()?;
        let done = StandbyProgress { done: true, ..Default::default() };
        if step == StandbyStep::Send {
            return Ok(StandbyProgress { done: self.send_cut(source, call)?, ..done });
        }
        source.held.take_if(|(_, held)| *held != writes);
        let writers = Vec::from_iter(volumes.iter().flat_map(|it| writers_of(self, node, &it.name)));
        let is_at_rest = step == StandbyStep::Level;
        if is_at_rest && source.held.is_none() && (!writers.is_empty() || self.rng.bool()) {
            source.levelled = Some(call.cut);
            return Ok(done);
        }
        let has_paused = !is_at_rest && !call.pods.is_empty();
        if has_paused && self.rng.u8(..4) == 0 {
            return Ok(StandbyProgress { obstacle: "the last round is too slow".into(), has_paused, ..done });
        }
        let id = source.held.as_ref().map_or(call.cut, |(cut, _)| cut.id);
        let cut = rpc::Cut { id, at: self.nanos(), pause_micros: 0 };
        let instants = volumes.iter().zip(&writes).map(|(it, writes)| ((it.name.parse().unwrap(), cut.at), *writes));
        self.ledger.standbys.instants.extend(instants);
        let mirrored = volumes.into_iter().zip(&writes).map(|(volume, writes)| rpc::Mirrored {
            volume: Some(volume),
            totals: Some(totals_of(*writes)),
            last_sent: source.last_sent,
        });
        let (mirrored, certificate) = (mirrored.collect(), source.certificate.clone());
        source.unpaused = writers.into_iter().filter(|pod| !is_at_rest && !call.pods.contains(pod)).collect();
        source.held = Some((cut, writes));
        Ok(StandbyProgress { cut: Some(cut), mirrored, certificate, has_paused, ..done })
    }

    /// Gives its volume's record and writes.
    fn open_mirror(&mut self, node: &NodeName, mirror: &rpc::Mirror, may_begin: bool) -> Answer<(rpc::Volume, u32)> {
        let (id, name): (VolumeName, VolumeName) = (mirror.id.parse().unwrap(), mirror.volume.parse().unwrap());
        let disk = self.expect(node, mirror.disk.clone())?;
        let (volume, data) = disk.departing(&rpc::Depart { volume: mirror.volume.clone(), ..Default::default() })?;
        refuse_if(disk.recorded(&name)?.is_old_copy, Conflict, "it is an old copy")?;
        if !disk.mirrors.contains_key(&id) {
            refuse_if(!may_begin, Transient, "it has no mirror")?;
            refuse_if(disk.is_full, NoRoom, "the disk is too full for a mirror")?;
            disk.mirrors.insert(id, name);
            self.ring(node);
        }
        Ok((volume, data.writes))
    }

    /// Says whether all of it is sent.
    fn send_cut(&mut self, source: &mut Source, call: &rpc::SendStandbys) -> Answer<bool> {
        let held = source.held.clone().filter(|(cut, _)| cut.id == call.cut);
        let (_, writes) = held.ok_or_else(|| failure(Transient, "the mirrors hold another cut"))?;
        let is_done = self.take_delivery(source, call.arrival.as_ref().unwrap(), &writes)?;
        source.last_sent = if is_done { call.cut } else { 0 };
        Ok(is_done)
    }
}
