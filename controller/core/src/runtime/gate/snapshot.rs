//! Whether a snapshot may go, or the data that one is to replace.

use holdfast_types::{
    DiskId, ObjectName,
    rpc::{self, permit::Call},
};
use tokio::time::Instant;

use super::{Permit, denial::Denial, evidence::others, live_list};
use crate::{
    model::{
        Claim, ClaimNote, CopyId, DiskRequest, Phase, Place, Volume,
        snapshot::{Content, ContentState, Handle, SnapshotRecord},
    },
    runtime::{ApiError, Ports, State},
    settings::ProtectNode,
};

pub fn permit(state: &State, place: &Place, handle: &Handle, only_partial: bool, unseen: &[Volume]) -> Permit {
    let call = rpc::DiscardSnapshot { disk: place.disk_ref(&handle.disk), id: handle.id.to_string(), only_partial };
    Permit::new(&place.node, Call::DiscardSnapshot(call), others(&state.cache(), (place, &handle.disk), None, unseen))
}

fn named_by(content: &Content) -> Denial {
    Denial::Kept(format!("VolumeSnapshotContent {} names it", content.name))
}

/// Only the deletion of a VolumeSnapshot erases its data. The snapshot-controller says on the content that there was one.
pub async fn authorize_deletion(state: &State, ports: &impl Ports, name: &ObjectName) -> Result<Permit, Denial> {
    let content = ports.live_content(name).await?.filter(|it| it.terminating).ok_or(ApiError::Stale)?;
    let kept = |why: &str| Err(Denial::Kept(why.to_owned()));
    if ports.is_snapshot_api_going().await? {
        return kept("the snapshot CRDs are being deleted");
    }
    let snapshot = ports.live_snapshot(&content.snapshot).await?.filter(|it| content.is_of(it));
    match snapshot {
        // The annotation may have come back from a backup.
        Some(snapshot) if !snapshot.terminating || !content.is_released => {
            return Err(Denial::NotYet(format!("The content stays until VolumeSnapshot {} is deleted", snapshot.key)));
        }
        _ if !content.deletes => return kept("its deletion policy is Retain"),
        None if !content.is_released => return kept("its content was deleted with no VolumeSnapshot"),
        _ => {}
    }
    let (Some(place), Some(handle)) = (&content.place, &content.handle) else {
        return kept("no disk is known to have it");
    };
    if let Some(other) = ports.live_contents_naming(handle).await?.iter().find(|it| it.name != *name) {
        return Err(named_by(other));
    }
    let unseen = live_list::unseen(state, ports, Instant::now()).await?;
    Ok(permit(state, place, handle, false, &unseen.volumes))
}

pub async fn authorize_purge(
    state: &State,
    ports: &impl Ports,
    place: &Place,
    handle: &Handle,
) -> Result<Permit, Denial> {
    if let Some(content) = ports.live_contents_naming(handle).await?.first() {
        return Err(named_by(content));
    }
    let unseen = live_list::unseen(state, ports, Instant::now()).await?;
    Ok(permit(state, place, handle, false, &unseen.volumes))
}

/// Whether it is to last, or something is still at work on it. `claim` has its owner's name.
pub fn is_wanted<'a>(
    record: &SnapshotRecord,
    mut contents: impl Iterator<Item = &'a Content>,
    claim: Option<&Claim>,
) -> bool {
    match record.clone_uid() {
        Some(uid) => claim.is_some_and(|it| it.version.uid == uid && it.request.is_some() && !it.terminating),
        None => record.taken.is_some() || contents.any(|it| !matches!(it.state, ContentState::Failed(_))),
    }
}

/// The agent keeps one that has become whole meanwhile, unless it is a clone's.
pub async fn authorize_sweep(
    state: &State,
    ports: &impl Ports,
    (place, disk): (&Place, &DiskId),
    record: &SnapshotRecord,
) -> Result<Permit, Denial> {
    let (handle, is_clones) = (Handle { disk: disk.clone(), id: record.id.clone() }, record.clone_uid().is_some());
    let (contents, claim) = match is_clones {
        true => (Vec::new(), ports.live_claim(&record.owner).await?),
        false => (ports.live_contents_naming(&handle).await?, None),
    };
    if is_wanted(record, contents.iter(), claim.as_ref()) {
        // The cache may never see it, and then nothing would wake the caller.
        return Err(ApiError::Stale.into());
    }
    Ok(permit(state, place, &handle, !is_clones, &[]))
}

pub async fn authorize_roll_back(
    state: &State,
    ports: &impl Ports,
    volume: &Volume,
    copy: &CopyId,
    keep_seconds: u32,
) -> Result<Permit, Denial> {
    let unseen = live_list::unseen(state, ports, Instant::now()).await?;
    let is_open = |it: &DiskRequest| it.answer.is_none() && CopyId::RollBack(it.version.uid.clone()) == *copy;
    ports.live_requests().await?.into_iter().find(is_open).ok_or(ApiError::Stale)?;
    let live = ports.live_volume(&volume.name).await?.filter(|it| it == volume && it.phase == Phase::Bound);
    let attrs = live.as_ref().and_then(Volume::attrs).ok_or(ApiError::Stale)?;
    let (since, protects_node) = (ports.now(), attrs.policy.protect_node() == ProtectNode::Always);
    let call = rpc::RollBack {
        disk: Some(attrs.disk_ref()),
        volume: volume.name.to_string(),
        ticket: copy.to_string(),
        keep: Some(rpc::Keep { since, until: since.saturating_add(keep_seconds.into()), protects_node }),
    };
    let others = others(&state.cache(), (&attrs.place, &attrs.disk), Some(&volume.name), &unseen.volumes);
    let mut permit = Permit::new(&attrs.place.node, Call::RollBack(call), others);
    permit.terms.claim_note =
        state.cache().claim_of(volume).map(|claim| ClaimNote::of(claim).for_agent(&attrs.policy, false));
    Ok(permit)
}
