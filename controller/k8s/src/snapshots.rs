//! Follows the standard snapshot API, whose CRDs are someone else's to install, and may come and go.

use std::{convert::Infallible, time::Duration};

use holdfast_core::{
    keys::{SNAPSHOT_CLASS, SNAPSHOT_GROUP},
    model::{
        Change, ObjectKey,
        snapshot::{ContentObject, SnapshotApi, SnapshotClassObject, SnapshotObject},
    },
    runtime::ApiError,
};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, Client, Resource};
use tokio::{sync::Semaphore, time::sleep};

use crate::{
    create_raw, request,
    watch::{Watches, name},
};

const LOOK_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, serde::Deserialize)]
struct Crd {
    metadata: ObjectMeta,
}

holdfast_proto::custom_resource!(
    Crd,
    "CustomResourceDefinition",
    "customresourcedefinitions",
    ClusterResourceScope,
    "apiextensions.k8s.io",
    "v1"
);

pub async fn is_served(client: &Client) -> kube::Result<bool> {
    let needed = [SnapshotObject::plural(&()), ContentObject::plural(&()), SnapshotClassObject::plural(&())];
    crate::crd::serves(client, &SnapshotObject::api_version(&()), &needed.each_ref().map(AsRef::as_ref)).await
}

/// To delete a CRD deletes all of its objects, which is no request to erase their data.
pub(crate) async fn is_going(client: &Client) -> kube::Result<bool> {
    for plural in [SnapshotObject::plural(&()), ContentObject::plural(&())] {
        let crd = Api::<Crd>::all(client.clone()).get_opt(&format!("{plural}.{SNAPSHOT_GROUP}")).await?;
        if crd.is_none_or(|it| it.metadata.deletion_timestamp.is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn until_removed(client: &Client) {
    while request(is_served(client)).await != Ok(false) {
        sleep(LOOK_EVERY).await;
    }
}

impl Watches<'_> {
    /// Watches the three kinds whenever they are installed.
    pub async fn follow_snapshots(&self) -> Infallible {
        loop {
            self.await_crds().await;
            let listed = Semaphore::new(0);
            let watches = async {
                tokio::join!(
                    self.mirror_to(
                        &listed,
                        self.all(),
                        ObjectKey::of,
                        |it: SnapshotObject| it.digest().map(Box::new),
                        Change::Snapshot
                    ),
                    self.mirror_to(
                        &listed,
                        self.all(),
                        name,
                        |it: ContentObject| it.digest().map(Box::new),
                        Change::Content
                    ),
                    self.mirror_to(&listed, self.all(), name, SnapshotClassObject::digest, Change::SnapshotClass),
                    async {
                        drop(listed.acquire_many(3).await);
                        self.state.observe(Change::SnapshotApi(SnapshotApi::Served));
                        self.keep_a_class().await
                    }
                )
                .0
            };
            tokio::select! {
                () = until_removed(self.client) => self.forget_snapshots(),
                never = watches => match never {},
            }
        }
    }

    async fn await_crds(&self) {
        loop {
            match request(is_served(self.client)).await {
                Ok(true) => return self.state.observe(Change::SnapshotApi(SnapshotApi::Unknown)),
                Ok(false) => self.state.observe(Change::SnapshotApi(SnapshotApi::NotInstalled)),
                Err(error) => tracing::warn!("cannot tell whether the snapshot CRDs are installed: {error}"),
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// The chart cannot make it, since the CRD may come after the chart.
    async fn keep_a_class(&self) -> Infallible {
        loop {
            if !self.state.cache().snapshot_classes.keys().any(|it| it.as_str() == SNAPSHOT_CLASS) {
                match request(create_raw::<SnapshotClassObject>(self.client, None, SnapshotClassObject::shipped()))
                    .await
                {
                    Ok(()) => tracing::info!("made VolumeSnapshotClass {SNAPSHOT_CLASS}"),
                    // Another driver has the name.
                    Err(ApiError::Exists) => sleep(holdfast_core::runtime::REMINDER).await,
                    Err(error) => tracing::warn!("cannot make VolumeSnapshotClass {SNAPSHOT_CLASS}: {error}"),
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn forget_snapshots(&self) {
        let cache = self.state.cache();
        let snapshots = cache.snapshots.keys().map(|key| Change::Snapshot(key.clone(), None));
        let contents = cache.contents.keys().map(|name| Change::Content(name.clone(), None));
        let classes = cache.snapshot_classes.keys().map(|name| Change::SnapshotClass(name.clone(), None));
        let changes = Vec::from_iter(snapshots.chain(contents).chain(classes));
        drop(cache);
        changes.into_iter().for_each(|change| self.state.observe(change));
    }
}
