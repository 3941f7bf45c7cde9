//! Answers the calls that have passed the controller's gate, with the checks that only the node can make.

use holdfast_proto::{
    STATE_FOLDER, VolumeName,
    rpc::{self, permit::Call, reply::Outcome},
};

use crate::{
    Agent,
    disk::{Disk, LEAVING, Permit, TRASH},
    error::Error,
    reclaim::deadline,
    request,
};

impl Agent {
    pub(crate) async fn carry_out(&self, permit: rpc::Permit) -> Result<Outcome, Error> {
        let rpc::Permit { call, others, claim_uid, keep_whole_copy } = permit;
        let deadline = deadline();
        let check = async |disk: &Option<rpc::DiskRef>, directories| {
            let named_by = self.find_namer(request::disk(disk.clone())?.0, directories, others).await?;
            Ok::<_, Error>(Permit { named_by, claim_uid })
        };
        match call.ok_or(Error::UnknownCall)? {
            Call::Release(call) => {
                let sealed = (!call.ticket.is_empty()).then(|| format!("{STATE_FOLDER}/{LEAVING}/{}", call.volume));
                let permit = check(&call.disk, sealed.into_iter().chain([call.directory.clone()]).collect()).await?;
                return self.release(call, Some(permit), deadline).await.map(Outcome::Released);
            }
            Call::Purge(call) => {
                let id: VolumeName = call.id.parse()?;
                let own = format!("{STATE_FOLDER}/{TRASH}/{id}");
                let vacated = self.on_disk(call.disk.clone(), move |_, _, disk| Ok(disk.vacated_by(&id))).await?;
                let permit = check(&call.disk, vacated.into_iter().chain([own]).collect()).await?;
                self.purge(call, Some(permit), deadline).await?;
            }
            Call::Settle(mut call) => {
                let volume: VolumeName = call.volume.parse()?;
                let name = volume.clone();
                let directory = self.on_disk(call.disk.clone(), move |_, _, disk| {
                    Ok(disk.records.last_read(&name).map(|record| record.directory.to_string()))
                });
                let permit = check(&call.disk, directory.await?.into_iter().collect()).await?;
                let is_needed = move |_: &_, _: &_, mut disk: Disk<'_>| disk.is_needed(&volume, &permit, deadline);
                call.handed_out |= self.on_disk(call.disk.clone(), is_needed).await?;
                self.settle(call).await?;
            }
            Call::Abort(call) => {
                self.prepare_abort(&call, keep_whole_copy).await?;
                self.abort(call).await?;
            }
        }
        Ok(Outcome::Done(rpc::Done {}))
    }

    async fn prepare_abort(&self, call: &rpc::Abort, keep_whole_copy: bool) -> Result<(), Error> {
        let ticket: VolumeName = call.ticket.parse()?;
        let prepare = move |mut disk: Disk<'_>| {
            // A disk that takes no write must still get its volume back.
            if let Err(error) = disk.note_ended(&ticket) {
                tracing::warn!("{error}");
            }
            if keep_whole_copy { disk.keep_whole_copy(&ticket) } else { Ok(()) }
        };
        if call.disk.is_some() {
            return self.on_disk(call.disk.clone(), move |_, _, disk| prepare(disk)).await;
        }
        for lane in self.lanes().iter().filter(|_| keep_whole_copy) {
            self.on_any_disk(lane, prepare.clone()).await?;
        }
        Ok(())
    }
}
