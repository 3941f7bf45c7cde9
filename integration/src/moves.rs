//! VolumeMoves.

use anyhow::{Result, ensure};
use k8s_openapi::ClusterResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Objects;
use crate::claim::Claim;
use crate::node::Node;
use crate::test::Test;

const ENDS: [&str; 3] = ["Succeeded", "Cancelled", "Failed"];

/// A VolumeMove, as it was when it was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMove {
    api_version: String,
    kind: String,
    metadata: ObjectMeta,
    /// Its spec.
    pub spec: Value,
    /// Its journal.
    #[serde(default, skip_serializing)]
    pub status: Value,
}

holdfast_proto::custom_resource!(VolumeMove, "VolumeMove", "volumemoves", ClusterResourceScope);

impl Test {
    /// Asks for a move, and does not wait.
    pub fn start_move(&self, claim: &Claim, to: Node) -> Result<VolumeMove> {
        VolumeMove::start(self.namespace(), &claim.name(), to)
    }

    /// Asks for the move of one of several claims that must end on one node.
    pub fn start_move_together(&self, claim: &str, all: &[&str], to: Node) -> Result<VolumeMove> {
        let namespace = self.namespace();
        VolumeMove::create(
            namespace,
            json!({"claim": {"namespace": namespace, "name": claim}, "to": to.0, "together": all}),
        )
    }

    /// Asks for a move that evicts the claim's pods.
    pub fn start_evicting(&self, claim: &Claim, to: Node) -> Result<VolumeMove> {
        VolumeMove::start_evicting(self.namespace(), &claim.name(), to)
    }

    /// The moves of the test's claims.
    pub fn moves(&self) -> Result<Vec<VolumeMove>> {
        let mut moves = Objects::<VolumeMove>::all().list("", "")?;
        moves.retain(|it| it.spec["claim"]["namespace"] == self.namespace());
        Ok(moves)
    }

    /// Sets the `moves` section of the config, for an exclusive test.
    pub fn bound_moves(&self, section: Value) -> Result<()> {
        self.set_config("moves", section)
    }
}

impl VolumeMove {
    /// As [`Test::start_move`], from any thread.
    pub fn start(namespace: &str, claim: &str, to: Node) -> Result<Self> {
        Self::create(namespace, json!({"claim": {"namespace": namespace, "name": claim}, "to": to.0}))
    }

    /// As [`Test::start_evicting`], from any thread.
    pub fn start_evicting(namespace: &str, claim: &str, to: Node) -> Result<Self> {
        Self::create(namespace, json!({"claim": {"namespace": namespace, "name": claim}, "to": to.0, "evict": true}))
    }

    /// Changes fields of its spec.
    pub fn edit(&self, fields: Value) -> Result<()> {
        Objects::<Self>::all().patch(&self.name_any(), json!({"spec": fields})).map(drop)
    }

    fn create(namespace: &str, spec: Value) -> Result<Self> {
        Objects::all().create(json!({
            "apiVersion": "holdfast.storage/v1alpha1",
            "kind": "VolumeMove",
            "metadata": {"generateName": format!("{namespace}-")},
            "spec": spec,
        }))
    }

    /// Its journal as it is now.
    pub fn now(&self) -> Result<Value> {
        Ok(Objects::<Self>::all().get(&self.name_any())?.status)
    }

    /// Whether it has ended.
    pub fn has_ended(&self) -> Result<bool> {
        let status = self.now()?;
        Ok(ENDS.iter().any(|end| status["phase"] == *end))
    }

    /// Waits until it is in this phase, for a reason that has all the `words`. It must not end in another.
    pub fn wait(&self, phase: &str, words: &[&str]) -> Result<()> {
        let is_it = |it: &Self| {
            it.status["phase"] == phase && words.iter().all(|word| it.status["reason"].to_string().contains(word))
        };
        let is_over = |it: &Self| is_it(it) || ENDS.iter().any(|end| it.status["phase"] == *end);
        let outcome = Objects::all().wait(&self.name_any(), phase, is_over);
        ensure!(outcome.is_ok_and(|it| is_it(&it)), "the move is not {phase} with {words:?}, but {}", self.now()?);
        Ok(())
    }

    /// Waits until some of the data has been copied, and returns how much.
    pub fn wait_progress(&self) -> Result<u64> {
        let bytes = |it: &Self| it.status["bytes"].as_u64().unwrap_or(0);
        Objects::all().wait(&self.name_any(), "under way", |it| bytes(it) > 0).map(|it| bytes(&it))
    }

    /// Deletes it, and waits until it is gone.
    pub fn cancel(&self) -> Result<()> {
        Objects::<Self>::all().delete(&self.name_any())?;
        Objects::<Self>::all().wait_gone(&self.name_any())
    }
}
