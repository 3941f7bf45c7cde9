//! Reads the cluster once, into the model that the controller uses.

use holdfast_core::{
    keys::{CONFIG_MAP, LAST_GOOD_CONFIG_MAP},
    local_path::{self, Setup},
    model::{Cache, Change, Claim, Class, DiskObject, MoveObject, Node, Pod, Survey, SurveyObject, Volume},
    settings::{Config, LocalPath},
};
use holdfast_k8s::{Watchable, config_map, crd};
use k8s_openapi::api::{
    core::v1::{self as core, ConfigMap},
    storage::v1::StorageClass,
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use tokio::time::Instant;

use crate::{PluginError, api::attempt, console::warn};

/// All but the pods.
pub async fn read(client: &Client) -> Result<Cache, PluginError> {
    read_installed(client, config(client).await?).await
}

/// A list that is empty for lack of its CRD must not pass for the truth.
async fn read_installed(client: &Client, config: Config) -> Result<Cache, PluginError> {
    static WARNED: std::sync::Once = std::sync::Once::new();
    let (cache, missing) = tokio::join!(read_with(client, config), attempt("", crd::all_missing(client)));
    WARNED.call_once(|| missing.iter().flatten().for_each(warn));
    cache
}

/// Also where Holdfast is not installed, or has no valid config.
pub async fn read_anyway(client: &Client) -> Result<Cache, PluginError> {
    match config(client).await {
        Err(PluginError::NoConfig(_)) => read_with(client, None).await,
        config => read_installed(client, config?).await,
    }
}

pub async fn read_with(client: &Client, config: impl Into<Option<Config>>) -> Result<Cache, PluginError> {
    let (mut cache, config) = (Cache::default(), config.into());
    let (nodes, volumes, claims, classes, disks, surveys, moves) = tokio::try_join!(
        all::<core::Node>(client),
        all::<core::PersistentVolume>(client),
        all::<core::PersistentVolumeClaim>(client),
        all::<StorageClass>(client),
        all::<DiskObject>(client),
        all::<SurveyObject>(client),
        all::<MoveObject>(client),
    )?;
    let takeover = match config.as_ref().and_then(|config| config.local_path.as_ref()) {
        Some(settings) => {
            let setup = local_path_map(client, settings).await?.and_then(|it| Setup::parse(settings, &it.data?).ok());
            Some(Box::new(local_path::translate(settings, setup.as_ref(), classes.iter())))
        }
        None => None,
    };
    let mut changes = Vec::from_iter(config.map(Change::Config).into_iter().chain([Change::Takeover(takeover)]));
    changes.extend(classes.into_iter().map(|class| Change::Class(class.name_any(), Class::digest(class))));
    changes.extend(nodes.into_iter().filter_map(Node::digest).map(|it| Change::Node(it.name.clone(), Some(it))));
    changes.extend(volumes.into_iter().filter_map(Volume::digest).map(|it| Change::Volume(it.name.clone(), Some(it))));
    changes.extend(claims.into_iter().filter_map(Claim::digest).map(|it| Change::Claim(it.key.clone(), Some(it))));
    changes.extend(
        disks.into_iter().filter_map(|it| Some(Change::DiskStatus(DiskObject::place_of(it.meta())?, it.digest()))),
    );
    changes.extend(
        moves.into_iter().filter_map(MoveObject::digest).map(|it| Change::Move(it.name.clone(), Some(Box::new(it)))),
    );
    let surveys: Vec<_> =
        surveys.into_iter().filter_map(|it| Some((DiskObject::place_of(it.meta())?, it.digest()?))).collect();
    let is_current = |(_, survey): &&(_, Survey)| survey.current;
    changes.extend(
        surveys.iter().filter(is_current).map(|(place, _)| Change::Attached(place.node.clone(), Instant::now())),
    );
    for (place, survey) in surveys {
        changes.extend([
            Change::Report(place.clone(), survey.report().map(Box::new)),
            Change::Survey(place, Some(survey)),
        ]);
    }
    changes.into_iter().for_each(|change| drop(cache.apply(change)));
    Ok(cache)
}

/// Adds those of one namespace, or of all.
pub async fn add_pods(client: &Client, cache: &mut Cache, namespace: Option<&str>) -> Result<(), PluginError> {
    let api = namespace.map_or_else(|| Api::all(client.clone()), |it| Api::<core::Pod>::namespaced(client.clone(), it));
    for pod in list(api, "").await?.into_iter().filter_map(|pod| Pod::digest(pod, client.default_namespace())) {
        cache.apply(Change::Pod(pod.key.clone(), Some(pod)));
    }
    Ok(())
}

pub async fn local_path_map(client: &Client, settings: &LocalPath) -> Result<Option<ConfigMap>, PluginError> {
    let (api, name) = (Api::namespaced(client.clone(), settings.namespace.as_str()), &settings.config_map);
    attempt(format!("read ConfigMap {}/{name}", settings.namespace), api.get_opt(name.as_str())).await
}

pub async fn all<K: Watchable>(client: &Client) -> Result<Vec<K>, PluginError> {
    list(Api::all(client.clone()), "").await
}

/// A kind that is not installed has no objects.
pub async fn list<K: Watchable>(api: Api<K>, labels: &str) -> Result<Vec<K>, PluginError> {
    let (mut objects, mut params) = (Vec::new(), ListParams::default().labels(labels).limit(500));
    loop {
        let request = async {
            match api.list(&params).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
                other => other.map(Some),
            }
        };
        let Some(page) = attempt(format!("list {}", K::plural(&())), request).await? else { return Ok(objects) };
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// The config that is in effect.
pub async fn config(client: &Client) -> Result<Config, PluginError> {
    let api: Api<ConfigMap> = Api::default_namespaced(client.clone());
    for name in [CONFIG_MAP, LAST_GOOD_CONFIG_MAP] {
        let map = attempt(format!("read ConfigMap {name}"), api.get_opt(name)).await?;
        if let Some(Ok((_, config))) = map.as_ref().map(config_map::parse) {
            return Ok(config);
        }
    }
    Err(PluginError::NoConfig(client.default_namespace().to_owned()))
}
