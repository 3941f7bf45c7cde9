//! `doctor`, kept to the test's own pool.

use anyhow::Result;
use holdfast_integration::product::NAMESPACE;
use holdfast_integration::{Objects, Pool, SHARED_NODE, Test, plugin, wait_until};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;

use crate::NONE;

const LABEL: &str = "app.kubernetes.io/component=doctor";

fn assert_nothing_is_left(pool: &Pool) -> Result<()> {
    assert_eq!(Objects::<StorageClass>::all().list(LABEL, "")?, []);
    assert_eq!(pool.traces(SHARED_NODE)?, NONE);
    wait_until("the test pods and claims are gone", || {
        let claims = Objects::<PersistentVolumeClaim>::within(NAMESPACE).list(LABEL, "")?;
        Ok(claims.is_empty() && Objects::<Pod>::within(NAMESPACE).list(LABEL, "")?.is_empty())
    })
}

#[test]
fn the_doctor_tries_a_pool_and_leaves_nothing_whether_that_works_or_not() -> Result<()> {
    Test::shared(|t| {
        let good = t.pool().only_on(SHARED_NODE).create()?;
        let text = plugin::run(&["doctor", "--node", SHARED_NODE.0, "--pool", &good.name])?;
        assert!(text.contains(&format!("ok    Pool {} on node {SHARED_NODE}: a pod wrote", good.name)), "{text}");
        assert_nothing_is_left(&good)?;

        let bad = t.pool().only_on(SHARED_NODE).with(json!({"requireMount": true})).create()?;
        let text = plugin::refusal(&["doctor", "--node", SHARED_NODE.0, "--pool", &bad.name])?;
        assert!(text.contains("turned the claim away") && text.contains("requireMount"), "{text}");
        assert_nothing_is_left(&bad)
    })
}
