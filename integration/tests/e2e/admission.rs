//! Cleanup when admission refuses a helper or tampers with it.

use anyhow::Result;
use holdfast_integration::{PodWatch, SHARED_NODE, Test, Verdict, exit_code};
use serde_json::json;

use crate::{NONE, volume_with_data};

#[test]
fn a_helper_that_is_slow_is_not_cut_off() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        let helpers = PodWatch::helpers(&pool)?;
        // Longer than the minute that a helper has to start.
        let dawdle = "trap 'exit 1' TERM; sleep 70 & wait";
        let slowdown = t.intercept_helpers(
            &pool,
            Verdict::Change(json!([
                {"op": "add", "path": "/spec/containers/0/image", "value": "busybox"},
                {"op": "add", "path": "/spec/containers/0/command", "value": ["sh", "-c"]},
                {"op": "add", "path": "/spec/containers/0/args", "value": [dawdle]},
            ])),
        )?;

        claim.delete()?;
        helpers.first()?;
        slowdown.undo()?;

        // That helper erased nothing, so this also shows that a clean exit is not taken on trust.
        volume.wait_erased()?;
        assert_eq!(exit_code(&helpers.first()?, "erase"), Some(0));
        Ok(())
    })
}

#[test]
fn a_helper_that_never_starts_gives_way_to_the_agent() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        let helpers = PodWatch::helpers(&pool)?;
        t.intercept_helpers(
            &pool,
            Verdict::Change(json!([
                {"op": "add", "path": "/spec/containers/0/image", "value": "localhost/absent:1"},
                {"op": "add", "path": "/spec/containers/0/imagePullPolicy", "value": "Never"},
            ])),
        )?;

        claim.delete_and_wait_erased()?;

        volume.events().warning("HelperUnavailable", &[])?;
        volume.events().normal("Erasing", &["agent"])?;
        helpers.wait_removed()
    })
}

#[test]
fn a_refused_helper_is_reported_and_the_agent_erases() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        t.intercept_helpers(&pool, Verdict::Refuse("house rule 7 forbids host paths"))?;

        claim.delete_and_wait_erased()?;

        volume.events().warning("HelperUnavailable", &["house rule 7"])?;
        volume.events().normal("Erasing", &["agent"])?;
        Ok(())
    })
}

#[test]
fn an_injected_sidecar_does_not_keep_a_finished_helper_alive() -> Result<()> {
    Test::shared(|t| {
        let pool = t.pool().create()?;
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        let helpers = PodWatch::helpers(&pool)?;
        let sidecar = json!({
            "name": "a-mesh-proxy",
            "image": "busybox",
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"],
        });
        t.intercept_helpers(
            &pool,
            Verdict::Change(json!([{"op": "add", "path": "/spec/containers/0", "value": sidecar}])),
        )?;

        claim.delete_and_wait_erased()?;

        assert_eq!(helpers.first()?.spec.unwrap().containers.len(), 2);
        helpers.wait_removed()?;
        assert_eq!(volume.events().messages("HelperUnavailable")?, NONE);
        assert_eq!(volume.events().messages("VolumeFailedDelete")?, NONE);
        Ok(())
    })
}
