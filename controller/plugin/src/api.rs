//! Requests whose failure an operator can read.

use holdfast_core::{
    model::{Claim, ObjectKey},
    runtime::ApiError,
};

use crate::PluginError;

/// Sends a request, and names its purpose if it fails.
pub async fn attempt<T>(
    purpose: impl std::fmt::Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, PluginError> {
    holdfast_k8s::request(request).await.map_err(|error| {
        let advice = match error {
            ApiError::Stale => "; run the command again",
            ApiError::Timeout => "; on a slow link, raise --request-timeout",
            _ => "",
        };
        PluginError::Api(purpose.to_string(), format!("{error}{advice}"))
    })
}

pub async fn claim_named(client: &kube::Client, key: &ObjectKey) -> Result<Claim, PluginError> {
    let api = kube::Api::namespaced(client.clone(), key.namespace.as_str());
    let claim = attempt("read the claim", api.get_opt(key.name.as_str())).await?.and_then(Claim::digest);
    claim.ok_or_else(|| PluginError::Refused(format!("there is no claim {key}; check the name, and --namespace")))
}
