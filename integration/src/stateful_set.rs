//! StatefulSets.

use anyhow::Result;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use serde_json::{Value, json};

use crate::{api::Objects, claim::Class, pod::PodDraft, pod_status::is_ready, test::Test};

/// The pods of the StatefulSet `db`.
pub struct Replicas(Objects<Pod>);

impl Test {
    /// Makes the StatefulSet `db`. Its pods start side by side, mount a claim for each of `templates` at
    /// `/<template>`, run `script`, and stay.
    pub fn stateful_set(
        &self,
        count: u32,
        class: &Class,
        templates: &[&str],
        pod: PodDraft,
        script: &str,
    ) -> Result<Replicas> {
        let pod = templates.iter().fold(pod, |pod, name| pod.mount_point(name, json!({})));
        let template = |name| json!({"metadata": {"name": name}, "spec": class.claim_spec()});
        let labels = json!({"app": "db"});
        let spec = json!({
            "replicas": count,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": pod.spec(json!({"restartPolicy": "Always"})).into_lasting_spec(script),
            },
            "volumeClaimTemplates": templates.iter().map(template).collect::<Value>(),
        });
        Objects::<StatefulSet>::within(self.namespace()).create(json!({"metadata": {"name": "db"}, "spec": spec}))?;
        Ok(Replicas(Objects::within(self.namespace())))
    }
}

impl Replicas {
    /// Waits until a replica is Ready, and returns its pod.
    pub fn ready(&self, ordinal: u32) -> Result<Pod> {
        self.0.wait(&format!("db-{ordinal}"), "Ready", is_ready)
    }

    /// Deletes a replica's pod, and does not wait.
    pub fn delete(&self, ordinal: u32) -> Result<()> {
        self.0.delete(&format!("db-{ordinal}"))
    }
}
