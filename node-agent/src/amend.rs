//! Answers the calls that bring a disk's records in line with the cluster. None of them removes data.

use std::sync::Arc;

use holdfast_proto::{
    Backend, VolumeName,
    rpc::{self, amend::Change},
};

use crate::{
    Agent,
    disk::{self, Claim, Record},
    error::Error,
};

impl Agent {
    pub(crate) async fn amend(&self, call: rpc::Amend) -> Result<(), Error> {
        let (name, change): (VolumeName, _) = (call.name.parse()?, call.change.ok_or(Error::UnknownCall)?);
        self.on_disk(call.disk, move |agent, lane, mut disk| {
            match change {
                Change::Rebind(rpc::Binding { claim_namespace, claim_name, claim_uid, class }) => {
                    disk.rebind(&name, Claim { namespace: claim_namespace, name: claim_name, uid: claim_uid }, class)
                }
                Change::PutBack(_) => disk.put_back(&name),
                Change::MarkOldCopy(_) => disk.mark_old_copy(&name),
                Change::DropRecord(rpc::Heirs { volumes }) => {
                    disk.drop_record(&name, &volumes.iter().map(|it| it.parse()).collect::<Result<Vec<_>, _>>()?)
                }
            }
            .map(|()| agent.note_change(&lane.path))
        })
        .await
    }

    pub(crate) async fn reattach(&self, call: rpc::Reattach) -> Result<(), Error> {
        let (path, replaces) = crate::request::disk(call.old_disk)?;
        let parse = |volume: rpc::Volume| {
            let backend = Backend::named(volume.limit.try_into().or(Err(Error::UnknownCall))?);
            Ok((Record::try_from(volume)?, backend))
        };
        let volumes = call.volumes.into_iter().map(parse).collect::<Result<Vec<_>, Error>>()?;
        let (agent, lane) = (self.clone(), self.lane(&path));
        Arc::clone(&lane)
            .run(move |_| {
                disk::reattach(&agent.host, &path, (replaces, call.mount_point), volumes)?;
                agent.note_change(&path);
                Ok(())
            })
            .await
    }
}
