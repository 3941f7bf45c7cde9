//! An admission policy that refuses some requests, as a cluster's own rules might.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use serde_json::json;

use crate::api::Objects;
use crate::test::{Test, Undo};
use crate::wait::wait_until;

impl Test {
    /// Refuses an operation on a core resource where a CEL expression holds. `probe` is a dry run of such a request.
    pub fn forbid(
        &self,
        (operation, resource): (&str, &str),
        condition: &str,
        message: &'static str,
        probe: impl Fn() -> Result<()> + Clone + Send + 'static,
    ) -> Result<Undo> {
        let name = self.unique_name();
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
        let policy = json!({"metadata": {"name": name}, "spec": {
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "chosen", "expression": condition}],
            "validations": [{"expression": "false", "message": message}],
        }});
        let binding = json!({"metadata": {"name": name}, "spec": {"policyName": name, "validationActions": ["Deny"]}});
        let is_in_force = move || probe().is_err_and(|error| format!("{error:#}").contains(message));
        let is_still_in_force = is_in_force.clone();
        let undo = self.restore_later(move || {
            Objects::<ValidatingAdmissionPolicyBinding>::all().delete(&name)?;
            Objects::<ValidatingAdmissionPolicy>::all().delete(&name)?;
            wait_until("the policy is lifted", || Ok(!is_still_in_force()))
        });
        Objects::<ValidatingAdmissionPolicy>::all().create(policy)?;
        Objects::<ValidatingAdmissionPolicyBinding>::all().create(binding)?;
        wait_until("the policy is in force", || Ok(is_in_force())).map(|()| undo)
    }
}
