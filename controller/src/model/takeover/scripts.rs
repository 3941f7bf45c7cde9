//! The pods that run a user's own setup and teardown.

use std::{collections::BTreeMap, time::Duration};

use holdfast_proto::text::printable;
use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, EnvVar, HostPathVolumeSource, KeyToPath, Pod, PodSpec, Toleration, Volume,
    VolumeMount,
};

use super::{
    config_json::ConfigJson,
    stock::{self, Stock},
};
use crate::{
    keys,
    model::{ObjectKey, ScriptRun, Stage},
    settings::{LocalPath, yaml},
};

const TEMPLATE_KEY: &str = "helperPod.yaml";
const SCRIPT_FOLDER: &str = "/script";
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Scripts {
    settings: LocalPath,
    template: Pod,
    setup: Option<Program>,
    teardown: Option<Program>,
    /// The ConfigMap's keys that a pod is given.
    mounted: Vec<&'static str>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
enum Program {
    Script,
    Command(String),
}

/// All that a script is told.
#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub run: ScriptRun,
    pub bytes: u64,
    /// User, group and permissions.
    pub access: [String; 3],
}

impl Stage {
    /// The script's key, and the action that it is told.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Setup => ("setup", "create"),
            Self::Teardown => ("teardown", "delete"),
        }
    }
}

impl Scripts {
    pub(super) fn parse(
        settings: &LocalPath,
        json: &ConfigJson,
        data: &BTreeMap<String, String>,
    ) -> Result<(Self, Stock), String> {
        let template = data.get(TEMPLATE_KEY).map(|text| template(text, settings.allow_unsafe_helper_pod_template));
        let template = template.transpose().map_err(|problem| format!("{TEMPLATE_KEY} {problem}"))?;
        // The directory would belong to whoever the script runs as.
        let runs_as_root = template.as_ref().and_then(|pod| pod.spec.as_ref()).is_none_or(runs_as_root);
        let stock =
            data.get("setup").map_or(Some(Stock::default()), |script| stock::setup(script).filter(|_| runs_as_root));
        let program = |command: &Option<String>, is_stock: bool| {
            command.clone().map(Program::Command).or((!is_stock).then_some(Program::Script))
        };
        let setup = program(&json.setup_command, stock.is_some());
        let teardown =
            program(&json.teardown_command, data.get("teardown").is_none_or(|script| stock::is_teardown(script)));
        if template.is_none() && (setup.is_some() || teardown.is_some()) {
            return Err(format!(
                "it has a script or command of its own, and no key {TEMPLATE_KEY} to run that with; add it"
            ));
        }
        let keys = [("setup", &json.setup_command), ("teardown", &json.teardown_command)];
        let mounted = keys.into_iter().filter(|(key, command)| command.is_none() && data.contains_key(*key));
        let scripts = Self {
            settings: settings.clone(),
            template: template.unwrap_or_default(),
            setup,
            teardown,
            mounted: mounted.map(|(key, _)| key).collect(),
            timeout: json.timeout,
        };
        Ok((scripts, stock.unwrap_or_default()))
    }

    /// Whether the stage needs a pod.
    pub fn has(&self, stage: Stage) -> bool {
        self.program(stage).is_some()
    }

    fn program(&self, stage: Stage) -> Option<&Program> {
        match stage {
            Stage::Setup => self.setup.as_ref(),
            Stage::Teardown => self.teardown.as_ref(),
        }
    }

    pub fn pod_key(&self, run: &ScriptRun) -> Option<ObjectKey> {
        let stem = self.template.metadata.name.as_deref().unwrap_or("helper-pod");
        let name = format!(
            "{}-{}-{}",
            stem[..stem.floor_char_boundary(MAX_NAME_BYTES - 48)].trim_end_matches('.'),
            run.stage.words().1,
            run.volume
        );
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim_end_matches(['-', '.']);
        ObjectKey::new(self.settings.namespace.as_str(), name)
    }

    pub fn pod(&self, Invocation { run, bytes, access }: &Invocation) -> Option<Pod> {
        let (mut pod, key, (parent, leaf)) = (self.template.clone(), self.pod_key(run)?, run.path.rsplit_once('/')?);
        (pod.metadata.namespace, pod.metadata.name) = (Some(key.namespace.to_string()), Some(key.name.to_string()));
        pod.metadata.annotations.get_or_insert_default().insert(keys::SCRIPT.into(), serde_json::to_string(run).ok()?);

        let spec = pod.spec.as_mut()?;
        spec.node_name.get_or_insert(run.node.to_string());
        spec.service_account_name = Some(self.settings.service_account.to_string());
        spec.restart_policy = Some("Never".to_owned());
        // Only a NoExecute taint can stop a pod that names its node, and cleanup must go on under one.
        spec.tolerations
            .get_or_insert_default()
            .push(Toleration { operator: Some("Exists".into()), ..Toleration::default() });
        spec.volumes.get_or_insert_default().extend(self.volumes(parent));

        let container = spec.containers.first_mut()?;
        if !self.mounted.is_empty() {
            mount(container, "script", SCRIPT_FOLDER).mount_path = SCRIPT_FOLDER.to_owned();
        }
        let directory = format!("{}/{leaf}", mount(container, "data", parent).mount_path.trim_end_matches('/'));
        let ((script, action), size) = (run.stage.words(), bytes.to_string());
        container.command = Some(match self.program(run.stage)? {
            Program::Script => vec!["/bin/sh".to_owned(), format!("{SCRIPT_FOLDER}/{script}")],
            Program::Command(command) => vec![command.clone()],
        });
        container.args = Some(["-p", &directory, "-s", &size, "-m", "Filesystem", "-a", action].map(literal).into());
        let names = ["VOL_DIR", "VOL_MODE", "VOL_SIZE_BYTES", "VOL_USER", "VOL_GROUP", "VOL_PERM"];
        let values = [&directory, "Filesystem", &size, &access[0], &access[1], &access[2]];
        let variable =
            |(name, value): (&str, _)| EnvVar { name: name.into(), value: Some(literal(value)), value_from: None };
        container.env.get_or_insert_default().extend(names.into_iter().zip(values).map(variable));
        container.termination_message_policy = Some("FallbackToLogsOnError".to_owned());
        Some(pod)
    }

