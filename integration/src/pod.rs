//! Pods that run a shell script.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{Objects, merge};
use crate::claim::Claim;
use crate::events::Events;
use crate::lab::kubectl;
use crate::node::Node;
use crate::pod_status::{has_ended, is_ready, node_of, termination};
use crate::test::Test;

const CONTAINER: &str = "main";
/// The first process of a container ignores SIGTERM unless it has a trap.
const IDLE: &str = "touch /tmp/ready; trap exit TERM; sleep 3600 & wait";

impl Test {
    /// Drafts a busybox pod.
    pub fn pod(&self, name: &str) -> PodDraft {
        PodDraft {
            namespace: self.namespace().to_owned(),
            name: name.to_owned(),
            labels: json!({}),
            spec: json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false}),
            volumes: Vec::new(),
            mounts: Vec::new(),
            devices: Vec::new(),
            nodes: Vec::new(),
            expressions: Vec::new(),
        }
    }
}

/// A pod that is yet to be made.
#[must_use]
pub struct PodDraft {
    namespace: String,
    name: String,
    labels: Value,
    spec: Value,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
    devices: Vec<Value>,
    nodes: Vec<Node>,
    expressions: Vec<Value>,
}

impl PodDraft {
    /// Lets the scheduler choose this node. Said twice, it may choose either. Labels play no part.
    pub fn on(mut self, node: Node) -> Self {
        self.nodes.push(node);
        self
    }

    /// Narrows the choice among the nodes given to [`PodDraft::on`] by a label expression.
    pub fn requiring(mut self, key: &str, operator: &str, value: &str) -> Self {
        self.expressions.push(json!({"key": key, "operator": operator, "values": [value]}));
        self
    }

    /// Mounts a claim at `/<its name>`.
    pub fn mount(self, claim: &Claim) -> Self {
        let name = claim.name();
        self.volume(&name, json!({"persistentVolumeClaim": {"claimName": name}}))
    }

    /// Gives it a block claim as `/dev/<its name>`.
    pub fn device(mut self, claim: &Claim) -> Self {
        let name = claim.name();
        self.volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
        self.devices.push(json!({"name": name, "devicePath": format!("/dev/{name}")}));
        self
    }

    /// Mounts any volume source at `/<name>`.
    pub fn volume(mut self, name: &str, mut source: Value) -> Self {
        source["name"] = json!(name);
        self.volumes.push(source);
        self.mount_point(name, json!({}))
    }

    /// Mounts a volume of the pod at `/<name>`, unless `fields` of the mount say otherwise.
    pub fn mount_point(mut self, name: &str, fields: Value) -> Self {
        let mut mount = json!({"name": name, "mountPath": format!("/{name}")});
        merge(&mut mount, fields);
        self.mounts.push(mount);
        self
    }

    /// Runs as this user and group ID.
    pub fn user(self, id: u32) -> Self {
        self.spec(json!({"securityContext": {"runAsUser": id, "runAsGroup": id}}))
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels[key] = json!(value);
        self
    }

