//! Replaces a PV under its claim, since neither affinity nor path can be edited.
//!
//! The successor is saved in a ConfigMap before the PV is deleted, so that the next `repair` finishes one that was
//! killed. Meanwhile the claim is Lost, running pods are unharmed, and the data is at worst an orphan.

use k8s_openapi::{
    api::core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{PluginError, attempt, snapshot::list};
use crate::{
    cluster::{only, rehearse_replacement},
    model::{Binding, Home, Phase, Version, Volume, pv},
};

const LABEL: &str = "holdfast.storage/repair";
const KEY: &str = "journal.json";
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    version: u32,
    old_uid: String,
    was_bound: bool,
    /// The old PV's binding was believed, and so is the successor's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_proven: bool,
    successor: PersistentVolume,
}

pub async fn run(client: &Client, volume: &Volume, change: &pv::Succession) -> Result<(), PluginError> {
    let (volumes, name) = (Api::<PersistentVolume>::all(client.clone()), volume.name.as_str());
    let old = attempt("read the PV", volumes.get(name)).await?;
    let Version { uid, resource_version } = Version::of(&old.metadata);
    let live = Volume::digest(old.clone()).filter(|live| !live.terminating && live.version.uid == volume.version.uid);
    if live.is_none_or(|live| live.home().is_some_and(Home::is_in_flux)) {
        return Err(PluginError::Api("replace the PV".to_owned(), "it has changed; run the command again".to_owned()));
    }
    let journal = Journal {
        version: VERSION,
        old_uid: uid.clone(),
        was_bound: volume.phase == Phase::Bound,
        is_proven: volume.binding != Binding::Unproven,
        successor: pv::successor(old, change),
    };
    attempt("replace the PV", rehearse_replacement(&volumes, &journal.successor)).await?;
    let map = ConfigMap {
        metadata: ObjectMeta {
            name: Some(journal.name()),
            labels: Some([(LABEL.into(), "true".into())].into()),
            ..ObjectMeta::default()
        },
        data: Some([(KEY.to_owned(), json!(journal).to_string())].into()),
        ..ConfigMap::default()
    };
    attempt("save the journal", Api::default_namespaced(client.clone()).create(&PostParams::default(), &map)).await?;
    attempt("delete the old PV", volumes.delete(name, &only(&uid, Some(&resource_version)))).await?;
    journal.resume(client).await
}

/// For the creation of a PV whose claim's deletion is to count as a request to erase.
pub fn as_provisioner() -> PostParams {
    PostParams { field_manager: Some(crate::keys::MANAGER.to_owned()), ..PostParams::default() }
}

impl Journal {
    pub async fn all(client: &Client) -> Result<Vec<Self>, PluginError> {
        let read = |map: ConfigMap| {
            let journal = map.data.as_ref().and_then(|data| serde_json::from_str::<Self>(data.get(KEY)?).ok());
            journal
                .filter(|it| it.version <= VERSION && it.name() == map.name_any())
                .ok_or_else(|| PluginError::Journal(map.name_any()))
        };
        list(Api::default_namespaced(client.clone()), LABEL).await?.into_iter().map(read).collect()
    }

    pub fn volume_name(&self) -> String {
        self.successor.name_any()
    }

    fn name(&self) -> String {
        format!("holdfast-repair-{}", self.old_uid)
    }

    /// Goes on from wherever the replacement stands. One that has not deleted the old PV is dropped.
    pub async fn resume(mut self, client: &Client) -> Result<(), PluginError> {
        let (volumes, name) = (Api::<PersistentVolume>::all(client.clone()), self.volume_name());
        let mut current = attempt("read the PV", volumes.get_opt(&name)).await?;
        if let Some(old) =
            current.take_if(|it| it.uid().as_ref() == Some(&self.old_uid) && it.metadata.deletion_timestamp.is_some())
        {
            if old.spec.and_then(|spec| spec.persistent_volume_reclaim_policy).as_deref() != Some("Delete") {
                self.retain();
            }
            let patch = Patch::Merge(json!({"metadata": {"uid": self.old_uid, "finalizers": null}}));
            attempt("release the old PV", volumes.patch(&name, &PatchParams::default(), &patch)).await?;
        }
        if current.is_none() {
            if self.claim_is_gone(client).await? {
                self.retain();
            }
            let params = if self.is_proven { as_provisioner() } else { PostParams::default() };
            attempt("create the new PV", volumes.create(&params, &self.successor)).await?;
        }
        let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
        attempt("remove the journal", maps.delete_opt(&self.name(), &DeleteParams::default())).await.map(drop)
    }

    fn retain(&mut self) {
        self.successor.spec.get_or_insert_default().persistent_volume_reclaim_policy = Some("Retain".to_owned());
    }

    /// Someone who found the claim Lost may have deleted it, without meaning to give up the data.
    async fn claim_is_gone(&self, client: &Client) -> Result<bool, PluginError> {
        let Some(Volume { claim: Some(key), claim_uid, .. }) =
            Volume::digest(self.successor.clone()).filter(|_| self.was_bound)
        else {
            return Ok(false);
        };
        let claims: Api<PersistentVolumeClaim> = Api::namespaced(client.clone(), key.namespace.as_str());
        let claim = attempt("read the claim", claims.get_opt(key.name.as_str())).await?;
        Ok(claim.filter(|claim| claim.metadata.deletion_timestamp.is_none()).and_then(|claim| claim.uid()) != claim_uid)
    }
}
