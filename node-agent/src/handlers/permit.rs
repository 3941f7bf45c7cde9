//! Answers the calls that have passed the controller's gate, with the checks that only the node can make.

use holdfast_proto::{
    VolumeName,
    rpc::{self, permit::Call, reply::Outcome},
};
use holdfast_store::{
    Disk, Permit, StoreError, parse_disk, sealed_directory, snapshot_directory, standby_directory, trash_directory,
};

use super::{abort, check_directories, reclaim, snapshots, standbys, volumes};
use crate::{error::Error, node::NodeState};

pub async fn run_permitted(node: &NodeState, permit: rpc::Permit) -> Result<Outcome, Error> {
    let rpc::Permit { call, others, claim_uid, keep_whole_copy, claim_note } = permit;
    let deadline = reclaim::deadline();
    let check = async |disk: &Option<rpc::DiskRef>, directories| {
        let named_by =
            check_directories::find_pv_leading_to(node, parse_disk(disk.clone())?.0, directories, others).await?;
        Ok::<_, Error>(Permit { named_by, claim_uid, claim_note })
    };
    match call.ok_or(StoreError::UnknownCall)? {
        Call::Release(call) => {
            let sealed = (!call.ticket.is_empty()).then(|| sealed_directory(&call.volume));
            let permit = check(&call.disk, sealed.into_iter().chain([call.directory.clone()]).collect()).await?;
            return reclaim::release(node, call, Some(permit), deadline).await.map(Outcome::Released);
        }
        Call::Purge(call) => {
            let id: VolumeName = call.id.parse()?;
            let own = trash_directory(&id);
            let vacated = node.on_disk(call.disk.clone(), move |_, _, disk| Ok(disk.vacated_by(&id))).await?;
            let permit = check(&call.disk, vacated.into_iter().chain([own]).collect()).await?;
            reclaim::purge(node, call, Some(permit), deadline).await?;
        }
        Call::Settle(mut call) => {
            let volume: VolumeName = call.volume.parse()?;
            let directory = directory_of(node, &call.disk, volume.clone()).await?;
            let permit = check(&call.disk, directory.into_iter().collect()).await?;
            let is_needed = move |_: &_, _: &_, mut disk: Disk<'_>| disk.is_needed(&volume, &permit, deadline);
            call.handed_out |= node.on_disk(call.disk.clone(), is_needed).await?;
            volumes::settle(node, call).await?;
        }
        Call::Abort(call) => {
            prepare_abort(node, &call, keep_whole_copy).await?;
            abort::abort(node, call).await?;
        }
        Call::DiscardSnapshot(call) => {
            let permit = check(&call.disk, vec![snapshot_directory(&call.id.parse()?)]).await?;
            snapshots::discard(node, call, permit, deadline).await?;
        }
        Call::DiscardStandby(call) => {
            let permit = check(&call.disk, vec![standby_directory(&call.id.parse()?)]).await?;
            standbys::discard(node, call, permit, deadline).await?;
        }
        Call::RollBack(call) => {
            let directory = directory_of(node, &call.disk, call.volume.parse()?).await?;
            let permit =
                check(&call.disk, directory.into_iter().chain([sealed_directory(&call.volume)]).collect()).await?;
            snapshots::roll_back(node, call, permit, deadline).await?;
        }
    }
    Ok(Outcome::Done(rpc::Done {}))
}

async fn directory_of(
    node: &NodeState,
    disk: &Option<rpc::DiskRef>,
    volume: VolumeName,
) -> Result<Option<String>, Error> {
    node.on_disk(disk.clone(), move |_, _, disk| Ok(disk.directory_of(&volume).map(ToString::to_string))).await
}

async fn prepare_abort(node: &NodeState, call: &rpc::Abort, keep_whole_copy: bool) -> Result<(), Error> {
    let ticket: VolumeName = call.ticket.parse()?;
    let prepare = move |mut disk: Disk<'_>| {
        // A disk that takes no write must still get its volume back.
        if let Err(error) = disk.note_ended(&ticket) {
            tracing::warn!(%ticket, "a move is cancelled without a note of that in its volume's record: {error}");
        }
        if keep_whole_copy { disk.keep_whole_copy(&ticket) } else { Ok(()) }
    };
    if call.disk.is_some() {
        return node.on_disk(call.disk.clone(), move |_, _, disk| prepare(disk)).await;
    }
    for queue in node.queues().iter().filter(|_| keep_whole_copy) {
        node.on_any_disk(queue, prepare.clone()).await?;
    }
    Ok(())
}
