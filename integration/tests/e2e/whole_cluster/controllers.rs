//! Replacing the controllers.

use anyhow::Result;
use holdfast_integration::product::{self, Component, NAMESPACE};
use holdfast_integration::{Objects, PodWatch, SHARED_NODE, Test, exit_code};
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use crate::volume_with_data;

/// Admission copies an account's pull secrets into its new pods.
fn set_pull_secrets(secrets: &Value) -> Result<()> {
    let patch = json!({"imagePullSecrets": secrets});
    Objects::<ServiceAccount>::within(NAMESPACE).patch(&Component::Controller.name(), patch).map(drop)
}

#[test]
fn controllers_stop_cleanly_and_their_successors_pass_pull_secrets_to_helpers() -> Result<()> {
    Test::exclusive(|t| {
        let pool = t.pool().create()?;
        let helpers = PodWatch::helpers(&pool)?;
        let (claim, _) = volume_with_data(t, &pool, SHARED_NODE)?;
        let secrets = json!([{"name": "private-registry"}]);
        t.restore_later(|| set_pull_secrets(&Value::Null).and_then(|()| product::restart_controllers().map(drop)));
        set_pull_secrets(&secrets)?;

        let ended = product::restart_controllers()?;
        assert_eq!(ended.iter().map(|pod| exit_code(pod, "controller")).collect::<Vec<_>>(), [Some(0); 2]);

        claim.delete_and_wait_erased()?;
        assert_eq!(json!(helpers.first()?.spec)["imagePullSecrets"], secrets);
        Ok(())
    })
}
