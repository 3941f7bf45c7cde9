//! `snapshot` takes snapshots, `snapshots` lists them, and `rollback` gives a claim the data of one. `restore` and `purge`
//! come here for one that no content names.

pub mod list;
pub mod orphan;
pub mod roll_back;
pub mod take;

use holdfast_core::model::{
    Cache, Change,
    snapshot::{ContentObject, SnapshotApi, SnapshotClassObject, SnapshotObject},
};
use holdfast_k8s::snapshots::is_served;
use kube::{Client, ResourceExt};

use crate::{PluginError, api::attempt, console::warn, load};

pub const NOT_INSTALLED: &str = "the cluster has no VolumeSnapshot API; install the CRDs and the snapshot-controller of \
    kubernetes-csi/external-snapshotter";

/// Adds the objects of the snapshot API, if that is installed.
pub async fn add(client: &Client, cache: &mut Cache) -> Result<(), PluginError> {
    // A Survey leaves them to the Disk object.
    for (place, report) in &mut cache.reports {
        let listed = cache.disks.get(place).filter(|it| report.disk.as_ref() == Some(&it.disk_id));
        report.snapshots.extend(listed.iter().flat_map(|it| &it.snapshots).map(|it| (it.id.clone(), it.clone())));
    }
    if !attempt("look for the snapshot API", is_served(client)).await? {
        cache.apply(Change::SnapshotApi(SnapshotApi::NotInstalled));
        return Ok(());
    }
    let (snapshots, contents, classes) = tokio::try_join!(
        load::all::<SnapshotObject>(client),
        load::all::<ContentObject>(client),
        load::all::<SnapshotClassObject>(client)
    )?;
    let snapshots = snapshots
        .into_iter()
        .filter_map(SnapshotObject::digest)
        .map(|it| Change::Snapshot(it.key.clone(), Some(Box::new(it))));
    let contents = contents
        .into_iter()
        .filter_map(ContentObject::digest)
        .map(|it| Change::Content(it.name.clone(), Some(Box::new(it))));
    let classes =
        classes.into_iter().filter_map(|it| Some(Change::SnapshotClass(it.name_any().parse().ok()?, it.digest())));
    let changes = snapshots.chain(contents).chain(classes).chain([Change::SnapshotApi(SnapshotApi::Served)]);
    changes.for_each(|change| drop(cache.apply(change)));
    Ok(())
}

/// For a command that is of use without them, to someone who may not list them. Says whether they were added.
pub async fn add_if_allowed(client: &Client, cache: &mut Cache) -> bool {
    add(client, cache).await.inspect_err(|error| warn(format!("snapshots are left out: {error}"))).is_ok()
}
