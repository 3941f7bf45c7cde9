//! What the old install's container gets from ConfigMaps and Secrets: its environment and its files.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{model::takeover::Install, settings::clean};
use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVarSource, KeyToPath, Secret, Volume};
use kube::{Api, Client};

use super::workload::Workload;
use crate::api::attempt;

type Data = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ConfigMap(String),
    Secret(String),
}

/// One that does not exist is empty. The error of any other says why it cannot be read.
#[derive(Default)]
pub struct Sources(pub BTreeMap<Source, Result<Data, String>>);

impl Sources {
    /// Reads those that the container's environment names.
    pub async fn of_environment(client: &Client, workload: &Workload, container: &Container) -> Self {
        let single = container.env.iter().flatten().filter_map(|it| Some(key_of(it.value_from.as_ref()?)?.0));
        let mut sources = Self::default();
        sources.add(client, workload, inherited(container).map(|(source, _)| source).chain(single).collect()).await;
        sources
    }

    pub async fn add(&mut self, client: &Client, workload: &Workload, wanted: BTreeSet<Source>) {
        for source in wanted {
            let (text, binary) = match &source {
                Source::ConfigMap(name) => {
                    let api = Api::<ConfigMap>::namespaced(client.clone(), workload.namespace());
                    let map = attempt(format!("read ConfigMap {name}"), api.get_opt(name)).await;
                    let map = map.map(Option::unwrap_or_default);
                    (map.as_ref().ok().and_then(|it| it.data.clone()), map.map(|it| it.binary_data))
                }
                Source::Secret(name) => {
                    let api = Api::<Secret>::namespaced(client.clone(), workload.namespace());
                    (None, attempt(format!("read Secret {name}"), api.get_opt(name)).await.map(|it| it?.data))
                }
            };
            let data = binary.map_err(|error| error.to_string()).map(|binary| {
                let decoded =
                    binary.into_iter().flatten().filter_map(|(key, it)| Some((key, String::from_utf8(it.0).ok()?)));
                text.into_iter().flatten().chain(decoded).collect()
            });
            self.0.insert(source, data);
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter_map(|data| data.as_ref().err())
    }

    /// The container as it is started.
    pub fn resolve(&self, workload: &Workload, install: Install<'_>) -> Container {
        let all = inherited(install.0).flat_map(|(source, prefix)| {
            self.data(&source).into_iter().flatten().map(move |(key, value)| (format!("{prefix}{key}"), value.clone()))
        });
        install.resolved(all.collect(), |from| match (&from.field_ref, key_of(from)) {
            (Some(field), _) => field_of(workload, &field.field_path),
            // An optional key that is absent sets nothing.
            (None, key) => {
                key.and_then(|(source, key)| Some(self.data(&source)?.get(key).cloned().unwrap_or_default()))
            }
        })
    }

    /// The text of the file that one of these keys is, and where it is from.
    pub fn file<'a>(&self, keys: &'a [(Source, String)]) -> Option<(&'a Source, &String)> {
        keys.iter().rev().find_map(|(source, key)| Some((source, self.data(source)?.get(key)?)))
    }

    fn data(&self, source: &Source) -> Option<&Data> {
        self.0.get(source)?.as_ref().ok()
    }
}

fn inherited(container: &Container) -> impl Iterator<Item = (Source, &str)> {
    container.env_from.iter().flatten().filter_map(|from| {
        let map = from.config_map_ref.as_ref().map(|it| Source::ConfigMap(it.name.clone()));
        let source = map.or(from.secret_ref.as_ref().map(|it| Source::Secret(it.name.clone())))?;
        Some((source, from.prefix.as_deref().unwrap_or_default()))
    })
}

fn key_of(from: &EnvVarSource) -> Option<(Source, &str)> {
    let map = from.config_map_key_ref.as_ref().map(|it| (Source::ConfigMap(it.name.clone()), it.key.as_str()));
    map.or(from.secret_key_ref.as_ref().map(|it| (Source::Secret(it.name.clone()), it.key.as_str())))
}

