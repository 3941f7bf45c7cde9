//! The least that a provisioner can do. What it takes is the control plane's share of every other figure.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, future};
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::SELECTED_NODE;
use crate::bench::rest::{self, Object};
use crate::bench::rig::affinity;
use crate::bench::timeline::Sighting;

/// The name of its class, and of its provisioner.
pub const FLOOR: &str = "floor";
const PROVISIONER_KEY: &str = "volume.kubernetes.io/storage-provisioner";

/// Returns only with an error. It shares the benchmark's watches, so it adds none.
pub async fn serve(namespace: String, sightings: UnboundedReceiver<Sighting>) -> Result<String> {
    let mut handled = BTreeSet::new();
    let is_new_work = move |sighting: &Sighting| {
        let (object, is_due) = match sighting {
            Sighting::PendingClaim(claim) => {
                let notes = &claim.metadata.annotations;
                (claim, notes.contains_key(PROVISIONER_KEY) && notes.contains_key(SELECTED_NODE))
            }
            Sighting::ReleasedVolume(volume) => (volume, volume.metadata.deletion_timestamp.is_none()),
        };
        future::ready(is_due && object.spec["storageClassName"] == FLOOR && handled.insert(object.metadata.uid.clone()))
    };
    let work = UnboundedReceiverStream::new(sightings).filter(is_new_work).map(Ok);
    work.try_for_each_concurrent(None, async |sighting| match sighting {
        Sighting::PendingClaim(claim) => provision(&namespace, claim).await,
        Sighting::ReleasedVolume(volume) => rest::delete(rest::VOLUMES, &volume.metadata.name).await,
    })
    .await?;
    bail!("the watches have ended")
}

async fn provision(namespace: &str, Object { metadata: claim, spec, .. }: Object) -> Result<()> {
    let volume = json!({
        "metadata": {"name": format!("pvc-{}", claim.uid), "annotations": {"pv.kubernetes.io/provisioned-by": FLOOR}},
        "spec": {
            "storageClassName": FLOOR,
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"kind": "PersistentVolumeClaim", "namespace": namespace, "name": claim.name, "uid": claim.uid},
            "hostPath": {"path": "/tmp/floor", "type": "DirectoryOrCreate"},
            "nodeAffinity": claim.annotations.get(SELECTED_NODE).map(|node| affinity(node)),
        },
    });
    rest::create(rest::VOLUMES, &volume).await.map(drop)
}
