//! Finds the old install.

use std::collections::BTreeMap;

use holdfast_core::{model::takeover, settings::LocalPath};
use holdfast_proto::ObjectName;
use kube::Client;

use super::{reading, removal, workload::Workload};
use crate::{PluginError, load};

pub struct Found {
    pub settings: LocalPath,
    /// Its ConfigMap, with what it reads from elsewhere put in.
    pub data: BTreeMap<String, String>,
    /// What runs it, if anything does.
    pub description: Option<String>,
    /// The commands that must come before Holdfast serves its name.
    pub preparation: Vec<String>,
    pub removal: Vec<String>,
    pub caveats: Vec<String>,
}

impl Found {
    pub async fn new(client: &Client, settings: LocalPath) -> Result<Self, PluginError> {
        let data = load::local_path_map(client, &settings).await?.and_then(|map| map.data).unwrap_or_default();
        Ok(Self {
            settings,
            data,
            description: None,
            preparation: Vec::new(),
            removal: Vec::new(),
            caveats: Vec::new(),
        })
    }
}

pub async fn find(
    client: &Client,
    workloads: &[Workload],
    configured: Option<&LocalPath>,
    named: Option<&ObjectName>,
) -> Result<Found, PluginError> {
    let mut installs: Vec<_> = workloads.iter().filter_map(|it| Some((it, it.install()?))).collect();
    // Anyone can make a Deployment that looks like one, and its ConfigMap would choose what runs as root.
    let trusted = named.into_iter().chain(configured.map(|it| &it.namespace)).map(ObjectName::as_str);
    let trusted = trusted.chain([takeover::NAMESPACE, "kube-system"]);
    let rank = |it: &Workload| trusted.clone().position(|name| it.namespace() == name);
    installs.sort_by_key(|(it, _)| (rank(it).unwrap_or(usize::MAX), it.is_stopped));
    let chosen = installs.first().filter(|(it, _)| rank(it).is_some());
    let mut found = match (chosen, configured) {
        (Some((workload, install)), _) => {
            let mut found = reading::read(client, workload, *install).await?;
            removal::plan(&mut found, workload, workloads);
            found
        }
        (None, Some(settings)) => Found::new(client, settings.clone()).await?,
        (None, None) if !installs.is_empty() => {
            let namespaces = Vec::from_iter(installs.iter().map(|(it, _)| it.namespace())).join(" and ");
            return Err(PluginError::Refused(format!(
                "local-path-provisioner seems to run in namespace {namespaces}; name your install's with --namespace"
            )));
        }
        (None, None) => {
            return Err(PluginError::Refused(
                "no Deployment, DaemonSet or StatefulSet runs local-path-provisioner, so there is nothing to switch from"
                    .into(),
            ));
        }
    };
    found.caveats.extend(installs.iter().skip(chosen.iter().len()).map(|(other, _)| {
        let name = takeover::Install::served_by(&other.pod).unwrap_or_else(|| "a name that cannot be read".to_owned());
        format!(
            "{other} is another install, of {name}. Holdfast reads one ConfigMap: merge theirs with \
             storageClassConfigs, list both names, and remove that one first, since Holdfast may not notice that it runs"
        )
    }));
    Ok(found)
}
