//! Less of Holdfast than the manifest installs.

use anyhow::Result;
use holdfast_integration::crash::election;
use holdfast_integration::lab::kubectl;
use holdfast_integration::product::{self, Component, NAMESPACE};
use holdfast_integration::{NODES, Objects, SHARED_NODE, Test, wait_until};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use serde_json::json;

use crate::volume_with_data;

fn scale_controllers(t: &Test, replicas: i32) -> Result<()> {
    let (deployments, name) = (Objects::<Deployment>::within(NAMESPACE), Component::Controller.name());
    let before = deployments.get(&name)?.spec.and_then(|spec| spec.replicas);
    let scale = move |replicas| deployments.patch(&name, json!({"spec": {"replicas": replicas}})).map(drop);
    let restore = scale.clone();
    t.restore_later(move || restore(before).and_then(|()| product::wait_for_controllers()));
    scale(Some(replicas))
}

fn stop_agents(t: &Test) -> Result<()> {
    let require_label = |value: Option<&str>| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"e2e.test/on-no-node": value}}}}});
        Objects::<DaemonSet>::within(NAMESPACE).patch(&Component::Agent.name(), patch).map(drop)
    };
    t.restore_later(move || {
        require_label(None)?;
        NODES.into_iter().try_for_each(|node| product::wait_for_agent(node).map(drop))
    });
    require_label(Some("yes"))
}

#[test]
fn a_single_replica_on_the_only_usable_node_serves_and_blocks_no_drain() -> Result<()> {
    Test::exclusive(|t| {
        scale_controllers(t, 1)?;
        product::wait_for_controllers()?;
        let node = election::leader()?.node;
        NODES.into_iter().filter(|other| *other != node).try_for_each(|other| t.cordon(other).map(drop))?;
        let pool = t.pool().create()?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;

        let drain = t.drain(node)?;
        assert_eq!(Component::Controller.ready_pods()?.len(), 0);
        drain.undo()?;

        t.claim("later", &t.class().pool(&pool).create()?).provision(node)?;
        assert_eq!(election::leader()?.node, node);
        assert_eq!(volume.read("file")?, "precious");
        claim.delete_and_wait_erased()
    })
}

#[test]
fn a_new_pod_uses_a_volume_while_holdfast_is_stopped() -> Result<()> {
    Test::exclusive(|t| {
        let (claim, volume) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        stop_agents(t)?;
        scale_controllers(t, 0)?;
        wait_until("no pod of Holdfast is left", || Ok(product::pods().list("", "")?.is_empty()))?;

        let reader = t.pod("reader").mount(&claim).run("cat /data/file; echo more >/data/other")?;

        assert_eq!((&*reader.output, &*volume.read("other")?), ("precious", "more"));
        Ok(())
    })
}

#[test]
fn without_routine_events_a_volume_has_none_and_trouble_still_has_its_own() -> Result<()> {
    Test::exclusive(|t| {
        let set = |change: &str| {
            let deployment = format!("deployment/{}", Component::Controller.name());
            kubectl(&["set", "env", "-n", NAMESPACE, &deployment, change])?;
            kubectl(&["rollout", "status", "-n", NAMESPACE, &deployment, "--timeout=2m"])?;
            product::wait_for_controllers()
        };
        t.restore_later(move || set("HOLDFAST_NO_ROUTINE_EVENTS-"));
        set("HOLDFAST_NO_ROUTINE_EVENTS=true")?;
        let (claim, _) = volume_with_data(t, &t.pool().create()?, SHARED_NODE)?;
        // A routine Event would have been written after a lull of less than this.
        std::thread::sleep(std::time::Duration::from_secs(1));
        kubectl(&["annotate", "pvc", "--all", "-n", t.namespace(), "holdfast.storage/typo=1"])?;
        claim.events().warning("UnknownKey", &["typo"])?;
        assert_eq!(claim.events().messages("ProvisioningSucceeded")?, Vec::<String>::new());
        Ok(())
    })
}
