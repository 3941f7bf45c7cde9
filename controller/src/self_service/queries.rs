//! A VolumeQuery is answered from the cache, and changes nothing.

use holdfast_core::{keys, runtime::ApiError};
use holdfast_view::{
    explain::Context,
    query::{self, QuerySpec, Question},
};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::{Asked, Desk, Outcome};

impl Desk<'_> {
    pub(super) async fn answer_query(&self, Asked { tenant, spec, .. }: Asked<QuerySpec>) -> Result<Outcome, ApiError> {
        let own_namespace = self.client.default_namespace().to_owned();
        let edit_config =
            format!("# Change Holdfast's config, which is in ConfigMap {own_namespace}/{}", keys::CONFIG_MAP);
        let mut context = Context { own_namespace, edit_config, has_leader: true, ..Context::default() };
        if matches!(spec.question, Question::Explain(_)) {
            // The cache has only Holdfast's.
            let api = Api::<StorageClass>::all(self.client.clone());
            let classes = self.send(async || api.list(&ListParams::default()).await).await?;
            context.provisioners = classes.into_iter().map(|it| (it.name_any(), it.provisioner)).collect();
        }
        let page = query::answer(&self.state.cache(), &tenant, spec, context);
        let mut status = page.map(|page| json!(page));
        status.iter_mut().for_each(|status| status["done"] = true.into());
        Ok(status)
    }
}
