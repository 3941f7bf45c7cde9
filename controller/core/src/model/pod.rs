//! A Pod: a user of claims, a taker of a node's pod slots, or one of Holdfast's helpers.

use holdfast_types::{NodeName, ObjectName, text::printable};
use k8s_openapi::api::core::v1::{self as core, PodStatus};
use serde::{Deserialize, Serialize};

use super::{ObjectKey, Place, SchedulingConstraints, ScriptRun, annotation};
use crate::{keys, model::takeover::Install};

/// Reasons for waiting that need no one's help to end.
const STARTING: &[&str] = &["", "ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: ObjectKey,
    pub uid: String,
    pub node: Option<NodeName>,
    pub ready: bool,
    pub finished: bool,
    /// When it was made, in seconds by the API server's clock, while it has not started.
    pub pending_since: Option<i64>,
    /// The UID of what will make it again if it is deleted.
    pub controller: Option<String>,
    pub terminating: bool,
    pub claims: Vec<ObjectKey>,
    pub helper: Option<Box<Helper>>,
    pub role: Option<Box<Role>>,
}

/// What a pod says that it is. Anyone can say so, and it counts only in the right namespace.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Script(ScriptRun, HelperState),
    /// It runs local-path-provisioner under this name.
    Provisioner(String),
    Placeholder(Placeholder),
    /// It keeps Karpenter from ending its node's machine.
    Hold,
    /// With the end of its grace period, in seconds since 1970, once it is being deleted.
    Agent {
        ends_by: Option<i64>,
    },
    /// It has claims, and the scheduler has found no node for it.
    Unschedulable(Box<SchedulingConstraints>),
    /// Any other that has claims and has not finished.
    User {
        /// In seconds, by the API server's clock.
        created: i64,
        /// As JSON, which takes a fraction of the memory: there are many such pods, and few are ever asked.
        needs: Box<str>,
    },
}

/// A pod of Holdfast's for which the scheduler chooses the node that volumes will move to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placeholder {
    pub holder: PlaceholderOwner,
    /// Always true. The first release made one that was not, and does not know a placeholder without this.
    pub is_strict: bool,
    /// Of its spec, which goes out of date.
    pub hash: String,
}

/// Whose task a placeholder serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlaceholderOwner {
    Move(ObjectName),
    Pod(ObjectKey),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Helper {
    pub place: Place,
    pub state: HelperState,
}

/// Judged by the helper's own container, whatever else was injected into the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HelperState {
    Starting,
    CannotStart(String),
    Running,
    Succeeded,
    /// With the end of its log.
    Failed {
        exit_code: i32,
        log: String,
    },
}

impl Helper {
    pub const COMPONENT: &str = "helper";
    pub const CONTAINER: &str = "erase";

    /// The API server allows one pod of a name, and so one helper for each place, however many leaders there are.
    pub fn pod_name(place: &Place) -> String {
        format!("holdfast-erase-{}", place.hash())
    }
}

impl Pod {
    pub const HOLD_COMPONENT: &str = "hold";

