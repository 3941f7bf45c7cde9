//! Answers the calls that bring a disk's records in line with the cluster. None of them removes data.

use std::sync::Arc;

use holdfast_proto::{
    Backend, VolumeName,
    rpc::{self, amend::Change},
};
use holdfast_store::{Claim, Record, StoreError, parse_disk};

use crate::{error::Error, node::NodeState};

pub async fn update_record(node: &NodeState, call: rpc::Amend) -> Result<(), Error> {
    let (name, change): (VolumeName, _) = (call.name.parse()?, call.change.ok_or(StoreError::UnknownCall)?);
    node.on_disk(call.disk, move |node, queue, mut disk| {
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
        .map(|()| node.note_change(&queue.path))
    })
    .await
}

pub async fn reattach(node: &NodeState, call: rpc::Reattach) -> Result<(), Error> {
    let (path, replaces) = parse_disk(call.old_disk)?;
    let parse = |volume: rpc::Volume| {
        let backend = Backend::named(volume.limit.try_into().or(Err(StoreError::UnknownCall))?);
        Ok((Record::try_from(volume)?, backend))
    };
    let volumes = call.volumes.into_iter().map(parse).collect::<Result<Vec<_>, StoreError>>()?;
    let (node, queue) = (node.clone(), node.queue(&path));
    Arc::clone(&queue)
        .run(move |_| {
            holdfast_store::reattach(&node.host, &path, (replaces, call.mount_point), volumes)?;
            node.note_change(&path);
            Ok(())
        })
        .await
}
