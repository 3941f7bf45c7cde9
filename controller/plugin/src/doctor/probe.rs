//! The life of one test volume: it is made, a pod writes to it, and it is erased.

use std::{fmt, time::Duration};

use holdfast_core::{
    keys,
    model::{HelperState, annotation, helper_state},
};
use holdfast_k8s::HelperTemplate;
use holdfast_proto::NodeName;
use k8s_openapi::{
    api::{
        core::v1::{
            PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod, VolumeResourceRequirements,
        },
        storage::v1::StorageClass,
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PostParams},
};

use crate::{
    PluginError,
    api::attempt,
    wait::{POLL, poll},
};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the node has turned the claim away")]
    TurnedAway,
    #[error("no volume was made in time")]
    NoVolume,
    #[error("the pod has not run in time")]
    NoStart,
    #[error("the pod cannot start: {0}")]
    CannotStart(String),
    #[error("the pod has failed: {0}")]
    NoWrite(String),
    #[error("the volume was not erased in time; run `kubectl describe pv {0}`")]
    NotErased(String),
    #[error(transparent)]
    Api(#[from] PluginError),
}

pub struct Probe {
    /// Of its claim and its pod.
    pub name: String,
    class: StorageClass,
    pool: String,
    node: NodeName,
    claims: Api<PersistentVolumeClaim>,
    pods: Api<Pod>,
    volumes: Api<PersistentVolume>,
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool {} on node {}", self.pool, self.node)
    }
}

impl Probe {
    pub fn new(client: &Client, class: &StorageClass, index: usize, pool: &str, node: &NodeName) -> Self {
        Self {
            name: format!("{}-{index}", class.name_any()),
            class: class.clone(),
            pool: pool.to_owned(),
            node: node.clone(),
            claims: Api::default_namespaced(client.clone()),
            pods: Api::default_namespaced(client.clone()),
            volumes: Api::all(client.clone()),
        }
    }

    /// After a failure the claim and the pod stay, so that they can be explained.
    pub async fn run(&self, template: &HelperTemplate, patience: Duration) -> Result<(), Failure> {
        let volume = self.provision(patience).await?;
        self.write(template, patience).await?;
        self.remove().await?;
        // Holdfast lets a PV go only once its data is gone.
        let is_gone = async || Ok(attempt("read the PV", self.volumes.get_opt(&volume)).await?.is_none().then_some(()));
        poll(patience, is_gone).await?.ok_or(Failure::NotErased(volume))
    }

    pub async fn remove(&self) -> Result<(), PluginError> {
        let params = DeleteParams::default();
        attempt("delete the test pod", self.pods.delete_opt(&self.name, &params)).await?;
        attempt("delete the test claim", self.claims.delete_opt(&self.name, &params)).await.map(drop)
    }

    fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.clone()),
            labels: self.class.metadata.labels.clone(),
            owner_references: self.class.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        }
    }

    /// Chooses the node as the scheduler would, so that a cordon or a taint hides none. Returns the PV's name.
    async fn provision(&self, patience: Duration) -> Result<String, Failure> {
        let annotations = Some([(keys::SELECTED_NODE.to_owned(), self.node.to_string())].into());
        let requests = Some([("storage".to_owned(), Quantity("1Mi".to_owned()))].into());
        let spec = Some(PersistentVolumeClaimSpec {
            storage_class_name: self.class.metadata.name.clone(),
            access_modes: Some(vec!["ReadWriteOnce".to_owned()]),
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            ..PersistentVolumeClaimSpec::default()
        });
        let claim =
            PersistentVolumeClaim { metadata: ObjectMeta { annotations, ..self.metadata() }, spec, status: None };
        attempt("create the test claim", self.claims.create(&PostParams::default(), &claim)).await?;
        let outcome = async || {
            let claim = attempt("read the test claim", self.claims.get(&self.name)).await?;
            if annotation(&claim.metadata, keys::SELECTED_NODE).is_none() {
                // The Event that says why is written a moment later.
                tokio::time::sleep(POLL).await;
                return Ok(Some(Err(Failure::TurnedAway)));
            }
            let is_bound = claim.status.is_some_and(|status| status.phase.as_deref() == Some("Bound"));
            Ok(claim.spec.and_then(|spec| spec.volume_name).filter(|_| is_bound).map(Ok))
        };
        poll(patience, outcome).await?.ok_or(Failure::NoVolume)?
    }

    async fn write(&self, template: &HelperTemplate, patience: Duration) -> Result<(), Failure> {
        let pod = template.probe(self.metadata(), &self.node);
        attempt("create the test pod", self.pods.create(&PostParams::default(), &pod)).await?;
        let outcome = async || {
            let status = attempt("read the test pod", self.pods.get(&self.name)).await?.status.unwrap_or_default();
            Ok(match helper_state(&status, HelperTemplate::PROBE_CONTAINER) {
                HelperState::Starting | HelperState::Running => None,
                HelperState::Succeeded => Some(Ok(())),
                HelperState::CannotStart(why) => Some(Err(Failure::CannotStart(why))),
                HelperState::Failed { log, .. } => Some(Err(Failure::NoWrite(log))),
            })
        };
        poll(patience, outcome).await?.ok_or(Failure::NoStart)?
    }
}