fn field_of(workload: &Workload, path: &str) -> Option<String> {
    let entry = |map: &Option<Data>, key: &str| map.as_ref()?.get(key.strip_suffix("']")?).cloned();
    match path.split_once("['") {
        Some(("metadata.labels", key)) => entry(&workload.pod_meta.labels, key),
        Some(("metadata.annotations", key)) => entry(&workload.pod_meta.annotations, key),
        _ if path == "metadata.namespace" => Some(workload.namespace().to_owned()),
        _ if path == "spec.serviceAccountName" => workload.pod.service_account_name.clone().or(Some("default".into())),
        _ => None,
    }
}

/// The keys that may be mounted at a path in the container. There are none for a file of the image or the node.
pub fn keys_at(workload: &Workload, container: &Container, path: &str) -> Vec<(Source, String)> {
    let folder = container.working_dir.as_deref().filter(|_| !path.starts_with('/')).unwrap_or_default();
    let path = clean(&format!("{folder}/{path}")) + "/";
    let mounts = container.volume_mounts.iter().flatten();
    let mounts = mounts.filter_map(|mount| Some((mount, path.strip_prefix(&(clean(&mount.mount_path) + "/"))?)));
    let Some((mount, rest)) = mounts.min_by_key(|(_, rest)| rest.len()) else { return Vec::new() };
    let file =
        clean(&format!("{}/{rest}", mount.sub_path.as_deref().or(mount.sub_path_expr.as_deref()).unwrap_or_default()));
    let volumes = workload.pod.volumes.iter().flatten().filter(|volume| volume.name == mount.name);
    let key = |(source, items): (Source, &Option<Vec<KeyToPath>>)| match items.as_deref() {
        None | Some([]) => Some((source, file.clone())),
        Some(items) => items.iter().rfind(|item| clean(&item.path) == file).map(|item| (source, item.key.clone())),
    };
    volumes.flat_map(parts).filter_map(key).collect()
}

fn parts(volume: &Volume) -> Vec<(Source, &Option<Vec<KeyToPath>>)> {
    let mut parts = Vec::from_iter(volume.config_map.iter().map(|it| (Source::ConfigMap(it.name.clone()), &it.items)));
    parts.extend(volume.secret.iter().filter_map(|it| Some((Source::Secret(it.secret_name.clone()?), &it.items))));
    for part in volume.projected.iter().flat_map(|it| &it.sources).flatten() {
        parts.extend(part.config_map.iter().map(|it| (Source::ConfigMap(it.name.clone()), &it.items)));
        parts.extend(part.secret.iter().map(|it| (Source::Secret(it.name.clone()), &it.items)));
    }
    parts
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_path_leads_to_the_key_that_is_mounted_there() {
        let items = json!([{"key": "k", "path": "in/c.json"}]);
        let pod = json!({
            "containers": [{"name": "c", "workingDir": "/etc", "volumeMounts": [
                {"name": "map", "mountPath": "/etc/config/"},
                {"name": "secret", "mountPath": "/etc/config/one.json", "subPath": "s"},
                {"name": "projected", "mountPath": "/p"},
                {"name": "host", "mountPath": "/host"}]}],
            "volumes": [
                {"name": "map", "configMap": {"name": "m"}},
                {"name": "secret", "secret": {"secretName": "s"}},
                {"name": "projected", "projected": {"sources": [{"configMap": {"name": "p", "items": items}}]}},
                {"name": "host", "hostPath": {"path": "/"}}]});
        let workload = Workload { pod: from_value(pod).unwrap(), ..Workload::default() };
        let map = |name: &str, key: &str| vec![(Source::ConfigMap(name.to_owned()), key.to_owned())];
        for (path, expected) in [
            ("/etc//config/a.json", map("m", "a.json")),
            ("./config/a.json", map("m", "a.json")),
            ("/etc/config/one.json", vec![(Source::Secret("s".to_owned()), "s".to_owned())]),
            ("/p/in/c.json", map("p", "k")),
            ("/p/k", Vec::new()),
            ("/host/a.json", Vec::new()),
            ("/etc/config2/a.json", Vec::new()),
        ] {
            assert_eq!(keys_at(&workload, &workload.pod.containers[0], path), expected, "{path}");
        }
    }
}
