//! The model of a node's agent. `contract` holds it to the real one, and says what it leaves out.

mod create;
mod inspect;
mod mirrors;
mod release;
mod rounds;
mod snapshots;
mod standbys;
mod transfer;
mod trash;

use holdfast_types::{
    DiskId, NodeName,
    rpc::{self, FailureKind, call::Request, reply::Outcome},
};
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    node::{
        disk::Disk,
        failure::{Answer, failure, refuse_if},
    },
};

pub fn is_a_look(request: &Request) -> bool {
    matches!(request, Request::Inspect(_) | Request::Describe(_) | Request::Examine(_) | Request::FindStrays(_))
}

impl Cluster {
    pub fn answer(&mut self, node: &NodeName, request: Request) -> Outcome {
        let changes_a_disk = !is_a_look(&request) && !matches!(request, Request::Send(_) | Request::SendStandbys(_));
        let outcome = self.check_health(node, &request).and_then(|()| self.serve(node, request));
        if changes_a_disk && outcome.is_ok() {
            self.ring(node);
        }
        outcome.unwrap_or_else(Outcome::Failure)
    }

    fn check_health(&self, node: &NodeName, request: &Request) -> Answer {
        refuse_if(self.hosts[node].hung_until > Instant::now(), FailureKind::Transient, "the disk hangs")?;
        let only_reads = is_a_look(request)
            || matches!(request, Request::Send(_) | Request::Depart(rpc::Depart { seal: false, .. }));
        refuse_if(self.shown_on(node).is_read_only && !only_reads, FailureKind::DiskUnfit, "the disk is read-only")
    }

    fn serve(&mut self, node: &NodeName, request: Request) -> Answer<Outcome> {
        let done = |()| Outcome::Done(rpc::Done {});
        match request {
            Request::Inspect(_) => Ok(Outcome::DiskReport(self.inspect(node))),
            Request::Describe(call) => self.describe(node, call).map(Outcome::Described),
            Request::FindStrays(call) => Ok(Outcome::Strays(self.find_strays(node, &call))),
            Request::Examine(call) => Ok(Outcome::Examined(self.examine(node, &call))),
            Request::Create(call) => self.create(node, call).map(Outcome::Created),
            Request::Adopt(call) => self.adopt(node, call).map(Outcome::Created),
            Request::Reattach(call) => self.reattach(node, call).map(done),
            Request::Expand(call) => {
                self.expect(node, call.disk)?.expand(&call.volume.parse().unwrap(), call.bytes).map(done)
            }
            Request::Settle(call) => {
                self.expect(node, call.disk)?.settle(&call.volume.parse().unwrap(), call.handed_out);
                Ok(done(()))
            }
            Request::Permit(permit) => self.carry_out(node, &permit),
            Request::Release(_) | Request::Purge(_) | Request::Abort(_) => unreachable!("it has not passed the gate"),
            Request::Erase(call) => {
                self.expect(node, call.disk)?.erasing.retain(|name| !call.volumes.contains(&name.to_string()));
                Ok(done(()))
            }
            Request::Amend(call) => self.amend(node, call).map(done),
            Request::Restore(call) => self.restore(node, call).map(done),
            Request::Depart(call) => self.depart(node, &call, false).map(Outcome::Departure),
            Request::DepartInUse(call) => self.depart(node, &call, true).map(Outcome::Departure),
            Request::Arrive(call) => self.arrive(node, call).map(Outcome::Arrival),
            Request::Send(call) => self.send(node, &call).map(Outcome::Progress),
            Request::TakeSnapshots(call) => self.take_snapshots(node, call).map(Outcome::SnapshotProgress),
            Request::SendStandbys(call) => self.send_standbys(node, call).map(Outcome::StandbyProgress),
            Request::ReceiveStandbys(call) => self.receive_standbys(node, call).map(Outcome::StandbyArrival),
            Request::Admit(call) => self.admit(node, call).map(Outcome::Created),
        }
    }

    /// The disk that a call names, if the pool path shows it.
    fn expect(&mut self, node: &NodeName, named: Option<rpc::DiskRef>) -> Answer<&mut Disk> {
        let disk = self.disk_of(node);
        let is_shown = disk.id.as_ref().map(DiskId::as_str) == Some(&named.unwrap().id);
        is_shown.then_some(disk).ok_or_else(|| failure(FailureKind::DiskUnfit, "the disk is missing"))
    }
}
