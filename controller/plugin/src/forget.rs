//! `forget`: marks the PVs of a disk that will not return. The controller does the rest.

use holdfast_core::{
    keys,
    model::{DiskObject, Phase, Place, Volume, VolumeAttributes},
    settings::OnNodeLoss,
};
use holdfast_proto::{NodeName, PoolPath};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    load,
};

pub async fn run(
    client: &Client,
    node: &NodeName,
    path: Option<&PoolPath>,
    consent: Consent,
) -> Result<(), PluginError> {
    let cache = load::read(client).await?;
    let subject = path.map_or_else(|| format!("node {node}"), |path| format!("{path} on node {node}"));
    let is_meant = |place: &Place| place.node == *node && path.is_none_or(|path| *path == place.path);
    let mut volumes: Vec<_> = cache.volumes_on(node).filter(|(_, attrs)| is_meant(&attrs.place)).collect();
    let mut disks: Vec<_> = cache.disks.keys().filter(|place| is_meant(place)).collect();
    if volumes.is_empty() && disks.is_empty() {
        return Err(PluginError::Unknown(subject));
    }
    // What a node that is down last showed is no proof that it will return.
    let is_up = cache.nodes.get(node).is_some_and(|node| node.ready);
    let is_present = |attrs: &VolumeAttributes| {
        is_up && cache.disks.get(&attrs.place).is_none_or(|it| it.present && it.disk_id == attrs.disk)
    };
    volumes.retain(|(_, attrs)| !is_present(attrs));
    disks.retain(|place| !cache.nodes.contains_key(node) && cache.volumes_at(place).next().is_none());
    if volumes.is_empty() && disks.is_empty() {
        return Err(PluginError::Present(subject));
    }

    volumes
        .iter()
        .for_each(|(volume, attrs)| say(format!("{}: lost at {}; {}", volume.name, attrs.place, fate(volume, attrs))));
    disks.iter().for_each(|place| {
        say(format!("{}: the lists of orphans and trash at {place} are dropped", DiskObject::name_of(place)))
    });
    say("Nothing is erased. A blank disk may take the lost one's place, and data that returns is kept.");
    if !consent.ask()? {
        return Ok(());
    }
    for (volume, _) in volumes {
        let patch =
            Patch::Merge(json!({"metadata": {"uid": volume.version.uid, "annotations": {keys::FORGOTTEN: "true"}}}));
        let api = Api::<PersistentVolume>::all(client.clone());
        attempt(format!("mark PV {}", volume.name), api.patch(volume.name.as_str(), &PatchParams::default(), &patch))
            .await?;
    }
    for name in disks.into_iter().map(DiskObject::name_of) {
        let api = Api::<DiskObject>::all(client.clone());
        attempt(format!("delete Disk {name}"), api.delete_opt(&name, &DeleteParams::default())).await?;
    }
    say(format!("Forgot {subject}."));
    Ok(())
}

fn fate(volume: &Volume, attrs: &VolumeAttributes) -> String {
    match (&volume.claim, volume.phase, attrs.policy.on_node_loss) {
        _ if volume.is_due() => "its PV is removed".to_owned(),
        (Some(claim), Phase::Bound, OnNodeLoss::Recreate) => {
            format!("claim {claim} is made again, empty, with no more waiting")
        }
        (Some(claim), Phase::Bound, OnNodeLoss::Failover) if !attrs.standbys.is_empty() => {
            format!("claim {claim} fails over with no more waiting, if its standby is whole")
        }
        (Some(claim), Phase::Bound, OnNodeLoss::Keep) if !attrs.standbys.is_empty() => {
            format!("claim {claim} waits; `kubectl holdfast failover` goes on with its standby")
        }
        (Some(claim), Phase::Bound, OnNodeLoss::Keep | OnNodeLoss::Failover) => {
            format!("claim {claim} stays until you delete it")
        }
        _ => "its PV stays until you delete it".to_owned(),
    }
}