    fn volumes(&self, parent: &str) -> impl Iterator<Item = Volume> {
        let host_path = Some(HostPathVolumeSource { path: parent.to_owned(), type_: Some("DirectoryOrCreate".into()) });
        let item = |key: &&str| KeyToPath { key: key.to_string(), path: key.to_string(), mode: None };
        let config_map = Some(ConfigMapVolumeSource {
            name: self.settings.config_map.to_string(),
            items: Some(self.mounted.iter().map(item).collect()),
            ..ConfigMapVolumeSource::default()
        });
        let scripts =
            (!self.mounted.is_empty()).then(|| Volume { name: "script".into(), config_map, ..Volume::default() });
        [Volume { name: "data".into(), host_path, ..Volume::default() }].into_iter().chain(scripts)
    }
}

/// The kubelet would expand `$(NAME)` in a tenant's text.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The template's own mount of this name, or else a new one at `path`.
fn mount<'a>(container: &'a mut Container, name: &str, path: &str) -> &'a mut VolumeMount {
    let mounts = container.volume_mounts.get_or_insert_default();
    let position = mounts.iter().position(|it| it.name == name).unwrap_or_else(|| {
        mounts.push(VolumeMount { name: name.to_owned(), ..VolumeMount::default() });
        mounts.len() - 1
    });
    let mount = &mut mounts[position];
    if mount.mount_path.is_empty() {
        path.clone_into(&mut mount.mount_path);
    }
    mount
}

fn runs_as_root(spec: &PodSpec) -> bool {
    let own =
        spec.containers.first().and_then(|it| it.security_context.as_ref()).map(|it| [it.run_as_user, it.run_as_group]);
    let pod = spec.security_context.as_ref().map(|it| [it.run_as_user, it.run_as_group]);
    own.into_iter().chain(pod).flatten().flatten().all(|id| id == 0)
}

fn template(text: &str, allows_unsafe: bool) -> Result<Pod, String> {
    let invalid = |error: String| format!("is no valid pod: {}", printable(&error, 300));
    yaml::check_length(text).map_err(|error| invalid(error.to_string()))?;
    let mut json: serde_json::Value =
        serde_saphyr::from_str_with_options(text, yaml::options()).map_err(|error| invalid(yaml::explain(&error)))?;
    json.as_object_mut().into_iter().for_each(|object| object.retain(|key, _| key == "metadata" || key == "spec"));
    let pod: Pod = serde_json::from_value(json).map_err(|error| invalid(error.to_string()))?;
    if pod.metadata.name.as_ref().is_some_and(|name| name.parse::<holdfast_proto::ObjectName>().is_err()) {
        return Err(invalid("its name is none that a pod can have".to_owned()));
    }
    let spec = pod.spec.as_ref().filter(|spec| !spec.containers.is_empty()).ok_or("has no container; add one")?;
    match unsafe_field(spec).filter(|_| !allows_unsafe) {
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
        ("runAsUser or runAsGroup 0", [outer.run_as_user, outer.run_as_group].contains(&Some(0))),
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

    #[test]
    fn a_template_that_reaches_further_needs_the_opt_out() {
        for (in_spec, in_container, field) in [
            ("hostPID: true", "", "host namespace"),
            ("volumes: [{name: a}]", "", "volumes"),
            ("initContainers: [{name: a}]", "", "initContainers"),
            ("nodeName: a", "", "nodeName"),
            ("securityContext: {runAsUser: 0}", "", "runAsUser"),
            ("", "securityContext: {privileged: true}", "privileged"),
            ("", "securityContext: {capabilities: {add: [SYS_ADMIN]}}", "capabilities"),
            ("", "env: [{name: a, valueFrom: {}}]", "valueFrom"),
            ("", "startupProbe: {}", "probe"),
        ] {
            let text = format!("spec: {{containers: [{{name: a, {in_container}}}], {in_spec}}}");
            assert!(template(&text, false).unwrap_err().contains(field) && template(&text, true).is_ok(), "{text}");
        }
        assert!(
            template("spec: {containers: [{name: a, securityContext: {readOnlyRootFilesystem: true}}]}", false).is_ok()
        );
        assert!(template("spec: {containers: []}", true).is_err());
    }
}
