//! Reads an install's flags, variables and files as the old provisioner does.

use holdfast_core::{
    local_path::Setup,
    model::{
        Stage,
        takeover::{self, CONFIG_KEY, Install},
    },
    settings::LocalPath,
};
use holdfast_proto::{ObjectName, text::quoted};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{
    discover::Found,
    sources::{Source, Sources, keys_at},
    values,
    workload::Workload,
};
use crate::{PluginError, api::attempt};

const TEMPLATE_KEY: &str = "helperPod.yaml";
/// Earlier releases accept any helper pod.
const FIRST_TO_CHECK_TEMPLATE: u32 = 36;
/// Earlier releases do not know CONFIG_MOUNT_PATH.
const FIRST_TO_RELOAD_TEMPLATE: u32 = 29;

pub async fn read(client: &Client, workload: &Workload, written: Install<'_>) -> Result<Found, PluginError> {
    let mut sources = Sources::of_environment(client, workload, written.0).await;
    let container = sources.resolve(workload, written);
    let (install, image) = (Install(&container), written.0.image.as_deref().unwrap_or_default());
    let mut found = Found::new(client, settings(workload, install)?).await?;
    found.description = Some(format!("{workload}, with image {image}"));

    let is_before = |first| release(image).is_some_and(|release| release < first);
    let given = |flag, variable| install.setting(flag, variable).filter(|text| !text.is_empty());
    // Within seconds of its start, it replaces the template with this one, if there is such a file.
    let reloaded = given("", "CONFIG_MOUNT_PATH").filter(|_| !is_before(FIRST_TO_RELOAD_TEMPLATE));
    let config = given("config", "");
    let files = [
        (CONFIG_KEY, config.filter(|text| text.ends_with(".json")).map(str::to_owned), true),
        (TEMPLATE_KEY, given("helper-pod-file", "").map(str::to_owned), true),
        (TEMPLATE_KEY, reloaded.map(|folder| format!("{folder}/{TEMPLATE_KEY}")), false),
    ];
    found.data.extend(config.map(|inline| (CONFIG_KEY.to_owned(), inline.to_owned())));
    for (key, path, is_needed) in files {
        let Some(path) = path else { continue };
        let keys = keys_at(workload, written.0, &path);
        sources.add(client, workload, keys.iter().map(|(source, _)| source.clone()).collect()).await;
        match sources.file(&keys) {
            Some((source, text)) => {
                found.data.insert(key.to_owned(), text.clone());
                if let Source::Secret(name) = source {
                    found
                        .caveats
                        .push(format!("Its {key} is in Secret {name}, and will be in the values and a ConfigMap"));
                }
            }
            // What the ConfigMap has under that key is not what it reads.
            None if is_needed => {
                found.data.remove(key);
                found.caveats.push(format!(
                    "It reads {}, which is in no ConfigMap or Secret that can be read: put that file into \
                     localPath.data as {key}",
                    quoted(&path)
                ));
            }
            None => {}
        }
    }
    if is_before(FIRST_TO_CHECK_TEMPLATE) {
        allow_template_if_needed(&mut found);
    }
    carry_pull_secrets(client, &mut found).await;

    let check = "so check provisioners, namespace and data in the values";
    found.caveats.extend(sources.failures().map(|why| format!("Some of its settings are unknown ({why}), {check}")));
    if Install::within(&workload.pod).is_none() {
        found.caveats.push(format!("Its command line is hidden in its image, {check}"));
    } else if written.is_in_shell() {
        found.caveats.push(format!("A shell script starts it, and may do more than was understood, {check}"));
    }
    found.caveats.extend(given("kubeconfig", "").map(|_| "It has --kubeconfig, and may serve another cluster".into()));
    Ok(found)
}

fn settings(workload: &Workload, install: Install<'_>) -> Result<LocalPath, PluginError> {
    let text = |flag, variable, default| {
        let is_untold = || install.0.env.iter().flatten().any(|it| it.name == variable && it.value.is_none());
        match install.setting(flag, variable) {
            Some(text) if !text.contains(['$', '`']) => Ok(text),
            None if !is_untold() => Ok(default),
            _ => Err(PluginError::Refused(format!(
                "the --{flag} of {workload} comes from a variable that cannot be read; get the right to read its \
                 ConfigMap or Secret, or write the value into the command"
            ))),
        }
    };
    let named = |flag, variable, default| {
        let name = text(flag, variable, default)?.parse::<ObjectName>();
        name.map_err(|error| PluginError::Refused(format!("in --{flag} of {workload}, {error}")))
    };
    let allows_unsafe = install.setting("allow-unsafe-helper-pod-template", "ALLOW_UNSAFE_HELPER_POD_TEMPLATE");
    Ok(LocalPath {
        provisioners: vec![text("provisioner-name", "PROVISIONER_NAME", takeover::PROVISIONER)?.to_owned()],
        // Not the namespace that it runs in, unless it is told so.
        namespace: named("namespace", "POD_NAMESPACE", takeover::NAMESPACE)?,
        config_map: named("configmap-name", "", takeover::CONFIG_MAP)?,
        service_account: named("service-account-name", "SERVICE_ACCOUNT_NAME", takeover::SERVICE_ACCOUNT)?,
        allow_unsafe_helper_pod_template: matches!(allows_unsafe, Some("1" | "t" | "T" | "true" | "True" | "TRUE")),
    })
}