    /// Only a pod in `own_namespace` can be a helper: anyone can copy a label.
    pub fn digest(pod: core::Pod, own_namespace: &str) -> Option<Self> {
        let (meta, spec, status) = (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let key = ObjectKey::of(&meta)?;
        let node: Option<NodeName> = spec.node_name.as_ref().and_then(|name| name.parse().ok());
        let claim = |volume: &core::Volume| {
            let ephemeral = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", key.name, volume.name));
            let name = volume.persistent_volume_claim.as_ref().map(|it| it.claim_name.clone()).or_else(ephemeral)?;
            Some(ObjectKey { namespace: key.namespace.clone(), name: name.parse().ok()? })
        };
        let helper = || {
            let component = meta.labels.as_ref()?.get(keys::APP_COMPONENT)?;
            let place = Place { node: node.clone()?, path: annotation(&meta, keys::POOL_PATH)?.parse().ok()? };
            let ours = key.namespace.as_str() == own_namespace && component == Helper::COMPONENT;
            ours.then(|| Box::new(Helper { place, state: helper_state(&status, Helper::CONTAINER) }))
        };
        let script = || {
            let run = serde_json::from_str(annotation(&meta, keys::SCRIPT)?).ok()?;
            Some(Role::Script(run, helper_state(&status, &spec.containers.first()?.name)))
        };
        let provisioner = || Install::served_by(&spec).map(Role::Provisioner);
        let placeholder = || {
            let text = annotation(&meta, keys::PLACEHOLDER).filter(|_| key.namespace.as_str() == own_namespace)?;
            serde_json::from_str(text).ok().map(Role::Placeholder)
        };
        let agent = || {
            let has = |key, value| meta.labels.as_ref().and_then(|it| it.get(key)).is_some_and(|it| it == value);
            let ends_by = meta.deletion_timestamp.as_ref().map(|time| time.0.as_second());
            let is_ours = key.namespace.as_str() == own_namespace && has(keys::APP_NAME, "holdfast");
            (is_ours && has(keys::APP_COMPONENT, "agent")).then_some(Role::Agent { ends_by })
        };
        let hold = || {
            let component = meta.labels.as_ref()?.get(keys::APP_COMPONENT)?;
            (key.namespace.as_str() == own_namespace && component == Self::HOLD_COMPONENT).then_some(Role::Hold)
        };
        let claims: Vec<_> = spec.volumes.iter().flatten().filter_map(claim).collect();
        let unschedulable = || {
            let is_refused = status.conditions.iter().flatten().any(|it| it.reason.as_deref() == Some("Unschedulable"));
            let waits = is_refused && node.is_none() && !claims.is_empty() && meta.deletion_timestamp.is_none();
            waits.then(|| Role::Unschedulable(Box::new(SchedulingConstraints::of(&spec, meta.labels.as_ref()))))
        };
        let finished = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let user = || {
            let needs =
                (!claims.is_empty() && !finished).then(|| SchedulingConstraints::of(&spec, meta.labels.as_ref()))?;
            let created = meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
            Some(Role::User { created, needs: serde_json::to_string(&needs).ok()?.into() })
        };
        let role = unschedulable()
            .or_else(script)
            .or_else(provisioner)
            .or_else(placeholder)
            .or_else(agent)
            .or_else(hold)
            .or_else(user)
            .map(Box::new);
        let is_pending = status.phase.as_deref() == Some("Pending");
        Some(Self {
            claims,
            pending_since: meta.creation_timestamp.as_ref().filter(|_| is_pending).map(|time| time.0.as_second()),
            helper: helper(),
            role,
            ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            controller: meta
                .owner_references
                .iter()
                .flatten()
                .find(|it| it.controller == Some(true))
                .map(|it| it.uid.clone()),
            finished,
            terminating: meta.deletion_timestamp.is_some(),
            uid: meta.uid.unwrap_or_default(),
            node,
            key,
        })
    }

    pub fn script(&self) -> Option<(&ScriptRun, &HelperState)> {
        if let Role::Script(run, state) = self.role.as_deref()? { Some((run, state)) } else { None }
    }

    pub fn placeholder(&self) -> Option<&Placeholder> {
        if let Role::Placeholder(placeholder) = self.role.as_deref()? { Some(placeholder) } else { None }
    }

    pub fn is_hold(&self) -> bool {
        self.role.as_deref() == Some(&Role::Hold)
    }

    /// See [`Role::Agent`].
    pub fn agent(&self) -> Option<Option<i64>> {
        if let Role::Agent { ends_by } = self.role.as_deref()? { Some(*ends_by) } else { None }
    }

    pub fn needs(&self) -> Option<&SchedulingConstraints> {
        if let Role::Unschedulable(needs) = self.role.as_deref()? { Some(needs) } else { None }
    }

    /// What a pod with claims asks of a node, also if it has one.
    pub fn needs_anywhere(&self) -> Option<SchedulingConstraints> {
        match self.role.as_deref()? {
            Role::User { needs, .. } => serde_json::from_str(needs).ok(),
            _ => self.needs().cloned(),
        }
    }

    /// When a pod with claims was made, unless it is unschedulable or has finished.
    pub fn created(&self) -> Option<i64> {
        if let Role::User { created, .. } = self.role.as_deref()? { Some(*created) } else { None }
    }

    /// Whether it has, or may yet get, its volumes mounted.
    pub fn holds_volumes(&self) -> bool {
        self.node.is_some() && !self.finished
    }

    /// The name under which it provisions, while it may.
    pub fn provisioner(&self) -> Option<&String> {
        if let Role::Provisioner(name) = self.role.as_deref().filter(|_| !self.finished)? { Some(name) } else { None }
    }

    /// Whether it runs, or still may.
    pub fn is_live(&self) -> bool {
        !self.finished && !self.terminating
    }
}

pub fn helper_state(status: &PodStatus, container: &str) -> HelperState {
    let cannot_start = |reason: Option<String>, message: Option<String>| {
        HelperState::CannotStart(printable(
            &[reason, message].into_iter().flatten().collect::<Vec<_>>().join(": "),
            400,
        ))
    };
    let container = status.container_statuses.iter().flatten().find(|it| it.name == container);
    let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
    match (state.terminated, state.waiting) {
        (Some(end), _) if end.exit_code == 0 => HelperState::Succeeded,
        (Some(end), _) if matches!(end.reason.as_deref(), Some("StartError" | "ContainerCannotRun")) => {
            cannot_start(end.reason, end.message)
        }
        (Some(end), _) => {
            let log = end.message.or(status.message.clone()).or(end.reason).unwrap_or_default();
            HelperState::Failed { exit_code: end.exit_code, log }
        }
        _ if status.phase.as_deref() == Some("Failed") => cannot_start(status.reason.clone(), status.message.clone()),
        _ if state.running.is_some() => HelperState::Running,
        (_, Some(wait)) if !STARTING.contains(&wait.reason.as_deref().unwrap_or_default()) => {
            cannot_start(wait.reason, wait.message)
        }
        _ => HelperState::Starting,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state(phase: &str, state: Value) -> HelperState {
        let container = |name, state| json!({"name": name, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
        let containers = [container("sidecar", json!({"running": {}})), container("erase", state)];
        let status = json!({"phase": phase, "reason": "OutOfpods", "containerStatuses": containers});
        helper_state(&serde_json::from_value(status).unwrap(), "erase")
    }

    #[test]
    fn a_helper_is_judged_by_its_own_container() {
        assert_eq!(state("Running", json!({"terminated": {"exitCode": 0}})), HelperState::Succeeded);
        let failed = HelperState::Failed { exit_code: 1, log: "why".into() };
        assert_eq!(state("Running", json!({"terminated": {"exitCode": 1, "message": "why"}})), failed);
        assert_eq!(state("Pending", json!({"waiting": {"reason": "ContainerCreating"}})), HelperState::Starting);
        assert_eq!(
            state("Pending", json!({"waiting": {"reason": "ErrImagePull"}})),
            HelperState::CannotStart("ErrImagePull".into())
        );
        assert_eq!(state("Failed", json!({})), HelperState::CannotStart("OutOfpods".into()));
    }

    #[test]
    fn a_tenants_pod_cannot_pose_as_a_helper() {
        let pod = json!({
            "metadata": {
                "namespace": "tenant", "name": "p",
                "labels": {keys::APP_COMPONENT: "helper"}, "annotations": {keys::POOL_PATH: "/data"},
            },
            "spec": {"nodeName": "a", "containers": []},
        });
        let digest = |own| Pod::digest(serde_json::from_value(pod.clone()).unwrap(), own).unwrap().helper;
        assert!(digest("holdfast-system").is_none() && digest("tenant").is_some());
    }
}
