//! What a settled system writes.

use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_integration::lab::kubectl;
use holdfast_integration::product::{Component, NAMESPACE};
use holdfast_integration::{Objects, SHARED_NODE, Test, wait_until};
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use serde_json::json;

use crate::volume_with_data;

/// Counts the write requests of Holdfast's accounts, also those that change nothing and so leave no new version.
///
/// It is an admission policy that every such request violates, in a mode where the API server only keeps count.
struct WriteCounter {
    policy: String,
}

impl WriteCounter {
    fn install(t: &Test, condition: &str) -> Result<Self> {
        let policy = t.unique_name();
        let (policies, bindings) =
            (Objects::<ValidatingAdmissionPolicy>::all(), Objects::<ValidatingAdmissionPolicyBinding>::all());
        let made = (policies.clone(), bindings.clone(), policy.clone());
        t.restore_later(move || made.1.delete(&made.2).and(made.0.delete(&made.2)));
        let ours = format!("request.userInfo.username.startsWith('system:serviceaccount:{NAMESPACE}:')");
        let all = json!({"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]});
        let spec = json!({
            "matchConstraints": {"resourceRules": [all]},
            "matchConditions": [{"name": "counted", "expression": format!("{ours} && ({condition})")}],
            "validations": [{"expression": "false"}],
        });
        policies.create(json!({"metadata": {"name": policy}, "spec": spec}))?;
        let spec = json!({"policyName": policy, "validationActions": ["Audit"]});
        bindings.create(json!({"metadata": {"name": policy}, "spec": spec}))?;
        Ok(Self { policy })
    }

    fn count_in(&self, metrics: &str) -> u64 {
        let lines =
            metrics.lines().filter(|line| line.starts_with("apiserver_validating_admission_policy_check_total"));
        lines
            .filter(|line| line.contains(&self.policy))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum()
    }
}

#[test]
fn a_settled_system_writes_nothing_but_the_lease() -> Result<()> {
    const RENEWALS: u64 = 4;
    const AT_LEAST: Duration = Duration::from_secs(12);
    Test::exclusive(|t| {
        let is_lease =
            format!("request.resource.resource == 'leases' && request.name == '{}'", Component::Controller.name());
        let others = WriteCounter::install(t, &format!("!({is_lease})"))?;
        let renewals = WriteCounter::install(t, &is_lease)?;
        let counts =
            || kubectl(&["get", "--raw=/metrics"]).map(|text| (others.count_in(&text), renewals.count_in(&text)));
        wait_until("writes are counted", || Ok(counts()?.1 > 0))?;

        let pool = t.pool().create()?;
        let (bound, _) = volume_with_data(t, &pool, SHARED_NODE)?;
        t.pod("user").mount(&bound).run_and_stay("true")?;
        let retaining = t.class().pool(&pool).with(json!({"reclaimPolicy": "Retain"})).create()?;
        let (claim, retained) = t.claim("retained", &retaining).provision(SHARED_NODE)?;
        claim.delete()?;
        retained.wait_released()?;
        let refused =
            t.claim("refused", &retaining).spec(json!({"accessModes": ["ReadWriteMany"]})).on(SHARED_NODE).create()?;
        refused.wait_refused(&["ReadWriteMany"])?;

        // No signal says that the last write of the setup has landed, so each write starts the watch anew.
        let (mut first, mut since) = (counts()?, Instant::now());
        assert!(first.0 > 0, "the writes of provisioning were not counted");
        wait_until("only the Lease has been written for a while", || {
            let (quiet_for, now) = (since.elapsed(), counts()?);
            if now.0 != first.0 {
                println!("{} more writes after {quiet_for:.1?}", now.0 - first.0);
                (first, since) = (now, Instant::now());
            }
            Ok(quiet_for >= AT_LEAST && now.1 >= first.1 + RENEWALS)
        })
    })
}
