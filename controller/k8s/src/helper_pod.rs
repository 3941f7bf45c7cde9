//! Builds helper pods, placeholders, holds and probes. There is no free-form template, so no ConfigMap can lead to a
//! privileged pod.

use holdfast_core::{
    keys,
    model::{self, Helper, Place, Placeholder, short_hash},
};
use holdfast_proto::{ERASING_FOLDER, NodeName, STATE_FOLDER};
use k8s_openapi::{
    api::core::v1::{
        Capabilities, Container, HostPathVolumeSource, LocalObjectReference, PersistentVolumeClaimVolumeSource, Pod,
        PodSpec, SELinuxOptions, SeccompProfile, SecurityContext, Toleration, Volume, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

const CONTROLLER_CONTAINER: &str = "controller";
const AGENT_CONTAINER: &str = "agent";
/// It never preempts.
const PLACEHOLDER_PRIORITY: &str = "holdfast-placeholder";
const SERVICE_ACCOUNT: &str = "holdfast-helper";

const NO_SIDECAR_LABELS: &[(&str, &str)] = &[
    ("sidecar.istio.io/inject", "false"),
    ("istio.io/dataplane-mode", "none"),
    ("kuma.io/sidecar-injection", "disabled"),
];
const NO_SIDECAR_ANNOTATIONS: &[(&str, &str)] = &[
    ("sidecar.istio.io/inject", "false"),
    ("linkerd.io/inject", "disabled"),
    ("consul.hashicorp.com/connect-inject", "false"),
];

/// All that varies from one install to another.
#[derive(Debug)]
pub struct HelperTemplate {
    image: String,
    pull_secrets: Option<Vec<LocalObjectReference>>,
    selinux: Option<SELinuxOptions>,
}

impl HelperTemplate {
    pub const PROBE_CONTAINER: &str = "probe";

    /// Takes the image from the controller's own pod, so that whatever rewrote it there applies to helpers too.
    pub fn like(controller: Pod, selinux: Option<SELinuxOptions>) -> Option<Self> {
        let spec = controller.spec?;
        let image = spec.containers.into_iter().find(|container| container.name == CONTROLLER_CONTAINER)?.image?;
        Some(Self { image, pull_secrets: spec.image_pull_secrets, selinux })
    }

    /// Takes the image from the spec of an agent's pod.
    pub fn like_agent(spec: PodSpec) -> Option<Self> {
        let image = spec.containers.into_iter().find(|container| container.name == AGENT_CONTAINER)?.image?;
        Some(Self { image, pull_secrets: spec.image_pull_secrets, selinux: None })
    }

    /// A pod with no rights that writes to the claim of its own name.
    pub fn probe(&self, mut metadata: ObjectMeta, node: &NodeName) -> Pod {
        const VOLUME: &str = "volume";
        metadata.labels.get_or_insert_default().extend(map(NO_SIDECAR_LABELS, &[]).into_iter().flatten());
        metadata.annotations = map(NO_SIDECAR_ANNOTATIONS, &[]);
        let (claim_name, mount_path) = (metadata.name.clone().unwrap_or_default(), format!("/{VOLUME}"));
        let container = Container {
            name: Self::PROBE_CONTAINER.to_owned(),
            command: strings(&["holdfast-agent", "probe", &mount_path]),
            volume_mounts: Some(vec![VolumeMount { name: VOLUME.to_owned(), mount_path, ..VolumeMount::default() }]),
            security_context: Some(unprivileged()),
            ..self.container()
        };
        let persistent_volume_claim = Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
        let spec = PodSpec {
            node_name: Some(node.to_string()),
            tolerations: Some(vec![Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() }]),
            restart_policy: Some("Never".to_owned()),
            containers: vec![container],
            volumes: Some(vec![Volume { name: VOLUME.to_owned(), persistent_volume_claim, ..Volume::default() }]),
            ..PodSpec::default()
        };
        Pod { metadata, spec: Some(self.without_access(spec)), status: None }
    }

    pub fn render(&self, place: &Place) -> Pod {
        let erasing = HostPathVolumeSource {
            path: format!("{}/{STATE_FOLDER}/{ERASING_FOLDER}", place.path),
            type_: Some("Directory".to_owned()),
        };
        Pod {
            metadata: ObjectMeta {
                name: Some(Helper::pod_name(place)),
                labels: map(
                    NO_SIDECAR_LABELS,
                    &[(keys::APP_NAME, "holdfast"), (keys::APP_COMPONENT, Helper::COMPONENT)],
                ),
                annotations: map(NO_SIDECAR_ANNOTATIONS, &[(keys::POOL_PATH, place.path.as_str())]),
                ..ObjectMeta::default()
            },
            // No resources and no priority: for a critical pod, the kubelet would evict others.
            spec: Some(PodSpec {
                // Not hostname affinity: that goes through the scheduler, which a cordon stops.
                node_name: Some(place.node.to_string()),
                tolerations: Some(vec![Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() }]),
                restart_policy: Some("Never".to_owned()),
                containers: vec![self.container()],
                volumes: Some(vec![Volume {
                    name: ERASING_FOLDER.to_owned(),
                    host_path: Some(erasing),
                    ..Volume::default()
                }]),
                ..self.without_access(PodSpec::default())
            }),
            status: None,
        }
    }

    /// Completes a spec that has only scheduling fields. The pod does nothing, and could do nothing.
    pub fn placeholder(&self, placeholder: &Placeholder, mut spec: PodSpec) -> Pod {
        let init = spec.init_containers.iter_mut().flatten().map(|it| (it.restart_policy.is_some(), it));
        for (stays, container) in spec.containers.iter_mut().map(|it| (true, it)).chain(init) {
            container.image = Some(self.image.clone());
            container.image_pull_policy = Some("IfNotPresent".to_owned());
            container.command = strings(&["holdfast-agent", if stays { "hold" } else { "--version" }]);
            container.security_context = Some(unprivileged());
        }
        let text = serde_json::to_string(placeholder).unwrap_or_default();
        let name = short_hash(&format!("{:?} {}", placeholder.holder, placeholder.is_strict));
        Pod {
            metadata: ObjectMeta {
                name: Some(format!("holdfast-placeholder-{name}")),
                labels: map(NO_SIDECAR_LABELS, &[(keys::APP_NAME, "holdfast"), (keys::APP_COMPONENT, "placeholder")]),
                annotations: map(NO_SIDECAR_ANNOTATIONS, &[(keys::PLACEHOLDER, &text)]),
                ..ObjectMeta::default()
            },
            spec: Some(PodSpec {
                priority_class_name: Some(PLACEHOLDER_PRIORITY.to_owned()),
                ..self.without_access(spec)
            }),
            status: None,
        }
    }

    /// A pod that does nothing, and that Karpenter's drain waits for. It would not for one that tolerates its taint.
    pub fn hold(&self, node: &NodeName, owner: Option<OwnerReference>) -> Pod {
        let container = Container {
            name: model::Pod::HOLD_COMPONENT.to_owned(),
            command: strings(&["holdfast-agent", "hold"]),
            volume_mounts: None,
            security_context: Some(unprivileged()),
            ..self.container()
        };
        let (operator, effect) = (Some("Exists".to_owned()), Some("NoExecute".to_owned()));
        let spec = PodSpec {
            node_name: Some(node.to_string()),
            tolerations: Some(vec![Toleration { operator, effect, ..Toleration::default() }]),
            containers: vec![container],
            ..PodSpec::default()
        };
        let labels = [(keys::APP_NAME, "holdfast"), (keys::APP_COMPONENT, model::Pod::HOLD_COMPONENT)];
        let metadata = ObjectMeta {
            name: Some(format!("holdfast-hold-{}", short_hash(node.as_str()))),
            labels: map(NO_SIDECAR_LABELS, &labels),
            annotations: map(NO_SIDECAR_ANNOTATIONS, &[(keys::DO_NOT_DISRUPT, "true")]),
            owner_references: owner.map(|it| vec![it]),
            ..ObjectMeta::default()
        };
        Pod { metadata, spec: Some(self.without_access(spec)), status: None }
    }

    fn without_access(&self, spec: PodSpec) -> PodSpec {
        PodSpec {
            service_account_name: Some(SERVICE_ACCOUNT.to_owned()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            image_pull_secrets: self.pull_secrets.clone(),
            ..spec
        }
    }

    fn container(&self) -> Container {
        let mount_path = format!("/{ERASING_FOLDER}");
        Container {
            name: Helper::CONTAINER.to_owned(),
            image: Some(self.image.clone()),
            // The node's agent runs the same image.
            image_pull_policy: Some("IfNotPresent".to_owned()),
            command: strings(&["holdfast-agent", "erase", "--linger", &mount_path]),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            volume_mounts: Some(vec![VolumeMount {
                name: ERASING_FOLDER.to_owned(),
                mount_path,
                ..VolumeMount::default()
            }]),
            security_context: Some(SecurityContext {
                run_as_user: Some(0),
                se_linux_options: self.selinux.clone(),
                ..confined(&["DAC_OVERRIDE", "FOWNER"])
            }),
            ..Container::default()
        }
    }
}

fn unprivileged() -> SecurityContext {
    SecurityContext { run_as_user: Some(65532), run_as_non_root: Some(true), ..confined(&[]) }
}

fn confined(capabilities: &[&str]) -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { drop: strings(&["ALL"]), add: strings(capabilities) }),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
        ..SecurityContext::default()
    }
}

fn map(fixed: &[(&str, &str)], own: &[(&str, &str)]) -> Option<std::collections::BTreeMap<String, String>> {
    Some(fixed.iter().chain(own).map(|(key, value)| (key.to_string(), value.to_string())).collect())
}

fn strings(items: &[&str]) -> Option<Vec<String>> {
    Some(items.iter().map(ToString::to_string).collect())
}
