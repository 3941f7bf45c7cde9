//! Reads the scripts and the helper pod's template from its ConfigMap, and refuses a template that reaches too far.

use std::collections::BTreeMap;

use holdfast_types::text::printable;
use k8s_openapi::api::core::v1::{Pod, PodSpec};

use super::{
    config_json::ConfigJson,
    default_scripts::{self, DefaultScripts},
};
use crate::{
    model::takeover::{Program, Scripts},
    settings::{LocalPath, yaml},
};

const TEMPLATE_KEY: &str = "helperPod.yaml";

pub fn parse(settings: &LocalPath, json: &ConfigJson, data: &BTreeMap<String, String>) -> (Scripts, DefaultScripts) {
    let template = data.get(TEMPLATE_KEY).ok_or("is missing; add it".to_owned()).and_then(|text| template(text));
    // The directory would belong to whoever the script runs as.
    let runs_as_root = template.as_ref().ok().and_then(|pod| pod.spec.as_ref()).is_none_or(runs_as_root);
    let stock = data
        .get("setup")
        .map_or(Some(DefaultScripts::default()), |script| default_scripts::setup(script).filter(|_| runs_as_root));
    let program = |command: &Option<String>, is_stock: bool| {
        command.clone().map(Program::Command).or((!is_stock).then_some(Program::Script))
    };
    let setup = program(&json.setup_command, stock.is_some());
    let teardown =
        program(&json.teardown_command, data.get("teardown").is_none_or(|script| default_scripts::is_teardown(script)));
    let template = template.and_then(|pod| check_reach(pod, settings.allow_unsafe_helper_pod_template));
    let keys = [("setup", &json.setup_command), ("teardown", &json.teardown_command)];
    let mounted = keys.into_iter().filter(|(key, command)| command.is_none() && data.contains_key(*key));
    let scripts = Scripts {
        settings: settings.clone(),
        template: template.map_err(|problem| format!("{TEMPLATE_KEY} {problem}")),
        setup,
        teardown,
        mounted: mounted.map(|(key, _)| key).collect(),
        timeout: json.timeout,
    };
    (scripts, stock.unwrap_or_default())
}

fn runs_as_root(spec: &PodSpec) -> bool {
    let own =
        spec.containers.first().and_then(|it| it.security_context.as_ref()).map(|it| [it.run_as_user, it.run_as_group]);
    let pod = spec.security_context.as_ref().map(|it| [it.run_as_user, it.run_as_group]);
    own.into_iter().chain(pod).flatten().flatten().all(|id| id == 0)
}

fn template(text: &str) -> Result<Pod, String> {
    let invalid = |error: String| format!("is not a valid pod: {}", printable(&error, 300));
    yaml::check_length(text).map_err(|error| invalid(error.to_string()))?;
    let mut json: serde_json::Value =
        serde_saphyr::from_str_with_options(text, yaml::options()).map_err(|error| invalid(yaml::explain(&error)))?;
    json.as_object_mut().into_iter().for_each(|object| object.retain(|key, _| key == "metadata" || key == "spec"));
    let pod: Pod = serde_json::from_value(json).map_err(|error| invalid(error.to_string()))?;
    if pod.metadata.name.as_ref().is_some_and(|name| name.parse::<holdfast_types::ObjectName>().is_err()) {
        return Err(invalid("its name is not a valid pod name".to_owned()));
    }
    pod.spec.as_ref().filter(|spec| !spec.containers.is_empty()).ok_or("has no container; add one")?;
    Ok(pod)
}

fn check_reach(pod: Pod, allows_unsafe: bool) -> Result<Pod, String> {
    match pod.spec.as_ref().and_then(unsafe_field).filter(|_| !allows_unsafe) {
        Some(field) => {
            Err(format!("has {field}; remove that, or set the chart value localPath.allowUnsafeHelperPodTemplate"))
        }
        None => Ok(pod),
    }
}

/// The first field with which whoever edits the ConfigMap could get more than the volume's parent folder.
fn unsafe_field(spec: &PodSpec) -> Option<&'static str> {
    fn any<T>(list: &Option<Vec<T>>) -> bool {
        list.as_ref().is_some_and(|list| !list.is_empty())
    }
    let [container] = &spec.containers[..] else { return Some("more than one container") };
    let (outer, inner) =
        (spec.security_context.clone().unwrap_or_default(), container.security_context.clone().unwrap_or_default());
    let is_set = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
    let fields = [
        ("initContainers", any(&spec.init_containers)),
        ("ephemeralContainers", any(&spec.ephemeral_containers)),
        ("volumes", any(&spec.volumes)),
        ("a host namespace", [spec.host_network, spec.host_pid, spec.host_ipc].contains(&Some(true))),
        ("nodeName", is_set(&spec.node_name)),
        ("serviceAccountName", is_set(&spec.service_account_name)),
        ("sysctls", any(&outer.sysctls)),
        ("volumeMounts", any(&container.volume_mounts)),
        ("envFrom", any(&container.env_from)),
        ("valueFrom", container.env.iter().flatten().any(|it| it.value_from.is_some())),
        ("lifecycle hooks", container.lifecycle.is_some()),
        (
            "a probe",
            [&container.liveness_probe, &container.readiness_probe, &container.startup_probe]
                .iter()
                .any(|it| it.is_some()),
        ),
        ("privileged", inner.privileged == Some(true)),
        ("added capabilities", inner.capabilities.is_some_and(|it| any(&it.add))),
        ("allowPrivilegeEscalation", inner.allow_privilege_escalation == Some(true)),
    ];
    fields.into_iter().find(|(_, is_there)| *is_there).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(text: &str, allows_unsafe: bool) -> Result<Pod, String> {
        check_reach(super::template(text)?, allows_unsafe)
    }

    #[test]
    fn a_template_that_reaches_further_needs_the_opt_out() {
        for (in_spec, in_container, field) in [
            ("hostPID: true", "", "host namespace"),
            ("volumes: [{name: a}]", "", "volumes"),
            ("initContainers: [{name: a}]", "", "initContainers"),
            ("nodeName: a", "", "nodeName"),
            ("", "securityContext: {privileged: true}", "privileged"),
            ("", "securityContext: {capabilities: {add: [SYS_ADMIN]}}", "capabilities"),
            ("", "env: [{name: a, valueFrom: {}}]", "valueFrom"),
            ("", "startupProbe: {}", "probe"),
        ] {
            let text = format!("spec: {{containers: [{{name: a, {in_container}}}], {in_spec}}}");
            assert!(template(&text, false).unwrap_err().contains(field) && template(&text, true).is_ok(), "{text}");
        }
        assert!(template("spec: {securityContext: {runAsUser: 0}, containers: [{name: a}]}", false).is_ok());
        assert!(template("spec: {containers: []}", true).is_err());
    }
}
