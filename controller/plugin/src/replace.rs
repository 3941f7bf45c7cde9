//! Replaces a PV under its claim, since neither affinity nor path can be edited.
//!
//! The successor is saved in a ConfigMap before the PV is deleted, so that the next `repair` finishes one that was
//! killed. Meanwhile the claim is Lost, running pods are unharmed, and the data is at worst an orphan.

use holdfast_core::model::{
    Binding, Phase, Version, Volume, VolumeAttributes, pv,
    pv_replacement::{self, JournalKind, LiveClaim, Step},
};
use holdfast_k8s::{only, rehearse_replacement};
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

use crate::{PluginError, api::attempt, load::list};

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

pub async fn run(client: &Client, volume: &Volume, change: &pv::PvChange) -> Result<(), PluginError> {
    let (volumes, name) = (Api::<PersistentVolume>::all(client.clone()), volume.name.as_str());
    let old = attempt("read the PV", volumes.get(name)).await?;
    let version = Version::of(&old.metadata);
    let live = Volume::digest(old.clone()).filter(|live| !live.terminating && live.version.uid == volume.version.uid);
    if live.is_none_or(|live| live.attrs().is_some_and(VolumeAttributes::is_in_flux)) {
        return Err(PluginError::Api("replace the PV".to_owned(), "it has changed; run the command again".to_owned()));
    }
    let journal = Journal {
        version: VERSION,
        old_uid: version.uid.clone(),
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
    delete(&volumes, name, &version).await?;
    journal.resume(client).await
}

async fn delete(volumes: &Api<PersistentVolume>, name: &str, version: &Version) -> Result<(), PluginError> {
    let params = only(&version.uid, Some(&version.resource_version));
    attempt("delete the old PV", volumes.delete(name, &params)).await.map(drop)
}

/// For the creation of a PV whose claim's deletion is to count as a request to erase.
pub fn as_provisioner() -> PostParams {
    PostParams { field_manager: Some(holdfast_core::keys::MANAGER.to_owned()), ..PostParams::default() }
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
    pub async fn resume(self, client: &Client) -> Result<(), PluginError> {
        let (volumes, name) = (Api::<PersistentVolume>::all(client.clone()), self.volume_name());
        let current = attempt("read the PV", volumes.get_opt(&name)).await?;
        for step in pv_replacement::steps(JournalKind::Repair, &self.old_uid, &self.successor, current.as_ref()) {
            match step {
                Step::Delete(version) => delete(&volumes, &name, &version).await?,
                Step::RemoveFinalizers => {
                    let patch = Patch::Merge(json!({"metadata": {"uid": self.old_uid, "finalizers": null}}));
                    attempt("release the old PV", volumes.patch(&name, &PatchParams::default(), &patch)).await?;
                }
                Step::Create(successor) => {
                    let successor = successor.given(self.live_claim(client).await?);
                    let params = if self.is_proven { as_provisioner() } else { PostParams::default() };
                    attempt("create the new PV", volumes.create(&params, &successor)).await?;
                }
            }
        }
        let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
        attempt("remove the journal", maps.delete_opt(&self.name(), &DeleteParams::default())).await.map(drop)
    }

    async fn live_claim(&self, client: &Client) -> Result<LiveClaim, PluginError> {
        let Some(key) = Volume::digest(self.successor.clone()).filter(|_| self.was_bound).and_then(|it| it.claim)
        else {
            return Ok(LiveClaim::NotBound);
        };
        let claims: Api<PersistentVolumeClaim> = Api::namespaced(client.clone(), key.namespace.as_str());
        let claim = attempt("read the claim", claims.get_opt(key.name.as_str())).await?;
        let uid = claim.filter(|claim| claim.metadata.deletion_timestamp.is_none()).and_then(|claim| claim.uid());
        Ok(uid.map_or(LiveClaim::Gone, LiveClaim::Present))
    }
}
