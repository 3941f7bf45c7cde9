//! Whether a VolumeSnapshot may fill a claim, and where its data is. A tenant can name any content, so the two must
//! name each other. Each error completes "because".

use holdfast_types::text::size;

use crate::{
    model::{
        Cache, ObjectKey, Place,
        snapshot::{Content, ContentState, Handle, Snapshot, SnapshotApi},
    },
    runtime::{ApiError, Ports},
};

fn source<'a>(
    snapshot: Option<&Snapshot>,
    content: Option<&'a Content>,
) -> Result<(&'a Content, &'a Place, &'a Handle), String> {
    let snapshot = snapshot.ok_or("it does not exist; create it, or create this claim without a dataSource")?;
    let content = content.filter(|it| it.is_of(snapshot));
    let content = content.ok_or(
        "it is not bound to a snapshot of Holdfast's; see its Events, and check that the snapshot-controller runs",
    )?;
    match (&content.state, &content.place, &content.handle) {
        (ContentState::Failed(_), ..) => Err("it has failed; see its status, and take another".to_owned()),
        (ContentState::Ready, Some(place), Some(handle)) => Ok((content, place, handle)),
        _ => Err("it is not ready; the claim waits for that".to_owned()),
    }
}

/// Checks, as far as the cache knows, that the snapshot can fill a volume of this mode and size.
pub fn cached_source(cache: &Cache, key: &ObjectKey, is_block: bool, bytes: u64) -> Result<(), String> {
    match cache.snapshot_api {
        SnapshotApi::SwitchedOff => {
            return Err(
                "Holdfast's snapshots are switched off; set the chart value snapshots.enabled to true".to_owned()
            );
        }
        SnapshotApi::NotInstalled => {
            return Err("the snapshot CRDs are not installed; install them and the snapshot-controller".to_owned());
        }
        SnapshotApi::Unknown => {
            return Err("the snapshots have not been read yet; if this lasts, run `kubectl holdfast doctor`".to_owned());
        }
        SnapshotApi::Served => {}
    }
    let snapshot = cache.snapshots.get(key).map(AsRef::as_ref);
    let (content, place, handle) = source(snapshot, snapshot.and_then(|it| cache.content_of(it)))?;
    let Some(record) = cache.record_of(content) else {
        let why = cache.loss_of(place, &handle.disk).unwrap_or_else(|| format!("{place} does not show its data"));
        return Err(format!("{why}; see the snapshot's Events"));
    };
    if record.is_block != is_block {
        return Err("it has another volumeMode; use a claim with the same".to_owned());
    }
    if bytes < record.size {
        return Err(format!("it is larger; use a claim of at least {}", size(record.size)));
    }
    Ok(())
}

/// The snapshot's UID, and where its data is.
pub async fn live_source(
    ports: &impl Ports,
    key: &ObjectKey,
) -> Result<Result<(String, Place, Handle), String>, ApiError> {
    let snapshot = ports.live_snapshot(key).await?;
    let content = match snapshot.as_ref().and_then(Snapshot::content) {
        Some(name) => ports.live_content(&name).await?,
        None => None,
    };
    let found = source(snapshot.as_ref(), content.as_ref());
    Ok(found.map(|(content, place, handle)| {
        (content.snapshot_uid.clone().unwrap_or_default(), place.clone(), handle.clone())
    }))
}
