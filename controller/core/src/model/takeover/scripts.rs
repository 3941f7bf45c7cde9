//! Builds the pods that run a user's own setup and teardown.

use std::time::Duration;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, EnvVar, HostPathVolumeSource, KeyToPath, Pod, Toleration, Volume, VolumeMount,
};

use crate::{
    keys,
    model::{ObjectKey, ScriptRun, Stage},
    settings::LocalPath,
};

const SCRIPT_FOLDER: &str = "/script";
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Scripts {
    pub settings: LocalPath,
    /// Or why no pod can be made. That matters only to a stage that needs one.
    pub template: Result<Pod, String>,
    pub setup: Option<Program>,
    pub teardown: Option<Program>,
    /// The ConfigMap's keys that a pod is given.
    pub mounted: Vec<&'static str>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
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
    /// Whether the stage needs a pod.
    pub fn has(&self, stage: Stage) -> bool {
        self.program(stage).is_some()
    }

    /// Why the stage needs a pod and cannot have one. It completes "because".
    pub fn obstacle(&self, stage: Stage) -> Option<String> {
        let (flaw, LocalPath { namespace, config_map, .. }) = (self.template.as_ref().err()?, &self.settings);
        let script = stage.words().0;
        self.has(stage)
            .then(|| format!("the {script} script of ConfigMap {namespace}/{config_map} needs a pod, and {flaw}"))
    }

    fn program(&self, stage: Stage) -> Option<&Program> {
        match stage {
            Stage::Setup => self.setup.as_ref(),
            Stage::Teardown => self.teardown.as_ref(),
        }
    }

    pub fn pod_key(&self, run: &ScriptRun) -> Option<ObjectKey> {
        let stem = self.template.as_ref().ok()?.metadata.name.as_deref().unwrap_or("helper-pod");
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
        let (mut pod, key, (parent, leaf)) =
            (self.template.clone().ok()?, self.pod_key(run)?, run.path.rsplit_once('/')?);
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
