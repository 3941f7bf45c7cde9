//! Finds the old install, and the settings in its flags.

use std::collections::BTreeMap;

use holdfast_core::{
    model::takeover::{self, CONFIG_KEY, Install},
    settings::LocalPath,
};
use holdfast_proto::ObjectName;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Client, ResourceExt};

use crate::{PluginError, load};

pub struct Found {
    pub settings: LocalPath,
    /// Its ConfigMap, with a config that a flag gives inline put in.
    pub data: BTreeMap<String, String>,
    /// What runs it, if anything does.
    pub description: Option<String>,
    pub removal: Vec<String>,
    pub caveats: Vec<String>,
}

pub async fn find(
    client: &Client,
    configured: Option<&LocalPath>,
    named: Option<&ObjectName>,
) -> Result<Found, PluginError> {
    let deployments = load::all::<Deployment>(client).await?;
    let mut installs: Vec<_> = deployments
        .iter()
        .filter_map(|it| Some((it, Install::within(it.spec.as_ref()?.template.spec.as_ref()?)?)))
        .collect();
    // Anyone can make a Deployment that looks like one, and its ConfigMap would choose what runs as root.
    let trusted = named.into_iter().chain(configured.map(|it| &it.namespace)).map(ObjectName::as_str);
    let trusted = trusted.chain([takeover::NAMESPACE, "kube-system"]);
    let rank = |it: &Deployment| trusted.clone().position(|name| it.namespace().as_deref() == Some(name));
    installs.sort_by_key(|(it, _)| rank(it).unwrap_or(usize::MAX));
    let chosen = installs.first().filter(|(it, _)| rank(it).is_some());
    let mut found = match (chosen, configured) {
        (Some((deployment, install)), _) => of_deployment(deployment, *install)?,
        (None, Some(settings)) => Found {
            settings: settings.clone(),
            data: BTreeMap::new(),
            description: None,
            removal: Vec::new(),
            caveats: Vec::new(),
        },
        (None, None) if !installs.is_empty() => {
            let namespaces = Vec::from_iter(installs.iter().filter_map(|(it, _)| it.namespace())).join(" and ");
            return Err(PluginError::Refused(format!(
                "local-path-provisioner seems to run in namespace {namespaces}; name your install's with --namespace"
            )));
        }
        (None, None) => {
            return Err(PluginError::Refused(
                "no Deployment runs local-path-provisioner, so there is nothing to switch from".into(),
            ));
        }
    };
    found.caveats.extend(installs.iter().skip(chosen.iter().len()).map(|(other, install)| {
        let (namespace, name) = (other.namespace().unwrap_or_default(), other.name_any());
        format!("Deployment {namespace}/{name} is another install, of {}. Holdfast reads one ConfigMap: merge theirs with storageClassConfigs, list both names, and remove that Deployment first, since Holdfast may not notice that it runs", install.provisioner())
    }));
    let stored = load::local_path_map(client, &found.settings).await?.and_then(|map| map.data);
    found.data = stored.into_iter().flatten().chain(found.data).collect();
    Ok(found)
}

fn of_deployment(deployment: &Deployment, install: Install<'_>) -> Result<Found, PluginError> {
    let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
    let named = |flag, variable, default: &str| {
        let text = install.setting(flag, variable).unwrap_or(default);
        text.parse::<ObjectName>()
            .map_err(|error| PluginError::Refused(format!("in --{flag} of Deployment {name}, {error}")))
    };
    let allows_unsafe = install.setting("allow-unsafe-helper-pod-template", "ALLOW_UNSAFE_HELPER_POD_TEMPLATE");
    let settings = LocalPath {
        provisioners: vec![install.provisioner().to_owned()],
        namespace: named("namespace", "POD_NAMESPACE", &namespace)?,
        config_map: named("configmap-name", "", takeover::CONFIG_MAP)?,
        service_account: named("service-account-name", "SERVICE_ACCOUNT_NAME", takeover::SERVICE_ACCOUNT)?,
        allow_unsafe_helper_pod_template: allows_unsafe.is_some_and(|text| matches!(text, "true" | "1" | "True")),
    };
    let inline = install.setting("config", "").filter(|text| !text.is_empty() && !text.ends_with(".json"));
    let template = install
        .setting("helper-pod-file", "")
        .map(|_| "--helper-pod-file is not read: put that file into localPath.data as helperPod.yaml".to_owned());
    let apart = (settings.namespace.as_str() != namespace).then(|| {
        format!("It runs in namespace {namespace} and has its ConfigMap in another, so Holdfast may not notice it; scale it to 0 first")
    });
    let image = install.0.image.as_deref().unwrap_or_default();
    let release =
        deployment.annotations().get("meta.helm.sh/release-name").and_then(|it| it.parse::<ObjectName>().ok());
    let removal = match release {
        Some(release) => vec![format!("helm uninstall --namespace {namespace} {release}")],
        None if deployment
            .annotations()
            .get("objectset.rio.cattle.io/owner-name")
            .is_some_and(|it| it == "local-storage") =>
        {
            vec!["# On each k3s server, add --disable=local-storage to the service, and restart it.".to_owned()]
        }
        None => {
            vec![format!("kubectl --namespace {namespace} delete deployment/{name} configmap/{}", settings.config_map)]
        }
    };
    Ok(Found {
        settings,
        data: inline.map(|text| (CONFIG_KEY.to_owned(), text.to_owned())).into_iter().collect(),
        description: Some(format!("Deployment {namespace}/{name}, with image {image}")),
        removal,
        caveats: template.into_iter().chain(apart).collect(),
    })
}