    /// Sets any other fields of the spec.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.spec, fields);
        self
    }

    /// The spec of a pod that runs `script` up to its first failure, and leaves its output as termination message.
    pub fn into_spec(self, script: &str) -> Value {
        let mut spec = json!({
            "volumes": self.volumes,
            "containers": [{
                "name": CONTAINER,
                "image": "busybox",
                "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-ec", format!("exec >/dev/termination-log 2>&1\n{script}")],
                "volumeMounts": self.mounts,
                "volumeDevices": self.devices,
            }],
        });
        let term = |node: &Node| {
            let name = json!({"key": "metadata.name", "operator": "In", "values": [node.0]});
            json!({"matchFields": [name], "matchExpressions": self.expressions})
        };
        if !self.nodes.is_empty() {
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] =
                self.nodes.iter().map(term).collect();
        }
        merge(&mut spec, self.spec);
        spec
    }

    /// The spec of a pod that runs `script`, becomes Ready, and stays until it is deleted.
    pub fn into_lasting_spec(self, script: &str) -> Value {
        let mut spec = self.into_spec(&format!("{script}\n{IDLE}"));
        spec["containers"][0]["startupProbe"] =
            json!({"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1, "failureThreshold": 600});
        spec
    }

    /// Makes the pod, and does not wait.
    pub fn start(self, script: &str) -> Result<TestPod> {
        self.create(|draft| draft.into_spec(script))
    }

    /// Makes a pod that runs `script` and stays, and does not wait.
    pub fn start_lasting(self, script: &str) -> Result<TestPod> {
        self.create(|draft| draft.into_lasting_spec(script))
    }

    /// Runs `script` to a successful end, and removes the pod.
    pub fn run(self, script: &str) -> Result<Finished> {
        self.start(script)?.finish()
    }

    /// Runs `script` to a successful end, and keeps the pod running.
    pub fn run_and_stay(self, script: &str) -> Result<TestPod> {
        let pod = self.start_lasting(script)?;
        let state = pod.objects().wait(&pod.0.name_any(), "Ready", |pod| is_ready(pod) || has_ended(pod))?;
        ensure!(is_ready(&state), "the pod {} ended: {:?}", state.name_any(), termination(&state, CONTAINER));
        Ok(pod)
    }

    fn create(self, spec: impl FnOnce(Self) -> Value) -> Result<TestPod> {
        let (pods, name, labels) = (Objects::within(&self.namespace), self.name.clone(), self.labels.clone());
        pods.create(json!({"metadata": {"name": name, "labels": labels}, "spec": spec(self)})).map(TestPod)
    }
}

/// A pod that a test has made.
pub struct TestPod(Pod);

/// What a successful pod leaves.
pub struct Finished {
    /// The node that it ran on.
    pub node: String,
    /// What it printed, up to 4 KiB.
    pub output: String,
}

impl TestPod {
    /// The pod as it is now.
    pub fn get(&self) -> Result<Pod> {
        self.objects().get(&self.0.name_any())
    }

    /// Its Events.
    pub fn events(&self) -> Events {
        Events::of(&self.0)
    }

    /// Whether it is Ready, and not on its way out.
    pub fn is_ready(&self) -> Result<bool> {
        Ok(is_ready(&self.get()?))
    }

    /// Waits until the scheduler finds no node for it, with a message that has all the `words`.
    pub fn wait_unschedulable(&self, words: &[&str]) -> Result<()> {
        Events::of(&self.0).warning("FailedScheduling", words).map(drop)
    }

    /// Waits until the kubelet cannot mount its volume.
    pub fn wait_mount_refused(&self) -> Result<()> {
        Events::of(&self.0).warning("FailedMount", &["does not exist"]).map(drop)
    }

    /// Runs a script in it, and returns what that printed.
    pub fn exec(&self, script: &str) -> Result<String> {
        kubectl(&["exec", "-n", &self.0.namespace().unwrap_or_default(), &self.0.name_any(), "--", "sh", "-ec", script])
    }

    /// Waits for its script to succeed, and removes it.
    pub fn finish(self) -> Result<Finished> {
        let name = self.0.name_any();
        let pod = self.objects().wait(&name, "finished", has_ended)?;
        let end =
            termination(&pod, CONTAINER).with_context(|| format!("the pod {name} never ran: {:?}", pod.status))?;
        let output = end.message.as_deref().unwrap_or_default().trim_end().to_owned();
        ensure!(end.exit_code == 0, "the pod {name} ended with {}: {output}", end.exit_code);
        self.delete()?;
        Ok(Finished { node: node_of(&pod).unwrap_or_default().to_owned(), output })
    }

    /// Deletes it, and waits until it is gone.
    pub fn delete(self) -> Result<()> {
        self.objects().delete(&self.0.name_any())?;
        self.objects().wait_gone(&self.0.name_any())
    }

    fn objects(&self) -> Objects<Pod> {
        Objects::within(&self.0.namespace().unwrap_or_default())
    }
}
