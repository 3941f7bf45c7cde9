//! Reads the cluster once, into the model that the controller uses.

use k8s_openapi::api::core::v1::{self as core, ConfigMap};
use kube::{Api, Client, api::ListParams};

use super::{PluginError, attempt};
use crate::{
    cluster::{Watchable, config_map},
    keys::{CONFIG_MAP, LAST_GOOD_CONFIG_MAP},
    model::{Change, Claim, DiskObject, Node, Volume, World},
};

pub async fn read(client: &Client) -> Result<World, PluginError> {
    let mut world = World::default();
    world.apply(Change::Config(config(client).await?));
    let mut apply = |change: Option<Change>| drop(change.map(|change| world.apply(change)));
    for node in list::<core::Node>(Api::all(client.clone()), "").await? {
        apply(Node::digest(node).map(|node| Change::Node(node.name.clone(), Some(node))));
    }
    for volume in list::<core::PersistentVolume>(Api::all(client.clone()), "").await? {
        apply(Volume::digest(volume).map(|volume| Change::Volume(volume.name.clone(), Some(volume))));
    }
    for claim in list::<core::PersistentVolumeClaim>(Api::all(client.clone()), "").await? {
        apply(Claim::digest(claim).map(|claim| Change::Claim(claim.key.clone(), Some(claim))));
    }
    for disk in list::<DiskObject>(Api::all(client.clone()), "").await? {
        apply(DiskObject::place_of(kube::Resource::meta(&disk)).map(|place| Change::Inventory(place, disk.digest())));
    }
    Ok(world)
}

pub async fn list<K: Watchable>(api: Api<K>, labels: &str) -> Result<Vec<K>, PluginError> {
    let (mut objects, mut params) = (Vec::new(), ListParams::default().labels(labels).limit(500));
    loop {
        let page = attempt(format!("list {}", K::plural(&())), api.list(&params)).await?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// The config that is in effect.
async fn config(client: &Client) -> Result<crate::settings::Config, PluginError> {
    let api: Api<ConfigMap> = Api::default_namespaced(client.clone());
    for name in [CONFIG_MAP, LAST_GOOD_CONFIG_MAP] {
        let map = attempt(format!("read ConfigMap {name}"), api.get_opt(name)).await?;
        if let Some(Ok((_, config))) = map.as_ref().map(config_map::parse) {
            return Ok(config);
        }
    }
    Err(PluginError::NoConfig(client.default_namespace().to_owned()))
}
