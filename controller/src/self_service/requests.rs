//! A VolumeRequest that is granted becomes a DiskRequest, which is the journal of the work and the proof of the grant.

use std::time::Duration;

use holdfast_core::{
    model::{Answer, RequestObject, VolumeRequestSpec},
    reconcile::self_service::grant,
    runtime::ApiError,
};
use holdfast_k8s::create_raw;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use serde_json::json;

use super::{Asked, Desk, Outcome};

/// No longer than an answered DiskRequest stays, so that none is made twice.
const TOO_OLD_SECONDS: i64 = 60;
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(2);

impl Desk<'_> {
    pub(super) async fn answer_request(&self, asked: Asked<VolumeRequestSpec>) -> Result<Outcome, ApiError> {
        let (api, name) = (Api::<RequestObject>::all(self.client.clone()), format!("tenant-{}", asked.uid));
        let read = async || Ok(self.send(async || api.get_opt(&name).await).await?.and_then(RequestObject::digest));
        if read().await?.is_none() {
            if Timestamp::now().as_second().saturating_sub(asked.created) >= TOO_OLD_SECONDS {
                return Ok(Err("the request is too old; run the command again".to_owned()));
            }
            let claims = Api::namespaced(self.client.clone(), asked.tenant.namespace.as_str());
            let live = match &asked.spec {
                VolumeRequestSpec::Restore { claim, .. } => {
                    self.send(async || claims.get_opt(claim.as_str()).await).await?
                }
                VolumeRequestSpec::RollBack { .. } => None,
            };
            let granted = grant(&self.state.cache(), &asked.tenant, &asked.spec, live);
            let object = match granted {
                Ok(spec) => json!({"metadata": {"name": name}, "spec": spec}),
                Err(why) => return Ok(Err(why)),
            };
            tracing::info!(namespace = %asked.tenant.namespace, request = name, "granted a tenant's request");
            self.send(async || create_raw::<RequestObject>(self.client, None, object).await).await?;
        }
        let mut pause = FIRST_POLL;
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause + FIRST_POLL).min(LONGEST_POLL);
            return Ok(match read().await?.map(|it| it.answer) {
                Some(None) => continue,
                Some(Some(Answer { done: true, .. })) => Ok(json!({"done": true})),
                // What a node or the gate says may name another namespace's PV.
                Some(Some(Answer { reason, .. })) => Err(self.for_tenant(&asked, &name, reason)),
                None => Err("an administrator has withdrawn the request".to_owned()),
            });
        }
    }

    fn for_tenant(&self, asked: &Asked<VolumeRequestSpec>, request: &str, reason: String) -> String {
        let cache = self.state.cache();
        let words = reason.split(|it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it));
        let mut named = words.filter_map(|word| cache.volumes.get(&word.trim_end_matches('.').parse().ok()?));
        match named.all(|volume| asked.tenant.owns_volume(&cache, volume)) {
            true => reason,
            false => format!(
                "another volume is in the way; an administrator finds why in the controller's log, under {request}"
            ),
        }
    }
}