/// The last number of a tag such as v0.0.31.
fn release(image: &str) -> Option<u32> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.trim_start_matches('v').strip_prefix("0.0.")?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

/// Whether there are scripts that Holdfast would run in pods, and a template that it would run them with.
fn runs_scripts(settings: &LocalPath, found: &Found) -> bool {
    Setup::parse(settings, &found.data).is_ok_and(|Setup { scripts, .. }| {
        [Stage::Setup, Stage::Teardown].into_iter().any(|it| scripts.has(it) && scripts.obstacle(it).is_none())
    })
}

fn allow_template_if_needed(found: &mut Found) {
    let lenient = LocalPath { allow_unsafe_helper_pod_template: true, ..found.settings.clone() };
    if runs_scripts(&lenient, found) && !runs_scripts(&found.settings, found) {
        found.settings = lenient;
        found.caveats.push(format!(
            "Its release accepts any {TEMPLATE_KEY}, and yours needs that, so the values set \
             allowUnsafeHelperPodTemplate: whoever may edit the ConfigMap can run any pod"
        ));
    }
}

/// A pod that names no pull secret gets those of its account, and that account goes with the old install.
async fn carry_pull_secrets(client: &Client, found: &mut Found) {
    let text = found.data.get(TEMPLATE_KEY).filter(|_| runs_scripts(&found.settings, found));
    let pod = text.and_then(|text| serde_saphyr::from_str::<Value>(text).ok());
    let Some(mut pod) = pod.filter(|pod| pod["spec"].is_object()) else { return };
    let LocalPath { namespace, service_account: name, .. } = &found.settings;
    let api = Api::<ServiceAccount>::namespaced(client.clone(), namespace.as_str());
    let secrets = match attempt(format!("read ServiceAccount {name}"), api.get_opt(name.as_str())).await {
        Ok(account) => account.and_then(|it| it.image_pull_secrets).unwrap_or_default(),
        Err(error) => return found.caveats.push(format!("The pull secrets of its helper pods are unknown: {error}")),
    };
    if !secrets.is_empty() && pod["spec"]["imagePullSecrets"].as_array().is_none_or(Vec::is_empty) {
        pod["spec"]["imagePullSecrets"] = json!(secrets);
        found.data.insert(TEMPLATE_KEY.to_owned(), values::yaml(&pod));
        let names = Vec::from_iter(secrets.iter().map(|it| it.name.as_str())).join(", ");
        found.caveats.push(format!(
            "The values give {TEMPLATE_KEY} the pull secrets of ServiceAccount {name} ({names}). If the old install \
             made them, create them again after it is removed"
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn read(fields: Value) -> Result<LocalPath, String> {
        let container = json!({"name": "c", "command": ["local-path-provisioner", "start"]});
        let container: Value = holdfast_core::testing::cluster::merged(container, fields);
        let workload = Workload {
            meta: from_value(json!({"namespace": "own"})).unwrap(),
            pod: from_value(json!({"containers": [container]})).unwrap(),
            ..Workload::default()
        };
        let sources = Sources(
            [
                (Source::ConfigMap("m".into()), Ok([("NAME".into(), "from-map".into())].into())),
                (Source::Secret("s".into()), Err("forbidden".into())),
            ]
            .into(),
        );
        settings(&workload, Install(&sources.resolve(&workload, workload.install().unwrap())))
            .map_err(|it| it.to_string())
    }

    #[test]
    fn the_namespace_is_its_own_only_if_it_is_told_so() {
        assert_eq!(read(json!({})).unwrap().namespace.as_str(), takeover::NAMESPACE);
        let env = json!([{"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]);
        assert_eq!(read(json!({"env": env})).unwrap().namespace.as_str(), "own");
    }

    #[test]
    fn a_variable_is_looked_up_and_never_guessed() {
        let from = |kind: &str, name| json!([{"name": "PROVISIONER_NAME", "valueFrom": {kind: {"name": name, "key": "NAME"}}}]);
        let whole = json!([{"prefix": "PROVISIONER_", "configMapRef": {"name": "m"}}]);
        for fields in [json!({"env": from("configMapKeyRef", "m")}), json!({"envFrom": whole})] {
            assert_eq!(read(fields).unwrap().provisioners, ["from-map"]);
        }
        for fields in [json!({"env": from("secretKeyRef", "s")}), json!({"args": ["--provisioner-name=$(UNSET)"]})] {
            assert!(read(fields).is_err_and(|why| why.contains("cannot be read")));
        }
    }

    #[test]
    fn a_tag_tells_the_release() {
        assert_eq!(release("host:5000/local-path-provisioner:v0.0.31-rc1@sha256:00"), Some(31));
        assert_eq!(release("host:5000/local-path-provisioner:v20250214-acbabc1a"), None);
    }
}
