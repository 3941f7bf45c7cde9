//! Gets a claim's name for a restore. A claim that has taken the name is deleted once its data is sure to be kept.

use std::time::Duration;

use futures::future::try_join_all;
use holdfast_core::{
    keys,
    model::{Cache, Claim, ClaimNote, ObjectKey, Pod},
    runtime::ApiError,
};
use holdfast_k8s::only;
use holdfast_view::{trash::Row, volumes};
use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::await_condition,
};
use serde_json::json;

use super::{PATIENCE, Run, holds};
use crate::{
    PluginError,
    api::attempt,
    trash::{
        plan::{Step, check_time_left},
        pointing::{check_fit, point_claim},
    },
    wait::poll,
};

/// A database may take long to shut down.
const PODS_END_WITHIN: Duration = Duration::from_mins(15);
/// A StatefulSet may be quicker to fill a name that has come free.
const ATTEMPTS: usize = 12;

fn mark_for(entry: &Row) -> String {
    ClaimNote::mark(&entry.name, Timestamp::now().as_second())
}

impl Run<'_> {
    /// Gives the UID of a claim that names the entry as its volume.
    pub(super) async fn take_name(&self, Step { key, entry, occupant, .. }: &Step<'_>) -> Result<String, PluginError> {
        let mut claim = self.read(key).await?;
        // Only one that the plan has shown is deleted, or one that was made in its place during this run.
        let may_replace =
            occupant.zip(claim.as_ref()).is_some_and(|((shown, _), it)| shown.version.uid == it.version.uid);
        for _ in 0..ATTEMPTS {
            if let Some((it, misfit)) =
                claim.as_ref().and_then(|it| Some((it, check_fit(it, entry, self.fit()).err()?)))
            {
                claim = match it.volume {
                    _ if !may_replace => return Err(PluginError::Refused(misfit)),
                    Some(_) => self.remove(it, entry).await?,
                    None => self.remove_unbound(it, entry).await?,
                };
                continue;
            }
            let pointed =
                attempt("give the claim its volume's name", point_claim(&self.claims, key, claim.as_ref(), entry))
                    .await;
            let Err(error) = pointed else { return pointed };
            let now = self.read(key).await?;
            if now == claim {
                return Err(error);
            }
            claim = now;
        }
        Err(PluginError::Refused("its name is taken again each time; stop its workload, and run this again".to_owned()))
    }

    /// Deletes a claim and its pods, once its data is sure to be kept. Gives what has its name afterwards.
    async fn remove(&self, claim: &Claim, entry: &Row) -> Result<Option<Claim>, PluginError> {
        let (name, uid) = (claim.key.name.as_str(), &claim.version.uid);
        let mark = async |value: Option<&str>| {
            let patch = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": {keys::REPLACED: value}}}));
            attempt("mark the claim", self.claims.patch(name, &PatchParams::default(), &patch)).await
        };
        // The question may have stood for long.
        if !claim.terminating {
            check_time_left(entry).map_err(PluginError::Refused)?;
        }
        mark(Some(&mark_for(entry))).await?;
        let delete_once_kept = async {
            let why =
                "the controller has not confirmed that the present data would be kept; run `kubectl holdfast doctor`";
            let is_kept = poll(PATIENCE, async || Ok(self.is_kept(claim).await?.then_some(()))).await?;
            is_kept.ok_or_else(|| PluginError::Refused(why.to_owned()))?;
            attempt("delete the claim", self.claims.delete(name, &only(uid, None))).await
        };
        if let Err(error) = delete_once_kept.await {
            let _may_be_gone_after_all = mark(None).await;
            return Err(error);
        }
        let api = Api::<core::Pod>::namespaced(self.client.clone(), self.namespace.as_str());
        let pods = Vec::from_iter(self.pods().await?.into_iter().filter(|pod| holds(pod, &claim.key)));
        let delete = async |pod: &Pod| match api.delete(pod.key.name.as_str(), &only(&pod.uid, None)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
            other => other.map(drop),
        };
        try_join_all(pods.iter().map(|pod| attempt(format!("delete pod {}", pod.key.name), delete(pod)))).await?;
        self.successor_of(claim).await
    }

    /// It has no data, unless it has changed since it was read. Gives what has its name afterwards.
    async fn remove_unbound(&self, claim: &Claim, entry: &Row) -> Result<Option<Claim>, PluginError> {
        let (name, version) = (claim.key.name.as_str(), &claim.version);
        let delete = async {
            // A volume may be in the making, and must not pass for the claim's last data.
            let metadata =
                json!({"resourceVersion": version.resource_version, "annotations": {keys::REPLACED: mark_for(entry)}});
            let marked =
                self.claims.patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await?;
            self.claims.delete(name, &only(&version.uid, marked.metadata.resource_version.as_deref())).await
        };
        match holdfast_k8s::request(delete).await {
            Ok(_) => self.successor_of(claim).await,
            Err(ApiError::Stale) => self.read(&claim.key).await,
            Err(error) => Err(PluginError::Api("delete the claim".to_owned(), error.to_string())),
        }
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Claim>, PluginError> {
        Ok(attempt("read the claim", self.claims.get_opt(key.name.as_str())).await?.and_then(Claim::digest))
    }

    /// Waits until a deleted claim is gone.
    async fn successor_of(&self, claim: &Claim) -> Result<Option<Claim>, PluginError> {
        let (name, uid) = (claim.key.name.as_str(), &claim.version.uid);
        let is_gone = |now: Option<&core::PersistentVolumeClaim>| now.is_none_or(|it| it.uid().as_ref() != Some(uid));
        match tokio::time::timeout(PODS_END_WITHIN, await_condition(self.claims.clone(), name, is_gone)).await {
            Ok(Ok(successor)) => Ok(successor.and_then(Claim::digest)),
            Ok(Err(error)) => {
                Err(PluginError::Api("watch the claim".to_owned(), holdfast_proto::text::with_causes(&error)))
            }
            Err(_) => Err(PluginError::Refused(
                "the present claim does not go; see `kubectl holdfast explain`, and run this again".to_owned(),
            )),
        }
    }

    async fn is_kept(&self, claim: &Claim) -> Result<bool, PluginError> {
        let name = claim.volume.as_deref().unwrap_or_default();
        if self.cluster.is_none() {
            return Ok(self.volumes().await?.iter().any(|it| it.volume.as_str() == name && it.replaced));
        }
        let object = attempt("read the PV", Api::<core::PersistentVolume>::all(self.client.clone()).get(name)).await?;
        let volume = holdfast_core::model::Volume::digest(object);
        Ok(volume.and_then(|it| volumes::row(&Cache::default(), &it)).is_some_and(|it| it.replaced))
    }
}
