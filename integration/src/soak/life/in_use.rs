//! The part of a move in which a pod uses the volume, and its data changes after a round has copied it.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::ResourceExt;
use serde_json::json;

use super::state::Life;
use crate::{
    api::Objects,
    crash::Stored,
    node::Node,
    pod_status::is_ready,
    soak::{course::Detour, snapshot::Snapshot},
    test::Test,
};

const LABEL: &str = "user-of";

impl Life {
    pub(super) fn has_user(&self) -> bool {
        matches!(self.course.detour, Some(Detour::LiveMove(_)))
    }

    /// Says whether its pod runs.
    pub(super) fn start_user(&self, test: &Test, seen: &Snapshot) -> Result<bool> {
        let mut pods = seen.pods.values().filter(|pod| pod.labels().get(LABEL) == Some(&self.name)).peekable();
        let sets = Objects::<ReplicaSet>::within(test.namespace());
        if pods.peek().is_none() && sets.find(&self.name)?.is_none() {
            let pod = test.pod("user").volume("volume", json!({"persistentVolumeClaim": {"claimName": self.name}}));
            let (labels, spec) = (json!({LABEL: self.name}), pod.spec(json!({"restartPolicy": "Always"})));
            let template = json!({"metadata": {"labels": labels}, "spec": spec.into_lasting_spec("")});
            let spec = json!({"selector": {"matchLabels": labels}, "template": template});
            sets.create(json!({"metadata": {"name": self.name}, "spec": spec}))?;
        }
        Ok(pods.any(is_ready))
    }

    /// Says whether the data has been replaced, which it is once a round has ended.
    pub(super) fn rewrite_in_rounds(&mut self, to: Node, test: &Test, seen: &Snapshot) -> Result<bool> {
        let Some(it) = self.own_move(to, test, seen)? else { return Ok(false) };
        if matches!(it.status["phase"].as_str(), Some("Cancelled" | "Failed")) {
            self.attempt += 1;
        } else if it.status["rounds"]["downtimeSeconds"].is_u64() {
            self.stored = Some(Stored::write(self.pv(seen).context("the PV is gone")?)?);
            return Ok(true);
        }
        Ok(false)
    }

    pub(super) fn stop_user(&self, test: &Test) -> Result<()> {
        Objects::<ReplicaSet>::within(test.namespace()).delete(&self.name)
    }
}
