//! Claims that cannot be served say why, and leave nothing behind.

use anyhow::Result;
use holdfast_integration::{Pool, SHARED_NODE, Test};
use serde_json::json;

use crate::NONE;

fn assert_nothing_was_made(t: &Test, pool: &Pool) -> Result<()> {
    assert_eq!(t.volume_names()?, NONE);
    assert_eq!(pool.traces(SHARED_NODE)?, NONE);
    Ok(())
}

#[test]
fn a_mistyped_parameter_or_value_is_refused_by_name() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let cases: [(&str, &str, &[&str]); 8] = [
            ("volumeTyp", "local", &["volumeTyp", "volumeType"]),
            ("pathpatern", "x", &["pathpatern", "pathPattern"]),
            ("volumeType", "nfs", &["volumeType", "nfs"]),
            ("mode", "0999", &["mode", "0999"]),
            ("owner", "postgres", &["owner", "postgres"]),
            ("cleanup", "sometimes", &["cleanup", "sometimes"]),
            ("pathPattern", "{{ .PVName", &["pathPattern"]),
            ("pathPattern", "{{ .PVC.Nmae }}", &["pathPattern"]),
        ];
        for (key, value, words) in cases {
            let class = t.class().pool(&pool).parameter(key, value).create()?;
            t.claim(&class.name, &class).on(SHARED_NODE).create()?.wait_refused(words)?;
        }
        assert_nothing_was_made(t, &pool)
    })
}

#[test]
fn a_selector_or_an_unsupported_mode_or_source_is_refused_by_name() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let class = t.class().pool(&pool).create()?;
        let snapshot = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"});
        let cases = [
            (json!({"selector": {"matchLabels": {"tier": "gold"}}}), "selector"),
            (json!({"accessModes": ["ReadWriteMany"]}), "ReadWriteMany"),
            (json!({"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}), "ReadOnlyMany"),
            (json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "original"}}), "cannot be cloned"),
            (json!({"dataSourceRef": snapshot}), "cannot be restored"),
        ];
        for (spec, word) in cases {
            t.claim(&t.unique_name(), &class).spec(spec).on(SHARED_NODE).create()?.wait_refused(&[word])?;
        }
        assert_nothing_was_made(t, &pool)
    })
}

#[test]
fn immediate_binding_is_refused_with_the_fix_unless_a_node_is_named() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let class = t.class().pool(&pool).with(json!({"volumeBindingMode": "Immediate"})).create()?;
        let claim = t.claim("data", &class).create()?;

        claim.wait_refused(&["volumeBindingMode", "WaitForFirstConsumer"])?;
        assert_nothing_was_made(t, &pool)?;

        claim.select(SHARED_NODE)?;
        assert_eq!(claim.volume()?.node, SHARED_NODE);
        Ok(())
    })
}

#[test]
fn a_class_that_names_no_configured_pool_is_refused() -> Result<()> {
    Test::shared(|t| {
        let class = t.class().parameter("pool", "never-configured").create()?;

        t.claim("data", &class).on(SHARED_NODE).create()?.wait_refused(&["never-configured"])?;

        assert_eq!(t.volume_names()?, NONE);
        Ok(())
    })
}

#[test]
fn a_populators_claim_is_left_to_it() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let source = json!({"dataSourceRef": {"apiGroup": "populator.example.com", "kind": "Archive", "name": "seed"}});
        let claim = t.claim("data", &t.class().pool(&pool).create()?).spec(source).on(SHARED_NODE).create()?;

        claim.events().normal("LeftToPopulator", &[])?;

        assert_eq!(claim.events().messages("ProvisioningFailed")?, NONE);
        assert_eq!(claim.selected_node()?.as_deref(), Some(SHARED_NODE.0), "the populator needs it");
        assert_nothing_was_made(t, &pool)
    })
}
